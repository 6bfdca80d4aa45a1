//! Holds today's message against a recorded one. It may have further fields, but must keep all others.

use std::mem::discriminant;

use jiff::Timestamp;
use serde_json::Value;

/// The ends of the paths whose values differ between two runs of one release, besides times.
const VARYING: &[&str] = &[
    // Secrets, and what a new deployment draws at random.
    ".creds",
    ".secret",
    "web.link.url",
    ".next",
    "events[].id",
    "events[].source",
    "accelerators[].uuid",
    "booking.create.accelerators",
    "booking.delete.accelerators",
    "bookings[].accelerators",
    ".machine_id",
    // Facts of the machine that runs the test.
    ".machine",
    ".path",
    ".socket",
    ".abilities",
    "hosts[].cpu",
    "hosts[].memory_mib",
    // What depends on how long something took, or on the times in an archive.
    "job.usage",
    "get.usage",
    "jobs[].usage",
    "data.usage",
    "job.cost",
    "rentals[].cost",
    "rentals[].reserved",
    "return.cost",
    "return.reserved",
    "budgets[].spent",
    "budgets[].reserved",
    "budgets[].left",
    "download.data",
    "download.next_offset",
];

/// Compares the replies of one replay with the recorded ones, and learns what is now named otherwise.
pub struct Likeness {
    /// Pairs of a text in the recording and the text that stands for it now.
    renamed: Vec<(String, String)>,
}

impl Likeness {
    pub fn new(placeholders: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self { renamed: placeholders.into_iter().map(|(was, is)| (was.into(), is)).collect() }
    }

    /// A recorded message, with the names and cursors of this replay.
    pub fn translate(&self, recorded: &Value) -> Value {
        let mut text = recorded.to_string();
        for (was, is) in &self.renamed {
            text = text.replace(was, is);
        }
        serde_json::from_str(&text).unwrap()
    }

    /// Names each way in which a reply to `operation` falls short of the recorded one.
    pub fn compare(&mut self, recorded: &Value, now: &Value, operation: &str) -> Vec<String> {
        if let (Some(was), Some(is)) = (recorded.get("next"), now.get("next")) {
            self.renamed.push((was.to_string(), is.to_string()));
        }
        // A rented machine's name is random, and first shows as the host of its job.
        let [was, is] = [recorded, now].map(|reply| reply["job"]["host"].as_str());
        if let Some((was, is)) = was.zip(is).filter(|(was, _)| was.starts_with("accelbus-")) {
            self.renamed.push((was.into(), is.into()));
        }
        differences(&self.translate(recorded), now, operation)
    }
}

fn differences(recorded: &Value, now: &Value, path: &str) -> Vec<String> {
    let is_time = |value: &Value| value.as_str().is_some_and(|it| it.parse::<Timestamp>().is_ok());
    match (recorded, now) {
        // A download's transfer is an id that the client only passes on, or null.
        _ if path == "tracker.download.transfer" => Vec::new(),
        _ if VARYING.iter().any(|end| path.ends_with(end)) => {
            Vec::from_iter(has_shape(recorded, now, path).err())
        }
        (Value::Object(fields), Value::Object(present)) => {
            let of_field = |(name, field): (&String, &Value)| match present.get(name) {
                Some(now) => differences(field, now, &format!("{path}.{name}")),
                None => vec![format!("{path}.{name} is gone")],
            };
            fields.iter().flat_map(of_field).collect()
        }
        (Value::Array(items), Value::Array(present)) if items.len() == present.len() => {
            let (pairs, path) = (items.iter().zip(present), format!("{path}[]"));
            pairs.flat_map(|(item, now)| differences(item, now, &path)).collect()
        }
        _ if recorded == now || (is_time(recorded) && is_time(now)) => Vec::new(),
        _ => vec![format!("{path} was {recorded}, and is {now}")],
    }
}

/// Each field that was recorded must still come, and with the same type unless it was `null`.
fn has_shape(recorded: &Value, now: &Value, path: &str) -> Result<(), String> {
    match (recorded, now) {
        (Value::Null, _) => Ok(()),
        (Value::Object(fields), Value::Object(present)) => {
            fields.iter().try_for_each(|(name, field)| match present.get(name) {
                Some(now) => has_shape(field, now, &format!("{path}.{name}")),
                None => Err(format!("{path}.{name} is gone")),
            })
        }
        (Value::Array(items), Value::Array(present)) => {
            items.iter().try_for_each(|item| any_has_shape(item, present, &format!("{path}[]")))
        }
        (Value::Number(was), Value::Number(is)) if was.is_f64() || !is.is_f64() => Ok(()),
        _ if !now.is_number() && discriminant(recorded) == discriminant(now) => Ok(()),
        _ => Err(format!("{path} was {recorded}, and is {now}")),
    }
}

/// Whether one of those `present` has the recorded shape.
pub fn any_has_shape<'a>(
    recorded: &Value,
    present: impl IntoIterator<Item = &'a Value>,
    path: &str,
) -> Result<(), String> {
    let results = present.into_iter().map(|now| has_shape(recorded, now, path));
    results.reduce(|first, next| next.or(first)).unwrap_or(Err(format!("{path} is gone")))
}
