//! The AsyncAPI file. It speaks for the broker, which receives requests and sends events.

use accelbus_protocol::{
    Operation, api::tracker::Submit, jetstream::QUEUE_SUBMIT, operation::ROOT,
};
use serde_json::{Map, Value, json};

use crate::{REPLIES_FILE, REQUESTS_FILE, Schemas, kinds, operations};

fn link(path: &str) -> Value {
    json!({"$ref": format!("#/{path}")})
}

fn message(file: &str, definition: &str) -> Value {
    json!({"payload": {"$ref": format!("./{file}#/definitions/{definition}")}})
}

pub(crate) fn document(schemas: &Schemas) -> Value {
    let (mut channels, mut actions, mut replies) = (Map::new(), Map::new(), Map::new());
    let parameter = |name: &str| link(&format!("components/parameters/{name}"));
    for operation in operations() {
        let name = operation.name;
        let mut channel = json!({
            "address": format!("{ROOT}.api.{{project}}.{{user}}.{name}"),
            "parameters": {"project": parameter("project"), "user": parameter("user")},
            "messages": {"request": message(REQUESTS_FILE, name)},
        });
        if name == Submit::NAME {
            channel["messages"]["request"]["headers"] = submit_headers();
        }
        let answers = [name, "error"].map(|name| link(&format!("channels/inbox/messages/{name}")));
        let action = json!({
            "action": "receive",
            "description": operation.about,
            "channel": link(&format!("channels/{name}")),
            "reply": {"channel": link("channels/inbox"), "messages": answers},
            "tags": [{"name": operation.service()}],
            "x-admins-only": operation.admins_only,
        });
        channels.insert(name.into(), channel);
        actions.insert(name.into(), action);
        replies.insert(name.into(), message(REPLIES_FILE, name));
    }
    replies.insert("error".into(), error(schemas));
    let inbox = json!({
        "address": null,
        "description": "The request's reply subject. It must start with \
            `_INBOX.<project>.<user>.`, or in project `admin` with `_INBOX.`.",
        "messages": replies,
    });
    channels.insert("inbox".into(), inbox);

    for (kind, feed) in kinds() {
        for (what, about) in kind.whats {
            let name = kind.event_type(what);
            let channel = json!({
                "address": format!("{ROOT}.event.{{project}}.{}.{{id}}.{what}", kind.name),
                "parameters": {"project": parameter("owner"), "id": parameter("id")},
                "messages": {"event": message(REPLIES_FILE, &name)},
            });
            let action = json!({
                "action": "send",
                "description": about,
                "channel": link(&format!("channels/{name}")),
                "x-feed": format!("{feed}.events"),
            });
            channels.insert(name.clone(), channel);
            actions.insert(name, action);
        }
    }

    for (name, channel, action) in jetstream() {
        channels.insert(name.into(), channel);
        actions.insert(name.into(), action);
    }

    json!({
        "asyncapi": "3.0.0",
        "info": {
            "title": "Accelbus",
            "version": "v1",
            "description": "A GPU broker on NATS. Within v1, this contract changes only by adding.",
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": "application/json",
        "servers": {"broker": {
            "host": "{address}",
            "protocol": "nats",
            "description": "A client connects with a `.creds` file, which also has this address.",
            "variables": {"address": {"default": "127.0.0.1:4222"}},
        }},
        "channels": channels,
        "operations": actions,
        "components": {"parameters": {
            "project": {"description": "The project of the caller's credential."},
            "user": {"description": "The user of the caller's credential."},
            "owner": {"description": "The project that owns the record, or `shared`."},
            "subscription": {"description": "The name of a subscription of the caller's project."},
            "id": {"description": "The record's id, UUID or name."},
        }},
    })
}

fn submit_headers() -> Value {
    json!({"type": "object", "properties": {
        "Nats-Msg-Id": {"type": "string", "description": "The `request_id`, unless the body has one."},
        "traceparent": {"type": "string", "description": "W3C trace context. A malformed one is ignored."},
        "tracestate": {"type": "string", "description": "It counts only beside a `traceparent`."},
    }})
}

/// The name, the channel and the action of each exchange that JetStream serves.
fn jetstream() -> [(&'static str, Value, Value); 2] {
    let parameter = |name: &str| link(&format!("components/parameters/{name}"));
    let mut submit = message(REQUESTS_FILE, Submit::NAME);
    submit["headers"] = submit_headers();
    let queue = json!({
        "address": format!("{ROOT}.api.{{project}}.{{user}}.{QUEUE_SUBMIT}"),
        "parameters": {"project": parameter("project"), "user": parameter("user")},
        "messages": {"request": submit},
    });
    let publish = json!({
        "action": "receive",
        "description": "A durable submit. It is a JetStream publish, and gets JetStream's acknowledgement. \
            It then becomes one job, or the event `request.refused`.",
        "channel": link(&format!("channels/{QUEUE_SUBMIT}")),
        "x-jetstream": "publish",
    });
    let consumer = json!({
        "address": "$JS.API.CONSUMER.MSG.NEXT.ACCELBUS_{project}.{subscription}",
        "parameters": {"project": parameter("project"), "subscription": parameter("subscription")},
        "messages": {"event": message(REPLIES_FILE, "Event")},
    });
    let pull = json!({
        "action": "send",
        "description": "The events of a subscription, as the answer to a JetStream pull on this address. \
            Each is delivered again until it is acknowledged.",
        "channel": link("channels/subscription"),
        "x-jetstream": "pull",
    });
    [(QUEUE_SUBMIT, queue, publish), ("subscription", consumer, pull)]
}

fn error(schemas: &Schemas) -> Value {
    let codes = schemas.error_codes().into_iter();
    let codes = codes.map(|(code, status, about)| {
        (code.into(), json!({"status": status, "description": about}))
    });
    let mut error = message(REPLIES_FILE, "ErrorBody");
    error["x-codes"] = Value::Object(codes.collect());
    error["headers"] = json!({
        "type": "object",
        "required": ["Nats-Service-Error", "Nats-Service-Error-Code"],
        "properties": {
            "Nats-Service-Error": {"type": "string", "description": "The start of the message."},
            "Nats-Service-Error-Code": {
                "type": "string",
                "pattern": "^[45][0-9]{2}$",
                "description": "The status of the code, as in `x-codes`.",
            },
        },
    });
    error
}
