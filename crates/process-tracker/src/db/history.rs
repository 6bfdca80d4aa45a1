//! Forgets the jobs that completed longest ago. A job that has results is neither counted nor forgotten.

use accelbus_protocol::job::JobId;
use accelbus_store::Database;
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseConnection, DbErr, EntityTrait, PaginatorTrait,
    QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select,
    sea_query::{Expr, ExprTrait},
};

use super::{
    file_sets, host_copies, job_id,
    results::job_has_results,
    rows,
    tables::{array, job, property},
};

fn ids() -> Select<job::Entity> {
    job::Entity::find().select_only().column(job::Column::Id)
}

/// The highest id that was ever issued. Its job is never forgotten, so that no id comes twice.
pub(super) async fn newest_id(reader: &impl ConnectionTrait) -> Result<Option<i64>, DbErr> {
    ids().order_by_desc(job::Column::Id).into_tuple().one(reader).await
}

/// How many completed jobs there are beyond `kept`.
pub async fn surplus(reader: &DatabaseConnection, kept: u64) -> Result<u64, DbErr> {
    // Counting reads every one.
    if newest_id(reader).await?.unwrap_or(0) as u64 <= kept {
        return Ok(0);
    }
    let completed = ids().filter(job::Column::CompletedMs.is_not_null());
    if completed.clone().count(reader).await? <= kept {
        return Ok(0);
    }
    Ok(completed.filter(job_has_results().not()).count(reader).await?.saturating_sub(kept))
}

/// Up to `most` completed jobs, oldest first. Those of an unfinished array are not among them.
pub async fn oldest(reader: &DatabaseConnection, most: u64) -> Result<Vec<JobId>, DbErr> {
    let open = array::Entity::find().filter(array::Column::IsComplete.eq(false));
    let open = open.select_only().column(array::Column::Id).into_query();
    let query = ids()
        .filter(job::Column::CompletedMs.is_not_null())
        .filter(job_has_results().not())
        .filter(job::Column::Id.ne(newest_id(reader).await?.unwrap_or(0)))
        .filter(job::Column::ArrayId.is_null().or(job::Column::ArrayId.not_in_subquery(open)));
    let query = query.order_by_asc(job::Column::CompletedMs).limit(most);
    rows(query.into_tuple().all(reader).await?, job_id)
}

/// Deletes completed jobs with all that is kept beside them, and each array with its last job.
pub async fn forget(database: &Database, jobs: &[JobId]) -> Result<(), DbErr> {
    let jobs: Vec<_> = jobs.iter().map(|id| id.get() as i64).collect();
    let mut writes = database.writes();
    writes.delete::<job::Entity>(&jobs);
    host_copies::forget(&mut writes, &jobs);
    file_sets::forget(&mut writes, &jobs);
    writes.add(property::Entity::delete_many().filter(property::Column::Job.is_in(jobs.clone())));
    let bound = |column| Expr::col((array::Entity, column));
    let is_member = Expr::col((job::Entity, job::Column::Id))
        .between(bound(array::Column::Id), bound(array::Column::LastId));
    let is_empty = Expr::exists(ids().filter(is_member).into_query()).not();
    let is_over = array::Column::IsComplete.eq(true).and(is_empty);
    let arrays =
        array::Entity::find().filter(is_over.clone()).select_only().column(array::Column::Id);
    super::tags::forget(&mut writes, &jobs, arrays.clone().into_query());
    super::kept::forget(&mut writes, &jobs, arrays.into_query());
    super::usage_history::forget(&mut writes, &jobs);
    writes.add(array::Entity::delete_many().filter(is_over));
    database.commit(writes).await
}
