//! Opens a service's SQLite database, for one writer and a few readers.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use sea_orm::{
    ConnectOptions, ConnectionTrait, DatabaseConnection, DbBackend, DbErr, SqliteTransactionMode,
    Statement, TransactionOptions, TransactionTrait,
    sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous},
};
use sea_orm_migration::MigratorTrait;

use crate::Writes;

const READERS: u32 = 2;
/// A larger script would be kept, prepared, in the connection's cache.
const VALUES_IN_ONE_TRIP: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0} is in use by another copy of this service; stop that one first")]
    InUse(PathBuf),
    #[error("{0} was written by a later release of Accelbus; upgrade to open it")]
    Newer(PathBuf),
    #[error("cannot open {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("cannot open the database {0}: {1}")]
    Database(PathBuf, DbErr),
}

#[derive(Clone)]
pub struct Database {
    writer: DatabaseConnection,
    readers: DatabaseConnection,
    /// The writer keeps its state in memory, and the migrator takes no lock, so there may be only one.
    _lock: Arc<File>,
}

impl Database {
    /// Creates the file if need be, and brings it up to date.
    pub async fn open<M: MigratorTrait>(path: &Path) -> Result<Self, OpenError> {
        let file_error = |error| OpenError::File(path.into(), error);
        let database_error = |error| OpenError::Database(path.into(), error);

        let lock = private_file(&path.with_added_extension("lock")).map_err(file_error)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(path.into()),
            TryLockError::Error(error) => file_error(error),
        })?;
        // SQLite would make it readable by all, and it holds jobs' environments.
        private_file(path).map_err(file_error)?;

        let writer = connect(path, 1).await.map_err(database_error)?;
        let applied = M::get_migration_models(&writer).await.map_err(database_error)?;
        if applied.len() > M::migrations().len() {
            return Err(OpenError::Newer(path.into()));
        }
        M::up(&writer, None).await.map_err(database_error)?;
        let readers = connect(path, READERS).await.map_err(database_error)?;
        Ok(Self { writer, readers, _lock: Arc::new(lock) })
    }

    /// Sees what has been committed.
    pub fn reader(&self) -> &DatabaseConnection {
        &self.readers
    }

    /// All of them, or none. Beside the commit loop, this is only for rows that the loop never changes,
    /// and for a few megabytes at a time, since the loop waits meanwhile.
    pub async fn commit(&self, Writes(statements): Writes) -> Result<(), DbErr> {
        let values = statements.iter().flat_map(|statement| &statement.values);
        if values.map(|values| values.0.len()).sum::<usize>() <= VALUES_IN_ONE_TRIP {
            return self.commit_in_one_trip(statements).await;
        }
        let options = TransactionOptions {
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..Default::default()
        };
        let transaction = self.writer.begin_with_options(options).await?;
        for statement in statements {
            transaction.execute_raw(statement).await?;
        }
        transaction.commit().await
    }

    /// SQLite runs on a thread of its own, and on a busy machine the trips there take longer than a
    /// small commit does.
    async fn commit_in_one_trip(&self, statements: Vec<Statement>) -> Result<(), DbErr> {
        let script: Vec<_> = statements.iter().map(|statement| statement.sql.as_str()).collect();
        let script = format!("BEGIN IMMEDIATE; {}; COMMIT", script.join("; "));
        let values = statements.into_iter().flat_map(|statement| statement.values).flatten();
        let script = Statement::from_sql_and_values(DbBackend::Sqlite, script, values);
        let Err(error) = self.writer.execute_raw(script).await else { return Ok(()) };
        // The writer has one connection. This fails if the error has already ended the transaction.
        let _ = self.writer.execute_unprepared("ROLLBACK").await;
        Err(error)
    }

    /// Empties the write-ahead log, which holds old copies of deleted rows. Says whether it could,
    /// since a long read can prevent it.
    pub async fn scrub(&self) -> Result<bool, DbErr> {
        let checkpoint =
            Statement::from_string(DbBackend::Sqlite, "PRAGMA wal_checkpoint(TRUNCATE)");
        let row = self.writer.query_one_raw(checkpoint).await?;
        Ok(row.map(|row| row.try_get::<i64>("", "busy")).transpose()? == Some(0))
    }

    /// Closing the last connection folds the write-ahead log into the file and removes it.
    pub(crate) async fn close(self) -> Result<(), DbErr> {
        self.readers.close().await?;
        self.writer.close().await
    }
}

fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

async fn connect(path: &Path, connections: u32) -> Result<DatabaseConnection, DbErr> {
    let path = path.to_owned();
    // The path stays out of the URL, where `?` and `%` would mean something.
    let mut options = ConnectOptions::new("sqlite:");
    options.max_connections(connections).test_before_acquire(false).sqlx_logging(false);
    options.map_sqlx_sqlite_opts(move |sqlite| {
        sqlite
            .filename(&path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // A deleted environment may have held tokens.
            .pragma("secure_delete", "ON")
    });
    sea_orm::Database::connect(options).await
}
