//! The JSON Schemas. A request's is as strict as [`accelbus_protocol::decode`], and a reply's or an event's
//! leaves room for what a later release adds. So a type that goes both ways has one in each file.

use accelbus_protocol::{ErrorCode, error::ErrorBody, event::Event};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::{kinds, operations};

/// The definitions of each file: types by their names, and for each operation and each type of
/// event an entry under its own name, which has a dot in it.
pub(crate) struct Schemas {
    pub requests: Map<String, Value>,
    pub replies: Map<String, Value>,
}

impl Schemas {
    pub fn generate() -> Self {
        let mut reading = SchemaSettings::draft07().for_deserialize().into_generator();
        let mut writing = SchemaSettings::draft07().for_serialize().into_generator();
        let (mut requests, mut replies) = (Map::new(), Map::new());
        for operation in operations() {
            requests.insert(operation.name.into(), (operation.request)(&mut reading).into());
            replies.insert(operation.name.into(), (operation.reply)(&mut writing).into());
        }
        writing.subschema_for::<ErrorBody>();
        let event = writing.subschema_for::<Event>();
        let mut records = Vec::new();
        for (kind, _) in kinds() {
            let record = (kind.record)(&mut writing);
            let of_kind = json!({"pattern": format!(r"^accelbus\.{}\.", kind.name)});
            records.push(json!({
                "if": {"properties": {"type": of_kind}},
                "then": {"properties": {"data": record}},
            }));
            for (what, _) in kind.whats {
                let name = kind.event_type(what);
                let own = json!({"properties": {"type": {"const": name}, "data": record}});
                replies.insert(name, json!({"allOf": [event, own]}));
            }
        }
        requests.extend(reading.take_definitions(false));
        replies.extend(writing.take_definitions(false));
        requests.values_mut().for_each(|schema| visit(schema, for_requests));
        replies.values_mut().for_each(|schema| visit(schema, for_replies));
        replies["Event"]["allOf"] = records.into();
        Self { requests, replies }
    }

    pub fn requests_file(&self) -> Value {
        let about = "The request of an operation is at #/definitions/<operation>.";
        file("Accelbus v1 requests", about, &self.requests)
    }

    pub fn replies_file(&self) -> Value {
        let about = "The reply of an operation is at #/definitions/<operation>, an event at \
            #/definitions/<type>, and an error at #/definitions/ErrorBody. Where a later release \
            may add values, `examples` lists those of this one.";
        file("Accelbus v1 replies and events", about, &self.replies)
    }

    /// Each error code, with its status and its meaning.
    pub fn error_codes(&self) -> Vec<(&str, u16, &str)> {
        let schema = &self.replies["ErrorCode"];
        let codes = values(schema).map(|code| {
            let known: ErrorCode = serde_json::from_value(code.into()).expect("it is a code");
            (code, known.http_status(), schema["x-meanings"][code].as_str().unwrap_or_default())
        });
        let mut codes: Vec<_> = codes.collect();
        codes.sort_by_key(|&(_, status, _)| status);
        codes
    }
}

/// The values of an enumeration, whether it is closed or open.
pub(crate) fn values(schema: &Value) -> impl Iterator<Item = &str> {
    let listed = schema["enum"].as_array().or(schema["examples"].as_array());
    listed.into_iter().flatten().filter_map(Value::as_str)
}

fn file(title: &str, about: &str, definitions: &Map<String, Value>) -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": title,
        "description": about,
        "definitions": definitions,
    })
}

/// Tidies and changes a schema and all within it, the inner ones first.
fn visit(schema: &mut Value, change: fn(&mut Map<String, Value>)) {
    let Some(schema) = schema.as_object_mut() else { return };
    for (keyword, inner) in schema.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(|field| visit(field, change))
            }
            ("anyOf", Value::Array(ways)) => ways.iter_mut().for_each(|way| visit(way, change)),
            ("items" | "additionalProperties", inner) => visit(inner, change),
            _ => {}
        }
    }
    tidy(schema);
    change(schema);
}

fn tidy(schema: &mut Map<String, Value>) {
    if let Some(Value::String(about)) = schema.get_mut("description") {
        *about = about.replace('\n', " ");
    }
    // Rust's widths, such as `uint32`, are no formats of JSON Schema.
    if schema.get("format").is_some_and(|format| format != "uuid" && format != "date-time") {
        schema.remove("format");
    }
    // An enumeration with doc comments comes as a choice between its values.
    if let Some(Value::Array(ways)) = schema.remove("oneOf") {
        let (mut all, mut meanings) = (Vec::new(), Map::new());
        for way in &ways {
            assert!(way["type"] == "string", "a public enum has only plain values, unlike {way}");
            all.extend(values(way).chain(way["const"].as_str()));
            if let Some((value, about)) = way["const"].as_str().zip(way["description"].as_str()) {
                meanings.insert(value.into(), about.replace('\n', " ").into());
            }
        }
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), all.into());
        schema.insert("x-meanings".into(), meanings.into());
    }
}

fn for_requests(schema: &mut Map<String, Value>) {
    let says_nothing = [Value::Null, json!([]), json!({}), json!("")];
    if schema.get("default").is_some_and(|default| says_nothing.contains(default)) {
        schema.remove("default");
    }
    if schema.get("type").is_none_or(|kind| kind != "object") {
        return;
    }
    // A map's entry that is `null` is absent too.
    allow_null(schema.entry("additionalProperties").or_insert(false.into()));
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        if !required.iter().any(|required| required == name) {
            allow_null(field);
        }
    }
}

fn for_replies(schema: &mut Map<String, Value>) {
    schema.remove("default");
    if let Some(known) = schema.remove("enum") {
        schema.insert("examples".into(), known);
    }
}

fn allow_null(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(named) = schema.remove("$ref") {
        schema.insert("anyOf".into(), json!([{"$ref": named}, {"type": "null"}]));
    } else if let Some(kind @ Value::String(_)) = schema.get_mut("type") {
        *kind = json!([kind, "null"]);
    }
}
