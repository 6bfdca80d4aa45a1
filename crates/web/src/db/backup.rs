//! The webhooks and their positions, to a backup and from one. Logins are left out: a restore ends them.

use accelbus_store::{Copying, Database, Location, ServiceError, outbox};

use super::{SCHEMA, webhook};
use crate::SERVICE;

async fn copy(from: &Location, to: &Location) -> Result<(), ServiceError> {
    let copying = Copying::begin(from, to, &SCHEMA).await?;
    copying.table::<webhook::Model>(500).await?;
    Ok(copying.commit().await?)
}

/// The service may be running. If it has never run, no `file` is made.
pub async fn back_up(database: &Location, file: &Location) -> Result<(), ServiceError> {
    match outbox::head_at(database, SERVICE).await? {
        Some(_) => copy(database, file).await,
        None => Ok(()),
    }
}

/// Replaces the webhooks in `database`. With no `file`, as where the dashboard never ran, they stay.
pub async fn restore(file: &Location, database: &Location) -> Result<(), ServiceError> {
    if outbox::head_at(file, SERVICE).await?.is_none() {
        return Ok(());
    }
    Database::open(file, &SCHEMA).await?.close().await?;
    copy(file, database).await
}
