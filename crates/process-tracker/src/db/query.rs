//! Reads of what has been committed.

use std::collections::{BTreeMap, HashMap};

use accelbus_protocol::{
    Caller, HostName,
    api::tracker::{Availability, ListRequest, SortDir},
    item::Change,
    job::{Job, JobId, Outcome, State},
};
use accelbus_store::{ROWS_PER_STATEMENT, from_json};
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
    QueryTrait, Select,
};
use serde::de::DeserializeOwned;

use super::{
    rows,
    tables::{environment, host, inventory, job},
};
use crate::{
    record::{Digest, HostRecord, JobRecord, Receipt},
    state::Tracker,
};

pub(super) async fn load(reader: &DatabaseConnection) -> Result<Tracker, DbErr> {
    let unfinished = rows(unfinished(job::Entity::find()).all(reader).await?, job::record)?;
    let hosts = rows(host::Entity::find().all(reader).await?, |row| from_json(&row.record))?;
    let fleet = rows(inventory::Entity::find().all(reader).await?, |row| from_json(&row.record))?;
    // No job is ever deleted, so the newest holds the highest id that was issued.
    let newest = job::Entity::find().order_by_desc(job::Column::Id).one(reader).await?;
    let next_id =
        newest.map(job::record).transpose()?.map_or(JobId::FIRST, |record| record.job.id.next());
    Ok(Tracker::new(unfinished, hosts, fleet.into_iter().map(Change::Put).collect(), next_id))
}

fn unfinished(query: Select<job::Entity>) -> Select<job::Entity> {
    query.filter(job::Column::State.is_in(State::UNFINISHED.map(|state| state.to_string())))
}

fn visible_to(caller: &Caller) -> Select<job::Entity> {
    let project = Some(caller.project.as_str()).filter(|_| !caller.is_admin());
    job::Entity::find()
        .apply_if(project, |query, project| query.filter(job::Column::Project.eq(project)))
}

pub(super) async fn receipts(
    reader: &DatabaseConnection,
    keys: Vec<String>,
) -> Result<HashMap<Digest, Receipt>, DbErr> {
    let mut receipts = HashMap::new();
    for keys in keys.chunks(ROWS_PER_STATEMENT) {
        let query = job::Entity::find().filter(job::Column::RequestKey.is_in(keys));
        for record in rows(query.all(reader).await?, job::record)? {
            receipts.insert(record.request_key.clone(), record.receipt());
        }
    }
    Ok(receipts)
}

pub async fn job(
    reader: &DatabaseConnection,
    caller: &Caller,
    id: JobId,
) -> Result<Option<JobRecord>, DbErr> {
    let query = visible_to(caller).filter(job::Column::Id.eq(id.get() as i64));
    query.one(reader).await?.map(job::record).transpose()
}

/// Up to `most` jobs, each read as a `T`.
pub async fn jobs<T: DeserializeOwned>(
    reader: &DatabaseConnection,
    caller: &Caller,
    request: &ListRequest,
    most: usize,
) -> Result<Vec<T>, DbErr> {
    let marker = request.marker.map(|marker| marker.get() as i64);
    let id = job::Column::Id;
    let query = match request.sort_dir {
        SortDir::Asc => visible_to(caller).order_by_asc(id).filter(id.gt(marker.unwrap_or(0))),
        SortDir::Desc => {
            visible_to(caller).order_by_desc(id).filter(id.lt(marker.unwrap_or(i64::MAX)))
        }
    };
    let query = if request.unfinished { unfinished(query) } else { query }
        .apply_if(request.state, |query, state| {
            query.filter(job::Column::State.eq(state.to_string()))
        })
        .apply_if(request.project.as_ref(), |query, name| {
            query.filter(job::Column::Project.eq(name.as_str()))
        })
        .apply_if(request.user.as_ref(), |query, name| {
            query.filter(job::Column::UserName.eq(name.as_str()))
        });
    let records =
        query.select_only().column(job::Column::Record).limit(most as u64).into_tuple::<String>();
    rows(records.all(reader).await?, |record| from_json(&record))
}

/// Those that have a host, and are not complete.
pub async fn placed_jobs(reader: &DatabaseConnection) -> Result<Vec<Job>, DbErr> {
    let states = [State::Assigned, State::Running, State::Stopping].map(|state| state.to_string());
    let query = job::Entity::find().filter(job::Column::State.is_in(states));
    rows(query.order_by_asc(job::Column::Id).all(reader).await?, |row| from_json(&row.record))
}

/// For each of `ids` that exists: its outcome, if it has one.
pub async fn outcomes(
    reader: &DatabaseConnection,
    caller: &Caller,
    ids: &[JobId],
) -> Result<HashMap<u64, Option<Outcome>>, DbErr> {
    let mut outcomes = HashMap::new();
    for ids in ids.chunks(ROWS_PER_STATEMENT) {
        let query =
            visible_to(caller).filter(job::Column::Id.is_in(ids.iter().map(|id| id.get() as i64)));
        let query = query.select_only().columns([job::Column::Id, job::Column::Outcome]);
        for (id, outcome) in query.into_tuple::<(i64, Option<String>)>().all(reader).await? {
            outcomes.insert(id as u64, outcome.map(accelbus_store::from_text).transpose()?);
        }
    }
    Ok(outcomes)
}

pub async fn availability(
    reader: &DatabaseConnection,
    after: Option<&HostName>,
    most: usize,
) -> Result<Vec<Availability>, DbErr> {
    let query =
        host::Entity::find().filter(host::Column::Name.gt(after.map_or("", HostName::as_str)));
    let found = query.order_by_asc(host::Column::Name).limit(most as u64).all(reader).await?;
    rows(found, |row| Ok(from_json::<HostRecord>(&row.record)?.availability))
}

pub async fn environment(
    reader: &DatabaseConnection,
    digest: &Digest,
) -> Result<Option<BTreeMap<String, String>>, DbErr> {
    let row = environment::Entity::find_by_id(&digest.0).one(reader).await?;
    row.map(|row| from_json(&row.variables)).transpose()
}
