//! Renting, on a deployment that the test may spend from.

use serde_json::json;

use super::{
    deployment::{Deployment, own_lab},
    witness::Seen,
};
use crate::renting::cloud::{Cloud, offer};

pub const NAMES: [&str; 16] = [
    "accelbus.budget.exhausted",
    "accelbus.budget.updated",
    "accelbus.budget.warned",
    "accelbus.provider.added",
    "accelbus.provider.removed",
    "accelbus.provider.stopped",
    "accelbus.rental.booting",
    "accelbus.rental.ended",
    "accelbus.rental.ready",
    "accelbus.rental.requested",
    "accelbus.rental.returning",
    "accelbus.stray.found",
    "renter.budget.set",
    "renter.provider.add",
    "renter.provider.remove",
    "renter.rental.return",
];

pub async fn all() -> Seen {
    let deployment = Deployment::up(own_lab(), "").await;
    let (lab, admin) = (deployment.lab.as_ref().unwrap(), deployment.admin().await);
    let (mut live, sky) = (admin.listen("").await, json!("sky"));
    let cloud = Cloud::new(lab, &[offer("one", json!({}))]);
    cloud.hold("boot");
    let provider =
        json!({"name": sky, "command": lab.path("cloud/cloud.py"), "broker_url": lab.url()});
    assert_eq!(admin.call("renter.provider.add", provider).await["offers"], 1);
    assert_eq!(
        admin.call("renter.provider.list", json!({})).await["providers"][0]["kind"],
        "command"
    );
    admin.call("renter.budget.set", json!({"project": "admin", "amount": 15, "per": "day"})).await;

    let (first, second) = (lab.rent("", "sleep 1000").await, lab.rent("", "true").await);
    live.hear("budget.exhausted", &json!("admin")).await;
    let why = admin.call("mapper.explain", json!({"id": second})).await;
    assert_eq!(json!([why["cause"], why["rental"]["cost"]]), json!(["budget", 6.0]));
    let name = admin.call("renter.rental.list", json!({})).await["rentals"][0]["name"].take();
    live.hear("rental.booting", &name).await;
    cloud.release("boot");
    assert_eq!(admin.wait(&json!(first), "running").await["host"], name);
    assert_eq!(
        admin.call("inventory.host.get", json!({"name": name})).await["rented"]["provider"],
        sky
    );
    assert_eq!(admin.call("renter.budget.list", json!({})).await["budgets"][0]["machines"], 1);
    assert_eq!(admin.call("mapper.offers", json!({})).await["offers"][0]["in_stock"], true);

    lab.write("cloud/faults.json", r#"{"one": "bad_key"}"#);
    lab.write("cloud/machines/stray/name", format!("{}-2", name.as_str().unwrap()));
    assert_eq!(
        admin.call("renter.rental.return", json!({"name": name})).await["state"],
        "returning"
    );
    assert!(admin.wait(&json!(first), "completed").await["cost"].is_number());
    live.hear("stray.found", &sky).await;
    live.hear("provider.stopped", &sky).await;
    lab.rentals(&["ended"; 2]).await;
    admin.call("renter.provider.remove", json!({"name": sky})).await;
    let last = live.hear("provider.removed", &sky).await;
    let feed = admin.call("renter.events", json!({})).await;
    assert_eq!(feed["events"].as_array().unwrap().last(), Some(&last));
    admin.seen.take()
}
