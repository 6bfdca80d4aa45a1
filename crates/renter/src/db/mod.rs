//! All of sea-orm in the renter: the ledger tied to the commit loop, and the list of rentals.

pub mod backup;
mod migration;
mod tables;

use std::sync::Arc;

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error, SignedDuration, api::renter::RentalsRequest, event::Sealed, rental::RentalState,
};
use accelbus_service::{
    clock::{Clock, moved},
    feed,
};
use accelbus_store::{
    Database, Writes,
    commit::{Machine, Step},
    from_json, from_text, to_json,
};
pub use migration::SCHEMA;
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
    Select, sea_query::ExprTrait,
};
use tables::{budget, provider, rental};
use tokio::sync::watch;

use crate::ledger::{Changes, Input, RECENT, Record, RentalLedger};

/// The ledger, as the state machine of the commit loop.
pub struct Stored {
    ledger: RentalLedger,
    committed: watch::Sender<Arc<RentalLedger>>,
    bus: Bus,
    clock: Clock,
    /// The step of the clock that the commit at hand accounts for.
    uncommitted_step: SignedDuration,
}

impl Stored {
    pub fn new(bus: Bus, clock: Clock, committed: watch::Sender<Arc<RentalLedger>>) -> Self {
        let (ledger, uncommitted_step) = (RentalLedger::default(), SignedDuration::ZERO);
        Self { ledger, committed, bus, clock, uncommitted_step }
    }
}

impl Machine for Stored {
    type Input = Input;
    type Output = Result<(), Error>;
    /// The changes and the resulting ledger, if anything has changed.
    type Changes = Option<(Changes, Arc<RentalLedger>)>;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        let (reader, mut ledger) = (database.reader(), RentalLedger::default());
        for row in provider::Entity::find().all(reader).await? {
            ledger.accounts.insert(from_text(row.name)?, from_json(&row.record)?);
        }
        for row in budget::Entity::find().all(reader).await? {
            ledger.budgets.insert(from_text(row.project)?, from_json(&row.record)?);
        }
        for row in since((accelbus_bus::now() - RECENT).as_millisecond()).all(reader).await? {
            ledger.rentals.insert(from_text(row.name)?, from_json(&row.record)?);
        }
        let last = rental::Entity::find().order_by_desc(rental::Column::Number).one(reader).await?;
        ledger.last_number = last.map_or(0, |row| row.number as u64);
        self.committed.send_replace(ledger.clone().into());
        self.ledger = ledger;
        Ok(())
    }

    async fn decide(&mut self, _: &Database, inputs: &[Input]) -> Result<Step<Self>, DbErr> {
        let (mut now, mut outputs) = (self.clock.steady_now(), Vec::new());
        self.uncommitted_step = SignedDuration::ZERO;
        for input in inputs {
            if let Input::ClockStep(step) = input {
                now = moved(now, *step);
                self.uncommitted_step += *step;
            }
            outputs.push(self.ledger.apply(input, now));
        }
        let mut changes = self.ledger.take_changes();
        let events = std::mem::take(&mut changes.events);
        let is_any = changes.accounts.len() + changes.budgets.len() + changes.rentals.len() > 0;
        Ok(Step { outputs, events, changes: is_any.then(|| (changes, self.ledger.clone().into())) })
    }

    fn write(writes: &mut Writes, changes: &Self::Changes) -> Result<(), DbErr> {
        let Some((changes, ledger)) = changes else { return Ok(()) };
        accelbus_store::audit::append(writes, &changes.audit)?;
        let accounts = changes.accounts.iter().map(|name| (name, ledger.accounts.get(name)));
        writes.mirror(&accounts.collect(), |name, account| {
            Ok(provider::Model { name: name.to_string(), record: to_json(account)? })
        })?;
        let budgets = changes.budgets.iter().map(|project| (project, ledger.budgets.get(project)));
        writes.mirror(&budgets.collect(), |project, settings| {
            Ok(budget::Model { project: project.to_string(), record: to_json(settings)? })
        })?;
        let rentals = changes.rentals.iter().map(|name| (name, ledger.rentals.get(name)));
        writes.mirror(&rentals.collect(), |_, record| row(record))
    }

    async fn committed(&mut self, changes: Self::Changes, events: Vec<Sealed>) {
        self.clock.account_for(std::mem::take(&mut self.uncommitted_step));
        if let Some((_, ledger)) = changes {
            self.committed.send_replace(ledger);
        }
        feed::announce(&self.bus, events).await;
    }
}

fn row(record: &Record) -> Result<rental::Model, DbErr> {
    let ended_at = record.rental.ended_at.filter(|_| record.rental.state == RentalState::Ended);
    Ok(rental::Model {
        name: record.rental.name.to_string(),
        number: record.number as i64,
        project: record.rental.project.to_string(),
        ended_ms: ended_at.map(|at| at.as_millisecond()),
        record: to_json(record)?,
    })
}

/// Selects the rentals that had not ended at this time.
fn since(ms: i64) -> Select<rental::Entity> {
    rental::Entity::find()
        .filter(rental::Column::EndedMs.is_null().or(rental::Column::EndedMs.gte(ms)))
}

pub async fn rentals(
    reader: &DatabaseConnection,
    caller: &Caller,
    request: &RentalsRequest,
    most: usize,
) -> Result<Vec<Record>, DbErr> {
    let after = i64::try_from(request.marker.unwrap_or(0)).unwrap_or(i64::MAX);
    let mut query = since(request.since.map_or(i64::MIN, |at| at.as_millisecond()))
        .filter(rental::Column::Number.gt(after));
    for project in request.project.iter().chain((!caller.is_admin()).then_some(&caller.project)) {
        query = query.filter(rental::Column::Project.eq(project.as_str()));
    }
    let rows = query.order_by_asc(rental::Column::Number).limit(most as u64).all(reader).await?;
    rows.iter().map(|row| from_json(&row.record)).collect()
}
