//! Each project's subscriptions, as one record. The commit loop never reads or writes them.

use accelbus_protocol::{ProjectName, audit::AuditEntry};
use accelbus_store::{Database, audit, from_json, from_text, to_json};
use sea_orm::{DbErr, EntityTrait};
use serde::{Serialize, de::DeserializeOwned};

use super::{Reader, rows, tables::subscriptions};

pub async fn all<R: DeserializeOwned>(reader: &Reader) -> Result<Vec<(ProjectName, R)>, DbErr> {
    let found = subscriptions::Entity::find().all(reader).await?;
    rows(found, |row| Ok((from_text(row.project)?, from_json(&row.record)?)))
}

/// Stores a project's record, or deletes it if there is none. `entry` says who made the change.
pub async fn save(
    database: &Database,
    project: &ProjectName,
    record: Option<&impl Serialize>,
    entry: Option<AuditEntry>,
) -> Result<(), DbErr> {
    let mut writes = database.writes();
    writes.mirror(&[(project, record)].into(), |project, record| {
        Ok(subscriptions::Model { project: project.to_string(), record: to_json(record)? })
    })?;
    audit::append(&mut writes, entry.as_slice())?;
    database.commit(writes).await
}
