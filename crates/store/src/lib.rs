//! Database plumbing: connect and migrate, commit in groups, and keep each service's outbox.

pub mod commit;
mod database;
pub mod outbox;
mod writes;

pub use database::{Database, OpenError};
use sea_orm::DbErr;
pub use writes::Writes;

/// Rows in one statement, which keeps even a wide table under SQLite's limit on bound values.
pub const ROWS_PER_STATEMENT: usize = 500;

/// How a database fault looks to a caller.
pub fn unavailable(error: DbErr) -> accelbus_protocol::Error {
    accelbus_protocol::Error::unavailable(format!("the database failed: {error}"))
}

/// For a column that holds a record as JSON.
pub fn to_json(record: &impl serde::Serialize) -> Result<String, DbErr> {
    serde_json::to_string(record).map_err(|error| DbErr::Json(error.to_string()))
}

pub fn from_json<T: serde::de::DeserializeOwned>(column: &str) -> Result<T, DbErr> {
    serde_json::from_str(column).map_err(|error| DbErr::Json(error.to_string()))
}

/// Reads a column that holds a value's text on the wire.
pub fn from_text<T: serde::de::DeserializeOwned>(text: String) -> Result<T, DbErr> {
    serde_json::from_value(text.into()).map_err(|error| DbErr::Type(error.to_string()))
}

pub fn to_text(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}
