//! What is particular to PostgreSQL.

use std::time::Duration;

use sea_orm::{
    ConnectOptions, ConnectionTrait, DatabaseConnection, DbBackend, DbErr, RuntimeErr, Statement,
    sqlx,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn options(url: &str, service: &str, is_writer: bool) -> ConnectOptions {
    let mut options = ConnectOptions::new(url);
    let name = format!("accelbus-{service}");
    options.set_schema_search_path(service).acquire_timeout(CONNECT_TIMEOUT);
    options.map_sqlx_postgres_opts(move |postgres| {
        // A leader that is paused within a commit must not hold up its successor for good.
        let limit = if is_writer { "5s" } else { "0" };
        postgres.application_name(&name).options([("idle_in_transaction_session_timeout", limit)])
    });
    options
}

/// Bounds how long the connection may be idle, on a server that can: 14 and later.
async fn limit_idling(writer: &DatabaseConnection, to: &str) -> Result<(), DbErr> {
    let setting = format!(
        "SELECT set_config(name, '{to}', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
    );
    writer.execute_unprepared(&setting).await.map(drop)
}

/// Held by the connection, until it is `unlock`ed or closed, as that of a paused holder will be.
pub async fn lock(writer: &DatabaseConnection, service: &str) -> Result<(), DbErr> {
    limit_idling(writer, "15s").await?;
    writer
        .execute_unprepared(&format!("SELECT pg_advisory_lock(hashtext('accelbus {service}'))"))
        .await?;
    writer.execute_unprepared(&format!("CREATE SCHEMA IF NOT EXISTS {service}")).await.map(drop)
}

pub async fn unlock(writer: &DatabaseConnection) -> Result<(), DbErr> {
    writer.execute_unprepared("SELECT pg_advisory_unlock_all()").await?;
    limit_idling(writer, "0").await
}

/// Makes every text sort by its bytes, as in SQLite, whatever the database's locale. Lists page by that
/// order.
pub async fn sort_by_bytes(writer: &DatabaseConnection) -> Result<(), DbErr> {
    const CHANGES: &str = r#"
        SELECT format('ALTER TABLE %I ALTER COLUMN %I TYPE text COLLATE "C"', table_name, column_name)
        FROM information_schema.columns
        WHERE table_schema = current_schema() AND data_type = 'text' AND collation_name IS NULL"#;
    for row in writer.query_all_raw(Statement::from_string(DbBackend::Postgres, CHANGES)).await? {
        writer.execute_unprepared(&row.try_get_by_index::<String>(0)?).await?;
    }
    Ok(())
}

/// Whether the server is only not there yet, or not any more.
pub fn is_away(error: &DbErr) -> bool {
    let (DbErr::Conn(cause) | DbErr::Exec(cause) | DbErr::Query(cause)) = error else {
        return matches!(error, DbErr::ConnectionAcquire(_));
    };
    let RuntimeErr::SqlxError(cause) = cause else { return false };
    match &**cause {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => true,
        // It is starting, stopping, or has no connection to spare.
        sqlx::Error::Database(said) => {
            said.code().is_some_and(|code| code.starts_with("57P") || code == "53300")
        }
        _ => false,
    }
}

pub fn is_disk_full(error: &DbErr) -> bool {
    const DISK_FULL: &str = "53100";
    let (DbErr::Exec(RuntimeErr::SqlxError(cause)) | DbErr::Query(RuntimeErr::SqlxError(cause))) =
        error
    else {
        return false;
    };
    cause.as_database_error().and_then(|said| said.code()).is_some_and(|code| code == DISK_FULL)
}
