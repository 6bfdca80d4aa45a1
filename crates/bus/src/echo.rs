//! Recognises the messages that the NATS server sends on a client's behalf.
//!
//! NATS does not check a reply subject against its sender's permissions. A member who pulls from a
//! consumer, acknowledges a message, publishes to their queue or asks `$SRV` can therefore have the answer,
//! which is called an *echo* here, delivered on any subject. No service or agent may act on one.

use accelbus_protocol::jetstream::ACK_PREFIX;
use async_nats::Message;

/// How the answers of JetStream's API, of a publish to a stream, and of `$SRV` begin.
const BEGINNINGS: [&str; 3] = [r#"{"type":"io.nats."#, r#"{"stream":"ACCELBUS"#, r#"{"error":"#];

pub fn is_echo(message: &Message) -> bool {
    match &message.reply {
        Some(reply) => reply.starts_with(ACK_PREFIX),
        None => is_answer_of_the_server(&message.payload),
    }
}

/// The same for a message that a stream has stored, and of which only the body is left.
pub fn is_stored_echo(body: &[u8]) -> bool {
    is_answer_of_the_server(body) || body.starts_with(br#"{"specversion":"#)
}

/// A consumer's status, and the confirmation of an acknowledgement, have no body at all.
fn is_answer_of_the_server(body: &[u8]) -> bool {
    body.is_empty() || BEGINNINGS.iter().any(|beginning| body.starts_with(beginning.as_bytes()))
}
