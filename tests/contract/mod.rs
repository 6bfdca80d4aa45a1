//! The public contract, as a program that speaks only NATS sees it: raw JSON, checked against the
//! files in `docs/contract/`, and none of our types.
//!
//! With `ACCELBUS_CONTRACT_CREDS`, these run against that deployment and start none. The tests in
//! `conventions` and `recorded` need a deployment of their own, so `scripts/dev` then skips them.

mod conventions;
mod deployment;
mod likeness;
mod provoked;
mod published;
mod recorded;
mod recording;
mod renting;
mod tour;
mod witness;

use std::collections::BTreeSet;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::lab::DEADLINE;
use deployment::Deployment;
use published::PUBLISHED;

#[tokio::test]
async fn all_operations_events_and_errors_are_as_published() {
    let deployment = Deployment::named_or_new().await;
    let is_own = deployment.lab.is_some();
    let provoke = async { if is_own { Some(provoked::all().await) } else { None } };

    let rent = async { if is_own { renting::all().await } else { Default::default() } };

    let (mut seen, provoked, rented) = tokio::join!(tour::take(&deployment), provoke, rent);

    let mut missing = PUBLISHED.names();
    match provoked {
        Some(provoked) => {
            seen.events.extend(provoked.events.iter().cloned());
            missing.retain(|name| !provoked.has(name) && !rented.has(name));
            seen.events.extend(rented.events);
            recorded::check_events(&seen.events);
        }
        None => {
            let excused = provoked::NAMES.iter().chain(&renting::NAMES).chain(&seen.left_out);
            for name in excused.filter(|name| !seen.has(name)) {
                missing.remove(*name);
                eprintln!("not exercised, since the deployment is not the tests' own: {name}");
            }
        }
    }
    missing.retain(|name| !seen.has(name));
    assert!(missing.is_empty(), "published, but not exercised: {missing:?}");
}

#[tokio::test]
async fn the_services_serve_the_published_operations_and_no_other_public_one() {
    let deployment = Deployment::named_or_new().await;
    let nats = deployment.admin().await.nats;
    let operations = PUBLISHED.operations();
    let services: BTreeSet<_> = operations.iter().flat_map(|name| name.split('.').next()).collect();

    let mut served = BTreeSet::new();
    for service in services {
        let inbox = nats.new_inbox();
        let mut answers = nats.subscribe(inbox.clone()).await.unwrap();
        let subject = format!("$SRV.INFO.accelbus-{service}");
        nats.publish_with_reply(subject, inbox, "".into()).await.unwrap();
        let answer = timeout(DEADLINE, answers.next()).await.unwrap().unwrap();
        let info: Value = serde_json::from_slice(&answer.payload).expect(service);
        let subjects = info["endpoints"].as_array().unwrap().iter().map(|it| &it["subject"]);
        let public = subjects.filter_map(|it| it.as_str()?.strip_prefix("accelbus.v1.api.*.*."));
        served.extend(public.map(String::from));
    }

    let odd: Vec<_> = served.symmetric_difference(&operations).collect();
    assert!(odd.is_empty(), "either served or published, but not both: {odd:?}");
}

#[test]
fn a_published_reply_leaves_room_for_a_later_release_and_a_request_does_not() {
    let later = json!({"cause": "eclipse", "reasons": [], "blocked_by": [], "colour": 1,
        "queue_position": null, "estimated_start": null, "alternatives": [], "rental": null});
    let is_reply =
        |reply| PUBLISHED.as_published(&PUBLISHED.reply("mapper.explain"), reply).is_ok();
    assert!(is_reply(&later));
    assert!(!is_reply(&json!({"cause": "fits", "reasons": []})));

    let request = PUBLISHED.request("tracker.list");
    assert!(PUBLISHED.as_published(&request, &json!({"state": null, "sort_dir": null})).is_ok());
    for wrong in [json!({"state": "eclipse"}), json!({"state": "unknown"}), json!({"colour": 1})] {
        assert!(PUBLISHED.as_published(&request, &wrong).is_err(), "{wrong}");
    }
}
