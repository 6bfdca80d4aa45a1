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
        // A consumer's status, and the confirmation of an acknowledgement, have no body at all.
        None => message.payload.is_empty() || is_answer_of_the_server(&message.payload),
    }
}

/// Whether this is the body of an answer from JetStream or from `$SRV`.
pub fn is_answer_of_the_server(body: &[u8]) -> bool {
    BEGINNINGS.iter().any(|beginning| body.starts_with(beginning.as_bytes()))
}
