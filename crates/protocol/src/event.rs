//! Events, and the feeds that carry them.
//!
//! A service numbers its events without gaps. They are published live, where some may be missed,
//! and kept in its database, from which a reader catches up with a [`Cursor`].

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    Error, Operation, ProjectName, Timestamp,
    audit::{Actor, AuditEntry, FieldChanges},
    contract::Time,
    limits::TEXT_BYTES,
    operation::{Internal, ROOT},
    phrase::quoted,
    resources::is_absent,
    trace::{Trace, TraceParent, TraceState},
};

/// CloudEvents 1.0, in structured JSON.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub specversion: String,
    /// The same in every copy.
    pub id: Uuid,
    /// `accelbus/<service>/<generation>`
    pub source: String,
    /// `accelbus.<kind>.<what>`
    #[serde(rename = "type")]
    pub event_type: String,
    /// The NATS subject on which it is published.
    pub subject: String,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// Its place within its `source`: 20 digits, so that it sorts as text.
    pub sequence: String,
    /// Set in an old copy of a large event, whose command and long lists have been cut short.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abridged: bool,
    /// The person or the policy that caused it. It is absent where nobody did, as when a command exits.
    #[serde(skip_serializing_if = "is_absent")]
    pub authid: Option<Actor>,
    /// `user`, or `system` for a policy.
    #[serde(skip_serializing_if = "is_absent")]
    pub authtype: Option<String>,
    /// The old values of the settings that were changed: a JSON object, as text, since CloudEvents allows no object here.
    #[serde(skip_serializing_if = "is_absent")]
    pub previous: Option<String>,
    /// That of the job's submit.
    #[serde(skip_serializing_if = "is_absent")]
    pub traceparent: Option<TraceParent>,
    #[serde(skip_serializing_if = "is_absent")]
    pub tracestate: Option<TraceState>,
    /// The whole record.
    pub data: Box<RawValue>,
}

impl Event {
    /// What it is about: `job`, `host`, ...
    pub fn kind(&self) -> &str {
        self.event_type.split('.').nth(1).unwrap_or_default()
    }

    /// The project that owns the record, or `shared`.
    pub fn project(&self) -> &str {
        self.subject.split('.').nth(3).unwrap_or_default()
    }

    pub fn trace(&self) -> Trace {
        Trace { parent: self.traceparent.clone(), state: self.tracestate.clone() }
    }

    pub fn record<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.data.get())
    }

    /// The position just after this event.
    pub fn cursor(&self) -> Option<Cursor> {
        let generation = self.source.rsplit('/').next()?.parse().ok()?;
        Some(Cursor { generation, sequence: self.sequence.parse().ok()? })
    }
}

/// An event that has no place in a feed yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub project: ProjectName,
    pub kind: &'static str,
    pub id: String,
    pub what: &'static str,
    pub time: Timestamp,
    pub data: Box<RawValue>,
    pub actor: Option<Actor>,
    /// The settings that the actor has changed.
    pub changes: FieldChanges,
    pub trace: Trace,
}

impl Draft {
    pub fn new(
        project: ProjectName,
        (kind, id, what): (&'static str, impl ToString, &'static str),
        time: Timestamp,
        record: &impl Serialize,
    ) -> Self {
        let data = serde_json::value::to_raw_value(record).expect("records have only text keys");
        let (actor, changes, trace) = Default::default();
        Self { project, kind, id: id.to_string(), what, time, data, actor, changes, trace }
    }

    /// The audit trail's entry for this event, if it has an actor.
    pub fn audit_entry(&self) -> Option<AuditEntry> {
        let subject = (self.kind, &self.id, self.what);
        let entry = AuditEntry::new(self.actor.clone()?, self.project.clone(), subject, self.time);
        Some(entry.with_changes(self.changes.clone()))
    }

    /// Gives the event its place. Its id follows from the place, so it is the same in every copy.
    pub fn seal(self, service: &str, at: Cursor) -> Sealed {
        let Self { project, kind, id, what, time, data, actor, changes, trace } = self;
        let previous: BTreeMap<_, _> = changes.iter().map(|(name, it)| (name, &it.old)).collect();
        let event = Event {
            specversion: "1.0".into(),
            id: Uuid::new_v5(&at.generation, &at.sequence.to_be_bytes()),
            source: format!("accelbus/{service}/{}", at.generation),
            event_type: format!("accelbus.{kind}.{what}"),
            subject: format!("{ROOT}.event.{project}.{kind}.{id}.{what}"),
            time,
            sequence: format!("{:020}", at.sequence),
            abridged: false,
            authtype: actor.as_ref().map(|actor| actor.auth_type().into()),
            authid: actor,
            previous: (!previous.is_empty()).then(|| serde_json::json!(previous).to_string()),
            traceparent: trace.parent.clone(),
            tracestate: trace.state.clone(),
            data,
        };
        let json = serde_json::to_string(&event).expect("an event has only text keys");
        let Event { event_type, subject, authid: actor, .. } = event;
        Sealed { sequence: at.sequence, project, event_type, subject, actor, trace, json }
    }
}

/// An event as it is stored and published.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub sequence: u64,
    pub project: ProjectName,
    pub event_type: String,
    pub subject: String,
    pub actor: Option<Actor>,
    pub trace: Trace,
    pub json: String,
}

/// A position in a feed. Sequences of different generations have nothing to do with each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub generation: Uuid,
    pub sequence: u64,
}

impl Cursor {
    pub fn has_reached(self, other: Self) -> bool {
        self.generation == other.generation && self.sequence >= other.sequence
    }

    pub fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.generation.simple(), self.sequence)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (generation, sequence) = text.split_once('.')?;
            Some(Self { generation: generation.parse().ok()?, sequence: sequence.parse().ok()? })
        };
        parse().ok_or_else(|| {
            Error::field(
                "after",
                format!("must be \"now\" or an earlier `next`, not {}", quoted(text)),
            )
        })
    }
}

/// Asks for the events of a feed after a cursor.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventsRequest {
    /// An earlier `next`, or `now`. Left out, it means the oldest event kept.
    pub after: Option<String>,
    /// Such as `accelbus.job.completed`. Empty means all.
    pub types: Vec<String>,
    pub limit: Option<u32>,
    pub timeout_ms: Option<u64>,
}

/// Some events of a feed, and the cursor after them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<Event>,
    pub next: String,
    pub timed_out: bool,
}

/// Asks for one page of a service's state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SnapshotRequest {
    pub marker: Option<String>,
}

/// Part of a service's state. Later pages may be newer than the first. Every event carries its whole
/// record, so replaying the events after the first page's cursor evens that out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotPage<R> {
    pub cursor: Cursor,
    pub records: Vec<R>,
    pub next_marker: Option<String>,
}

/// The events about one kind of record.
pub struct Kind {
    pub name: &'static str,
    /// All that can happen to such a record, each with what it means.
    pub whats: &'static [(&'static str, &'static str)],
    #[cfg(feature = "event-schemas")]
    pub record: crate::contract::SchemaOf,
}

impl Kind {
    /// Only the refusals of durable submits are stored, in the tracker's feed.
    pub const REQUEST: Self = Self::of::<Refusal>(
        "request",
        &[(
            "refused",
            "A durable submit, or a request without a reply subject, was refused. The `id` is its user. Only the refusals of durable submits are stored.",
        )],
    );

    pub(crate) const fn of<Record: JsonSchema>(
        name: &'static str,
        whats: &'static [(&'static str, &'static str)],
    ) -> Self {
        Self {
            name,
            whats,
            #[cfg(feature = "event-schemas")]
            record: schemars::SchemaGenerator::subschema_for::<Record>,
        }
    }

    pub fn event_type(&self, what: &str) -> String {
        format!("accelbus.{}.{what}", self.name)
    }
}

/// Why a durable submit, or a request without a reply subject, was not carried out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub operation: String,
    /// The request's own, like `completion_key`.
    pub request_id: Option<String>,
    pub completion_key: Option<String>,
    pub error: Error,
}

impl Refusal {
    /// Quotes the ids in the request's `body`, which may be anything.
    pub fn new(operation: &str, body: &[u8], message_id: Option<&str>, error: Error) -> Self {
        let request: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let quote = |text: Option<&str>| text.filter(|it| it.len() <= TEXT_BYTES).map(Into::into);
        Self {
            operation: operation.into(),
            request_id: quote(request["request_id"].as_str().or(message_id)),
            completion_key: quote(request["completion_key"].as_str()),
            error,
        }
    }
}

/// A service's state as another service follows it: a snapshot, then events.
pub trait Feed: 'static {
    const SERVICE: &'static str;
    /// Every kind of event in the feed, with all that can happen to it.
    const KINDS: &'static [Kind];
    type Record: Send + 'static;
    type Snapshot: Operation<Route = Internal, Request = SnapshotRequest, Reply = SnapshotPage<Self::Record>>;
    type CatchUp: Operation<Route = Internal, Request = EventsRequest, Reply = EventPage>;

    /// The record that an event carries, or `None` for a kind that followers do not need.
    fn record(event: &Event) -> Option<serde_json::Result<Self::Record>>;

    /// Where the service publishes its newest [`Cursor`], so that a missed last event is noticed.
    fn heartbeat_subject() -> String {
        format!("{ROOT}.internal.{}.heartbeat", Self::SERVICE)
    }

    fn event_types() -> impl Iterator<Item = String> {
        Self::KINDS.iter().flat_map(|kind| kind.whats.iter().map(|(what, _)| kind.event_type(what)))
    }
}
