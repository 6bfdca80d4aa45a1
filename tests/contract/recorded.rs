//! Messages that a release of `v1` really exchanged. Regenerating the published files cannot hide a
//! breaking change from these, so a recording is never edited: a later release adds its own.
//!
//! `ACCELBUS_CONTRACT_RECORD=NAME` makes the tour write one, as `tests/data/v1/NAME.jsonl`.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    fs::{self, File},
    io::Write,
    mem::discriminant,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    deployment::{Deployment, own_lab},
    published::PUBLISHED,
    witness::{Caller, Seen},
};
use crate::lab::in_repository;

const FOLDER: &str = "tests/data/v1";
/// For one service to hear what another has done, since a recording leaves out the polling.
const PATIENCE: Duration = Duration::from_secs(15);

/// A line is an exchange, which has an `operation`, or an event.
fn recordings() -> Vec<Seen> {
    let read = |file: fs::DirEntry| {
        let text = fs::read_to_string(file.path()).unwrap();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let (exchanges, events) = lines.partition(|line| line["operation"].is_string());
        Seen { exchanges, events, ..Seen::default() }
    };
    let all: Vec<_> = fs::read_dir(in_repository(FOLDER)).unwrap().flatten().map(read).collect();
    assert!(!all.is_empty(), "{FOLDER} holds no recording");
    all
}

pub fn save_if_asked(seen: &Seen) {
    let Ok(name) = env::var("ACCELBUS_CONTRACT_RECORD") else { return };
    let mut file = File::create_new(in_repository(&format!("{FOLDER}/{name}.jsonl"))).unwrap();
    let of_each_type: BTreeMap<_, _> =
        seen.events.iter().rev().map(|event| (event["type"].as_str(), event)).collect();
    for mut line in seen.exchanges.iter().chain(of_each_type.into_values()).cloned() {
        scrub(&mut line);
        writeln!(file, "{line}").unwrap();
    }
}

/// Takes out secrets, and what tells of the machine that made the recording.
fn scrub(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "creds" | "secret" | "machine" | "path" | "socket" if field.is_string() => {
                        *field = "removed".into()
                    }
                    _ => scrub(field),
                }
            }
        }
        _ => {}
    }
}

/// Each field that was recorded must still come, and with the same type unless it was `null`.
fn still_has(recorded: &Value, now: &Value, path: &str) -> Result<(), String> {
    match (recorded, now) {
        (Value::Null, _) => Ok(()),
        (Value::Object(fields), Value::Object(present)) => {
            fields.iter().try_for_each(|(name, field)| match present.get(name) {
                Some(now) => still_has(field, now, &format!("{path}.{name}")),
                None => Err(format!("{path}.{name} is gone")),
            })
        }
        (Value::Array(items), Value::Array(present)) => {
            items.iter().try_for_each(|item| any_has(item, present.iter(), &format!("{path}[]")))
        }
        (Value::Number(was), Value::Number(is)) if was.is_f64() || !is.is_f64() => Ok(()),
        _ if !now.is_number() && discriminant(recorded) == discriminant(now) => Ok(()),
        _ => Err(format!("{path} was {recorded}, and is {now}")),
    }
}

fn any_has<'a>(
    recorded: &Value,
    present: impl Iterator<Item = &'a Value>,
    path: &str,
) -> Result<(), String> {
    let results = present.map(|now| still_has(recorded, now, path));
    results.reduce(|first, next| next.or(first)).unwrap_or(Err(format!("{path} is gone")))
}

pub fn check_events(heard: &[Value]) {
    for event in recordings().iter().flat_map(|recording| &recording.events) {
        let like = heard.iter().filter(|it| it["type"] == event["type"]);
        any_has(event, like, event["type"].as_str().unwrap()).unwrap();
    }
}

#[test]
fn the_published_schemas_still_describe_every_recorded_message() {
    for Seen { exchanges, events, .. } in recordings() {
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
async fn every_recorded_request_still_gets_a_reply_with_every_recorded_field() {
    for recording in recordings() {
        // A new deployment gives the jobs the same ids again.
        let deployment = Deployment::up(own_lab(), "").await;
        let (admin, mut member) = (deployment.admin().await, None);
        let mut cursors = HashMap::new();
        for mut exchange in recording.exchanges {
            if let Some(cursor) = cursors.get(&exchange["request"]["after"]) {
                exchange["request"]["after"] = Value::clone(cursor);
            }
            let caller = member.as_ref().filter(|_| exchange["admin"] == false).unwrap_or(&admin);
            let reply = replay(caller, &exchange).await;
            if let Some(cursor) = reply.get("next") {
                cursors.insert(exchange["reply"]["next"].take(), cursor.clone());
            }
            if exchange["operation"] == "inventory.user.add" {
                let [creds, project, user] =
                    ["creds", "project", "name"].map(|field| reply[field].as_str().unwrap());
                member = Some(deployment.connect(creds, project, user).await);
            }
        }
    }
}

async fn replay(caller: &Caller, exchange: &Value) -> Value {
    let (operation, recorded) = (exchange["operation"].as_str().unwrap(), &exchange["reply"]);
    let deadline = Instant::now() + PATIENCE;
    loop {
        let reply = caller.ask(operation, &exchange["request"]).await;
        let same = match reply["error"]["code"] == recorded["error"]["code"] {
            true => still_has(recorded, &reply, operation),
            false => Err(format!("{operation} gave {recorded}")),
        };
        let Err(fault) = same else { return reply };
        let may_lag = operation == "mapper.explain" && Instant::now() < deadline;
        assert!(may_lag, "{fault}\nrequest: {}\nreply: {reply}", exchange["request"]);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
