//! The renter's records, to a backup and from one.

use accelbus_protocol::rental::Rental;
use accelbus_store::{Copying, Database, Location, ServiceError, from_json};
use sea_orm::{DbErr, EntityTrait};

use super::{SCHEMA, tables::*};
use crate::ledger::Record;

async fn copy(copying: &Copying) -> Result<(), DbErr> {
    copying.table::<provider::Model>(100).await?;
    copying.table::<budget::Model>(500).await?;
    copying.table::<rental::Model>(500).await
}

/// Copies `database` into `file`. The renter may be running.
pub async fn back_up(database: &Location, file: &Location) -> Result<(), ServiceError> {
    let copying = Copying::begin(database, file, &SCHEMA).await?;
    copy(&copying).await?;
    Ok(copying.commit().await?)
}

/// Replaces all that is in `database`. If that is the `same` deployment's, its rentals stay, with the
/// providers of the open ones: money that has been spent since the backup must not be spent again.
/// Otherwise gives the open rentals that are forgotten.
pub async fn restore(
    file: &Location,
    database: &Location,
    same: bool,
) -> Result<Vec<Rental>, ServiceError> {
    Database::open(file, &SCHEMA).await?.close().await?;
    let copying = Copying::begin(file, database, &SCHEMA).await?;
    let mut rentals = rental::Entity::find().all(copying.target()).await?;
    let mut providers = provider::Entity::find().all(copying.target()).await?;
    let open =
        rentals.iter().filter(|row| row.ended_ms.is_none()).map(|row| from_json(&row.record));
    let open: Vec<Record> = open.collect::<Result<_, _>>()?;
    let (open, forgotten): (Vec<_>, Vec<_>) = open.into_iter().partition(|_| same);
    rentals.retain(|_| same);
    providers
        .retain(|row| open.iter().any(|record| record.rental.offer.provider.as_str() == row.name));
    copy(&copying).await?;
    let keep = |writes: &mut accelbus_store::Writes| {
        writes.upsert(rentals, &[]);
        writes.upsert(providers, &[]);
    };
    copying.write(keep).await?;
    copying.commit().await?;
    Ok(forgotten.into_iter().map(|record| record.rental).collect())
}
