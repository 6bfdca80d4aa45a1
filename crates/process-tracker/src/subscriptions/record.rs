//! What is stored of a project's subscriptions, and how far each has come. It does no I/O.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use accelbus_protocol::{
    ProjectName, Timestamp,
    api::feeds::Source,
    event::{Cursor, Event},
    jetstream::SUBSCRIPTION_PREFIX,
    name::SubscriptionName,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Past this, a new batch extends the last checkpoint. They pile up while an old event is never acknowledged.
const MOST_CHECKPOINTS: usize = 1000;

/// A place in each feed. A feed that has none is read from its oldest event.
pub type Positions = BTreeMap<Source, Cursor>;

/// A project's stream and its subscriptions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ProjectRecord {
    /// It is in the stream's subjects, and is new each time that the stream is made.
    pub token: Uuid,
    /// The highest sequence number that the stream has reached. A stream that reports a lower one has lost messages.
    pub last_sequence: u64,
    pub subscriptions: BTreeMap<SubscriptionName, SubscriptionRecord>,
}

/// One subscription.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionRecord {
    pub types: Vec<String>,
    pub ack_wait: Duration,
    pub created_at: Timestamp,
    /// All of its events up to here have been put in the stream.
    pub fed: Positions,
    /// The number in the stream of the last of those.
    pub last_sequence: u64,
    /// Workers have acknowledged all of its events up to here. If the stream is lost, it is fed from here.
    pub acknowledged: Positions,
    pub missed_events_at: Option<Timestamp>,
}

impl ProjectRecord {
    pub fn new() -> Self {
        Self { token: Uuid::new_v4(), last_sequence: 0, subscriptions: BTreeMap::new() }
    }

    /// Prepares for a new stream, which is to get every event that is not known to be acknowledged.
    pub fn start_over(&mut self) {
        (self.token, self.last_sequence) = (Uuid::new_v4(), 0);
        for subscription in self.subscriptions.values_mut() {
            subscription.fed.clone_from(&subscription.acknowledged);
            subscription.last_sequence = 0;
        }
    }

    /// The pattern of all the stream's subjects.
    pub fn subjects(&self, project: &ProjectName) -> String {
        format!("{SUBSCRIPTION_PREFIX}.{project}.{}.>", self.token.simple())
    }

    /// The subject of one subscription's events. A later one of the same name has another.
    pub fn subject(&self, project: &ProjectName, name: &SubscriptionName) -> String {
        let created = self.subscriptions[name].created_at.as_millisecond();
        self.subjects(project).replace('>', &format!("{name}.{created}"))
    }
}

impl SubscriptionRecord {
    pub fn sources(&self) -> Vec<Source> {
        if self.types.is_empty() { Source::ALL.into() } else { Source::of(&self.types) }
    }

    /// The projects whose events it carries, if it belongs to `project`.
    pub fn projects(&self, project: &ProjectName) -> Vec<ProjectName> {
        let shared = (!self.types.is_empty()).then(ProjectName::shared);
        [project.clone()].into_iter().chain(shared).collect()
    }

    /// Whether it carries this event, which is of one of its types and comes after its place in `source`.
    pub fn carries(&self, project: &ProjectName, source: Source, event: &Event) -> bool {
        let is_new = self.fed.contains_key(&source) || event.time >= self.created_at;
        is_new && self.projects(project).iter().any(|it| it.as_str() == event.project())
    }
}

/// Ties the numbers in the stream to places in the feeds, so that acknowledgements can be turned into those.
#[derive(Default)]
pub struct Checkpoints(VecDeque<(u64, Positions)>);

impl Checkpoints {
    /// Notes how far the subscription has been fed.
    pub fn note(&mut self, subscription: &SubscriptionRecord) {
        let is_extension =
            self.0.back().is_some_and(|(last, _)| *last == subscription.last_sequence);
        if is_extension || self.0.len() == MOST_CHECKPOINTS {
            self.0.pop_back();
        }
        self.0.push_back((subscription.last_sequence, subscription.fed.clone()));
    }

    /// Moves the subscription on, now that all of its messages up to the number `floor` are acknowledged.
    pub fn acknowledge(&mut self, floor: u64, subscription: &mut SubscriptionRecord) {
        while let Some((_, positions)) = self.0.pop_front_if(|(last, _)| *last <= floor) {
            subscription.acknowledged = positions;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_stream_is_fed_again_from_the_last_batch_that_was_wholly_acknowledged() {
        let at = |sequence| {
            Positions::from([(Source::Tracker, Cursor { generation: Uuid::nil(), sequence })])
        };
        let mut subscription = SubscriptionRecord {
            types: Vec::new(),
            ack_wait: Duration::ZERO,
            created_at: Timestamp::UNIX_EPOCH,
            fed: at(0),
            last_sequence: 0,
            acknowledged: at(0),
            missed_events_at: None,
        };
        let mut checkpoints = Checkpoints::default();
        // Each batch has two messages, and covers ten events of the feed.
        for batch in 1..=1200 {
            (subscription.last_sequence, subscription.fed) = (2 * batch, at(10 * batch));
            checkpoints.note(&subscription);
        }

        // The batches past the limit on checkpoints count as one.
        for (floor, position) in [(1, 0), (2, 10), (5, 20), (2399, 9990), (2400, 12_000)] {
            checkpoints.acknowledge(floor, &mut subscription);
            assert_eq!(subscription.acknowledged, at(position), "at {floor}");
        }
    }
}
