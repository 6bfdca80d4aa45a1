//! The names that Accelbus uses in JetStream.
//!
//! NATS does not check a reply subject, so whoever may acknowledge a message can make the server publish
//! on any subject that they can name, those of JetStream's own API included. For that reason the name of a
//! user's queue, and the subjects that feed a project's stream, each hold a random token.

use crate::{
    Caller, ProjectName,
    operation::{Members, ROOT, Route},
};

/// The stream that holds a copy of all events for admins.
pub const EVENTS_STREAM: &str = "ACCELBUS_EVENTS";
/// What follows a user's prefix in the subject of a durable submit.
pub const QUEUE_SUBMIT: &str = "queue.submit";
/// The name of every queue's stream starts with this. With its dash, it is no project's.
pub const QUEUE_STREAM_PREFIX: &str = "ACCELBUS-QUEUE-";
/// Where the consumers of all queues deliver their messages to the tracker.
pub const QUEUE_DELIVERY: &str = "accelbus.v1.internal.tracker.queued";
/// The subjects that feed the projects' streams start with this.
pub const SUBSCRIPTION_PREFIX: &str = "accelbus.v1.subscription";
/// The reply subject of every message that a consumer delivers starts with this.
pub const ACK_PREFIX: &str = "$JS.ACK.";

/// The stream that has a project's subscriptions.
pub fn project_stream(project: &ProjectName) -> String {
    format!("ACCELBUS_{project}")
}

/// The subject to which a user publishes a durable submit.
pub fn queue_subject(user: &Caller) -> String {
    format!("{}.{QUEUE_SUBMIT}", Members::prefix(user))
}

/// The pattern that matches the subject of every user's queue.
pub fn queue_pattern() -> String {
    format!("{}.{QUEUE_SUBMIT}", Members::PATTERN)
}

/// The user whose queue has this subject.
pub fn owner_of_queue(subject: &str) -> Option<Caller> {
    let names = subject.strip_prefix(ROOT)?.strip_prefix(".api.")?;
    Members::party(names.split('.')).ok().filter(|user| queue_subject(user) == subject)
}
