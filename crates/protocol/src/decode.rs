//! Reads JSON bodies. A user's request is read strictly. Replies and events are read leniently, which
//! ignores unknown fields, so that one type can serve both ways.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{Error, limits::PROPERTY_DEPTH, phrase::shortened};

/// An empty body is `{}`, and an unknown field is refused. `null` is the same as absent, except in an
/// update's `changes`, where it clears a field, and within a property's `value`, which is the caller's own.
pub fn request<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    let mut value: Value = serde_json::from_slice(body).map_err(unreadable)?;
    let fields = value.as_object_mut();
    let fields = fields.ok_or_else(|| Error::invalid("the body must be a JSON object"))?;
    drop_nulls_that_mean_absent(fields);
    strictly(value)
}

/// Ignores unknown fields. It reads the bytes as text, as stored records and events are read, so that each
/// type's reader is compiled only once.
pub fn leniently<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(body).map_err(serde::de::Error::custom)?)
}

fn drop_nulls_that_mean_absent(fields: &mut Map<String, Value>) {
    fields.retain(|_, field| !field.is_null());
    for (name, field) in fields {
        match field {
            Value::Object(changes) if name == "changes" => {
                changes.values_mut().for_each(drop_nulls)
            }
            // A rerun has its `changes` in here.
            Value::Object(settings) if name == "with" => drop_nulls_that_mean_absent(settings),
            _ if name == "value" => {}
            _ => drop_nulls(field),
        }
    }
}

/// Refuses an unknown field, and names the field of any other fault.
pub fn strictly<T: DeserializeOwned>(value: Value) -> Result<T, Error> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| {
        // The library writes a `?` for each `Option` on the way.
        unknown.get_or_insert_with(|| shortened(&path.to_string().replace("?.", ""), 100));
    };
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    // A misspelt field also makes one go missing, and the misspelling is the better news.
    match unknown {
        Some(field) => Err(Error::invalid(format!("unknown field `{field}`")).at(&field)),
        None => read.map_err(explain),
    }
}

/// For `deserialize_with` on a field of `changes`, where `null` is `Some(None)` and so differs from absent.
pub(crate) fn even_if_null<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::invalid(match error.to_string() {
        cause if cause.starts_with("recursion limit") => {
            format!("the body is nested deeper than any field may be, which is {PROPERTY_DEPTH}")
        }
        cause => format!("the body is not valid JSON: {cause}"),
    })
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

fn explain(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let cause = error.inner().to_string();
    if let Some(missing) = cause.strip_prefix("missing field ") {
        return Error::field(missing.trim_matches('`'), "is required");
    }
    // A refusal may become an event, which the whole project reads, so it quotes no variable's value.
    let path = error.path().to_string();
    let is_private = path == "env" || path.starts_with("env.");
    let cause = match cause.rsplit_once(", expected ") {
        Some((found, expected)) => {
            let found =
                found.split(['`', '"']).next().filter(|_| is_private).unwrap_or(found).trim();
            let expected = match expected {
                "u8" => "a whole number from 0 to 255",
                "u32" | "u64" | "usize" => "a whole number, 0 or more",
                "f64" => "a number",
                "a sequence" => "an array",
                _ if expected == "a map" || expected.starts_with("struct ") => "an object",
                _ => expected,
            };
            format!("{}, expected {expected}", shortened(found, 200))
        }
        None => shortened(&cause, 400),
    };
    let field = shortened(path.split('=').next().unwrap_or_default(), 100);
    Error::invalid(format!("`{field}`: {cause}")).at(&field)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::tracker::{ListRequest, SubmitRequest};

    fn refusal(body: &str) -> (Option<String>, String) {
        let error = request::<SubmitRequest>(body.as_bytes()).unwrap_err();
        (error.field, error.message)
    }

    #[test]
    fn an_empty_body_and_nulls_mean_absent() {
        assert_eq!(request::<ListRequest>(b" ").unwrap(), ListRequest::default());
        let body = br#"{"command": ["true"], "env": null, "resources": {"hosts": null}}"#;
        let expected = SubmitRequest { command: vec!["true".into()], ..Default::default() };
        assert_eq!(request::<SubmitRequest>(body).unwrap(), expected);
    }

    #[test]
    fn each_fault_names_its_field() {
        for (body, field, message) in [
            ("{}", "command", "`command` is required"),
            (r#"{"comand": ["a"]}"#, "comand", "unknown field `comand`"),
            (
                r#"{"command": ["a"], "resources": {"qos": {"x": 1}}}"#,
                "resources.qos.x",
                "unknown field `resources.qos.x`",
            ),
            (
                r#"{"command": "ls -l"}"#,
                "command",
                "`command`: invalid type: string \"ls -l\", expected an array",
            ),
            (
                r#"{"command": ["a"], "resources": {"gpu_count": -1}}"#,
                "resources.gpu_count",
                "`resources.gpu_count`: invalid value: integer `-1`, expected a whole number, 0 or more",
            ),
        ] {
            assert_eq!(refusal(body), (Some(field.into()), message.into()));
        }
    }

    #[test]
    fn a_huge_bad_value_is_not_echoed_whole() {
        let (_, message) = refusal(&format!(r#"{{"command": "{}"}}"#, "x".repeat(900_000)));
        assert!(message.len() < 400 && message.ends_with("expected an array"), "{message}");
    }
}
