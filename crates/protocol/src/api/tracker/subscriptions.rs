//! Durable subscriptions: a project's events in a JetStream pull consumer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProjectName, Timestamp, contract::Time, name::SubscriptionName, operation::operations,
};

operations! {
    /// From now on, the project's events of these types go to the pull consumer `name` on the stream `ACCELBUS_<project>`. Repeating it changes nothing.
    CreateSubscription = "tracker.subscription.create" by Members: NewSubscription => Subscription;
    /// By project and name, with how far each lags. A member sees their own project's.
    ListSubscriptions = "tracker.subscription.list" by Members: crate::Empty => Subscriptions;
    /// Deletes the consumer, with the events that it has not had acknowledged.
    DeleteSubscription = "tracker.subscription.delete" by Members: BySubscription => Subscription;

    /// Deletes all subscriptions of a deleted project, and gives their names.
    DeleteProjectSubscriptions = "tracker.project.delete" by Internal: crate::api::inventory::ProjectDeletion => Vec<SubscriptionName>;
}

/// A request to create a subscription.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewSubscription {
    pub name: SubscriptionName,
    /// By default the caller's. Only an admin can name another.
    pub project: Option<ProjectName>,
    /// Of any feed, such as `job.completed`. Empty means all of the project's own events. A type that is named also brings its events of project `shared`.
    #[serde(default)]
    pub types: Vec<String>,
    /// How long a worker has to acknowledge an event before it is delivered again. 30 s by default.
    pub ack_wait_ms: Option<u64>,
}

/// Names one subscription.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BySubscription {
    pub name: SubscriptionName,
    /// By default the caller's.
    pub project: Option<ProjectName>,
}

/// A durable pull consumer of a project's events, and how far its workers have come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subscription {
    /// It is also the consumer's name.
    pub name: SubscriptionName,
    pub project: ProjectName,
    /// The JetStream stream that has the consumer.
    pub stream: String,
    pub types: Vec<String>,
    pub ack_wait_ms: u64,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    /// How many of its events no worker has acknowledged yet.
    pub lag: u64,
    /// How many of those a worker has been given.
    pub in_flight: u64,
    /// How many of those have been delivered more than once.
    pub redelivered: u64,
    /// When it last had to skip events, since a restore or the limit on kept events had taken them.
    #[schemars(with = "Option<Time>")]
    pub missed_events_at: Option<Timestamp>,
    /// Why it is not being fed. Its counts are then from the last time that it was.
    pub problem: Option<String>,
}

/// All subscriptions that the caller sees.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Subscriptions {
    pub subscriptions: Vec<Subscription>,
}
