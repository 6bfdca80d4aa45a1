//! Database plumbing: connect and migrate, keep to one leader, commit in groups, keep each service's
//! outbox, and copy it all.

pub mod audit;
pub mod commit;
mod copy;
mod database;
pub mod outbox;
pub mod schema;
mod writes;

use accelbus_bus::Bus;
use accelbus_service::Server;
pub use copy::Copying;
pub use database::{Database, Location, OpenError};
use schema::Schema;
use sea_orm::DbErr;
pub use writes::Writes;

/// Rows in one statement, which keeps even a wide table under SQLite's limit on bound values.
pub const ROWS_PER_STATEMENT: usize = 500;

/// Declares a table's entity, in a module of its own.
#[macro_export]
macro_rules! table {
    ($(#[$doc:meta])* $module:ident = $name:literal { $($fields:tt)* }) => {
        $(#[$doc])*
        pub mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            #[sea_orm(table_name = $name)]
            pub struct Model { $($fields)* }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

/// Takes a service's database over, and registers the server that leads for as long as it holds that.
pub async fn take_over(
    bus: &Bus,
    location: &Location,
    schema: &Schema,
) -> Result<(Database, Server), ServiceError> {
    let database = Database::open(location, schema).await?;
    let mut server = Server::register(bus, schema.service).await?;
    server.service.spawn(database.keep_reserve());
    let (disk, leader) = (database.clone(), database.clone());
    server.report_disk(move || disk.disk_status());
    let is_leading = move || {
        let leader = leader.clone();
        async move { leader.is_leading().await.ok() }
    };
    server.lead(Some(database.generation().await?), is_leading).await?;
    Ok((database, server))
}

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

/// Why a service could not start, or could not be backed up or restored.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("the database failed: {0}")]
    Load(#[from] DbErr),
    #[error(transparent)]
    Bus(#[from] accelbus_protocol::Error),
}

impl ServiceError {
    /// Whether it is worth trying again.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Open(error) => matches!(error, OpenError::Away(..)),
            Self::Load(error) => database::is_away(error),
            Self::Bus(error) => error.is_transient(),
        }
    }
}
