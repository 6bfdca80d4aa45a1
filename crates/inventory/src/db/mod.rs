//! All of sea-orm in the inventory. Records are read from the database for each report, so the
//! writer keeps nothing in memory but the last id.

mod accelerator;
mod host;
mod migration;

use std::collections::{HashMap, hash_map::Entry};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Empty, HostName, ProjectName,
    api::inventory::HardwareReport,
    event::{Draft, Sealed},
    hardware::{Accelerator, Hardware, Host},
};
use accelbus_store::{
    Database,
    commit::{Machine, Step},
};
pub use migration::Migrator;
use sea_orm::{
    ColumnTrait, DatabaseConnection, DatabaseTransaction, DbErr, EntityTrait, QueryFilter,
    QueryOrder, QuerySelect,
};
use uuid::Uuid;

use crate::register::Records;

pub struct Stored {
    bus: Bus,
    last_id: u64,
}

impl Stored {
    pub fn new(bus: Bus) -> Self {
        Self { bus, last_id: 0 }
    }
}

impl Machine for Stored {
    type Input = (HostName, HardwareReport);
    type Output = Empty;
    type Changes = Vec<Hardware>;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        let last = accelerator::Entity::find().order_by_desc(accelerator::Column::Id);
        self.last_id = last.one(database.reader()).await?.map_or(0, |row| row.id as u64);
        Ok(())
    }

    async fn decide(
        &mut self,
        database: &Database,
        reports: &[Self::Input],
    ) -> Result<Step<Self>, DbErr> {
        let now = accelbus_bus::now();
        let mut by_host = HashMap::new();
        let mut changes = Vec::new();
        for (name, report) in reports {
            let records = match by_host.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(records_of(database.reader(), name).await?),
            };
            let new_identity = || {
                self.last_id += 1;
                (self.last_id, Uuid::new_v4())
            };
            changes.extend(records.absorb(name, report, new_identity, now));
        }
        let what = |revision| if revision == 1 { "created" } else { "updated" };
        let shared = ProjectName::shared;
        let event = |record: &Hardware| match record {
            Hardware::Host(host) => {
                Draft::new(shared(), ("host", &host.name, what(host.revision)), now, host)
            }
            Hardware::Accelerator(card) => {
                Draft::new(shared(), ("accelerator", card.uuid, what(card.revision)), now, card)
            }
        };
        Ok(Step {
            outputs: vec![Empty {}; reports.len()],
            events: changes.iter().map(event).collect(),
            changes,
        })
    }

    fn writes_nothing(changes: &Vec<Hardware>) -> bool {
        changes.is_empty()
    }

    async fn write(
        transaction: &DatabaseTransaction,
        changes: &Vec<Hardware>,
    ) -> Result<(), DbErr> {
        for record in changes {
            match record {
                Hardware::Host(host) => {
                    accelbus_store::upsert(transaction, [host::row(host)]).await?;
                }
                Hardware::Accelerator(card) => {
                    accelbus_store::upsert(transaction, [accelerator::row(card)]).await?;
                }
            }
        }
        Ok(())
    }

    async fn committed(&mut self, _: Vec<Hardware>, events: Vec<Sealed>) {
        self.bus.announce(events).await;
    }
}

async fn records_of(reader: &DatabaseConnection, name: &HostName) -> Result<Records, DbErr> {
    let host = host::Entity::find_by_id(name.as_str()).one(reader).await?;
    let cards = accelerator::Entity::find().filter(accelerator::Column::Host.eq(name.as_str()));
    let cards = cards.order_by_asc(accelerator::Column::Id).all(reader).await?;
    Ok(Records {
        host: host.map(host::record).transpose()?,
        accelerators: cards.into_iter().map(accelerator::record).collect::<Result<_, _>>()?,
    })
}

pub async fn accelerator(
    reader: &DatabaseConnection,
    uuid: Uuid,
) -> Result<Option<Accelerator>, DbErr> {
    let query = accelerator::Entity::find().filter(accelerator::Column::Uuid.eq(uuid.to_string()));
    query.one(reader).await?.map(accelerator::record).transpose()
}

pub async fn accelerators_after(
    reader: &DatabaseConnection,
    id: u64,
    most: usize,
) -> Result<Vec<Accelerator>, DbErr> {
    let query = accelerator::Entity::find().filter(accelerator::Column::Id.gt(id as i64));
    let rows = query.order_by_asc(accelerator::Column::Id).limit(most as u64).all(reader).await?;
    rows.into_iter().map(accelerator::record).collect()
}

pub async fn hosts_after(
    reader: &DatabaseConnection,
    name: Option<&HostName>,
    most: usize,
) -> Result<Vec<Host>, DbErr> {
    let query =
        host::Entity::find().filter(host::Column::Name.gt(name.map_or("", HostName::as_str)));
    let rows = query.order_by_asc(host::Column::Name).limit(most as u64).all(reader).await?;
    rows.into_iter().map(host::record).collect()
}

/// Times are kept as milliseconds since 1970, which sort the same in every database.
fn from_ms(ms: i64) -> Result<accelbus_protocol::Timestamp, DbErr> {
    accelbus_protocol::Timestamp::from_millisecond(ms)
        .map_err(|error| DbErr::Type(error.to_string()))
}
