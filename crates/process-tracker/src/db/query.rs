//! Reads of what has been committed.

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::RangeInclusive,
};

use accelbus_protocol::{
    Caller, HostName, ProjectName,
    api::{
        agent::Deployment,
        tracker::{ArrayListRequest, Availability, ListRequest, Property, SortDir},
    },
    array::Array,
    digest::Digest,
    item::{Item, Key},
    job::{Job, JobId, Outcome, State},
    people::Project,
    policy::Policy,
};
use accelbus_store::{ROWS_PER_STATEMENT, from_json};
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, Order, QueryFilter, QueryOrder,
    QuerySelect, QueryTrait, Select,
    sea_query::{BinOper, Expr, ExprTrait, Func},
};

use super::{
    job_id, json_error, rows,
    tables::{array, deployment, host, inventory, job, property, text},
    tags,
};
use crate::{
    job::{JobRecord, Template},
    records::HostRecord,
    stored,
};

pub(super) fn read_template(row: &array::Model) -> Result<Template, DbErr> {
    stored::read_template(&row.template).map_err(json_error)
}

/// The jobs that `query` finds. An untouched one is made from its template only as it is taken.
pub(super) async fn records(
    reader: &DatabaseConnection,
    query: Select<job::Entity>,
) -> Result<impl Iterator<Item = JobRecord> + use<>, DbErr> {
    let (mut found, mut templates) = (Vec::new(), HashMap::<i64, Template>::new());
    for row in query.all(reader).await? {
        let Some(array) = row.array_id.filter(|_| row.record.is_empty()) else {
            let job = stored::read_job(&row.record, &row.detail, &row.request_key);
            found.push(Ok(job.map_err(json_error)?));
            continue;
        };
        if let Entry::Vacant(place) = templates.entry(array) {
            let row = array::Entity::find_by_id(array).one(reader).await?;
            let row = row.ok_or_else(|| DbErr::RecordNotFound(format!("array {array}")))?;
            place.insert(read_template(&row)?);
        }
        found.push(Err((array, job_id(row.id)?)));
    }
    Ok(found
        .into_iter()
        .map(move |found| found.unwrap_or_else(|(array, id)| templates[&array].member(id))))
}

pub(super) fn unfinished(query: Select<job::Entity>) -> Select<job::Entity> {
    query.filter(job::Column::State.is_in(State::UNFINISHED.map(|state| state.to_string())))
}

fn visible_to(caller: &Caller) -> Select<job::Entity> {
    let project = Some(caller.project.as_str()).filter(|_| !caller.is_admin());
    job::Entity::find()
        .apply_if(project, |query, project| query.filter(job::Column::Project.eq(project)))
}

pub async fn job(
    reader: &DatabaseConnection,
    caller: &Caller,
    id: JobId,
) -> Result<Option<JobRecord>, DbErr> {
    let query = visible_to(caller).filter(job::Column::Id.eq(id.get() as i64));
    Ok(records(reader, query).await?.next())
}

pub async fn has_request(reader: &DatabaseConnection, key: &str) -> Result<bool, DbErr> {
    let made = job::Entity::find()
        .filter(job::Column::RequestKey.eq(key))
        .select_only()
        .column(job::Column::Id);
    Ok(made.into_tuple::<i64>().one(reader).await?.is_some())
}

/// Up to `most` jobs.
pub async fn jobs(
    reader: &DatabaseConnection,
    caller: &Caller,
    request: &ListRequest,
    most: usize,
) -> Result<impl Iterator<Item = Job> + use<>, DbErr> {
    let marker = request.marker.map(|marker| marker.get() as i64);
    let id = job::Column::Id;
    // To spare itself a sort, a database would walk a whole history by id. It cannot walk by an expression.
    let key = || {
        if request.completed_since.is_some() {
            Expr::col(id).add(0)
        } else {
            Expr::col((job::Entity, id))
        }
    };
    let tagged = |order: Order| {
        tags::narrow(job::Entity::find(), &request.tags, order.clone()).order_by(key(), order)
    };
    let mut query = match request.sort_dir {
        SortDir::Asc => tagged(Order::Asc).filter(key().gt(marker.unwrap_or(0))),
        SortDir::Desc => tagged(Order::Desc).filter(key().lt(marker.unwrap_or(i64::MAX))),
    };
    if let Some(first) = request.array.map(|array| array.get() as i64) {
        let last = array::Entity::find_by_id(first).one(reader).await?.map_or(0, |row| row.last_id);
        query = query.filter(id.between(first, last));
    }
    if !request.ids.is_empty() {
        query = query.filter(id.is_in(request.ids.iter().map(|id| id.get() as i64)));
    }
    // The caller compares the names. This spares it nearly all jobs that cannot match, with a word that JSON leaves as it is.
    // An untouched job of an array has an empty record, and so is always given.
    let words =
        request.name.iter().flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()));
    if let Some(word) = words.max_by_key(|word| word.len()) {
        let record = Expr::col(job::Column::Record);
        let has_it =
            Expr::from(Func::lower(record.clone())).like(format!("%{}%", word.to_lowercase()));
        query = query.filter(has_it.or(record.eq("")));
    }
    if request.without_arrays {
        query = query.filter(job::Column::ArrayId.is_null());
    }
    if request.without_queued_members {
        let state = Expr::col(job::Column::State).binary(BinOper::Custom("||"), "");
        query =
            query.filter(job::Column::ArrayId.is_null().or(state.ne(State::Queued.to_string())));
    }
    let query = narrowed(query, caller, request);
    Ok(records(reader, query.limit(most as u64)).await?.map(|job| job.view()))
}

/// SQLite has no statistics to choose an index by. So the filter that leaves the fewest of a long
/// history may use its index, and the others are written as expressions, which have none.
fn narrowed(
    mut query: Select<job::Entity>,
    caller: &Caller,
    request: &ListRequest,
) -> Select<job::Entity> {
    use job::Column::{Outcome as Ending, Project, State as Phase, UserName};
    fn one(value: Option<impl ToString>) -> Vec<String> {
        value.iter().map(ToString::to_string).collect()
    }
    let unfinished = State::UNFINISHED.iter().filter(|_| request.unfinished);
    let (state, outcome) = (request.state, request.outcome);
    let narrowest_first = [
        (Phase, one(state.filter(|state| *state != State::Completed))),
        (Phase, unfinished.map(State::to_string).collect()),
        (Ending, one(outcome.filter(|outcome| *outcome != Outcome::Succeeded))),
        (UserName, one(request.user.as_ref())),
        (Project, one(request.project.as_ref())),
        (Project, one(Some(&caller.project).filter(|_| !caller.is_admin()))),
        (Ending, one(outcome.filter(|outcome| *outcome == Outcome::Succeeded))),
        (Phase, one(state.filter(|state| *state == State::Completed))),
    ];
    let mut is_indexed = !request.ids.is_empty() || !request.tags.is_empty();
    let completed = job::Column::CompletedMs;
    let since = request.completed_since.map(|since| completed.gte(since.as_millisecond()));
    // One index has each user's unfinished jobs, and then their others in order of completion.
    let of_one_user = since
        .clone()
        .or(request.unfinished.then(|| completed.is_null()))
        .zip(request.user.as_ref());
    if let Some((when, user)) =
        of_one_user.filter(|_| !is_indexed && request.array.is_none() && state.is_none())
    {
        query = query.filter(UserName.eq(user.as_str())).filter(when);
        is_indexed = true;
    } else if let Some(since) = since {
        query = query.filter(since);
        is_indexed = true;
    }
    for (column, values) in narrowest_first.into_iter().filter(|(_, values)| !values.is_empty()) {
        query = query.filter(match std::mem::replace(&mut is_indexed, true) {
            false => column.is_in(values),
            true => Expr::col(column).binary(BinOper::Custom("||"), "").is_in(values),
        });
    }
    query
}

async fn find_arrays(
    reader: &DatabaseConnection,
    caller: &Caller,
    query: Select<array::Entity>,
) -> Result<Vec<Array>, DbErr> {
    let project = Some(caller.project.as_str()).filter(|_| !caller.is_admin());
    let query =
        query.apply_if(project, |query, name| query.filter(array::Column::Project.eq(name)));
    rows(query.all(reader).await?, |row| Ok(read_template(&row)?.view(from_json(&row.standing)?)))
}

pub async fn array(
    reader: &DatabaseConnection,
    caller: &Caller,
    id: JobId,
) -> Result<Option<Array>, DbErr> {
    Ok(find_arrays(reader, caller, array::Entity::find_by_id(id.get() as i64)).await?.pop())
}

pub async fn arrays(
    reader: &DatabaseConnection,
    caller: &Caller,
    request: &ArrayListRequest,
    most: usize,
) -> Result<Vec<Array>, DbErr> {
    let (id, marker) = (array::Column::Id, request.marker.map(|marker| marker.get() as i64));
    let query = array::Entity::find();
    let mut query = match request.sort_dir {
        SortDir::Asc => query.order_by_asc(id).filter(id.gt(marker.unwrap_or(0))),
        SortDir::Desc => query.order_by_desc(id).filter(id.lt(marker.unwrap_or(i64::MAX))),
    };
    if !request.ids.is_empty() {
        query = query.filter(id.is_in(request.ids.iter().map(|id| id.get() as i64)));
    }
    if let Some(project) = &request.project {
        query = query.filter(array::Column::Project.eq(project.as_str()));
    }
    if let Some(user) = &request.user {
        let first_jobs = job::Entity::find()
            .filter(Expr::col((job::Entity, job::Column::Id)).equals((array::Entity, id)))
            .filter(job::Column::UserName.eq(user.as_str()));
        query = query.filter(Expr::exists(first_jobs.into_query()));
    }
    for tag in request.tags.iter() {
        query = query.filter(tags::has(Expr::col((array::Entity, id)), tag));
    }
    if request.unfinished {
        query = query.filter(array::Column::IsComplete.eq(false));
    }
    find_arrays(reader, caller, query.limit(most as u64)).await
}

/// An array as it was submitted. The caller has checked who may see it.
pub async fn template(reader: &DatabaseConnection, id: JobId) -> Result<Option<Template>, DbErr> {
    array::Entity::find_by_id(id.get() as i64)
        .one(reader)
        .await?
        .as_ref()
        .map(read_template)
        .transpose()
}

/// The outcome of each job in the range that is still on record.
pub async fn outcomes_within(
    reader: &DatabaseConnection,
    ids: RangeInclusive<JobId>,
) -> Result<HashMap<u64, Option<Outcome>>, DbErr> {
    let query = job::Entity::find()
        .filter(job::Column::Id.between(ids.start().get() as i64, ids.end().get() as i64));
    let query = query.select_only().columns([job::Column::Id, job::Column::Outcome]);
    let all = query.into_tuple::<(i64, Option<String>)>().all(reader).await?;
    all.into_iter()
        .map(|(id, outcome)| Ok((id as u64, outcome.map(accelbus_store::from_text).transpose()?)))
        .collect()
}

/// The first `most` jobs in the range that have [failed](Outcome::FAILURES).
pub async fn failures_within(
    reader: &DatabaseConnection,
    ids: RangeInclusive<JobId>,
    most: u64,
) -> Result<Vec<JobRecord>, DbErr> {
    let query = job::Entity::find()
        .filter(job::Column::Id.between(ids.start().get() as i64, ids.end().get() as i64))
        .filter(job::Column::Outcome.is_in(Outcome::FAILURES.map(|outcome| outcome.to_string())));
    Ok(records(reader, query.order_by_asc(job::Column::Id).limit(most)).await?.collect())
}

/// The one of this name, or else all.
pub async fn properties(
    reader: &DatabaseConnection,
    id: JobId,
    name: Option<&str>,
) -> Result<Vec<Property>, DbErr> {
    let query = property::Entity::find().filter(property::Column::Job.eq(id.get() as i64));
    let query = query.apply_if(name, |query, name| query.filter(property::Column::Name.eq(name)));
    rows(query.order_by_asc(property::Column::Name).all(reader).await?, |row| {
        Ok(Property { name: row.name, value: from_json(&row.value)?, version: row.version as u64 })
    })
}

/// Those that have a host, and are not complete.
pub async fn placed_jobs(reader: &DatabaseConnection) -> Result<Vec<JobRecord>, DbErr> {
    let states = [State::Assigned, State::Running, State::Stopping].map(|state| state.to_string());
    let query = job::Entity::find().filter(job::Column::State.is_in(states));
    Ok(records(reader, query.order_by_asc(job::Column::Id)).await?.collect())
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

/// An environment or a script.
pub async fn text(reader: &DatabaseConnection, digest: &Digest) -> Result<Option<String>, DbErr> {
    Ok(text::Entity::find_by_id(digest.as_str()).one(reader).await?.map(|row| row.text))
}

/// The project's policy. A project that the tracker has not heard of has the default.
pub async fn policy(reader: &DatabaseConnection, name: &ProjectName) -> Result<Policy, DbErr> {
    Ok(project(reader, name).await?.map(|project| project.policy).unwrap_or_default())
}

/// A project, from the tracker's copy of the inventory.
pub async fn project(
    reader: &DatabaseConnection,
    name: &ProjectName,
) -> Result<Option<Project>, DbErr> {
    let key = Key::Project(name.clone()).to_string();
    let row = inventory::Entity::find_by_id(key).one(reader).await?;
    Ok(match row.map(|row| from_json(&row.record)).transpose()? {
        Some(Item::Project(project)) => Some(project),
        _ => None,
    })
}

pub async fn deployment(reader: &DatabaseConnection) -> Result<Option<Deployment>, DbErr> {
    let Some(row) = deployment::Entity::find().one(reader).await? else { return Ok(None) };
    let id = row.id.parse().map_err(|error: uuid::Error| DbErr::Type(error.to_string()))?;
    Ok(Some(Deployment { id, is_upgraded: row.is_upgraded }))
}

/// Whether the host's agent is in touch.
pub async fn is_online(reader: &DatabaseConnection, host: &HostName) -> Result<bool, DbErr> {
    let Some(row) = host::Entity::find_by_id(host.as_str()).one(reader).await? else {
        return Ok(false);
    };
    Ok(from_json::<HostRecord>(&row.record)?.availability.online)
}
