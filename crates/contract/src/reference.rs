//! The reference pages, in Markdown.

use std::collections::BTreeMap;

use accelbus_protocol::operation::ROOT;
use serde_json::Value;

use crate::{REPLIES_FILE, REQUESTS_FILE, Schemas, kinds, operations, schemas::values};

const GENERATED: &str = "<!-- Generated from crates/protocol by `scripts/dev regenerate`. -->";

/// Operations, events and errors.
pub(crate) fn index(schemas: &Schemas) -> String {
    let mut page = format!(
        "{GENERATED}\n# Message reference\n\n\
        [Messages](../messages.md) has the rules that hold throughout, and [Types](types.md) has every field.\n\
        For programs there are [`asyncapi.json`](asyncapi.json), [`{REQUESTS_FILE}`]({REQUESTS_FILE}) and\n\
        [`{REPLIES_FILE}`]({REPLIES_FILE}), in which an operation or an event is at `#/definitions/<its name>`.\n\n\
        ## Operations\n\n\
        Each is a request to `{ROOT}.api.<project>.<user>.<operation>`. The request of `tracker.submit` can also be\n\
        [published through JetStream](../pipelines.md#submit-durably), to `queue.submit` under the same prefix.\n"
    );
    let named = |schema| form(schema, "types.md");
    let mut service = "";
    for operation in operations() {
        if service != operation.service() {
            service = operation.service();
            page += &format!("\n### {service}\n");
            page += &head(&["Operation", "For", "Request", "Reply", ""]);
        }
        page += &row(&[
            &format!("`{}`", operation.name),
            if operation.admins_only { "admins" } else { "all" },
            &named(&schemas.requests[operation.name]),
            &named(&schemas.replies[operation.name]),
            operation.about,
        ]);
    }

    page += &format!(
        "\n## Events\n\n\
        Each is an [Event](types.md#event) of the type `accelbus.<kind>.<what>`, and is published on\n\
        `{ROOT}.event.<project>.<kind>.<id>.<what>`.\n"
    );
    page += &head(&["Kind and what", "`data`", "Kept in", ""]);
    for (kind, feed) in kinds() {
        let feed = format!("`{feed}.events`");
        for (what, about) in kind.whats {
            let record = &schemas.replies[&kind.event_type(what)]["allOf"][1]["properties"]["data"];
            page += &row(&[&format!("`{}.{what}`", kind.name), &named(record), &feed, about]);
        }
    }

    page += "\n## Errors\n\n\
        Any operation may answer with an [ErrorBody](types.md#errorbody). The header `Nats-Service-Error` then has\n\
        its message, and `Nats-Service-Error-Code` its status.\n";
    page += &head(&["Code", "Status", ""]);
    for (code, status, about) in schemas.error_codes() {
        page += &row(&[&format!("`{code}`"), &status.to_string(), about]);
    }
    page
}

/// Every named type. One that goes both ways is shown as a request takes it.
pub(crate) fn types(schemas: &Schemas) -> String {
    let mut page = format!(
        "{GENERATED}\n# Types\n\n\
        The fields of the [requests, replies and events](README.md). A request needs those in **bold**, and a reply or\n\
        an event always has them, and never as `null`. Any other may be absent or `null`.\n"
    );
    let all: BTreeMap<_, _> = schemas.replies.iter().chain(&schemas.requests).collect();
    for (name, schema) in all.into_iter().filter(|(name, _)| !name.contains('.')) {
        page += &format!("\n## {name}\n");
        let is_plain = schema.get("properties").is_none() && values(schema).next().is_none();
        let lead = match is_plain {
            true => format!("{} JSON {}.", about(schema), form(schema, "")),
            false => about(schema),
        };
        if !lead.is_empty() {
            page += &format!("\n{}\n", lead.trim());
        }
        if let Some(fields) = schema["properties"].as_object() {
            page += &head(&["Field", "Type", ""]);
            let is_sure = |name: &str| {
                schema["required"].as_array().is_some_and(|all| all.contains(&name.into()))
                    && !ways(&schema["properties"][name]).any(|way| way == "null")
            };
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| !is_sure(name));
            for (name, field) in fields {
                let bold = if is_sure(name) { "**" } else { "" };
                page += &row(&[&format!("{bold}`{name}`{bold}"), &form(field, ""), &about(field)]);
            }
        } else if !is_plain {
            page += &head(&["Value", ""]);
            for value in values(schema) {
                let meaning = schema["x-meanings"][value].as_str().unwrap_or_default();
                page += &row(&[&format!("`{value}`"), meaning]);
            }
        }
    }
    page
}

fn about(schema: &Value) -> String {
    let text = schema["description"].as_str().unwrap_or_default();
    match &schema["default"] {
        Value::String(default) => format!("{text} `{default}` by default.").trim().into(),
        _ => text.into(),
    }
}

/// The JSON types that a schema names.
fn ways(schema: &Value) -> impl Iterator<Item = &str> {
    let listed = |key| schema[key].as_array().into_iter().flatten();
    let named =
        listed("type").chain([&schema["type"]]).chain(listed("anyOf").map(|it| &it["type"]));
    named.filter_map(Value::as_str)
}

/// "array of [JobId](types.md#jobid)"
fn form(schema: &Value, page: &str) -> String {
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return format!("[{name}]({page}#{})", name.to_lowercase());
    }
    if let Some(way) = schema["anyOf"].get(0) {
        return form(way, page);
    }
    let forms = ways(schema).filter(|way| *way != "null").map(|way| match way {
        "array" => format!("array of {}", form(&schema["items"], page)),
        "object" if schema["additionalProperties"].is_object() => {
            format!("object of {}", form(&schema["additionalProperties"], page))
        }
        _ if schema["format"] == "uuid" => "UUID".into(),
        _ if schema["maximum"] == 255 => "integer, 0 to 255".into(),
        _ => way.into(),
    });
    forms.reduce(|all, next| format!("{all} or {next}")).unwrap_or("any".into())
}

fn head(columns: &[&str]) -> String {
    format!("\n{}{}|\n", row(columns), "|---".repeat(columns.len()))
}

fn row(cells: &[&str]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', r"\|")).collect();
    format!("| {} |\n", cells.join(" | ")).replace("|  |", "| |")
}
