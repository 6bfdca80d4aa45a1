//! Copies a service's records from one database to another, of either kind: a backup, and a restore.
//!
//! Events are not copied, and the copy has a generation of its own, so a restore replays no history.
//! The audit trail is added to the target's, so a restore does not erase who did what since the backup.

use sea_orm::{
    ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, EntityTrait, IsolationLevel, Iterable,
    ModelTrait, PrimaryKeyToColumn, QueryFilter, QueryOrder, QuerySelect, TransactionTrait,
    sea_query::{Expr, ExprTrait},
};
use sea_orm_migration::MigratorTraitSelf;

use crate::{
    Database, Location, OpenError, Writes, audit,
    database::{Lock, number},
    outbox,
    schema::Schema,
    writes::Row,
};

/// A copy in progress. It reads one moment of the source, and writes one transaction at the target,
/// which no service can open meanwhile.
pub struct Copying {
    from: DatabaseTransaction,
    to: DatabaseTransaction,
    target: Database,
    _lock: Lock,
}

impl Copying {
    /// The source may be in use, and is left as it is. It must be of this release.
    pub async fn begin(from: &Location, to: &Location, schema: &Schema) -> Result<Self, OpenError> {
        let other_release = || OpenError::OtherRelease(from.to_string());
        let source = from.look(schema.service).await?.ok_or_else(other_release)?;
        if number(&source, "SELECT COUNT(*) FROM seaql_migrations").await.ok()
            != Some(schema.migrations().len() as i64)
        {
            return Err(other_release());
        }
        let (target, lock) = Database::open_locked(to, schema).await?;
        // A transaction of SQLite sees one moment anyway.
        let isolation = (source.get_database_backend() == DbBackend::Postgres)
            .then_some(IsolationLevel::RepeatableRead);
        let from = source.begin_with_config(isolation, None).await.map_err(from.blame())?;
        Ok(Self { from, to: target.begin().await.map_err(to.blame())?, target, _lock: lock })
    }

    /// As it will be, with what has been copied so far.
    pub fn target(&self) -> &impl ConnectionTrait {
        &self.to
    }

    /// Replaces the target's rows with the source's.
    pub async fn table<M>(&self, rows_at_a_time: u64) -> Result<(), DbErr>
    where
        M: Row + sea_orm::FromQueryResult + Send + Sync,
    {
        self.write(|writes| writes.add(M::Entity::delete_many())).await?;
        self.rows::<M>(rows_at_a_time, Writes::insert).await
    }

    /// Reads all of the source's rows, and has `write` add each lot to the target.
    async fn rows<M>(
        &self,
        rows_at_a_time: u64,
        write: fn(&mut Writes, Vec<M>),
    ) -> Result<(), DbErr>
    where
        M: Row + sea_orm::FromQueryResult + Send + Sync,
    {
        let key = || <M::Entity as EntityTrait>::PrimaryKey::iter().map(|key| key.into_column());
        let all = key().fold(M::Entity::find(), QueryOrder::order_by_asc).limit(rows_at_a_time);
        let mut next = all.clone();
        loop {
            let rows = next.all(&self.from).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            let last = Expr::tuple(key().map(|column| Expr::value(ModelTrait::get(last, column))));
            next = all.clone().filter(Expr::tuple(key().map(Expr::col)).gt(last));
            self.write(|writes| write(writes, rows)).await?;
        }
    }

    pub async fn write(&self, add: impl FnOnce(&mut Writes)) -> Result<(), DbErr> {
        let mut writes = self.target.writes();
        add(&mut writes);
        writes.run(&self.to).await
    }

    /// Until now, the target is as it was.
    pub async fn commit(self) -> Result<(), DbErr> {
        self.rows::<audit::row::Model>(2000, |writes, rows| writes.upsert(rows, &[])).await?;
        self.write(outbox::start_over).await?;
        self.to.commit().await?;
        self.from.commit().await?;
        self.target.close().await
    }
}
