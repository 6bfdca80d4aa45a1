//! The catalogs that offers come from. A provider has at most two, one synced and one imported, and
//! both are searched.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Empty, Timestamp,
    contract::{Bytes, Time},
    offer::ProviderName,
    operation::operations,
};

operations! {
    /// Every catalog that is held.
    ListCatalogs = "mapper.catalog.list" by Members: Empty => Catalogs;
    /// The rows of a catalog that gave no offer, in pages.
    ListSkipped = "mapper.catalog.skipped" by Members: SkippedRequest => SkippedPage;
    /// Downloads catalogs, and keeps them fresh from then on.
    SyncCatalogs = "mapper.catalog.sync" by Admins: SyncRequest => SyncReport;
    /// Replaces a provider's imported catalog.
    ImportCatalog = "mapper.catalog.import" by Admins: ImportRequest => Imported;
    /// Forgets a catalog, and stops refreshing it.
    DeleteCatalog = "mapper.catalog.delete" by Admins: CatalogId => CatalogInfo;
}

/// The size of one catalog's file.
pub const CATALOG_BYTES: usize = 64 << 20;
/// So much of a file fits in one import request.
pub const PIECE_BYTES: usize = 512 << 10;

/// How a catalog reached the broker.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Imported,
    Synced,
}

display_as_on_the_wire!(Origin);

/// Names one catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct CatalogId {
    pub provider: ProviderName,
    pub origin: Origin,
}

/// All catalogs that the broker holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Catalogs {
    pub catalogs: Vec<CatalogInfo>,
}

/// A catalog's source, age and size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CatalogInfo {
    pub provider: ProviderName,
    pub origin: Origin,
    /// The URL or the file. Absent, like `as_of`, until a download has succeeded.
    pub source: Option<String>,
    #[schemars(with = "Option<Time>")]
    pub as_of: Option<Timestamp>,
    pub rows: u64,
    /// Machines by region, with zones folded.
    pub offers: u64,
    /// Rows that gave no offer.
    pub skipped: u64,
    /// Those of the skipped rows that could not be read.
    pub faulty: u64,
    /// Why the last download failed, or the stored file cannot be read.
    pub error: Option<String>,
}

/// Asks for one page of a catalog's rows that gave no offer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SkippedRequest {
    pub provider: ProviderName,
    pub origin: Origin,
    pub limit: Option<u32>,
    pub marker: Option<u64>,
}

/// One page of a catalog's rows that gave no offer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedPage {
    pub rows: Vec<SkippedRow>,
    pub next_marker: Option<u64>,
}

/// A row of a catalog that gave no offer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedRow {
    pub line: u64,
    pub reason: String,
}

/// Which catalogs to download, and from where.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SyncRequest {
    /// By default, the usual providers and all that were synced before.
    pub providers: Vec<ProviderName>,
    /// What stands before `/<provider>/vms.csv`. By default, the last one that worked.
    pub url: Option<String>,
    /// Tried when `url` fails.
    pub mirror: Option<String>,
    /// How often the service downloads these again; 0 for never.
    pub refresh_ms: Option<u64>,
    pub timeout_ms: Option<u64>,
}

/// What a download of catalogs did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SyncReport {
    pub results: Vec<SyncResult>,
    /// Some download ran out of time.
    pub timed_out: bool,
}

/// What a download did for one provider.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SyncResult {
    pub provider: ProviderName,
    pub outcome: SyncOutcome,
    pub error: Option<String>,
    /// What is held now.
    pub catalog: Option<CatalogInfo>,
}

/// How the download of one catalog ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SyncOutcome {
    Updated,
    Unchanged,
    /// The server has no catalog of this provider, and none was held.
    Absent,
    /// The last good catalog is kept.
    #[serde(other)]
    Failed,
}

/// A file, or one piece of a file that is too large for a message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CatalogImportRequest")]
pub struct ImportRequest {
    pub provider: ProviderName,
    /// Shown with each offer, such as the file's name.
    pub source: Option<String>,
    /// When the prices held; by default, now.
    #[schemars(with = "Option<Time>")]
    pub as_of: Option<Timestamp>,
    /// CSV, in base64.
    #[serde(with = "crate::bytes")]
    #[schemars(with = "Bytes")]
    pub data: Vec<u8>,
    /// The same in all pieces of a file.
    pub request_id: Option<String>,
    /// Where in the file this piece starts. Pieces come in order.
    #[serde(default)]
    pub offset: usize,
    /// Of the whole file; by default, this piece is all of it.
    pub size: Option<usize>,
}

/// The answer to one piece of an imported catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CatalogImported")]
pub struct Imported {
    /// Absent until the last piece has arrived.
    pub catalog: Option<CatalogInfo>,
}
