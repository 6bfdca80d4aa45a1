//! The sets of files that are in the file store, and the blocks that each one uses.

use std::{collections::HashSet, time::Duration};

use accelbus_protocol::{Caller, job::JobId};
use accelbus_store::{ROWS_PER_STATEMENT, Writes, from_text};
use sea_orm::{
    ActiveEnum, ColumnTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    Select,
    sea_query::{Expr, ExprTrait},
};

pub use super::tables::{Completeness, SetKind, SetState, file_set::Model as FileSet};
use super::{
    Reader, host_copies,
    tables::{
        continued,
        file_set::{Column, Entity},
        host_copy, set_block,
    },
};

/// What a set takes on a disk beyond its files' bytes: its manifest, and the rounding up of its blocks.
pub const SET_OVERHEAD_BYTES: u64 = 8192;
const PAGE_LENGTH: u64 = 200;

impl FileSet {
    pub fn owner(&self) -> Result<Caller, DbErr> {
        Ok(Caller {
            project: from_text(self.project.clone())?,
            user: from_text(self.user_name.clone())?,
        })
    }

    /// Whether it has not been used for this long.
    pub fn is_older_than(&self, age: Duration) -> bool {
        accelbus_bus::now().as_millisecond() - self.used_ms > age.as_millis() as i64
    }

    fn set(&self, writes: &mut Writes, column: Column, value: impl Into<sea_orm::Value>) {
        writes.add(
            Entity::update_many()
                .filter(Column::Id.eq(&self.id))
                .col_expr(column, Expr::value(value)),
        );
    }

    pub fn set_state(&self, writes: &mut Writes, state: SetState) {
        self.set(writes, Column::State, state.to_value());
    }

    pub fn set_completeness(&self, writes: &mut Writes, completeness: Completeness) {
        self.set(writes, Column::Completeness, completeness.to_value());
    }

    pub fn set_used(&self, writes: &mut Writes) {
        self.set(writes, Column::UsedMs, accelbus_bus::now().as_millisecond());
    }

    pub fn add_blocks(&self, writes: &mut Writes, keys: &[String]) {
        let row = |key: &String| set_block::Model { set_id: self.id.clone(), block: key.clone() };
        writes.insert(keys.iter().map(row).collect());
    }

    pub fn remove_blocks(&self, writes: &mut Writes, keys: &[String]) {
        let own = set_block::Entity::delete_many().filter(set_block::Column::SetId.eq(&self.id));
        writes.add(own.filter(set_block::Column::Block.is_in(keys)));
    }

    pub fn delete(&self, writes: &mut Writes) {
        writes.delete::<Entity>(&[&self.id]);
    }

    /// A page of the keys of its blocks, after the key `after`.
    pub async fn blocks(&self, reader: &Reader, after: &str) -> Result<Vec<String>, DbErr> {
        let (set, block) = (set_block::Column::SetId, set_block::Column::Block);
        let query = set_block::Entity::find().filter(set.eq(&self.id)).filter(block.gt(after));
        let query = query.order_by_asc(block).limit(ROWS_PER_STATEMENT as u64);
        query.select_only().column(block).into_tuple().all(reader).await
    }
}

fn kept(kind: SetKind) -> Select<Entity> {
    Entity::find().filter(Column::State.eq(SetState::Kept)).filter(Column::Kind.eq(kind))
}

pub async fn has_any(reader: &Reader) -> Result<bool, DbErr> {
    Ok(Entity::find().filter(Column::State.eq(SetState::Kept)).one(reader).await?.is_some())
}

/// These jobs' sets, both of results and of logs.
pub async fn of_jobs(reader: &Reader, jobs: &[JobId]) -> Result<Vec<FileSet>, DbErr> {
    of_nodes(reader, jobs, None).await
}

/// The same, for only this node of each job if one is given.
pub async fn of_nodes(
    reader: &Reader,
    jobs: &[JobId],
    node: Option<u32>,
) -> Result<Vec<FileSet>, DbErr> {
    let mut found = Vec::new();
    for jobs in jobs.chunks(ROWS_PER_STATEMENT) {
        let ids = jobs.iter().map(|id| id.get() as i64);
        let query = Entity::find()
            .apply_if(node, |query, node| query.filter(Column::Node.eq(i64::from(node))));
        found.extend(query.filter(Column::Job.is_in(ids)).all(reader).await?);
    }
    // The state is not in the query, where it would lead SQLite to the wrong index.
    found.retain(|set| set.state == SetState::Kept);
    Ok(found)
}

/// A user's uploads of this name. Those that broke off have the empty name.
pub async fn uploads_named(
    reader: &Reader,
    owner: &Caller,
    name: &str,
) -> Result<Vec<FileSet>, DbErr> {
    let query = kept(SetKind::Upload).filter(Column::Name.eq(name));
    let query = query.filter(Column::Project.eq(owner.project.as_str()));
    query.filter(Column::UserName.eq(owner.user.as_str())).all(reader).await
}

/// All uploads, the least recently used first.
pub async fn uploads(reader: &Reader) -> Result<Vec<FileSet>, DbErr> {
    kept(SetKind::Upload).order_by_asc(Column::UsedMs).all(reader).await
}

/// The sets of results that may be spare. Only [`crate::files`] decides whether one really is.
fn maybe_spare() -> Select<Entity> {
    let same_attempt = |table: &'static str| {
        let same = |column: &'static str| Expr::col((table, column)).equals((Entity, column));
        same("job").and(same("node")).and(same("attempt"))
    };
    let on_a_host = host_copy::Entity::find()
        .filter(same_attempt("host_copy"))
        .filter(host_copies::holds_results())
        .filter(host_copy::Column::IsLeaving.eq(false));
    let is_continued = continued::Entity::find().filter(same_attempt("continued_attempt"));
    kept(SetKind::Results)
        .filter(Expr::exists(on_a_host.into_query()).or(Expr::exists(is_continued.into_query())))
}

/// What the sets of results that may be spare take together.
pub async fn maybe_spare_bytes(reader: &Reader) -> Result<u64, DbErr> {
    let sum = Expr::col(Column::Bytes).add(SET_OVERHEAD_BYTES as i64).sum().cast_as("BIGINT");
    let sum = maybe_spare().select_only().expr(sum).into_tuple::<Option<i64>>();
    Ok(sum.one(reader).await?.flatten().unwrap_or(0) as u64)
}

/// A page of the sets of results that may be spare, the least recently used first.
pub async fn maybe_spare_after(
    reader: &Reader,
    after: Option<&FileSet>,
) -> Result<Vec<FileSet>, DbErr> {
    let (used_ms, id) = after.map_or((-1, ""), |set| (set.used_ms, set.id.as_str()));
    let is_later =
        Column::UsedMs.gte(used_ms).and(Column::UsedMs.gt(used_ms).or(Column::Id.gt(id)));
    let query =
        maybe_spare().filter(is_later).order_by_asc(Column::UsedMs).order_by_asc(Column::Id);
    query.limit(PAGE_LENGTH).all(reader).await
}

/// A page of the sets in this state.
pub async fn in_state(reader: &Reader, state: SetState) -> Result<Vec<FileSet>, DbErr> {
    Entity::find().filter(Column::State.eq(state)).limit(PAGE_LENGTH).all(reader).await
}

/// Those of `keys` that no set uses, apart from sets that are deleted.
pub async fn unused(reader: &Reader, mut keys: Vec<String>) -> Result<Vec<String>, DbErr> {
    let block = set_block::Column::Block;
    let user = Entity::find()
        .filter(
            Expr::col((Entity, Column::Id)).equals((set_block::Entity, set_block::Column::SetId)),
        )
        .filter(Column::State.ne(SetState::Deleted));
    let uses = set_block::Entity::find()
        .filter(block.is_in(&keys))
        .filter(Expr::exists(user.into_query()));
    let used =
        uses.select_only().column(block).distinct().into_tuple::<String>().all(reader).await?;
    let used: HashSet<_> = used.into_iter().collect();
    keys.retain(|key| !used.contains(key));
    Ok(keys)
}

/// A page of the keys of all blocks that are in use, after the key `after`.
pub async fn blocks_after(reader: &Reader, after: &str) -> Result<Vec<String>, DbErr> {
    let block = set_block::Column::Block;
    let query = set_block::Entity::find().filter(block.gt(after)).order_by_asc(block).limit(5000);
    query.select_only().column(block).distinct().into_tuple().all(reader).await
}

/// A page of the whole sets of results, after the one with the id `after`.
pub async fn whole_results_after(reader: &Reader, after: &str) -> Result<Vec<FileSet>, DbErr> {
    let query = kept(SetKind::Results).filter(Column::Completeness.eq(Completeness::Whole));
    query.filter(Column::Id.gt(after)).order_by_asc(Column::Id).limit(PAGE_LENGTH).all(reader).await
}

/// Deletes the saved logs of jobs that are being forgotten.
pub(super) fn forget(writes: &mut Writes, jobs: &[i64]) {
    let of_jobs = Entity::update_many().filter(Column::Job.is_in(jobs.iter().copied()));
    writes.add(of_jobs.col_expr(Column::State, Expr::value(SetState::Deleted.to_value())));
}
