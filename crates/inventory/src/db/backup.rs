//! The inventory's records, to a backup and from one.

use accelbus_protocol::people::User;
use accelbus_store::{Copying, Database, Location, ServiceError, from_json};
use sea_orm::{DbErr, EntityTrait};

use super::{SCHEMA, accelerator, entry};

/// More accelerators than anyone adds after a backup.
const ID_LEAP: u64 = 1_000_000;

async fn copy(copying: &Copying) -> Result<(), DbErr> {
    copying.table::<accelerator::Model>(500).await?;
    copying.table::<entry::Model>(500).await
}

/// Copies `database` into `file`. The inventory may be running.
pub async fn back_up(database: &Location, file: &Location) -> Result<(), ServiceError> {
    let copying = Copying::begin(database, file, &SCHEMA).await?;
    copy(&copying).await?;
    Ok(copying.commit().await?)
}

/// Replaces all that is in `database`. The `file` is migrated first.
/// Returns the users that it has restored.
pub async fn restore(file: &Location, database: &Location) -> Result<Vec<User>, ServiceError> {
    let backup = Database::open(file, &SCHEMA).await?;
    let users = super::users(backup.reader()).await?;
    backup.close().await?;
    let copying = Copying::begin(file, database, &SCHEMA).await?;
    let last_id = async || {
        let row = entry::Entity::find_by_id(entry::LAST_ID).one(copying.target()).await?;
        row.map_or(Ok(0), |row| from_json::<u64>(&row.record))
    };
    let replaced = last_id().await?;
    copy(&copying).await?;
    let row = entry::row(&entry::LAST_ID, &replaced.max(last_id().await? + ID_LEAP))?;
    copying.write(|writes| writes.upsert(vec![row], &[])).await?;
    copying.commit().await?;
    Ok(users)
}
