//! All of sea-orm in the tracker: the state machine tied to the commit loop, and the queries.

pub mod backed_up_submits;
pub mod backup;
pub mod file_sets;
pub mod history;
pub mod host_copies;
pub mod kept;
pub mod legacy_files;
mod load;
mod migration;
mod query;
pub mod results;
pub mod subscriptions;
mod tables;
mod tags;
pub mod usage;
pub mod usage_history;
mod write;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, SignedDuration,
    event::Sealed,
    job::{JobId, State},
};
use accelbus_service::{clock::Clock, feed, metrics::Counters};
use accelbus_store::{
    Database, Writes,
    commit::{Machine, Step},
};
pub use migration::SCHEMA;
pub use query::*;
pub use sea_orm::{DatabaseConnection as Reader, DbErr};
use tokio::sync::{Notify, mpsc};
use uuid::Uuid;

use crate::{
    state::{Changes, Dispatch, Input, Loaded, Output, Tracker},
    waiters::{News, Waiters},
};

static COMPLETED: LazyLock<Counters> =
    LazyLock::new(|| Counters::new("jobs_completed", "Jobs that have completed"));

pub struct Stored {
    tracker: Tracker,
    host_timeout: Duration,
    nonce_at_reload: String,
    clock: Clock,
    /// The step of the clock that the commit at hand accounts for. If that fails, the next one does.
    uncommitted_step: Option<SignedDuration>,
    bus: Bus,
    dispatcher: mpsc::UnboundedSender<Dispatch>,
    waiters: Waiters,
    pub nudges: Arc<Nudges>,
}

/// Work that commits leave for the tasks beside the loop.
#[derive(Default)]
pub struct Nudges {
    /// An environment has been deleted.
    pub scrub: Notify,
    pub drain: Notify,
    /// A copy on a host has a task.
    pub host_tasks: Notify,
}

impl Stored {
    pub fn new(
        bus: Bus,
        dispatcher: mpsc::UnboundedSender<Dispatch>,
        waiters: Waiters,
        host_timeout: Duration,
    ) -> Self {
        let tracker = Tracker::new(Loaded::default());
        Self {
            tracker,
            host_timeout,
            nonce_at_reload: String::new(),
            clock: Clock::default(),
            uncommitted_step: None,
            bus,
            dispatcher,
            waiters,
            nudges: Arc::default(),
        }
    }
}

impl Machine for Stored {
    type Input = Input;
    type Output = Result<Output, Error>;
    type Changes = Changes;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        let loaded = load::state(database.reader()).await?;
        self.tracker = Tracker::new(loaded).with_host_timeout(self.host_timeout);
        self.nonce_at_reload = Uuid::now_v7().to_string();
        self.waiters.unsettle();
        Ok(())
    }

    async fn decide(&mut self, database: &Database, inputs: &[Input]) -> Result<Step<Self>, DbErr> {
        // Looked up in the loop, because a finished job is in the database alone, and outside the loop
        // a twin or a predecessor could come and go between the look-up and the decision.
        let mut lookups = load::lookups(database.reader(), inputs, &self.nonce_at_reload).await?;

        let (now, step) = self.clock.read();
        self.uncommitted_step = step;
        if let Some(step) = step {
            tracing::warn!("the clock has been stepped by {step:#}");
            let _ = self.tracker.apply(&Input::ClockStep(step), &mut lookups, now);
        }
        let outputs =
            inputs.iter().map(|input| self.tracker.apply(input, &mut lookups, now)).collect();
        let mut changes = self.tracker.take_changes();
        Ok(Step { outputs, events: std::mem::take(&mut changes.events), changes })
    }

    fn write(writes: &mut Writes, changes: &Changes) -> Result<(), DbErr> {
        write::write(writes, changes)
    }

    async fn committed(&mut self, changes: Changes, events: Vec<Sealed>) {
        if let Some(step) = self.uncommitted_step.take() {
            self.clock.account_for(step);
        }
        for order in changes.orders {
            // It is closed only while the service stops.
            let _ = self.dispatcher.send(order);
        }
        let jobs = || changes.jobs.values();
        for (nudge, is_due) in [
            (&self.nudges.scrub, changes.texts.values().any(Option::is_none)),
            (&self.nudges.drain, changes.wants_drain),
            (
                &self.nudges.host_tasks,
                !changes.left_files.is_empty() || changes.hosts.values().any(Option::is_none),
            ),
        ] {
            if is_due {
                nudge.notify_one();
            }
        }
        for job in jobs() {
            if let Some(outcome) = job.outcome() {
                COMPLETED.count(&[("project", &job.owner.project), ("outcome", &outcome)]);
            }
        }
        feed::announce(&self.bus, events).await;
        // Properties first, so that a waiter that hears of a job's end has heard of its last values.
        for ((id, _), record) in changes.properties {
            self.waiters.wake(id, || News::Set(record.property.into()));
        }
        for (id, job) in changes.jobs {
            self.waiters.wake(id, || News::Changed(job.view().into()));
        }
        for (id, status) in changes.array_statuses {
            if status.tally.state == State::Completed {
                self.waiters.wake(id, || News::ArrayCompleted);
            }
        }
    }
}

fn rows<T, R>(
    records: impl IntoIterator<Item = T>,
    convert: impl FnMut(T) -> Result<R, DbErr>,
) -> Result<Vec<R>, DbErr> {
    records.into_iter().map(convert).collect()
}

pub fn job_id(column: i64) -> Result<JobId, DbErr> {
    JobId::try_from(column as u64).map_err(|error| DbErr::Type(error.message))
}

fn json_error(error: serde_json::Error) -> DbErr {
    DbErr::Json(error.to_string())
}
