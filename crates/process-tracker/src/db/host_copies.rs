//! The copies of results that hosts have.
//!
//! The commit that ends a node's attempt writes its row, and the tasks beside the commit loop change it later.
//! Those name the row's attempt, so they never undo what a later attempt's end has written.

use accelbus_protocol::{Caller, HostName, api::host_files::FileKind, job::JobId, results::NodeId};
use accelbus_store::{ROWS_PER_STATEMENT, Writes, from_text};
use sea_orm::{
    ActiveEnum, ColumnTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    UpdateMany,
    sea_query::{Expr, ExprTrait},
};

pub use super::tables::{Presence, Task, host_copy::Model as HostCopy};
use super::{
    Reader, job_id, rows,
    tables::{
        SetKind, continued,
        host_copy::{Column, Entity},
    },
};
use crate::state::{Changes, LeftFiles};

impl HostCopy {
    pub fn new(
        NodeId { job, node }: NodeId,
        owner: &Caller,
        host: &HostName,
        kind: FileKind,
        attempt: u32,
    ) -> Self {
        Self {
            job: job.get() as i64,
            node: if kind == FileKind::Results { node.into() } else { 0 },
            host: host.to_string(),
            kind: kind.into(),
            project: owner.project.to_string(),
            user_name: owner.user.to_string(),
            attempt: attempt.into(),
            files: None,
            bytes: 0,
            presence: Presence::Present,
            task: None,
            is_leaving: false,
            gone_reason: None,
        }
    }

    pub fn node_id(&self) -> Result<NodeId, DbErr> {
        node_id((self.job, self.node))
    }

    /// An update of this row, unless a later attempt has replaced it.
    fn update(&self) -> UpdateMany<Entity> {
        Entity::update_many()
            .filter(Column::Job.eq(self.job))
            .filter(Column::Node.eq(self.node))
            .filter(Column::Host.eq(&self.host))
            .filter(Column::Kind.eq(self.kind))
            .filter(Column::Attempt.eq(self.attempt))
    }

    /// Notes that its task is done, unless it has been given another meanwhile.
    pub fn finish_task(&self, writes: &mut Writes) {
        writes.add(
            self.update().filter(Column::Task.eq(self.task)).col_expr(Column::Task, task(None)),
        );
    }

    pub fn set_size(&self, writes: &mut Writes, files: u64, bytes: u64) {
        let update = self.update().col_expr(Column::Files, Expr::value(files as i64));
        writes.add(update.col_expr(Column::Bytes, Expr::value(bytes as i64)));
    }

    /// From now on, nothing relies on this copy.
    pub fn set_leaving(&self, writes: &mut Writes) {
        writes.add(self.update().col_expr(Column::IsLeaving, Expr::value(true)));
    }

    /// `gone_reason` says why it is gone, unless it was spare.
    pub fn set_gone(&self, writes: &mut Writes, next: Option<Task>, gone_reason: Option<String>) {
        let update =
            self.update().col_expr(Column::Presence, Expr::value(Presence::Gone.to_value()));
        writes.add(
            update
                .col_expr(Column::Task, task(next))
                .col_expr(Column::GoneReason, Expr::value(gone_reason)),
        );
    }

    /// Notes that all of the job's results are deleted, for the reason that `gone_reason` gives.
    pub fn set_removed(&self, writes: &mut Writes, gone_reason: &str) {
        let is_on_host = matches!(self.presence, Presence::Present | Presence::Fetched)
            || self.task == Some(Task::Discard);
        self.set_gone(writes, is_on_host.then_some(Task::Discard), Some(gone_reason.into()));
        writes.add(
            self.update().col_expr(Column::Presence, Expr::value(Presence::Removed.to_value())),
        );
    }

    pub fn was_removed(&self) -> bool {
        self.presence == Presence::Removed
    }

    pub fn delete(&self, writes: &mut Writes) {
        let row = Entity::delete_many()
            .filter(Column::Job.eq(self.job))
            .filter(Column::Node.eq(self.node))
            .filter(Column::Host.eq(&self.host));
        writes.add(row.filter(Column::Kind.eq(self.kind)).filter(Column::Attempt.eq(self.attempt)));
    }
}

impl From<FileKind> for SetKind {
    fn from(kind: FileKind) -> Self {
        match kind {
            FileKind::Results => Self::Results,
            FileKind::Logs => Self::Logs,
        }
    }
}

fn node_id((job, node): (i64, i64)) -> Result<NodeId, DbErr> {
    Ok(NodeId { job: job_id(job)?, node: node as u32 })
}

fn task(task: Option<Task>) -> Expr {
    Expr::value(task.map(|task| task.to_value()))
}

/// The statements for what one commit's attempts have left, and for the hosts that it removes.
pub(super) fn write(writes: &mut Writes, changes: &Changes) {
    let row = |((job, host, kind), left): (&(JobId, HostName, FileKind), &LeftFiles)| HostCopy {
        files: left.tally.as_ref().map(|tally| tally.files as i64),
        bytes: left.tally.as_ref().map_or(0, |tally| tally.bytes as i64),
        task: left.tally.as_ref().is_none_or(|tally| tally.files > 0).then_some(Task::Save),
        is_leaving: left.is_rented,
        ..HostCopy::new(
            NodeId { job: *job, node: left.node },
            &left.owner,
            host,
            *kind,
            left.attempt,
        )
    };
    writes.upsert(changes.left_files.iter().map(row).collect(), &[]);

    for (host, _) in changes.hosts.iter().filter(|(_, record)| record.is_none()) {
        let of_host = || Entity::update_many().filter(Column::Host.eq(host.as_str()));
        let is_present = Column::Presence.eq(Presence::Present);
        writes.add(
            of_host().filter(Column::Task.eq(Task::Discard)).col_expr(Column::Task, task(None)),
        );
        writes
            .add(of_host().filter(is_present).col_expr(Column::Task, task(Some(Task::ReportLoss))));
        let is_there = Column::Presence.ne(Presence::Removed);
        writes.add(
            of_host()
                .filter(is_there)
                .col_expr(Column::Presence, Expr::value(Presence::Gone.to_value())),
        );
    }
}

/// The rows of these jobs, for both results and logs.
pub async fn of_jobs(reader: &Reader, jobs: &[JobId]) -> Result<Vec<HostCopy>, DbErr> {
    of_nodes(reader, jobs, None).await
}

/// The same, for only this node of each job if one is given.
pub async fn of_nodes(
    reader: &Reader,
    jobs: &[JobId],
    node: Option<u32>,
) -> Result<Vec<HostCopy>, DbErr> {
    let mut found = Vec::new();
    for jobs in jobs.chunks(ROWS_PER_STATEMENT) {
        let ids = jobs.iter().map(|id| id.get() as i64);
        let query = Entity::find()
            .apply_if(node, |query, node| query.filter(Column::Node.eq(i64::from(node))));
        found.extend(query.filter(Column::Job.is_in(ids)).all(reader).await?);
    }
    Ok(found)
}

/// The hosts that have copies with a task.
pub async fn hosts_with_tasks(reader: &Reader) -> Result<Vec<HostName>, DbErr> {
    let hosts =
        Entity::find().filter(Column::Task.is_not_null()).select_only().column(Column::Host);
    rows(hosts.distinct().into_tuple().all(reader).await?, from_text)
}

/// A page of a host's copies that have a task, for the jobs after `after`.
pub async fn with_tasks(
    reader: &Reader,
    host: &HostName,
    after: i64,
) -> Result<Vec<HostCopy>, DbErr> {
    let query =
        Entity::find().filter(Column::Task.is_not_null()).filter(Column::Host.eq(host.as_str()));
    // A job's results go before its logs.
    let query =
        query.filter(Column::Job.gt(after)).order_by_asc(Column::Job).order_by_desc(Column::Kind);
    query.limit(200).all(reader).await
}

/// Whether anything is still to be saved from the host.
pub async fn has_unsaved(reader: &Reader, host: &HostName) -> Result<bool, DbErr> {
    let query =
        Entity::find().filter(Column::Task.is_not_null()).filter(Column::Host.eq(host.as_str()));
    Ok(query.filter(Column::Task.eq(Task::Save)).one(reader).await?.is_some())
}

/// Whether a row is a copy of results that has files, or may have.
pub(super) fn holds_results() -> Expr {
    let has_files = Column::Files.is_null().or(Column::Files.gt(0));
    Column::Presence.eq(Presence::Present).and(Column::Kind.eq(SetKind::Results)).and(has_files)
}

/// A page of the nodes after `after` whose results the host has.
pub async fn nodes_on(
    reader: &Reader,
    host: &HostName,
    after: Option<NodeId>,
) -> Result<Vec<NodeId>, DbErr> {
    let (job, node) = after.map_or((0, 0), |id| (id.job.get() as i64, i64::from(id.node)));
    let is_later = Column::Job.gte(job).and(Column::Job.gt(job).or(Column::Node.gt(node)));
    let query = Entity::find().filter(Column::Host.eq(host.as_str())).filter(holds_results());
    let query =
        query.filter(is_later).order_by_asc(Column::Job).order_by_asc(Column::Node).limit(200);
    let query = query.select_only().columns([Column::Job, Column::Node]);
    rows(query.into_tuple().all(reader).await?, node_id)
}

/// Whether the host has results that no evacuation has looked at.
pub async fn has_staying(reader: &Reader, host: &HostName) -> Result<bool, DbErr> {
    let query = Entity::find().filter(Column::Host.eq(host.as_str())).filter(holds_results());
    Ok(query.filter(Column::IsLeaving.eq(false)).one(reader).await?.is_some())
}

/// For each node of these jobs, or only for `node`, the attempts with whose results a later one has started.
pub async fn continued(
    reader: &Reader,
    jobs: &[JobId],
    node: Option<u32>,
) -> Result<Vec<continued::Model>, DbErr> {
    let mut found = Vec::new();
    for jobs in jobs.chunks(ROWS_PER_STATEMENT) {
        let ids = jobs.iter().map(|id| id.get() as i64);
        let query = continued::Entity::find().filter(continued::Column::Job.is_in(ids));
        let query = query.apply_if(node, |query, node| {
            query.filter(continued::Column::Node.eq(i64::from(node)))
        });
        found.extend(query.all(reader).await?);
    }
    Ok(found)
}

/// Notes that a node starts an attempt with its results of `from`, or with none, and without any newer ones.
pub fn set_continued(writes: &mut Writes, id: NodeId, from: Option<u32>, is_whole: bool) {
    let (job, node) = (id.job.get() as i64, i64::from(id.node));
    let attempt = i64::from(from.unwrap_or(0));
    let of_job = continued::Entity::delete_many().filter(continued::Column::Job.eq(job));
    let of_node = of_job.filter(continued::Column::Node.eq(node));
    writes.add(of_node.filter(continued::Column::Attempt.gte(if is_whole { attempt } else { 0 })));
    if from.is_some() && is_whole {
        writes.insert(vec![continued::Model { job, node, attempt }]);
    }
}

/// Deletes the rows of jobs that are being forgotten, except those that a host has still to act on.
pub(super) fn forget(writes: &mut Writes, jobs: &[i64]) {
    let of_jobs = Entity::delete_many().filter(Column::Job.is_in(jobs.iter().copied()));
    writes.add(of_jobs.filter(Column::Task.is_null()));
    writes.add(
        continued::Entity::delete_many().filter(continued::Column::Job.is_in(jobs.iter().copied())),
    );
}
