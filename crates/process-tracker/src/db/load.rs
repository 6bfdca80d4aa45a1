//! What the commit loop reads: its whole state, and what a group of inputs refers to.

use std::collections::{BTreeSet, HashMap};

use accelbus_protocol::{Caller, item::Change, job::JobId};
use accelbus_store::{ROWS_PER_STATEMENT, from_json, from_text};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter, QuerySelect,
    QueryTrait,
};

use super::{
    job_id,
    query::{read_template, records, unfinished},
    rows,
    tables::{array, host, inventory, job, property, restore},
};
use crate::{
    job::{ArrayStatus, JobRecord, Predecessor},
    records::PropertyMark,
    state::{Input, Loaded, Lookups, Target},
};

pub async fn state(reader: &DatabaseConnection) -> Result<Loaded, DbErr> {
    let touched = unfinished(job::Entity::find()).filter(job::Column::Record.ne(""));
    let jobs = records(reader, touched).await?.collect();

    let mut arrays = Vec::new();
    for row in array::Entity::find().filter(array::Column::IsComplete.eq(false)).all(reader).await?
    {
        let members = job::Entity::find().filter(job::Column::Id.between(row.id, row.last_id));
        let untouched =
            members.filter(job::Column::Record.eq("")).select_only().column(job::Column::Id);
        let untouched = rows(untouched.into_tuple().all(reader).await?, job_id)?;
        arrays.push((
            read_template(&row)?,
            from_json(&row.standing)?,
            untouched.into_iter().collect(),
        ));
    }

    let open = unfinished(job::Entity::find()).select_only().column(job::Column::Id).into_query();
    let marks = property::Entity::find()
        .filter(property::Column::Job.in_subquery(open))
        .select_only()
        .columns([
            property::Column::Job,
            property::Column::Name,
            property::Column::Version,
            property::Column::Size,
            property::Column::RequestKey,
        ]);
    let marks = marks.into_tuple::<(i64, String, i64, i64, String)>().all(reader).await?;
    let properties = rows(marks, |(job, name, version, size, request_key)| {
        Ok((
            job_id(job)?,
            name,
            PropertyMark { version: version as u64, size: size as usize, request_key },
        ))
    })?;

    let hosts = rows(host::Entity::find().all(reader).await?, |row| from_json(&row.record))?;
    let fleet = rows(inventory::Entity::find().all(reader).await?, |row| from_json(&row.record))?;
    let (next_id, held_below) = next_id(reader).await?;
    let fleet = fleet.into_iter().map(Change::Put).collect();
    let was_restored = restore::Entity::find().one(reader).await?.is_some();
    Ok(Loaded { jobs, arrays, properties, hosts, fleet, next_id, held_below, was_restored })
}

/// Also the id below which jobs are held, since a restore.
pub async fn next_id(reader: &impl ConnectionTrait) -> Result<(JobId, Option<JobId>), DbErr> {
    let newest = super::history::newest_id(reader).await?;
    let next = newest.map(job_id).transpose()?.map_or(JobId::FIRST, JobId::next);
    let Some(restore) = restore::Entity::find().one(reader).await? else { return Ok((next, None)) };
    let after_it = job_id(restore.next_id)?;
    Ok((next.max(after_it), restore.holds.then_some(after_it)))
}

/// Only a failed commit repeats a submit that has no `request_id`, and a reload follows that. So a nonce
/// that is later than `nonce_at_reload` is in no row.
pub async fn lookups(
    reader: &DatabaseConnection,
    inputs: &[Input],
    nonce_at_reload: &str,
) -> Result<Lookups, DbErr> {
    let submits = inputs.iter().filter_map(|input| match input {
        Input::Submit(submission) => Some(&submission.job),
        _ => None,
    });
    let may_be_repeated = |job: &&JobRecord| {
        job.receipt.request_id.is_some() || job.receipt.key.as_str() < nonce_at_reload
    };
    let keys: Vec<_> = submits.clone().filter(may_be_repeated).map(|it| &it.receipt.key).collect();
    let matching = inputs.iter().flat_map(|input| match input {
        Input::Submit(submission) => submission.matching.as_slice(),
        _ => &[],
    });
    let ids = submits.flat_map(|job| job.spec.scheduling.predecessor_ids());
    let ids = ids.chain(matching.flat_map(|jobs| &jobs.after));
    let ids = Vec::from_iter(ids.map(|id| id.get() as i64).collect::<BTreeSet<_>>());

    let mut lookups = Lookups { owners: owners(reader, inputs).await?, ..Default::default() };
    for keys in keys.chunks(ROWS_PER_STATEMENT) {
        let query = job::Entity::find().filter(job::Column::RequestKey.is_in(keys.iter().copied()));
        for job in records(reader, query).await? {
            lookups.repeats.insert(job.receipt.key.clone(), job);
        }
    }
    for ids in ids.chunks(ROWS_PER_STATEMENT) {
        let named = job::Entity::find().filter(job::Column::Id.is_in(ids.iter().copied()));
        let completed = named.filter(job::Column::Outcome.is_not_null());
        for job in records(reader, completed).await? {
            lookups.predecessors.insert(Target::Job(job.id), Predecessor::of_job(&job));
        }
        for row in array::Entity::find()
            .filter(array::Column::Id.is_in(ids.iter().copied()))
            .all(reader)
            .await?
        {
            let status: ArrayStatus = from_json(&row.standing)?;
            let project = from_text(row.project)?;
            lookups.predecessors.insert(
                Target::Array(job_id(row.id)?),
                Predecessor::of_array(project, job_id(row.last_id)?, &status.tally),
            );
        }
    }
    Ok(lookups)
}

/// The owners of the jobs that members cancel with these inputs.
async fn owners(
    reader: &DatabaseConnection,
    inputs: &[Input],
) -> Result<HashMap<JobId, Caller>, DbErr> {
    let cancelled = inputs.iter().filter_map(|input| match input {
        Input::Cancel { caller, id } if !caller.is_admin() => Some(id.get() as i64),
        _ => None,
    });
    let mut owners = HashMap::new();
    for ids in Vec::from_iter(cancelled).chunks(ROWS_PER_STATEMENT) {
        let query = job::Entity::find()
            .filter(job::Column::Id.is_in(ids.iter().copied()))
            .select_only()
            .columns([job::Column::Id, job::Column::Project, job::Column::UserName]);
        for (id, project, user) in query.into_tuple::<(i64, String, String)>().all(reader).await? {
            let owner = Caller { project: from_text(project)?, user: from_text(user)? };
            owners.insert(job_id(id)?, owner);
        }
    }
    Ok(owners)
}
