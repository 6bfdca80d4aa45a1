//! Holds what this release reads and writes against what an earlier one did.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub fn samples(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/released").join(path)
}

/// The lines of every file in that folder of the samples.
pub fn messages(folder: &str) -> Vec<Value> {
    let files = fs::read_dir(samples(folder)).unwrap().flatten();
    let text: String = files.map(|file| fs::read_to_string(file.path()).unwrap()).collect();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `now` has every value of `then`, and may have further fields. A `null` may be left out.
#[track_caller]
pub fn assert_keeps(then: &Value, now: &Value, path: &str) {
    match (then, now) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, field) in fields {
                assert_keeps(field, &now[name], &format!("{path}.{name}"));
            }
        }
        (Value::Array(items), Value::Array(present)) if items.len() == present.len() => {
            for (at, (item, now)) in items.iter().zip(present).enumerate() {
                assert_keeps(item, now, &format!("{path}[{at}]"));
            }
        }
        // Every host now has what this value of a job's `needs` stood for.
        _ if then == "abilities" && (now.is_null() || now == "nothing") => {}
        _ => assert!(then == now, "{path} was {then}, and is {now}"),
    }
}

/// The path of each field in it.
pub fn fields(value: &Value) -> BTreeSet<String> {
    let of_field = |(name, field): (&String, &Value)| {
        let inner = Vec::from_iter(fields(field).iter().map(|path| format!("{name}.{path}")));
        inner.into_iter().chain([name.clone()])
    };
    match value {
        Value::Object(all) => all.iter().flat_map(of_field).collect(),
        Value::Array(items) => items.iter().flat_map(fields).collect(),
        _ => BTreeSet::new(),
    }
}

/// As a later release might send it. A variant's wrapper and a duration can have no further field.
fn with_unknown_fields(value: &Value) -> Value {
    match value {
        Value::Object(all) => {
            let is_open = all.len() > 1 && !all.contains_key("nanos");
            let unknown = is_open.then(|| ("later".into(), json!("unknown")));
            let known = all.iter().map(|(name, field)| (name.clone(), with_unknown_fields(field)));
            Value::Object(known.chain(unknown).collect())
        }
        Value::Array(items) => items.iter().map(with_unknown_fields).collect(),
        other => other.clone(),
    }
}

/// This release reads each sample of `what`, and writes it again with all that an older reader had. It
/// passes over fields that it does not know, and writes none that no sample has.
pub fn assert_is_understood<'a, T: Serialize + DeserializeOwned>(
    what: &str,
    samples: impl Iterator<Item = &'a Value>,
) {
    let samples: Vec<_> = samples.collect();
    assert!(!samples.is_empty(), "{what} has no sample");
    let sampled: BTreeSet<_> = samples.iter().copied().flat_map(fields).collect();
    let rewritten = |message: &Value| match serde_json::from_str::<T>(&message.to_string()) {
        Ok(read) => json!(read),
        Err(error) => panic!("cannot read {what}: {error}\n{message}"),
    };
    for sample in samples {
        let written = rewritten(sample);
        assert_keeps(sample, &written, what);
        assert_keeps(sample, &rewritten(&with_unknown_fields(sample)), what);
        let new = &fields(&written) - &sampled;
        assert!(new.is_empty(), "no sample of {what} has {new:?}; add a line that does");
    }
}

/// Each variant of the enum `T` is the value of `field` somewhere in `messages`.
pub fn assert_has_every_kind<T: DeserializeOwned>(field: &str, messages: &[Value]) {
    // Serde lists them when it is given another.
    let listed = serde_json::from_value::<T>(json!("?")).err().unwrap().to_string();
    let kinds: Vec<_> = listed.split('`').skip(3).step_by(2).collect();
    assert!(!kinds.is_empty(), "{listed}");
    let text = json!(messages).to_string();
    for kind in kinds {
        let is_there = ["", "{", "["]
            .iter()
            .any(|open| text.contains(&format!("\"{field}\":{open}\"{kind}\"")));
        assert!(is_there, "no sample has the {field} `{kind}`; add a line that does");
    }
}
