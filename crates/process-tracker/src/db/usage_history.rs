//! What ended attempts have used over time.

use std::collections::BTreeMap;

use accelbus_protocol::{
    job::{AttemptId, AttemptUsage, JobId},
    limits::HISTORY_ATTEMPTS,
};
use accelbus_store::{Writes, from_json, to_json};
use sea_orm::{ColumnTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter, QueryOrder};

use super::{
    rows,
    tables::usage_history::{Column, Entity, Model},
};

/// Stores the histories of these attempts and ranks, and deletes those that they push out.
pub fn write(
    writes: &mut Writes,
    histories: &BTreeMap<(AttemptId, u32), AttemptUsage>,
) -> Result<(), DbErr> {
    let all = rows(histories, |((id, rank), usage)| {
        let (job, node, attempt) = (id.job.get() as i64, i64::from(*rank), i64::from(id.attempt));
        Ok(Model { job, node, attempt, record: to_json(usage)? })
    })?;
    for row in all.iter().filter(|row| row.attempt > i64::from(HISTORY_ATTEMPTS)) {
        let is_old = Column::Attempt.lte(row.attempt - i64::from(HISTORY_ATTEMPTS));
        writes.add(Entity::delete_many().filter(Column::Job.eq(row.job)).filter(is_old));
    }
    writes.upsert(all, &[]);
    Ok(())
}

pub async fn read(
    reader: &DatabaseConnection,
    id: JobId,
    node: u32,
) -> Result<Vec<AttemptUsage>, DbErr> {
    let query = Entity::find()
        .filter(Column::Job.eq(id.get() as i64))
        .filter(Column::Node.eq(i64::from(node)));
    rows(query.order_by_asc(Column::Attempt).all(reader).await?, |row| from_json(&row.record))
}

pub fn forget(writes: &mut Writes, jobs: &[i64]) {
    writes.add(Entity::delete_many().filter(Column::Job.is_in(jobs.iter().copied())));
}
