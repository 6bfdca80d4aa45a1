//! The scripts that jobs have run.

use std::ops::RangeInclusive;

use accelbus_protocol::job::JobId;
use accelbus_store::Writes;
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter,
    sea_query::{Expr, ExprTrait, SelectStatement},
};

use super::tables::script::{Column, Entity, Model};
use crate::job::JobRecord;

pub fn write(writes: &mut Writes, scripts: &[(RangeInclusive<JobId>, String)]) {
    let row = |(ids, text): &(RangeInclusive<JobId>, String)| Model {
        first_job: ids.start().get() as i64,
        last_job: ids.end().get() as i64,
        text: text.clone(),
    };
    writes.insert(scripts.iter().map(row).collect());
}

pub async fn read(reader: &DatabaseConnection, job: &JobRecord) -> Result<Option<String>, DbErr> {
    let first = job.array.map_or(job.id, |array| array.id);
    Ok(Entity::find_by_id(first.get() as i64).one(reader).await?.map(|row| row.text))
}

/// Deletes the scripts of these single jobs, and of the arrays whose ids `arrays` selects.
pub fn forget(writes: &mut Writes, jobs: &[i64], arrays: SelectStatement) {
    let is_single = Expr::col(Column::FirstJob).equals(Column::LastJob);
    let singles = Entity::delete_many().filter(Column::FirstJob.is_in(jobs.iter().copied()));
    writes.add(singles.filter(is_single));
    writes.add(Entity::delete_many().filter(Column::FirstJob.in_subquery(arrays)));
}
