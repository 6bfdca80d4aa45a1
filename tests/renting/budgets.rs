//! What a budget allows, and what it remembers.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::cloud::{Cloud, offer};
use crate::lab::Lab;

#[tokio::test]
async fn fifty_jobs_at_once_against_a_budget_for_three_rent_three() {
    let lab = Lab::with("").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({"hourly_cost": 6}))], "").await;
    // Each reserves 10m for booting, 1h, its grace of 10s, a minute's margin and 30s of idling: $7.17.
    lab.ok("budget set 25 --project lab --per day").await;
    let (admin, member) = (lab.admin().await, lab.member("lab", "member").await);
    let sample = lab.submit("--creds member.creds --upload --cwd work -- true").await;
    let job = json!({"command": ["sleep", "1000"], "resources": {"gpu": 1}, "time_limit_ms": 3_600_000,
        "rent_after_ms": 0, "upload": member.wait(sample, "completed").await["upload"]});

    let mut ids = join_all((0..50).map(|_| member.submit(job.clone()))).await;

    ids.sort();
    for id in &ids[..3] {
        member.wait(*id, "running").await;
    }
    for id in &ids[3..] {
        let why = member.waits_because(*id, "budget").await;
        assert!(why.contains("the budget of lab, $25.00 a day, has $3.50 left"), "{why}");
    }
    lab.rentals(&["ready"; 3]).await;
    assert_eq!((cloud.log("asked").len(), cloud.machines().len()), (3, 3));
    let warnings = member.feed("renter", &["budget.warned", "budget.exhausted"]).await;
    let types: Vec<_> = warnings.iter().map(|event| &event["type"]).collect();
    assert_eq!(types, ["accelbus.budget.warned", "accelbus.budget.exhausted"]);

    let stranger = lab.member("other", "stranger").await;
    assert_eq!(stranger.call("renter.rental.list", json!({})).await["rentals"], json!([]));
    assert_eq!(stranger.call("renter.budget.list", json!({})).await["budgets"], json!([]));
    let name = json!({"name": cloud.machines()[0]});
    assert_eq!(stranger.refusal("renter.rental.return", name).await["code"], "not_found");

    lab.ok("budget set 30 --project lab --per day").await;
    admin.wait(ids[3], "running").await;
    lab.rentals(&["ready"; 4]).await;
}

#[tokio::test]
async fn a_cost_stays_at_the_price_paid_through_new_prices_and_a_restore() {
    let lab = Lab::new();
    let up = lab.up("").await;
    Cloud::added(&lab, &[offer("one", json!({}))], "--idle 0 --billing-step 1m").await;
    lab.ok("backup before.tgz").await;
    lab.ok(&format!("wait {}", lab.rent("", "true").await)).await;
    let rental = lab.rentals(&["ended"]).await.remove(0);
    assert_eq!(rental["cost"], 0.6);
    let usage = lab.json("usage").await;
    assert_eq!(
        usage.as_array().unwrap().iter().filter_map(|row| row["cost"].as_f64()).sum::<f64>(),
        0.6
    );
    Cloud::new(&lab, &[offer("one", json!({"hourly_cost": 72}))]);
    lab.ok("provider add sky").await;
    lab.ok("backup after.tgz").await;
    up.ctrl_c().await.succeeded();

    let spent = async |lab: &Lab| -> Value {
        lab.up("").await;
        assert_eq!(lab.json("provider list").await[0]["name"], "sky");
        assert_eq!(lab.json("rentals").await, json!([rental]));
        lab.json("budget").await[0]["spent"].take()
    };
    lab.ok("restore --force before.tgz").await;
    assert_eq!(spent(&lab).await, 0.6);
    let elsewhere = Lab::new();
    elsewhere.ok(&format!("restore {}", lab.path("after.tgz").display())).await;
    assert_eq!(spent(&elsewhere).await, 0.6);
}

#[tokio::test]
async fn a_deployment_and_a_backup_that_never_had_a_renter_get_one() {
    let lab = Lab::new();
    let up = lab.up("--without renter").await;
    lab.ok("backup old.tgz").await;
    lab.ok("events --no-follow").await;
    assert!(lab.cli("usage").await.stderr.contains("the renter does not answer"));
    up.ctrl_c().await.succeeded();
    std::fs::remove_dir_all(lab.path("state/renter")).unwrap();

    lab.ok("restore --force old.tgz").await;
    lab.up("").await;

    assert_eq!(lab.json("budget set 5 --project admin --per day").await["left"], 5.0);
}
