//! The renter's tables. A record is kept whole as JSON, beside the columns by which it is found.

use accelbus_store::table;

table! {
    /// With its key.
    provider = "provider" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub record: String,
    }
}

table! {
    budget = "budget" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub project: String,
        pub record: String,
    }
}

table! {
    rental = "rental" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub number: i64,
        pub project: String,
        pub ended_ms: Option<i64>,
        pub record: String,
    }
}
