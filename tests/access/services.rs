//! Each service's credential allows only what that service needs, and the wider ones that release
//! 0.1.0 issued are revoked.

use std::fs;

use accelbus_bus::credentials::{Credentials, jwt};
use nkeys::{KeyPair, KeyPairType};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::actor::Actor;
use crate::lab::Lab;

const TABLE: &str = include_str!("services.txt");
const SERVICES: [&str; 5] = ["inventory", "tracker", "mapper", "renter", "web"];

#[tokio::test]
async fn each_service_and_host_can_use_only_the_subjects_that_it_needs() {
    let lab = Lab::with("--without tracker,mapper,renter,web,agent").await;
    lab.ok("host add gpu-1 --out gpu-1.creds").await;
    let admin = lab.admin().await;
    let mut all = admin.nats.subscribe(">").await.unwrap();
    // The answer shows that the server knows of the subscription.
    admin.call("inventory.host.list", json!({})).await;

    let files = SERVICES.map(|service| format!("state/{service}/service.creds"));
    let mut wrong = Vec::new();
    for (column, file) in files.iter().map(String::as_str).chain(["gpu-1.creds"]).enumerate() {
        let creds = fs::read_to_string(lab.path(file)).unwrap();
        let mut actor = Actor::connect(&lab.url(), Some(&creds), "").await;
        for line in TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let words: Vec<_> = line.split_whitespace().collect();
            let (action, subject, expected) = (words[0], words[1], words[2 + column]);
            let found = match action {
                "listen" => actor.listen(subject, &admin.nats).await,
                _ => actor.publish(subject, &mut all).await,
            };
            if found != expected {
                wrong.push(format!("{file}, {action} {subject}: {found}, not {expected}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// A credential as release 0.1.0 issued it in this lab's deployment, for the role `name` and with these rights.
pub fn released_credential(lab: &Lab, name: &str, claims: Value) -> String {
    let keys = fs::read(lab.path("state/inventory/keys.json")).unwrap();
    let keys: Value = serde_json::from_slice(&keys).unwrap();
    let account = keys["account"].as_str().unwrap();
    let secret = Sha256::digest(format!("{account} {name} 0"));
    let key = KeyPair::new_from_raw(KeyPairType::User, secret.into()).unwrap();
    let jwt = jwt::sign(&KeyPair::from_seed(account).unwrap(), &key, name, claims).unwrap();
    Credentials::new(&jwt, &key.seed().unwrap()).text().into()
}

fn released_service_credential(lab: &Lab, service: &str) -> String {
    let claims = json!({
        "type": "user", "subs": -1, "data": -1, "payload": -1,
        "pub": {"allow": ["accelbus.v1.event.>", "accelbus.v1.host.>", "accelbus.v1.internal.>",
            "_INBOX.>", "$JS.API.>"]},
        "sub": {"allow": ["_INBOX._svc.>", "accelbus.v1.>", "$SRV.>"]},
    });
    released_credential(lab, &format!("service.{service}"), claims)
}

#[tokio::test]
async fn the_service_credentials_of_the_first_release_are_revoked_and_serve_says_how_to_replace_them()
 {
    let lab = Lab::with("--without inventory,tracker,mapper,renter,web,agent").await;
    let admin = lab.admin().await;
    for service in SERVICES {
        let old = released_service_credential(&lab, service);
        let mut actor = Actor::connect(&lab.url(), Some(&old), "").await;
        assert_eq!(actor.listen("accelbus.v1.>", &admin.nats).await, "out", "{service}");
    }

    lab.write("old.creds", released_service_credential(&lab, "mapper"));
    lab.cli("serve mapper --creds old.creds").await.failed(1, "`accelbus nats-setup`");
    lab.cli("serve mapper --creds state/web/service.creds")
        .await
        .failed(1, "is for service.web, not for the mapper");
}
