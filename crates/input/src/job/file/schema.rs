//! The JSON Schema of a job file, for editors and for checks in CI.

use serde_json::{Map, Value, json};

use super::SCHEMA_KEY;
use crate::job::{
    form::Form,
    options::{self, JobOption},
};

pub fn schema() -> Value {
    let mut properties = properties(options::ALL.iter());
    properties.insert(SCHEMA_KEY.into(), json!({"type": "string"}));
    let definitions: Map<_, _> =
        options::ALL.iter().map(|key| (key.names[0].into(), define(key))).collect();
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Accelbus job",
        "description": "A file for `accelbus submit -f` and `accelbus run -f`",
        "type": "object",
        "properties": properties,
        "additionalProperties": false,
        "$defs": definitions,
    })
}

/// Every name of each key, with underscores and with dashes.
fn properties<'a>(keys: impl Iterator<Item = &'a JobOption>) -> Map<String, Value> {
    let mut properties = Map::new();
    for key in keys {
        for name in key.names.iter().flat_map(|name| [name.to_string(), name.replace('_', "-")]) {
            properties.insert(name, json!({"$ref": format!("#/$defs/{}", key.names[0])}));
        }
    }
    properties
}

fn define(key: &JobOption) -> Value {
    let word = json!({"type": ["string", "number", "boolean"]});
    let mut schema = match key.form {
        Form::Command => json!({"type": ["string", "array"], "items": word, "minItems": 1}),
        Form::Resources => json!({
            "type": "object",
            "properties": properties(options::RESOURCES.iter()),
            "additionalProperties": false,
        }),
        Form::Text | Form::Cards | Form::When => json!({"type": ["string", "number"]}),
        Form::List | Form::Files | Form::Joined => {
            json!({"type": ["string", "integer", "array"], "items": {"type": ["string", "integer"]}})
        }
        Form::Pairs | Form::JoinedPairs => json!({
            "type": ["object", "array", "string"],
            "items": {"type": "string"},
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        }),
        Form::Switch => json!({"type": "boolean"}),
        Form::Duration => with_unit(r"^(0|[0-9].*[A-Za-z]|[0-9]+:[0-9]{2}:[0-9]{2})$"),
        Form::Size => with_unit(r"^(0|[0-9.]+ *[MGTmgt]([Ii]?[Bb])?)$"),
        Form::Milliseconds => json!({"type": "integer", "minimum": 0}),
        Form::Amount => json!({"type": "number", "minimum": 0}),
        Form::Whole(most) => json!({"type": "integer", "minimum": 0, "maximum": most}),
    };
    schema["description"] = key.help.as_str().into();
    schema
}

/// Of bare numbers, only 0 needs no unit.
fn with_unit(pattern: &str) -> Value {
    json!({"anyOf": [{"type": "string", "pattern": pattern}, {"const": 0}]})
}
