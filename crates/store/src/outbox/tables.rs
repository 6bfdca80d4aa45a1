//! The outbox's two tables.

use crate::table;

table! {
    event = "event" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub sequence: i64,
        pub project: String,
        pub event_type: String,
        pub body: String,
    }
}

table! {
    /// One row, made with the database.
    feed = "feed" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub generation: String,
    }
}
