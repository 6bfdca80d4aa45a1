//! The Python client's types for the options of a submit, made from the schema of requests.

use serde_json::Value;

const HEAD: &str = r#""""The fields of a submit, named as on the wire. The broker checks them.

`scripts/dev regenerate` writes this file from the protocol's table of options.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict
"#;

/// `definitions` are those of the requests' schema.
pub fn options(definitions: &Value) -> String {
    let mut text = String::from(HEAD);
    for (class, definition, summary) in [
        ("Resources", "Resources", "What a job is given, or the least that an offer must have."),
        ("JobOptions", "SubmitRequest", "All that a submit takes beside its command."),
    ] {
        text +=
            &format!("\n\nclass {class}(TypedDict, total=False):\n    \"\"\"{summary}\"\"\"\n\n");
        let fields = definitions[definition]["properties"].as_object().into_iter().flatten();
        for (name, schema) in fields.filter(|(name, _)| *name != "command") {
            for line in schema["description"].as_str().unwrap_or_default().lines() {
                text += &format!("    #: {line}\n");
            }
            let path = if name == "cwd" { " | os.PathLike[str]" } else { "" };
            // It is a keyword in Python.
            let name = if name == "continue" { "continue_" } else { name };
            text += &format!("    {name}: {}{path}\n", annotation(schema, definitions));
        }
    }
    text
}

/// The type of a value. A null is the same as a field that is left out, so no type has `None`.
fn annotation(schema: &Value, definitions: &Value) -> String {
    if let Some(reference) = schema["$ref"].as_str() {
        return match reference.trim_start_matches("#/definitions/") {
            "Resources" => "Resources".into(),
            name => annotation(&definitions[name], definitions),
        };
    }
    let of_kind = |kind: &str| match (kind, &schema["additionalProperties"]) {
        ("string", _) => "str".into(),
        ("integer", _) => "int".into(),
        ("number", _) => "float".into(),
        ("boolean", _) => "bool".into(),
        ("array", _) => format!("Sequence[{}]", annotation(&schema["items"], definitions)),
        ("object", values @ Value::Object(_)) => {
            format!("Mapping[str, {}]", annotation(values, definitions))
        }
        ("object", _) => "Mapping[str, Any]".into(),
        _ => String::new(),
    };
    let mut choices: Vec<_> = match (&schema["anyOf"], &schema["type"]) {
        (Value::Array(schemas), _) => {
            schemas.iter().map(|it| annotation(it, definitions)).collect()
        }
        (_, Value::Array(kinds)) => kinds.iter().filter_map(Value::as_str).map(of_kind).collect(),
        (_, kind) => vec![of_kind(kind.as_str().unwrap_or("string"))],
    };
    choices.retain(|choice| !choice.is_empty());
    choices.dedup();
    choices.join(" | ")
}
