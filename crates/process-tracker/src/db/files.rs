//! Uploads, outputs and logs, in parts that are written one at a time beside the commit loop.

use accelbus_protocol::{
    Caller, HostName,
    digest::Digest,
    job::{JobId, Stream},
};
use accelbus_store::{Database, ROWS_PER_STATEMENT, from_text};
use sea_orm::{
    ColumnTrait, Condition, DatabaseConnection, DbErr, EntityTrait, QueryFilter, QueryOrder,
    QuerySelect,
    sea_query::{Expr, ExprTrait},
};

pub use super::tables::file::Model as File;
use super::{
    rows,
    tables::{file, part},
};
use crate::job::JobRecord;

const OUTPUT: &str = "output.";
const LOG: &str = "log.";
/// Deleted pages are overwritten, which takes as long as writing them did.
const PARTS_PER_DELETE: u64 = 4;
const JOBS_PER_QUERY: usize = 100;

/// Each user has uploads of their own. A digest is in the job's record, so anyone in the project could
/// otherwise run a job in a copy of a colleague's files.
pub fn upload_name(Caller { project, user }: &Caller, digest: &Digest) -> String {
    format!("upload.{project}.{user}.{digest}")
}

/// The names under which the upload of an accepted job may be stored. Release 0.1.0 stored uploads by
/// project, and the jobs that it queued still need theirs. No new submit can name one of those.
pub fn upload_names(owner: &Caller, digest: &Digest) -> [String; 2] {
    [upload_name(owner, digest), format!("upload.{}.{digest}", owner.project)]
}

pub fn output_name(job: JobId) -> String {
    format!("{OUTPUT}{job}")
}

impl File {
    pub fn empty(name: String) -> Self {
        Self { name, awaited_from: None, size: 0, is_whole: false, used_ms: 0 }
    }

    /// Which log it is a run of, and where that begins.
    pub fn log(&self) -> Option<(JobId, Stream, u64)> {
        let mut parts = self.name.strip_prefix(LOG)?.split('.');
        let job = parts.next()?.parse::<u64>().ok()?.try_into().ok()?;
        Some((job, from_text(parts.next()?.into()).ok()?, parts.next()?.parse().ok()?))
    }

    /// Whose output it is.
    pub fn job(&self) -> Option<JobId> {
        self.name.strip_prefix(OUTPUT)?.parse::<u64>().ok()?.try_into().ok()
    }
}

/// What the commit that completes `job` notes for the copier.
pub(super) fn awaited_output(job: &JobRecord) -> Option<File> {
    let awaited_from = Some(job.history.output.as_ref()?.host.to_string());
    Some(File { awaited_from, ..File::empty(output_name(job.id)) })
}

pub fn awaited_log(job: JobId, stream: Stream, start: u64, host: &HostName) -> File {
    let name = format!("{LOG}{job}.{stream}.{start:020}");
    File { awaited_from: Some(host.to_string()), ..File::empty(name) }
}

/// The runs of each log are in order.
pub async fn logs(reader: &DatabaseConnection, jobs: &[JobId]) -> Result<Vec<File>, DbErr> {
    let mut found = Vec::new();
    for jobs in jobs.chunks(JOBS_PER_QUERY) {
        let of = |job| file::Column::Name.between(format!("{LOG}{job}."), format!("{LOG}{job}/"));
        let query =
            file::Entity::find().filter(jobs.iter().map(of).fold(Condition::any(), Condition::add));
        found.extend(query.order_by_asc(file::Column::Name).all(reader).await?);
    }
    Ok(found)
}

pub async fn find(reader: &DatabaseConnection, name: &str) -> Result<Option<File>, DbErr> {
    file::Entity::find_by_id(name).one(reader).await
}

pub async fn outputs(reader: &DatabaseConnection, jobs: &[JobId]) -> Result<Vec<File>, DbErr> {
    let mut found = Vec::new();
    for jobs in jobs.chunks(ROWS_PER_STATEMENT) {
        let names = jobs.iter().copied().map(output_name);
        found.extend(
            file::Entity::find().filter(file::Column::Name.is_in(names)).all(reader).await?,
        );
    }
    Ok(found)
}

/// The hosts that have outputs to be copied.
pub async fn awaited_hosts(reader: &DatabaseConnection) -> Result<Vec<HostName>, DbErr> {
    let awaited = file::Entity::find().filter(file::Column::AwaitedFrom.is_not_null());
    let hosts = awaited.select_only().column(file::Column::AwaitedFrom).distinct();
    rows(hosts.into_tuple().all(reader).await?, from_text)
}

pub async fn awaited_from(
    reader: &DatabaseConnection,
    host: &HostName,
) -> Result<Option<File>, DbErr> {
    file::Entity::find().filter(file::Column::AwaitedFrom.eq(host.as_str())).one(reader).await
}

/// A page of those that are not being copied, least recently used first.
pub async fn by_use(reader: &DatabaseConnection, after: Option<&File>) -> Result<Vec<File>, DbErr> {
    let (used, name) = (file::Column::UsedMs, file::Column::Name);
    let (after_used, after_name) =
        after.map_or((-1, ""), |file| (file.used_ms, file.name.as_str()));
    let query = file::Entity::find()
        .filter(file::Column::AwaitedFrom.is_null())
        .filter(used.gte(after_used).and(used.gt(after_used).or(name.gt(after_name))));
    query.order_by_asc(used).order_by_asc(name).limit(100).all(reader).await
}

pub async fn uploads(reader: &DatabaseConnection) -> Result<Vec<File>, DbErr> {
    file::Entity::find().filter(file::Column::Name.between("upload.", "upload/")).all(reader).await
}

pub async fn total_size(reader: &DatabaseConnection) -> Result<u64, DbErr> {
    let sum = Expr::col(file::Column::Size).sum().cast_as("BIGINT");
    let total = file::Entity::find().select_only().expr(sum).into_tuple::<Option<i64>>();
    Ok(total.one(reader).await?.flatten().unwrap_or(0) as u64)
}

/// From `offset` to the end of the part that holds it.
pub async fn read(reader: &DatabaseConnection, name: &str, offset: u64) -> Result<Vec<u8>, DbErr> {
    let offset = i64::try_from(offset).unwrap_or(i64::MAX);
    let parts = part::Entity::find().filter(part::Column::File.eq(name));
    let part = parts.filter(part::Column::Start.lte(offset)).order_by_desc(part::Column::Start);
    let part = part.one(reader).await?;
    Ok(part
        .and_then(|part| Some(part.data.get((offset - part.start) as usize..)?.to_vec()))
        .unwrap_or_default())
}

/// Stores `file` as used just now, and `data` as its next part.
pub async fn append(database: &Database, file: &mut File, data: Vec<u8>) -> Result<(), DbErr> {
    let mut writes = database.writes();
    let start = file.size;
    file.size += data.len() as i64;
    file.used_ms = accelbus_bus::now().as_millisecond();
    if !data.is_empty() {
        writes.insert(vec![part::Model { file: file.name.clone(), start, data }]);
    }
    writes.upsert(vec![file.clone()], &[]);
    database.commit(writes).await
}

/// Deletes its last few parts, so that what is left is still a beginning of it.
pub async fn shorten(database: &Database, file: &mut File) -> Result<(), DbErr> {
    let of_file = part::Column::File.eq(&file.name);
    let starts =
        part::Entity::find().filter(of_file.clone()).select_only().column(part::Column::Start);
    let last = starts.order_by_desc(part::Column::Start).limit(PARTS_PER_DELETE);
    let last: Vec<i64> = last.into_tuple().all(database.reader()).await?;
    (file.size, file.is_whole) = (last.last().copied().unwrap_or(0), false);

    let mut writes = database.writes();
    writes.add(
        part::Entity::delete_many().filter(of_file).filter(part::Column::Start.gte(file.size)),
    );
    match (file.size, &file.awaited_from) {
        (0, None) => writes.delete::<file::Entity>(&[&file.name]),
        _ => writes.upsert(vec![file.clone()], &[]),
    }
    database.commit(writes).await
}
