//! The tracker's records, to a backup and from one.

use std::time::Duration;

use accelbus_protocol::limits::UNFINISHED_JOBS;
use accelbus_store::{Copying, Database, Location, ServiceError, from_json, to_json};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DbErr, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder,
};
use uuid::Uuid;

use super::{
    SCHEMA, backed_up_submits, json_error, load,
    query::{read_template, unfinished},
    tables::*,
};
use crate::{
    job::{Attachments, JobRecord},
    queued::QueuedSubmit,
    records::HostRecord,
    stored,
};

/// More jobs than a deployment keeps up for long. With it, ids leap past those that were issued after
/// a backup, even where the database that knew them is lost.
const JOBS_PER_SECOND: u64 = 100;

pub struct Restored {
    /// They are held until they are released.
    pub unfinished_jobs: u64,
    /// The durable submits that were waiting. They become jobs that are held too.
    pub waiting_submits: u64,
    /// The unfinished jobs and arrays whose variables the backup leaves out.
    pub jobs_without_variables: u64,
    pub next_id: u64,
}

/// All tables but those of [`copy_variables`].
async fn copy(copying: &Copying) -> Result<(), DbErr> {
    copying.table::<job::Model>(250).await?;
    copying.table::<array::Model>(250).await?;
    copying.table::<tag::Model>(2000).await?;
    copying.table::<subscriptions::Model>(100).await?;
    copying.table::<property::Model>(250).await?;
    copying.table::<host::Model>(250).await?;
    copying.table::<inventory::Model>(500).await?;
    copying.table::<file::Model>(500).await?;
    copying.table::<part::Model>(8).await?;
    copying.table::<host_copy::Model>(500).await?;
    copying.table::<file_set::Model>(500).await?;
    copying.table::<set_block::Model>(2000).await?;
    copying.table::<continued::Model>(2000).await?;
    copying.table::<usage::Model>(500).await?;
    copying.table::<usage_history::Model>(100).await?;
    copying.table::<kept::Model>(50).await?;
    copying.table::<deployment::Model>(2).await?;
    copying.table::<restore::Model>(2).await
}

/// The tables that hold the variables of unfinished jobs.
async fn copy_variables(copying: &Copying) -> Result<(), DbErr> {
    copying.table::<text::Model>(50).await?;
    copying.table::<backed_up_submit::Model>(50).await
}

/// Marks a job whose texts are left out, and says whether it has any.
fn detach_texts(job: &mut JobRecord) -> bool {
    let has_texts = job.spec.attachments.texts().next().is_some();
    if has_texts {
        let upload = job.spec.attachments.upload.clone();
        let (environment, script, code_files) = Default::default();
        job.spec.attachments =
            Attachments { environment, script, code_files, upload, omitted_from_backup: true }
                .into();
    }
    has_texts
}

/// Like [`back_up`], but leaves out jobs' variables, since automatic backups outlive the jobs.
pub async fn back_up_without_variables(
    database: &Location,
    file: &Location,
) -> Result<(), ServiceError> {
    let copying = Copying::begin(database, file, &SCHEMA).await?;
    copy(&copying).await?;
    let touched = unfinished(job::Entity::find()).filter(job::Column::Record.ne(""));
    for mut row in touched.all(copying.target()).await? {
        let mut job =
            stored::read_job(&row.record, &row.detail, &row.request_key).map_err(json_error)?;
        if detach_texts(&mut job) {
            row.record = stored::write_job(&job).map_err(json_error)?;
            row.detail.clear();
            copying.write(|writes| writes.upsert(vec![row], &[])).await?;
        }
    }
    let open = array::Entity::find().filter(array::Column::IsComplete.eq(false));
    for mut row in open.all(copying.target()).await? {
        let mut template = read_template(&row)?;
        if detach_texts(&mut template.first) {
            row.template = stored::write_template(&template).map_err(json_error)?;
            copying.write(|writes| writes.upsert(vec![row], &[])).await?;
        }
    }
    Ok(copying.commit().await?)
}

async fn count_without_variables(reader: &impl ConnectionTrait) -> Result<u64, DbErr> {
    let mut count = 0;
    let touched = unfinished(job::Entity::find()).filter(job::Column::Record.ne(""));
    for row in touched.all(reader).await? {
        let job =
            stored::read_job(&row.record, &row.detail, &row.request_key).map_err(json_error)?;
        count += u64::from(job.spec.attachments.omitted_from_backup);
    }
    let open = array::Entity::find().filter(array::Column::IsComplete.eq(false));
    for row in open.all(reader).await? {
        count += u64::from(read_template(&row)?.first.spec.attachments.omitted_from_backup);
    }
    Ok(count)
}

/// Their agents may have been granted other tokens since the backup, and are to claim again.
async fn without_tokens(reader: &impl ConnectionTrait) -> Result<Vec<host::Model>, DbErr> {
    let mut hosts = host::Entity::find().all(reader).await?;
    for host in &mut hosts {
        host.record = to_json(&HostRecord { token: Uuid::nil(), ..from_json(&host.record)? })?;
    }
    Ok(hosts)
}

/// The tracker may be running. Read the `waiting` submits before this call, so that one which leaves its
/// queue in between is in the backup as a job.
pub async fn back_up(
    database: &Location,
    waiting: Vec<QueuedSubmit>,
    file: &Location,
) -> Result<(), ServiceError> {
    let copying = Copying::begin(database, file, &SCHEMA).await?;
    copy(&copying).await?;
    copy_variables(&copying).await?;
    let newest = backed_up_submit::Entity::find().order_by_desc(backed_up_submit::Column::Position);
    let first = newest.one(copying.target()).await?.map_or(0, |row| row.position + 1);
    for (position, submit) in (first..).zip(waiting) {
        copying
            .write(|writes| writes.insert(vec![backed_up_submits::row(position, submit)]))
            .await?;
    }
    Ok(copying.commit().await?)
}

/// Replaces all that is in `database` with a backup of this `age`. The backup is migrated first.
pub async fn restore(
    file: &Location,
    database: &Location,
    age: Duration,
) -> Result<Restored, ServiceError> {
    Database::open(file, &SCHEMA).await?.close().await?;
    let copying = Copying::begin(file, database, &SCHEMA).await?;
    let (replaced, _) = load::next_id(copying.target()).await?;
    copy(&copying).await?;
    copy_variables(&copying).await?;
    let (then, _) = load::next_id(copying.target()).await?;
    let leap = UNFINISHED_JOBS as u64 + JOBS_PER_SECOND * age.as_secs();
    let next_id = replaced.get().max(then.get() + leap).next_multiple_of(100);
    let unfinished_jobs = unfinished(job::Entity::find()).count(copying.target()).await?;
    let waiting_submits = backed_up_submit::Entity::find().count(copying.target()).await?;
    let jobs_without_variables = count_without_variables(copying.target()).await?;
    let hosts = without_tokens(copying.target()).await?;
    copying
        .write(|writes| {
            writes.upsert(hosts, &[]);
            writes.add(restore::Entity::delete_many());
            writes.insert(vec![restore::Model {
                next_id: next_id as i64,
                holds: unfinished_jobs > 0,
            }]);
        })
        .await?;
    copying.commit().await?;
    Ok(Restored { unfinished_jobs, waiting_submits, jobs_without_variables, next_id })
}
