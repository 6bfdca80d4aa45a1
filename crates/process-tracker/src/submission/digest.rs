//! The digest of a submit's body, by which a repeat is told from a conflict.
//!
//! Digests are stored, so a request must keep its digest in every release. The digest is that of the
//! JSON that release 0.1.0 wrote for the request, followed by any newer fields in order of name.

use std::collections::BTreeMap;

use accelbus_protocol::digest::{Digest, Hasher};
use serde_json::value::RawValue;

/// The fields of release 0.1.0 in its order, each with the JSON that it wrote if the field was absent.
const RELEASED_FIELDS: [(&str, Option<&str>); 31] = [
    ("command", Some("[]")),
    ("resources", Some("{}")),
    ("name", Some("null")),
    ("env", Some("{}")),
    ("cwd", Some("null")),
    ("request_id", Some("null")),
    ("completion_key", Some("null")),
    ("submit_host", Some("null")),
    ("keep_env", Some("[]")),
    ("keep_cwd", Some("false")),
    ("priority", Some("null")),
    ("time_limit_ms", Some("null")),
    ("queue_timeout_ms", Some("null")),
    ("grace_ms", Some("null")),
    ("lost_after_ms", Some("null")),
    ("retries", None),
    ("rerun_when_lost", None),
    ("array", None),
    ("after", None),
    ("after_any", None),
    ("image", None),
    ("mounts", None),
    ("upload", None),
    ("script", None),
    ("stdout_file", None),
    ("stderr_file", None),
    ("append_to_files", None),
    ("slurm", None),
    ("hold", None),
    ("preemptible", None),
    ("rent_after_ms", None),
];

/// These describe the submitting process, its folder and its trace, so a repeat of the request may well have other values.
const IGNORED_FIELDS: [&str; 8] = [
    "origin",
    "source",
    "code_files",
    "upload_folder",
    "umask",
    "ulimits",
    "traceparent",
    "tracestate",
];

/// `json` is a serialised `SubmitRequest`.
pub fn of(json: &str) -> serde_json::Result<Digest> {
    let mut given: BTreeMap<&str, &RawValue> = serde_json::from_str(json)?;
    given.retain(|name, _| !IGNORED_FIELDS.contains(name));
    let mut fields = Vec::new();
    for (name, if_absent) in RELEASED_FIELDS {
        let value = given.remove(name).map(RawValue::get).or(if_absent);
        fields.extend(value.map(|value| (name, value)));
    }
    fields.extend(given.into_iter().map(|(name, value)| (name, value.get())));

    let mut hasher = Hasher::default();
    for (position, (name, value)) in fields.into_iter().enumerate() {
        for part in [if position == 0 { "{\"" } else { ",\"" }, name, "\":", value] {
            hasher.add(part.as_bytes());
        }
    }
    hasher.add(b"}");
    Ok(hasher.finish())
}
