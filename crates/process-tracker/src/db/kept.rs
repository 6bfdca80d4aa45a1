//! What is kept of jobs for their reruns: the scripts, and the fingerprints of the variables.

use std::ops::RangeInclusive;

use accelbus_protocol::job::JobId;
use accelbus_store::{Writes, from_json, to_json};
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter,
    sea_query::{Expr, ExprTrait, SelectStatement},
};

use super::{
    rows,
    tables::kept::{Column, Entity, Model},
};
use crate::{job::JobRecord, submission::Kept};

pub fn write(writes: &mut Writes, kept: &[(RangeInclusive<JobId>, Kept)]) -> Result<(), DbErr> {
    writes.insert(rows(kept, |(ids, kept)| {
        Ok(Model {
            first_job: ids.start().get() as i64,
            last_job: ids.end().get() as i64,
            script: kept.script.clone(),
            variables: to_json(&kept.variables)?,
        })
    })?);
    Ok(())
}

pub async fn read(reader: &DatabaseConnection, job: &JobRecord) -> Result<Kept, DbErr> {
    let first = job.array.map_or(job.id, |array| array.id);
    match Entity::find_by_id(first.get() as i64).one(reader).await? {
        Some(row) => Ok(Kept { script: row.script, variables: from_json(&row.variables)? }),
        None => Ok(Kept::default()),
    }
}

/// Deletes what is kept of these single jobs, and of the arrays whose ids `arrays` selects.
pub fn forget(writes: &mut Writes, jobs: &[i64], arrays: SelectStatement) {
    let is_single = Expr::col(Column::FirstJob).equals(Column::LastJob);
    let singles = Entity::delete_many().filter(Column::FirstJob.is_in(jobs.iter().copied()));
    writes.add(singles.filter(is_single));
    writes.add(Entity::delete_many().filter(Column::FirstJob.in_subquery(arrays)));
}
