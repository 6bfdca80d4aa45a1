//! All of sea-orm in the tracker: the state machine tied to the commit loop, and the queries.

mod migration;
mod query;
mod tables;

use std::sync::Arc;

use accelbus_bus::Bus;
use accelbus_protocol::{Error, event::Sealed, fit::Fleet, job::JobId};
use accelbus_store::{
    Database, Writes,
    commit::{Machine, Step},
};
pub use migration::Migrator;
pub use query::*;
use sea_orm::{DbErr, EntityTrait};
use tables::{environment, host, inventory, job};
use tokio::sync::{Notify, mpsc};

use crate::{
    state::{Changes, Dispatch, Input, Output, Tracker},
    waiters::Waiters,
};

pub struct Stored {
    tracker: Tracker,
    bus: Bus,
    dispatcher: mpsc::UnboundedSender<Dispatch>,
    waiters: Waiters,
    /// Told whenever an environment has been deleted.
    pub forgotten: Arc<Notify>,
}

impl Stored {
    pub fn new(bus: Bus, dispatcher: mpsc::UnboundedSender<Dispatch>, waiters: Waiters) -> Self {
        let tracker = Tracker::new(Vec::new(), Vec::new(), Fleet::default(), JobId::FIRST);
        Self { tracker, bus, dispatcher, waiters, forgotten: Arc::default() }
    }
}

impl Machine for Stored {
    type Input = Input;
    type Output = Result<Output, Error>;
    type Changes = Changes;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        self.tracker = load(database.reader()).await?;
        self.waiters.unsettle();
        Ok(())
    }

    async fn decide(&mut self, database: &Database, inputs: &[Input]) -> Result<Step<Self>, DbErr> {
        // Looked up in the loop, because a finished job is in the database alone, and outside the loop
        // the first of two twins could come and go between the look-up and the decision.
        let keys = inputs.iter().filter_map(|input| match input {
            Input::Submit(submission) => Some(submission.record.request_key.0.clone()),
            _ => None,
        });
        let mut receipts = receipts(database.reader(), keys.collect()).await?;

        let now = accelbus_bus::now();
        let outputs =
            inputs.iter().map(|input| self.tracker.apply(input, &mut receipts, now)).collect();
        let mut changes = self.tracker.take_changes();
        Ok(Step { outputs, events: std::mem::take(&mut changes.events), changes })
    }

    fn write(writes: &mut Writes, changes: &Changes) -> Result<(), DbErr> {
        writes.upsert(rows(changes.jobs.values(), job::row)?, &[job::Column::RequestKey]);
        writes.mirror(&changes.hosts, |_, host| host::row(host))?;
        writes.mirror(&changes.environments, |digest, variables| {
            Ok(environment::Model { digest: digest.to_string(), variables: variables.clone() })
        })?;
        if changes.replaces_inventory {
            writes.add(inventory::Entity::delete_many());
        }
        writes.mirror(&changes.inventory, |_, item| inventory::row(item))
    }

    async fn committed(&mut self, changes: Changes, events: Vec<Sealed>) {
        for order in changes.orders {
            // It is closed only while the service stops.
            let _ = self.dispatcher.send(order);
        }
        if changes.environments.values().any(Option::is_none) {
            self.forgotten.notify_one();
        }
        self.bus.announce(events).await;
        self.waiters.wake(changes.jobs.into_values().map(|record| record.job));
    }
}

fn rows<T, R>(
    records: impl IntoIterator<Item = T>,
    convert: fn(T) -> Result<R, DbErr>,
) -> Result<Vec<R>, DbErr> {
    records.into_iter().map(convert).collect()
}
