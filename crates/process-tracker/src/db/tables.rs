//! The tracker's tables. A record is kept whole as JSON, beside the columns by which it is found.

use accelbus_store::table;

table! {
    job = "job" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub project: String,
        pub user_name: String,
        pub state: String,
        pub outcome: Option<String>,
        pub request_key: String,
        /// Empty for an untouched job of an array.
        pub record: String,
        /// Empty unless release 0.1.0 wrote the row.
        pub detail: String,
        pub array_id: Option<i64>,
        pub completed_ms: Option<i64>,
    }
}

table! {
    array = "job_array" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub last_id: i64,
        pub project: String,
        pub is_complete: bool,
        pub standing: String,
        pub template: String,
    }
}

table! {
    property = "property" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub job: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub version: i64,
        pub size: i64,
        pub request_key: String,
        pub value: String,
    }
}

table! {
    host = "host" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub record: String,
    }
}

table! {
    /// The environments and scripts of unfinished jobs, by content.
    text = "environment" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub digest: String,
        #[sea_orm(column_name = "variables")]
        pub text: String,
    }
}

table! {
    /// The tracker's copy of the inventory's feed, so that it can check assignments on its own.
    inventory = "inventory" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub record: String,
    }
}

table! {
    /// An upload or an output. Its parts are always its first `size` bytes.
    file = "file" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        /// The host from which an output is still to be copied.
        pub awaited_from: Option<String>,
        pub size: i64,
        pub is_whole: bool,
        pub used_ms: i64,
    }
}

table! {
    part = "file_part" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub file: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub start: i64,
        pub data: Vec<u8>,
    }
}

table! {
    /// The last restore, if there has been one.
    restore = "restore" {
        /// The first id after it.
        #[sea_orm(primary_key, auto_increment = false)]
        pub next_id: i64,
        /// The jobs from before it have not been released.
        pub holds: bool,
    }
}

table! {
    usage = "gpu_usage" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub day: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub project: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub user_name: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub model: String,
        pub gpu_ms: i64,
    }
}

table! {
    /// Its one row is the identity of these records.
    deployment = "deployment" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub is_upgraded: bool,
    }
}
