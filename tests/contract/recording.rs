//! Records a release's public messages as `tests/data/v1/VERSION.jsonl`, for `recorded` to replay.
//!
//! The first line lists the release's operations. Each further line is an exchange or an event.

use std::{collections::BTreeMap, fs::File, io::Write};

use serde_json::{Value, json};

use super::{
    deployment::{Deployment, own_lab},
    provoked,
    published::PUBLISHED,
    renting, tour,
    witness::Caller,
};
use crate::{
    lab::{Lab, in_repository, until},
    renting::cloud::{Cloud, offer},
};

pub const FOLDER: &str = "tests/data/v1";

/// The deployment on which a recording is made and replayed. It has a card, and a provider to add.
pub async fn stage() -> Deployment {
    let lab = own_lab();
    Cloud::new(&lab, &[offer("one", json!({}))]);
    Deployment::up(lab, "--simulate-gpus T4:1").await
}

/// Each placeholder of a recording, with what it stands for in this lab.
pub fn placeholders(lab: &Lab) -> [(&'static str, String); 2] {
    [("@LAB@/", lab.path("").display().to_string()), ("@URL@", lab.url())]
}

#[tokio::test]
#[ignore = "run once for each release"]
async fn record_this_release() {
    let deployment = stage().await;
    let (lab, admin) = (deployment.lab.as_ref().unwrap(), deployment.admin().await);
    let mut seen = tour::take(&deployment).await;
    book(&admin).await;
    rent(lab, &admin).await;
    seen.exchanges.extend(admin.seen.take().exchanges);
    let (provoked, rented) = tokio::join!(provoked::all(), renting::all());
    let events = seen.events.iter().chain(&provoked.events).chain(&rented.events);
    let of_each_type: BTreeMap<_, _> = events.rev().map(|it| (it["type"].as_str(), it)).collect();

    let path = in_repository(&format!("{FOLDER}/{}.jsonl", env!("CARGO_PKG_VERSION")));
    let mut file = File::create_new(path).unwrap();
    writeln!(file, "{}", json!({"operations": PUBLISHED.operations()})).unwrap();
    for mut message in seen.exchanges.iter().chain(of_each_type.into_values()).cloned() {
        scrub(&mut message);
        // A provider's event comes from another lab, whose folder has no placeholder.
        if let Some(path) = message.pointer_mut("/data/command").filter(|it| it.is_string()) {
            *path = "removed".into();
        }
        let mut line = message.to_string();
        for (placeholder, value) in placeholders(lab) {
            line = line.replace(&value, placeholder);
        }
        writeln!(file, "{line}").unwrap();
    }
}

async fn book(admin: &Caller) {
    let booking = json!({"name": "class", "project": "admin", "resources": {"gpu": 1},
        "ends_at": "2999-01-01T00:00:00Z"});
    admin.call("inventory.booking.create", booking).await;
    admin.call("inventory.booking.list", json!({})).await;
    admin.call("inventory.booking.delete", json!({"name": "class"})).await;
}

/// Unlike `renting::all`, it acts through operations alone, so that a replay can do the same.
async fn rent(lab: &Lab, admin: &Caller) {
    let command = lab.path("cloud/cloud.py");
    let provider = json!({"name": "sky", "command": command, "broker_url": lab.url()});
    admin.call("renter.provider.add", provider).await;
    admin.call("renter.provider.list", json!({})).await;
    admin.call("renter.budget.set", json!({"project": "admin", "amount": 15, "per": "day"})).await;
    let upload = tour::upload(admin).await;
    let job = json!({"command": ["sleep", "1000"], "resources": {"gpu": "H100"}, "upload": upload,
        "time_limit_ms": 600_000, "rent_after_ms": 0});
    let id = admin.call("tracker.submit", job).await["id"].take();
    let name = admin.wait(&id, "running").await["host"].take();
    admin.call("renter.rental.list", json!({})).await;
    admin.call("renter.budget.list", json!({})).await;
    admin.call("inventory.host.get", json!({"name": name})).await;

    admin.call("renter.rental.return", json!({"name": name})).await;
    admin.wait(&id, "completed").await;
    until("the rental has ended", async || {
        admin.ask("renter.rental.list", &json!({})).await["rentals"][0]["state"] == "ended"
    })
    .await;
    admin.call("renter.rental.list", json!({})).await;
    admin.call("renter.provider.remove", json!({"name": "sky"})).await;
    admin.call("renter.events", json!({"limit": 1})).await;
}

/// Takes out secrets, and what tells of the machine that made the recording.
fn scrub(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "creds" | "jwt" | "secret" | "machine" | "path" | "socket"
                        if field.is_string() =>
                    {
                        *field = "removed".into()
                    }
                    _ => scrub(field),
                }
            }
        }
        _ => {}
    }
}
