//! Feeds one project's subscriptions, and repairs its stream.

use std::{collections::HashMap, time::Duration};

use accelbus_protocol::{
    Error, ErrorCode, ProjectName,
    api::{feeds::Source, tracker::Subscription},
    audit::AuditEntry,
    millis,
    name::SubscriptionName,
};
use accelbus_service::jetstream::JetStream;
use accelbus_store::{Database, unavailable};
use tokio::time::Instant;

use super::{
    feeds::Feeds,
    record::{Checkpoints, ProjectRecord, SubscriptionRecord},
    stream::{ConsumerState, ProjectStream},
};
use crate::db;

/// A subscription is fed no further while so many of its events are unacknowledged. The rest wait in SQL.
const MOST_IN_STREAM: u64 = 5000;
/// How often JetStream is asked how things stand, and the other services' feeds are read.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a record is saved whose positions have only passed other projects' events.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// One project's subscriptions.
pub struct ProjectFeeder {
    name: ProjectName,
    pub record: ProjectRecord,
    stream: ProjectStream,
    database: Database,
    progress: HashMap<SubscriptionName, Progress>,
    checked_at: Option<Instant>,
    saved_at: Instant,
    /// Events have been fed or acknowledged since the record was saved.
    is_dirty: bool,
    problem: Option<Error>,
}

/// What is known of a subscription beside its record.
#[derive(Default)]
struct Progress {
    checkpoints: Checkpoints,
    /// As of the last check, with the events that have been fed since.
    consumer: ConsumerState,
}

impl ProjectFeeder {
    pub fn new(
        name: ProjectName,
        record: ProjectRecord,
        jetstream: &JetStream,
        database: &Database,
    ) -> Self {
        Self {
            stream: ProjectStream::new(jetstream, &name),
            name,
            record,
            database: database.clone(),
            progress: HashMap::new(),
            checked_at: None,
            saved_at: Instant::now(),
            is_dirty: false,
            problem: None,
        }
    }

    /// Gives each subscription its next events, if it has room for them. Says whether more may be waiting.
    pub async fn feed(&mut self, feeds: &Feeds) -> bool {
        let is_due = self.checked_at.is_none_or(|at| at.elapsed() >= CHECK_INTERVAL);
        if self.problem.is_some() && !is_due {
            return false;
        }
        let fed = self.feed_all(feeds, is_due).await;
        if let Some(error) = fed.as_ref().err().filter(|_| self.problem.is_none()) {
            tracing::warn!("cannot feed the subscriptions of {} yet: {error}", self.name);
        }
        self.problem = fed.as_ref().err().cloned();
        fed.unwrap_or(false)
    }

    async fn feed_all(&mut self, feeds: &Feeds, is_due: bool) -> Result<bool, Error> {
        if is_due {
            self.check().await?;
        }
        let (mut is_busy, mut outcome) = (false, Ok(()));
        let all = self.record.subscriptions.iter();
        let all: Vec<_> = all
            .flat_map(|(name, it)| it.sources().into_iter().map(|source| (name.clone(), source)))
            .collect();
        for (name, source) in
            all.into_iter().filter(|(_, source)| is_due || *source == Source::Tracker)
        {
            match self.feed_one(feeds, &name, source).await {
                Ok(had_events) => is_busy |= had_events,
                Err(error) => {
                    outcome = Err(error);
                    break;
                }
            }
        }
        if self.is_dirty || self.saved_at.elapsed() >= IDLE_SAVE_INTERVAL {
            self.save(None).await?;
        }
        outcome.and(Ok(is_busy))
    }

    /// Feeds one page of one feed. Says whether that had any events.
    async fn feed_one(
        &mut self,
        feeds: &Feeds,
        name: &SubscriptionName,
        source: Source,
    ) -> Result<bool, Error> {
        let subject = self.record.subject(&self.name, name);
        let Some(subscription) = self.record.subscriptions.get_mut(name) else { return Ok(false) };
        let Progress { checkpoints, consumer } = self.progress.entry(name.clone()).or_default();
        if consumer.num_pending + consumer.num_ack_pending >= MOST_IN_STREAM {
            return Ok(false);
        }
        let mut page = match feeds.next_page(source, &self.name, subscription).await {
            Ok(page) => page,
            Err(error) if error.code == ErrorCode::CursorExpired => {
                tracing::warn!(
                    "the subscription {name} of {} goes on from the oldest event that is kept, as its feed was restored or has outrun it",
                    self.name
                );
                subscription.fed.remove(&source);
                subscription.missed_events_at = Some(accelbus_bus::now());
                return Ok(true);
            }
            Err(error) if source == Source::Tracker => return Err(error),
            // Its service is away, or the deployment has none. Its events stay in that service's outbox.
            Err(_) => return Ok(false),
        };
        let had_events = !page.events.is_empty();
        page.events.retain(|event| subscription.carries(&self.name, source, event));

        let (stored, outcome) =
            self.stream.append(&subject, self.record.last_sequence, &page.events).await;
        let last_stored = page.events[..stored].last().and_then(|event| event.cursor());
        let reached = if outcome.is_ok() { Some(page.next.parse()?) } else { last_stored };
        subscription.fed.extend(reached.map(|cursor| (source, cursor)));
        if stored > 0 {
            self.record.last_sequence += stored as u64;
            subscription.last_sequence = self.record.last_sequence;
            consumer.num_pending += stored as u64;
            self.is_dirty = true;
        }
        checkpoints.note(subscription);
        outcome.and(Ok(had_events))
    }

    /// Makes the stream and the consumers if they are missing, and learns what has been acknowledged.
    pub async fn check(&mut self) -> Result<(), Error> {
        self.checked_at = Some(Instant::now());
        match self.stream.last_sequence(&self.record).await? {
            Some(last) => self.record.last_sequence = last,
            None => {
                self.record.start_over();
                self.progress.clear();
                // A tracker that has been replaced fails here, and so leaves its successor's stream alone.
                self.save(None).await?;
                self.stream.delete().await?;
                self.stream.create(&self.record).await?;
            }
        }
        for name in Vec::from_iter(self.record.subscriptions.keys().cloned()) {
            let consumer = self.stream.consumer(&self.record, &name).await?;
            let Some(subscription) = self.record.subscriptions.get_mut(&name) else { continue };
            let progress = self.progress.entry(name).or_default();
            progress.checkpoints.note(subscription);
            progress.checkpoints.acknowledge(consumer.ack_floor.stream_seq, subscription);
            self.is_dirty |=
                consumer.ack_floor.stream_seq != progress.consumer.ack_floor.stream_seq;
            progress.consumer = consumer;
        }
        Ok(())
    }

    /// `entry` says who has made the change, if a person has.
    async fn save(&mut self, entry: Option<AuditEntry>) -> Result<(), Error> {
        let record = Some(&self.record).filter(|record| !record.subscriptions.is_empty());
        db::subscriptions::save(&self.database, &self.name, record, entry)
            .await
            .map_err(unavailable)?;
        (self.saved_at, self.is_dirty) = (Instant::now(), false);
        Ok(())
    }

    pub async fn add(
        &mut self,
        name: &SubscriptionName,
        new: SubscriptionRecord,
        entry: AuditEntry,
    ) -> Result<(), Error> {
        // This fails on a server without JetStream, before anything is stored.
        self.stream.last_sequence(&self.record).await?;
        self.record.subscriptions.insert(name.clone(), new);
        self.save(Some(entry)).await.inspect_err(|_| _ = self.record.subscriptions.remove(name))
    }

    pub async fn remove(
        &mut self,
        name: &SubscriptionName,
        entry: AuditEntry,
    ) -> Result<(), Error> {
        let removed = match self.record.subscriptions.len() {
            1 => self.stream.delete().await,
            _ => self.stream.remove(&self.record, name).await,
        };
        // A server that has no JetStream any more has nothing to remove.
        if let Some(error) = removed.err().filter(Error::is_transient) {
            return Err(error);
        }
        let before = self.record.clone();
        self.record.subscriptions.remove(name);
        self.progress.remove(name);
        self.save(Some(entry)).await.inspect_err(|_| self.record = before)
    }

    /// The subscription as clients see it, as of the last check.
    pub async fn view(&self, name: &SubscriptionName, feeds: &Feeds) -> Subscription {
        let subscription = &self.record.subscriptions[name];
        let consumer = self.progress.get(name).map(|it| it.consumer).unwrap_or_default();
        let waiting = feeds.count_waiting(&self.name, subscription).await;
        Subscription {
            name: name.clone(),
            project: self.name.clone(),
            stream: self.stream.name.clone(),
            types: subscription.types.clone(),
            ack_wait_ms: millis::of(subscription.ack_wait),
            created_at: subscription.created_at,
            lag: waiting + consumer.num_pending + consumer.num_ack_pending,
            in_flight: consumer.num_ack_pending,
            redelivered: consumer.num_redelivered,
            missed_events_at: subscription.missed_events_at,
            problem: self.problem.as_ref().map(ToString::to_string),
        }
    }

    /// Brings the counts up to date for a list, unless JetStream is known not to work.
    pub async fn refresh(&mut self) {
        if self.problem.is_none() {
            let checked_at = self.checked_at;
            self.problem = self.check().await.err();
            // The other services' feeds are read only when a check is due, so lists must not put that off.
            self.checked_at = checked_at;
        }
    }
}
