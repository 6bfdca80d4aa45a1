//! What is particular to SQLite.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use sea_orm::{
    ConnectOptions, ConnectionTrait, DatabaseConnection, DbBackend, DbErr, Statement,
    sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous},
};

/// SQLite would make it readable by all, and it holds jobs' environments.
pub fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

pub fn options(path: &Path) -> ConnectOptions {
    let path = path.to_owned();
    // The path stays out of the URL, where `?` and `%` would mean something.
    let mut options = ConnectOptions::new("sqlite:");
    options.map_sqlx_sqlite_opts(move |sqlite| {
        sqlite
            .filename(&path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // A deleted environment may have held tokens.
            .pragma("secure_delete", "ON")
    });
    options
}

/// Keeps other processes from opening the database while it is migrated or restored.
pub async fn lock(path: &Path) -> io::Result<File> {
    let lock = create(&path.with_added_extension("lock"))?;
    for tries in 0.. {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) if tries == 50 => {
                tracing::warn!("{} is in use by another process; waiting for it", path.display())
            }
            Err(TryLockError::WouldBlock) => {}
            locked => return locked.map(|()| lock).map_err(Into::into),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// SQLite runs on a thread of its own, and on a busy machine the trips there take longer than a small
/// commit does.
pub async fn commit_in_one_trip(
    writer: &DatabaseConnection,
    statements: Vec<Statement>,
) -> Result<(), DbErr> {
    let script: Vec<_> = statements.iter().map(|statement| statement.sql.as_str()).collect();
    let script = format!("BEGIN IMMEDIATE; {}; COMMIT", script.join("; "));
    let values = statements.into_iter().flat_map(|statement| statement.values).flatten();
    let script = Statement::from_sql_and_values(DbBackend::Sqlite, script, values);
    let Err(error) = writer.execute_raw(script).await else { return Ok(()) };
    // The writer has one connection. This fails if the error has already ended the transaction.
    let _ = writer.execute_unprepared("ROLLBACK").await;
    Err(error)
}

/// Says whether it could, since a long read can prevent it.
pub async fn empty_the_log(writer: &DatabaseConnection) -> Result<bool, DbErr> {
    let checkpoint = Statement::from_string(DbBackend::Sqlite, "PRAGMA wal_checkpoint(TRUNCATE)");
    let row = writer.query_one_raw(checkpoint).await?;
    Ok(row.map(|row| row.try_get::<i64>("", "busy")).transpose()? == Some(0))
}

/// Folds the log into the database, so that the next commit writes from the log's start. The log keeps
/// its space.
pub async fn restart_the_log(writer: &DatabaseConnection) -> Result<(), DbErr> {
    writer.execute_unprepared("PRAGMA wal_checkpoint(RESTART)").await.map(drop)
}
