//! Finds the jobs that have results, whether on a host or in the file store.

use std::collections::BTreeSet;

use accelbus_protocol::{Caller, HostName, Timestamp, api::tracker::ResultsRequest, job::JobId};
use accelbus_store::from_text;
use sea_orm::{
    ActiveEnum, ColumnTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    Select,
    sea_query::{BinOper, Expr, ExprTrait},
};

use super::{
    Reader, host_copies, job_id, rows,
    tables::{Completeness, SetKind, SetState, file_set, host_copy, job},
};

fn on_hosts() -> Select<host_copy::Entity> {
    host_copy::Entity::find().filter(host_copies::holds_results())
}

fn in_store() -> Select<file_set::Entity> {
    // As expressions, these columns use no index, which leaves SQLite the one on `job`.
    let is = |column, value: &str| Expr::col(column).binary(BinOper::Custom("||"), "").eq(value);
    file_set::Entity::find()
        .filter(is(file_set::Column::State, &SetState::Kept.to_value()))
        .filter(is(file_set::Column::Kind, &SetKind::Results.to_value()))
}

/// Whether a row of the table `job` has results.
pub(super) fn job_has_results() -> Expr {
    let of_job =
        |table: &'static str| Expr::col((table, "job")).equals((job::Entity, job::Column::Id));
    let on_a_host = on_hosts().filter(of_job("host_copy")).into_query();
    Expr::exists(on_a_host).or(Expr::exists(in_store().filter(of_job("file_set")).into_query()))
}

/// Up to `most` of the jobs with results that the request selects and the caller sees.
pub async fn jobs(
    reader: &Reader,
    caller: &Caller,
    request: &ResultsRequest,
    most: usize,
) -> Result<Vec<JobId>, DbErr> {
    fn narrowed<E: EntityTrait>(
        query: Select<E>,
        caller: &Caller,
        request: &ResultsRequest,
        most: usize,
    ) -> Select<E> {
        let (job, ids) = (|| Expr::col("job"), request.ids.iter().map(|id| id.get() as i64));
        let project = Some(caller.project.as_str()).filter(|_| !caller.is_admin());
        query
            .filter(job().gt(request.marker.map_or(0, |marker| marker.get() as i64)))
            .apply_if((ids.len() > 0).then_some(ids), |query, ids| query.filter(job().is_in(ids)))
            .apply_if(project, |query, name| query.filter(Expr::col("project").eq(name)))
            .apply_if(request.user.as_ref(), |query, name| {
                query.filter(Expr::col("user_name").eq(name.as_str()))
            })
            .select_only()
            .expr(job())
            .distinct()
            .order_by_asc(job())
            .limit(most as u64)
    }
    let host = request.host.as_ref().map(|host| host_copy::Column::Host.eq(host.as_str()));
    let on_hosts = narrowed(on_hosts().apply_if(host, QueryFilter::filter), caller, request, most);
    let mut ids = BTreeSet::from_iter(on_hosts.into_tuple::<i64>().all(reader).await?);
    if request.host.is_none() {
        ids.extend(
            narrowed(in_store(), caller, request, most).into_tuple::<i64>().all(reader).await?,
        );
    }
    rows(ids.into_iter().take(most), job_id)
}

/// A page of the jobs that have results and completed before `time`.
pub async fn completed_before(reader: &Reader, time: Timestamp) -> Result<Vec<JobId>, DbErr> {
    let query = job::Entity::find().filter(job::Column::CompletedMs.lt(time.as_millisecond()));
    let query = query.filter(job_has_results()).select_only().column(job::Column::Id).limit(200);
    rows(query.into_tuple().all(reader).await?, job_id)
}

/// How many jobs have results that a host has and the store lacks, and the size of those.
pub async fn only_on_hosts(reader: &Reader) -> Result<(u64, u64), DbErr> {
    let same = |column: &'static str| Expr::col(("file_set", column)).equals(("host_copy", column));
    let saved = in_store().filter(same("job")).filter(same("node")).filter(same("attempt"));
    let saved = saved.filter(file_set::Column::Completeness.eq(Completeness::Whole));
    let query = on_hosts().filter(Expr::exists(saved.into_query()).not()).select_only();
    let query = query
        .expr(Expr::col("job").count_distinct())
        .expr(Expr::col("bytes").sum().cast_as("BIGINT"));
    let (jobs, bytes) =
        query.into_tuple::<(i64, Option<i64>)>().one(reader).await?.unwrap_or_default();
    Ok((jobs as u64, bytes.unwrap_or(0) as u64))
}

/// How many bytes each user has on this host, or else in the file store.
pub async fn bytes_by_user(
    reader: &Reader,
    host: Option<&HostName>,
) -> Result<Vec<(Caller, u64)>, DbErr> {
    match host {
        Some(host) => {
            sum_by_user(reader, on_hosts().filter(host_copy::Column::Host.eq(host.as_str()))).await
        }
        None => {
            sum_by_user(
                reader,
                file_set::Entity::find().filter(file_set::Column::State.eq(SetState::Kept)),
            )
            .await
        }
    }
}

/// For a table that has the columns `project`, `user_name` and `bytes`.
async fn sum_by_user(
    reader: &Reader,
    query: Select<impl EntityTrait>,
) -> Result<Vec<(Caller, u64)>, DbErr> {
    let (project, user) = (Expr::col("project"), Expr::col("user_name"));
    let sums = query.select_only().expr(project.clone()).expr(user.clone());
    let sums =
        sums.expr(Expr::col("bytes").sum().cast_as("BIGINT")).group_by(project).group_by(user);
    rows(sums.into_tuple::<(String, String, i64)>().all(reader).await?, |(project, user, bytes)| {
        Ok((Caller { project: from_text(project)?, user: from_text(user)? }, bytes as u64))
    })
}
