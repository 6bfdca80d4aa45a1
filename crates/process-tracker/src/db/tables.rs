//! The tracker's tables. A record is kept whole as JSON, beside the columns by which it is found.

use accelbus_store::table;
use sea_orm::{DeriveActiveEnum, EnumIter};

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
    /// The environments, scripts and lists of code of unfinished jobs, by content.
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
    /// An upload, an output or a log as release 0.1.0 stored it, until it has moved to the file store.
    file = "file" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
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
        pub measured_gpu_ms: i64,
        pub used_gpu_ms: i64,
        pub core_ms: i64,
        pub used_core_ms: i64,
        pub waiting_ms: i64,
    }
}

table! {
    /// What a rerun needs of a job, or of all jobs of an array. It is kept for as long as their records.
    kept = "kept_for_rerun" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub first_job: i64,
        pub last_job: i64,
        pub script: Option<String>,
        pub variables: String,
    }
}

table! {
    /// What one node of an ended attempt has used over time.
    usage_history = "usage_history" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub job: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub node: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub attempt: i64,
        pub record: String,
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

/// What a set of files is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum SetKind {
    Upload,
    Results,
    Logs,
}

/// Whether a host has a job's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum Presence {
    Present,
    /// It has fetched them for an attempt that has not ended there. They count as no copy.
    Fetched,
    /// It was spare, or went with its host.
    Gone,
    /// All of the job's results were deleted on purpose.
    Removed,
}

/// What is still to be done about a host's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum Task {
    /// Copy it to the file store.
    Save,
    /// Find out its size, which release 0.1.0 did not record.
    Count,
    /// Have the host delete it.
    Discard,
    /// Its host has been removed. If it was the last copy, say so.
    ReportLoss,
}

table! {
    /// The results that one host has of one of a job's nodes, or logs that are still to be saved from it.
    host_copy = "host_copy" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub job: i64,
        /// For logs it is 0, since a host keeps one log for a job, whichever nodes it has been.
        #[sea_orm(primary_key, auto_increment = false)]
        pub node: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub host: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub kind: super::SetKind,
        pub project: String,
        pub user_name: String,
        /// The last attempt that wrote to it.
        pub attempt: i64,
        /// `None` until somebody has counted them.
        pub files: Option<i64>,
        pub bytes: i64,
        pub presence: super::Presence,
        pub task: Option<super::Task>,
        /// The host is rented or is being removed, so nothing may rely on this copy.
        pub is_leaving: bool,
        /// Why it is gone, if it was not merely spare.
        pub gone_reason: Option<String>,
    }
}

/// How much of its files a stored set has, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum Completeness {
    Whole,
    /// Some files could not be read, or the store has lost them.
    MissingFiles,
    /// Its transfer broke off.
    Interrupted,
    /// It was saved while its job was running.
    Snapshot,
    /// It was saved while its job was running, and not all of it.
    InterruptedSnapshot,
}

/// Where a stored set is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum SetState {
    /// The list of its blocks is being written.
    Recording,
    Kept,
    /// Its blocks are still to be deleted.
    Deleted,
}

table! {
    /// A set of files in the file store.
    file_set = "file_set" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub kind: super::SetKind,
        pub project: String,
        pub user_name: String,
        /// For an upload its digest, and for logs their host.
        pub name: String,
        /// For an upload, this is `None`.
        pub job: Option<i64>,
        /// The node whose results it holds. It is 0 for the other kinds.
        pub node: i64,
        pub attempt: i64,
        /// The hash of its manifest, which is in the store.
        pub manifest: String,
        pub files: i64,
        pub bytes: i64,
        pub completeness: super::Completeness,
        pub state: super::SetState,
        pub used_ms: i64,
    }
}

table! {
    /// A block that a set uses, by its key in the store.
    set_block = "set_block" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub set_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub block: String,
    }
}

table! {
    /// An attempt with whose results the same node has started a later one.
    continued = "continued_attempt" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub job: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub node: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub attempt: i64,
    }
}

table! {
    /// One tag of a job, or of all jobs of an array.
    tag = "job_tag" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub first_job: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub value: String,
        pub last_job: i64,
    }
}

table! {
    /// The subscriptions of one project.
    subscriptions = "subscriptions" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub project: String,
        pub record: String,
    }
}

table! {
    /// A durable submit that was waiting in its queue when a backup was made. What its sender chose is kept
    /// as bytes, since it has not been checked and PostgreSQL refuses a NUL in text.
    backed_up_submit = "backed_up_submit" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub position: i64,
        pub project: String,
        pub user_name: String,
        pub body: Vec<u8>,
        pub message_id: Option<Vec<u8>>,
        pub traceparent: Option<String>,
        pub tracestate: Option<String>,
        pub fallback_request_id: String,
    }
}
