//! Opens a service's database, for one writer and a few readers.
//!
//! Whoever opens it raises an epoch in it, and every commit checks that epoch. So of all the copies of a
//! service, only the last to open it can write, however long an earlier one was paused or cut off.

mod disk;
mod location;
mod postgres;
mod reserve;
mod sqlite;

use std::{io, sync::Arc};

use disk::Disk;
pub use location::Location;
pub(crate) use postgres::is_away;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr,
    SqliteTransactionMode, Statement, TransactionOptions, TransactionTrait,
};
use sea_orm_migration::{MigratorTraitSelf, SchemaManager};
use uuid::Uuid;

use crate::{Writes, schema::Schema};

/// A larger script would be kept, prepared, in the connection's cache.
const VALUES_IN_ONE_TRIP: usize = 1000;
const CREATE_LEADER: &str =
    "CREATE TABLE IF NOT EXISTS leader (id INTEGER PRIMARY KEY, epoch BIGINT NOT NULL)";
const RAISE_EPOCH: &str = "INSERT INTO leader VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET epoch = leader.epoch + 1 RETURNING epoch";
/// Under another epoch it breaks the column's constraint, and the commit with it. It also locks the row, so
/// that the epoch cannot rise until the commit is over.
const CHECK_EPOCH: &str = "UPDATE leader SET epoch = CASE WHEN epoch = ? THEN epoch END";

/// Why a database could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0} was written by a later release of Accelbus; upgrade to open it")]
    Newer(String),
    #[error("{0} is of another release of Accelbus, or empty; use the `accelbus` that runs on it")]
    OtherRelease(String),
    #[error("cannot open {0}: {1}")]
    File(String, io::Error),
    /// It is worth trying again.
    #[error("the database {0} does not answer: {1}")]
    Away(String, DbErr),
    #[error("cannot use the database {0}: {1}")]
    Database(String, DbErr),
}

impl Location {
    pub(crate) fn blame(&self) -> impl Fn(DbErr) -> OpenError {
        move |error| match self {
            Self::Postgres(_) if postgres::is_away(&error) => {
                OpenError::Away(self.to_string(), error)
            }
            _ => OpenError::Database(self.to_string(), error),
        }
    }

    /// For reading only. `None` for a file that does not exist.
    pub(crate) async fn look(
        &self,
        service: &str,
    ) -> Result<Option<DatabaseConnection>, OpenError> {
        match self {
            Self::Sqlite(path) if !path.exists() => Ok(None),
            _ => self.connect(service, false).await.map(Some).map_err(self.blame()),
        }
    }

    /// Refuses it if it has had a migration that `current` has not.
    pub async fn check_is_no_newer(&self, current: &Self, service: &str) -> Result<(), OpenError> {
        let (own, known) = (self.format(service).await?, current.format(service).await?);
        match own.iter().all(|name| known.contains(name)) {
            true => Ok(()),
            false => Err(OpenError::Newer(self.to_string())),
        }
    }

    async fn format(&self, service: &str) -> Result<Vec<String>, OpenError> {
        let Some(connection) = self.look(service).await? else { return Ok(Vec::new()) };
        let names = migrations(&connection).await.map_err(self.blame())?;
        connection.close().await.map_err(self.blame())?;
        Ok(names)
    }

    async fn connect(&self, service: &str, is_writer: bool) -> Result<DatabaseConnection, DbErr> {
        let (mut options, readers) = match self {
            Self::Sqlite(path) => (sqlite::options(path), 2),
            Self::Postgres(url) => (postgres::options(url, service, is_writer), 4),
        };
        options.max_connections(if is_writer { 1 } else { readers });
        options.test_before_acquire(false).sqlx_logging(false);
        sea_orm::Database::connect(options).await
    }
}

/// A service's open database: one connection that writes, and a few that read.
#[derive(Clone)]
pub struct Database {
    writer: DatabaseConnection,
    readers: DatabaseConnection,
    epoch: i64,
    disk: Arc<Disk>,
}

/// Keeps every other process from opening the database, until it is dropped and the database closed.
pub(crate) struct Lock(
    #[allow(dead_code, reason = "it locks by being open")] Option<std::fs::File>,
);

impl Database {
    /// Creates it if need be, takes it over, and brings it up to date.
    pub async fn open(location: &Location, schema: &Schema) -> Result<Self, OpenError> {
        let (database, _lock) = Self::open_locked(location, schema).await?;
        if let Location::Postgres(_) = location {
            postgres::unlock(&database.writer).await.map_err(location.blame())?;
        }
        Ok(database)
    }

    /// The migrator takes no lock of its own.
    pub(crate) async fn open_locked(
        location: &Location,
        schema: &Schema,
    ) -> Result<(Self, Lock), OpenError> {
        let (failed, mut lock) = (location.blame(), Lock(None));
        if let Location::Sqlite(path) = location {
            let locked =
                sqlite::lock(path).await.and_then(|lock| sqlite::create(path).and(Ok(lock)));
            location.make_room_to_start();
            lock.0 = Some(locked.map_err(|error| OpenError::File(location.to_string(), error))?);
        }
        let writer = location.connect(schema.service, true).await.map_err(&failed)?;
        if let Location::Postgres(_) = location {
            postgres::lock(&writer, schema.service).await.map_err(&failed)?;
        }
        let known: Vec<_> = schema.migrations().iter().map(|it| it.name().to_owned()).collect();
        if !migrations(&writer).await.map_err(&failed)?.iter().all(|name| known.contains(name)) {
            // Or SQLite would leave its log's files beside it.
            writer.close().await.map_err(&failed)?;
            return Err(OpenError::Newer(location.to_string()));
        }
        let take_over = async {
            writer.execute_unprepared(CREATE_LEADER).await?;
            let epoch = number(&writer, RAISE_EPOCH).await?;
            schema.up(&writer, None).await?;
            if let Location::Postgres(_) = location {
                postgres::sort_by_bytes(&writer).await?;
            }
            Ok((epoch, location.connect(schema.service, false).await?))
        };
        let (epoch, readers) = take_over.await.map_err(&failed)?;
        Ok((Self { writer, readers, epoch, disk: Arc::new(Disk::of(location)) }, lock))
    }

    /// Sees what has been committed.
    pub fn reader(&self) -> &DatabaseConnection {
        &self.readers
    }

    /// Whether no other copy of the service has opened it since.
    pub async fn is_leading(&self) -> Result<bool, DbErr> {
        Ok(number(&self.readers, "SELECT epoch FROM leader").await? == self.epoch)
    }

    pub async fn generation(&self) -> Result<Uuid, DbErr> {
        Ok(crate::outbox::head(&self.readers).await?.generation)
    }

    pub fn writes(&self) -> Writes {
        Writes::new(self.writer.get_database_backend())
    }

    /// All of them, or none. Beside the commit loop, this is only for rows that the loop never changes,
    /// and for a few megabytes at a time, since the loop waits meanwhile.
    pub async fn commit(&self, writes: Writes) -> Result<(), DbErr> {
        let committed = match writes.statements.is_empty() {
            // An answer can matter without a write, as a lease's renewal does.
            true => None,
            false => Some(self.commit_in_epoch(writes).await),
        };
        if let Some(Err(error)) = &committed {
            self.on_failed_commit(error).await;
        }
        match committed {
            Some(Ok(())) => Ok(()),
            _ if !self.is_leading().await? => {
                Err(DbErr::Custom("another copy of the service has taken over".into()))
            }
            other => other.unwrap_or(Ok(())),
        }
    }

    async fn commit_in_epoch(&self, writes: Writes) -> Result<(), DbErr> {
        let mut all = self.writes();
        all.add_sql(CHECK_EPOCH, [self.epoch.into()]);
        all.statements.extend(writes.statements);
        let values = all.statements.iter().flat_map(|statement| &statement.values);
        let is_small = values.map(|values| values.0.len()).sum::<usize>() <= VALUES_IN_ONE_TRIP;
        if is_small && self.writer.get_database_backend() == DbBackend::Sqlite {
            return sqlite::commit_in_one_trip(&self.writer, all.statements).await;
        }
        let transaction = self.begin().await?;
        all.run(&transaction).await?;
        transaction.commit().await
    }

    pub(crate) async fn begin(&self) -> Result<DatabaseTransaction, DbErr> {
        let mode = Some(SqliteTransactionMode::Immediate);
        self.writer
            .begin_with_options(TransactionOptions {
                sqlite_transaction_mode: mode,
                ..Default::default()
            })
            .await
    }

    /// Closing SQLite's last connection folds the write-ahead log into the file and removes it.
    pub async fn close(self) -> Result<(), DbErr> {
        self.readers.close().await?;
        self.writer.close().await
    }
}

/// The names of those that it has had, which are its format's version.
async fn migrations(connection: &DatabaseConnection) -> Result<Vec<String>, DbErr> {
    if !SchemaManager::new(connection).has_table("seaql_migrations").await? {
        return Ok(Vec::new());
    }
    let sql = "SELECT version FROM seaql_migrations";
    let rows =
        connection.query_all_raw(Statement::from_string(connection.get_database_backend(), sql));
    rows.await?.iter().map(|row| row.try_get_by_index(0)).collect()
}

pub(crate) async fn number(connection: &impl ConnectionTrait, sql: &str) -> Result<i64, DbErr> {
    let row = connection
        .query_one_raw(Statement::from_string(connection.get_database_backend(), sql))
        .await?;
    row.ok_or_else(|| DbErr::RecordNotFound(sql.into()))?.try_get_by_index(0)
}
