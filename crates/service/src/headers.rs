//! The NATS headers that Accelbus reads and writes.

use accelbus_protocol::{
    Caller, Error,
    error::ErrorBody,
    event::{Draft, Refusal},
    trace::{TRACEPARENT, TRACESTATE, Trace},
};
use async_nats::{
    HeaderMap,
    service::{NATS_SERVICE_ERROR, NATS_SERVICE_ERROR_CODE},
};
use bytes::Bytes;
use serde_json::json;

/// What a request's headers say about it.
#[derive(Clone, Debug, Default)]
pub struct RequestHeaders {
    /// Its `Nats-Msg-Id`.
    pub message_id: Option<String>,
    pub trace: Trace,
}

impl RequestHeaders {
    pub fn read(headers: Option<&HeaderMap>) -> Self {
        // NATS keeps the case of a header's name, and some tracing libraries write `Traceparent`.
        let find = |wanted: &str| {
            let (_, values) =
                headers?.iter().find(|(name, _)| wanted.eq_ignore_ascii_case(name.as_ref()))?;
            Some(values.first()?.as_str()).filter(|value| !value.is_empty())
        };
        Self {
            message_id: find("Nats-Msg-Id").map(Into::into),
            trace: Trace::from_texts(find(TRACEPARENT), find(TRACESTATE)),
        }
    }

    /// The event that tells the caller why their request, which had these headers, was refused.
    pub fn refusal(self, caller: &Caller, operation: &str, body: &[u8], error: Error) -> Draft {
        let refusal = Refusal::new(operation, body, self.message_id.as_deref(), error);
        let subject = ("request", &caller.user, "refused");
        let draft = Draft::new(caller.project.clone(), subject, accelbus_bus::now(), &refusal);
        Draft { actor: Some(caller.into()), trace: self.trace, ..draft }
    }
}

pub fn of_trace(trace: &Trace) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in trace.headers() {
        headers.insert(name, value);
    }
    headers
}

/// The headers and the body of a reply that is an error.
pub(crate) fn error_reply(error: Error) -> (HeaderMap, Bytes) {
    let mut headers = HeaderMap::new();
    // The message may repeat the caller's text, and a line break in it would end the header.
    let summary: String = error.message.chars().filter(|c| !c.is_control()).take(500).collect();
    headers.insert(NATS_SERVICE_ERROR, summary);
    headers.insert(NATS_SERVICE_ERROR_CODE, error.code.http_status().to_string());
    (headers, json!(ErrorBody { error }).to_string().into())
}
