//! All of sea-orm in the inventory: the state machine tied to the commit loop, and the queries.

mod accelerator;
pub mod backup;
mod entry;
pub mod listing;
mod migration;

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error, ProjectName,
    event::Sealed,
    hardware::Accelerator,
    item::{Item, Key},
    people::User,
};
use accelbus_service::feed;
use accelbus_store::{
    Database, Writes,
    commit::{Machine, Step},
    from_json,
};
pub use migration::SCHEMA;
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
    Select,
};
use uuid::Uuid;

use crate::state::{Changes, Input, Inventory, Output};

/// The inventory, as the state machine of the commit loop.
pub struct Stored {
    pub inventory: Inventory,
    pub bus: Bus,
}

impl Machine for Stored {
    type Input = Input;
    type Output = Result<Output, Error>;
    type Changes = Changes;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        let cards = accelerator::Entity::find().all(database.reader()).await?;
        let cards = cards.into_iter().map(accelerator::card).collect::<Result<_, _>>()?;
        let (mut items, mut replies, mut last_id) = (Vec::new(), Vec::new(), 0);
        for entry::Model { name, record } in entry::Entity::find().all(database.reader()).await? {
            match name.as_str() {
                entry::LAST_ID => last_id = from_json(&record)?,
                _ if name.starts_with(entry::REPLY_PREFIX) => replies.push(from_json(&record)?),
                _ => items.push(from_json(&record)?),
            }
        }
        self.inventory = Inventory::new(cards, items, replies, last_id);
        Ok(())
    }

    async fn decide(&mut self, _: &Database, inputs: &[Input]) -> Result<Step<Self>, DbErr> {
        let now = accelbus_bus::now();
        let outputs = inputs.iter().map(|input| self.inventory.apply(input, now)).collect();
        let mut changes = self.inventory.take_changes();
        Ok(Step { outputs, events: std::mem::take(&mut changes.events), changes })
    }

    fn write(writes: &mut Writes, changes: &Changes) -> Result<(), DbErr> {
        let gone = changes.cards.iter().filter(|(_, card)| card.is_none());
        writes.delete::<accelerator::Entity>(&gone.map(|(id, _)| *id as i64).collect::<Vec<_>>());
        let cards = changes.cards.values().flatten().map(accelerator::row);
        writes.upsert(cards.collect::<Result<_, _>>()?, &[]);

        let last_id = changes.last_id.map(|id| entry::row(&entry::LAST_ID, &id));
        writes.upsert(last_id.transpose()?.into_iter().collect(), &[]);
        accelbus_store::audit::append(writes, &changes.audit)?;
        writes.mirror(&changes.items, entry::row)?;
        let name = |key| format!("{}{key}", entry::REPLY_PREFIX);
        let replies = changes.replies.iter().map(|(key, reply)| (name(key), reply.as_ref()));
        writes.mirror(&replies.collect(), entry::row)
    }

    async fn committed(&mut self, _: Changes, events: Vec<Sealed>) {
        feed::announce(&self.bus, events).await;
    }
}

fn visible_to(caller: &Caller) -> Select<accelerator::Entity> {
    let projects = [caller.project.to_string(), ProjectName::shared().to_string()];
    match caller.is_admin() {
        true => accelerator::Entity::find(),
        false => accelerator::Entity::find().filter(accelerator::Column::SeenBy.is_in(projects)),
    }
}

async fn row_of(
    reader: &DatabaseConnection,
    caller: &Caller,
    uuid: Uuid,
) -> Result<Option<accelerator::Model>, DbErr> {
    visible_to(caller).filter(accelerator::Column::Uuid.eq(uuid.to_string())).one(reader).await
}

pub async fn accelerator(
    reader: &DatabaseConnection,
    caller: &Caller,
    uuid: Uuid,
) -> Result<Option<Accelerator>, DbErr> {
    row_of(reader, caller, uuid).await?.map(|row| from_json(&row.record)).transpose()
}

pub async fn accelerators_after(
    reader: &DatabaseConnection,
    id: u64,
    most: usize,
) -> Result<Vec<Accelerator>, DbErr> {
    let query = accelerator::Entity::find().filter(accelerator::Column::Id.gt(id as i64));
    let rows = query.order_by_asc(accelerator::Column::Id).limit(most as u64).all(reader).await?;
    rows.iter().map(|row| from_json(&row.record)).collect()
}

/// Reads one item other than an accelerator.
pub async fn item(reader: &DatabaseConnection, key: &Key) -> Result<Option<Item>, DbErr> {
    let row = entry::Entity::find_by_id(key.to_string()).one(reader).await?;
    row.map(|row| from_json(&row.record)).transpose()
}

/// The items whose keys start with `prefix` and come after `after`, in order.
pub async fn items(
    reader: &DatabaseConnection,
    prefix: &str,
    after: &str,
    most: usize,
) -> Result<Vec<Item>, DbErr> {
    let name = entry::Column::Name;
    // PostgreSQL takes no NUL, and no key holds one.
    let after = after.split('\0').next().unwrap_or_default();
    // Every character of a key lies before `~`, and its first after the `_` of our own entries.
    let query = entry::Entity::find().filter(name.gt(after.max("`"))).filter(name.gte(prefix));
    let query = query.filter(name.lt(format!("{prefix}~"))).order_by_asc(name);
    let rows = query.limit(most as u64).all(reader).await?;
    rows.iter().map(|row| from_json(&row.record)).collect()
}

/// Every user, the revoked ones included.
pub async fn users(reader: &DatabaseConnection) -> Result<Vec<User>, DbErr> {
    let items = items(reader, "user.", "", i32::MAX as usize).await?;
    Ok(items.into_iter().filter_map(|item| item.try_into().ok()).collect())
}
