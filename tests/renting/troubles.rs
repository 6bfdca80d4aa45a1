//! Providers that decline, machines that fail, and machines that nobody knows of.

use std::fs;

use serde_json::{Value, json};

use super::cloud::{Cloud, KEY, offer};
use crate::lab::{Lab, until};

fn ends(rentals: &[Value]) -> Value {
    rentals.iter().map(|it| json!([it["instance_type"], it["end_cause"]])).collect()
}

#[tokio::test]
async fn an_offer_that_is_declined_or_unfit_gives_way_to_the_next_and_an_empty_balance_stops_all() {
    let lab = Lab::with("").await;
    let offers = [
        offer("sold-out", json!({"hourly_cost": 1})),
        offer("false", json!({"hourly_cost": 2, "really": "T4:1"})),
        offer("good", json!({"hourly_cost": 3})),
    ];
    let cloud = Cloud::added(&lab, &offers, "--idle 0 --boot-timeout 6s").await;
    let admin = lab.admin().await;
    lab.write("cloud/faults.json", r#"{"sold-out": "no_capacity"}"#);
    let submit = "--gpu H100 --rent now --time-limit 1m --upload --cwd work -- true";

    lab.ok(&format!("run {submit}")).await;

    let rentals = lab.rentals(&["ended"; 3]).await;
    assert_eq!(
        ends(&rentals),
        json!([["sold-out", "declined"], ["false", "unfit"], ["good", "idle"]])
    );
    assert_eq!(
        json!([rentals[0]["cost"], rentals[0]["message"]]),
        json!([0.0, "sky has no capacity: not for [key]"])
    );

    lab.write("cloud/faults.json", r#"{"good": "no_balance"}"#);
    let id = lab.submit(submit).await;
    lab.rentals(&["ended"; 4]).await;
    let why = lab.ok(&format!("why {id}")).await;
    assert!(why.contains("the balance is too low") && !why.contains(KEY), "{why}");
    assert_eq!(admin.feed("renter", &["provider.stopped"]).await.len(), 1);
    assert_eq!(cloud.log("asked").len(), 4);

    lab.write("cloud/faults.json", r#"{"sold-out": "no_capacity", "false": "no_capacity"}"#);
    lab.ok("provider add sky").await;
    assert_eq!(admin.wait(id, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn one_that_never_joins_is_given_back_and_has_ended_only_once_its_provider_agrees() {
    let lab = Lab::with("").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "--boot-timeout 3s").await;
    cloud.hold("boot");
    lab.write("cloud/deaf", "");

    let id = lab.rent("", "true").await;

    until("it is deleted twice", async || cloud.log("deleted").len() >= 2).await;
    let rental = lab.rentals(&["returning"]).await.remove(0);
    assert_eq!(json!([rental["end_cause"], rental["ended_at"]]), json!(["never_joined", null]));
    lab.ok(&format!("cancel {id}")).await;
    cloud.take_away(&rental["machine_id"]).await;
    fs::remove_file(lab.path("cloud/deaf")).unwrap();
    let ended = lab.rentals(&["ended"]).await.remove(0);
    assert!(ended["cost"].as_f64() >= rental["cost"].as_f64() && cloud.machines().is_empty());
}

#[tokio::test]
async fn a_spot_machine_taken_away_is_a_preemption_any_other_a_loss_and_only_our_strays_go() {
    let lab = Lab::with("").await;
    let offers = [offer("spot", json!({"spot": true, "hourly_cost": 1})), offer("firm", json!({}))];
    let (cloud, admin) = (Cloud::added(&lab, &offers, "--idle 0").await, lab.admin().await);
    let first_time = "[ $ACCELBUS_ATTEMPT != 1 ] || exec sleep 1000";
    let (spot, firm) = (lab.rent("--spot", first_time).await, lab.rent("", first_time).await);
    admin.wait(spot, "running").await;
    admin.wait(firm, "running").await;
    let rentals = lab.rentals(&["ready"; 2]).await;
    let ours = rentals[0]["name"].as_str().unwrap().rsplit_once('-').unwrap().0;
    let others = ["accelbus-00000000-00000000", "someones-notebook"];
    for (id, name) in
        ["a", "b", "c"].iter().zip([others[0], others[1], &format!("{ours}-0badf00d")])
    {
        lab.write(&format!("cloud/machines/{id}/name"), name);
    }

    for rental in &rentals {
        cloud.take_away(&rental["machine_id"]).await;
    }

    let job = admin.wait(spot, "completed").await;
    assert_eq!(
        json!([job["outcome"], job["attempt"], job["earlier_attempts"][0]["end_cause"]]),
        json!(["succeeded", 2, "preempted"])
    );
    let job = admin.wait(firm, "completed").await;
    assert_eq!(job["outcome"], "lost");
    assert!(job["message"].as_str().unwrap().ends_with("sky has taken it away"), "{job}");
    let rentals = lab.rentals(&["ended"; 3]).await;
    assert_eq!(
        ends(&rentals),
        json!([["spot", "taken_away"], ["firm", "taken_away"], ["spot", "idle"]])
    );
    assert_eq!(cloud.machines(), others);
    assert_eq!(admin.feed("renter", &["stray.found"]).await[0]["data"]["machine_id"], "c");
}
