//! Messages that a release of `v1` really exchanged. Regenerating the published files cannot hide a
//! breaking change from these, so a recording is never edited: a later release adds its own.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    likeness::{Likeness, any_has_shape},
    published::PUBLISHED,
    recording::{FOLDER, placeholders, stage},
    witness::{Caller, Seen},
};
use crate::lab::{DEADLINE, in_repository};

struct Recording {
    /// All public operations of its release.
    operations: Vec<String>,
    seen: Seen,
}

fn recordings() -> Vec<Recording> {
    let read = |file: fs::DirEntry| {
        let text = fs::read_to_string(file.path()).unwrap();
        // Every host now has what this value stood for, and a job that needs nothing has no `needs`.
        let text = text.replace(r#""needs":"abilities","#, "");
        let mut lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let operations = serde_json::from_value(lines.next().unwrap()["operations"].take());
        let (exchanges, events) = lines.partition(|line| line["operation"].is_string());
        let seen = Seen { exchanges, events, ..Seen::default() };
        Recording { operations: operations.unwrap(), seen }
    };
    let all: Vec<_> = fs::read_dir(in_repository(FOLDER)).unwrap().flatten().map(read).collect();
    assert!(!all.is_empty(), "{FOLDER} holds no recording");
    all
}

/// Each recorded event has a counterpart among those `heard`, with all of its fields.
pub fn check_events(heard: &[Value]) {
    for event in recordings().iter().flat_map(|recording| &recording.seen.events) {
        let name = event["type"].as_str().unwrap();
        let like = heard.iter().filter(|it| it["type"] == name);
        any_has_shape(event, like, name).unwrap();
    }
}

#[test]
fn every_public_operation_of_a_release_has_a_recorded_success() {
    for Recording { operations, seen } in recordings() {
        let missing: BTreeSet<_> = operations.iter().filter(|name| !seen.has(name)).collect();

        assert!(!operations.is_empty() && missing.is_empty(), "not recorded: {missing:?}");
    }
}

#[test]
fn the_published_schemas_still_describe_every_recorded_message() {
    for Recording { seen: Seen { exchanges, events, .. }, .. } in recordings() {
        for exchange in &exchanges {
            let operation = exchange["operation"].as_str().unwrap();
            PUBLISHED.check_earlier_answer(operation, &exchange["reply"]);
            if !exchange["reply"]["error"].is_object() {
                PUBLISHED.check_request(operation, &exchange["request"]);
            }
        }
        events.iter().for_each(|event| PUBLISHED.check_earlier_event(event));
    }
}

#[tokio::test]
async fn every_recorded_request_still_gets_the_recorded_reply() {
    for recording in recordings() {
        // A new deployment gives the jobs the same ids again.
        let deployment = stage().await;
        let (admin, mut member) = (deployment.admin().await, None);
        let mut likeness = Likeness::new(placeholders(deployment.lab.as_ref().unwrap()));
        let mut differences = Vec::new();
        for exchange in recording.seen.exchanges {
            let caller = member.as_ref().filter(|_| exchange["admin"] == false).unwrap_or(&admin);
            let (reply, found) = replay(caller, &exchange, &mut likeness).await;
            differences.extend(found);
            if exchange["operation"] == "inventory.user.add" && reply["error"].is_null() {
                let [creds, project, user] =
                    ["creds", "project", "name"].map(|field| reply[field].as_str().unwrap());
                member = Some(deployment.connect(creds, project, user).await);
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }
}

/// Gives today's reply, and how it differs from the recorded one.
async fn replay(
    caller: &Caller,
    exchange: &Value,
    likeness: &mut Likeness,
) -> (Value, Vec<String>) {
    let operation = exchange["operation"].as_str().unwrap();
    let request = likeness.translate(&exchange["request"]);
    // A recording leaves out the waiting for one service to hear what another has done.
    let may_lag =
        [".list", ".get", ".explain", ".queue"].iter().any(|end| operation.ends_with(end));
    let deadline = Instant::now() + DEADLINE / 6;
    loop {
        let reply = caller.ask(operation, &request).await;
        let differences = likeness.compare(&exchange["reply"], &reply, operation);
        if differences.is_empty() || !may_lag || Instant::now() >= deadline {
            return (reply, differences);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
