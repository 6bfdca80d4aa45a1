//! Accelerator records. A member sees their project's and the shared pool's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::AcceleratorFields;
use crate::{api::tracker::SortDir, hardware::Accelerator, operation::operations};

operations! {
    /// Needs `name`, `remotable`, both `acc_` fields, `device_type`, `vendor_id` and `product_id`.
    CreateAccelerator = "inventory.accelerator.create" by Admins: AcceleratorFields => Accelerator;
    /// One record.
    GetAccelerator = "inventory.accelerator.get" by Members: ByUuid => Accelerator;
    /// By `id`, unless it names a `sort_key`.
    ListAccelerators = "inventory.accelerator.list" by Members: AcceleratorQuery => AcceleratorPage;
    /// Changes the fields that it names, and clears those that are `null`.
    UpdateAccelerator = "inventory.accelerator.update" by Admins: AcceleratorUpdate => Accelerator;
    /// Keeps new jobs off it. Its running jobs go on.
    CordonAccelerator = "inventory.accelerator.cordon" by Admins: AcceleratorCordon => Accelerator;
    /// Ends its cordon or, if it has none, dismisses its `fault`. A faulty card is available a moment later, once its agent has heard.
    UncordonAccelerator = "inventory.accelerator.uncordon" by Admins: ByUuid => Accelerator;
    /// Refused while a job holds it.
    DeleteAccelerator = "inventory.accelerator.delete" by Admins: ByUuid => Accelerator;
    /// Creates and updates many records, all or none.
    ImportAccelerators = "inventory.accelerator.import" by Admins: ImportRequest => Imported;
}

/// Names one accelerator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ByUuid {
    pub uuid: Uuid,
}

/// A request to cordon one accelerator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AcceleratorCordon {
    pub uuid: Uuid,
    pub reason: Option<String>,
}

/// Which accelerators to list, and in which order.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AcceleratorQuery {
    pub limit: Option<u32>,
    /// The last record of the page before.
    pub marker: Option<Uuid>,
    /// Any field but `labels` and those of a cordon or a fault. Null counts as the least, and ties break on `id`.
    pub sort_key: Option<String>,
    pub sort_dir: SortDir,
    /// Only what the caller's own project owns.
    pub project_only: bool,
    /// Fields, with the values that they must have.
    pub filters: Map<String, Value>,
}

/// One page of accelerators.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AcceleratorPage {
    pub accelerators: Vec<Accelerator>,
    pub next_marker: Option<Uuid>,
}

/// Changes to one accelerator.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AcceleratorUpdate {
    pub uuid: Uuid,
    pub changes: AcceleratorFields,
    /// If given, it must be the record's.
    pub revision: Option<u64>,
}

/// Accelerators to import. Rows that do not fit one message go in parts, in order, under one `batch`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ImportRequest {
    /// Each has the fields of a `create`. They are read one by one, so that every fault is found.
    pub rows: Vec<Map<String, Value>>,
    #[serde(default)]
    pub dry_run: bool,
    pub batch: Option<Uuid>,
    /// How many rows of the batch came before these.
    #[serde(default)]
    pub offset: usize,
    /// Another part follows, so nothing is done yet.
    #[serde(default)]
    pub more: bool,
}

/// What an import of accelerators did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    /// False after a fault, for a dry run, and while more parts are to come.
    pub applied: bool,
    pub created: usize,
    pub updated: usize,
    pub unchanged: usize,
    /// As many as fit in a page, of `fault_count`.
    pub faults: Vec<Fault>,
    pub fault_count: usize,
}

/// A cell of an import that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// From 1.
    pub row: usize,
    pub column: String,
    pub message: String,
}
