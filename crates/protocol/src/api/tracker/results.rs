//! Uploads and results on a stream, and the copies that there are of results.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{ById, ByNode};
use crate::{
    Empty, HostName, UserName,
    api::inventory::ByName,
    job::JobId,
    operation::operations,
    resources::is_absent,
    results::{JobResults, ResultsDisk},
};

operations! {
    /// Opens a stream on which the caller sends a folder. The client libraries use it.
    OpenUpload = "tracker.upload.open" by Members: Empty => OpenedUpload;
    /// Opens a stream on which the caller receives a job's results or its upload. The client libraries use it.
    OpenDownload = "tracker.download.open" by Members: OpenDownloadRequest => OpenedDownload;
    /// The jobs that have results, by id, and where the copies are.
    ListResults = "tracker.results.list" by Members: ResultsRequest => ResultsPage;
    /// The names and sizes of the first few of a node's results, and a count of them all.
    ListResultFiles = "tracker.results.files" by Members: ByNode => ResultFiles;
    /// Deletes every copy of a completed job's results. A host that is away deletes its copy on its return.
    Clean = "tracker.clean" by Members: ById => Cleaned;
    /// Whether the file store works, and which disks that hold results are filling.
    GetStorage = "tracker.storage" by Members: Empty => Storage;

    /// Saves the results and logs that only this host has. It answers `busy` until that is done.
    Evacuate = "tracker.evacuate" by Internal: ByName<HostName> => Empty;
}

/// A stream on which the tracker waits for an upload.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenedUpload {
    pub stream: Uuid,
}

/// Which files of a job are wanted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenDownloadRequest {
    pub id: JobId,
    /// The node whose results are wanted, counted from 0. Each node's come on a stream of their own.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub node: u32,
    /// The results as this attempt left them, in place of the newest.
    pub attempt: Option<u32>,
    /// The job's upload, in place of its results.
    #[serde(default)]
    pub source: bool,
    /// Copies that have been tried, by the `copy` of earlier replies.
    #[serde(default)]
    pub tried: Vec<String>,
}

/// A stream on which the tracker sends a job's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OpenedDownload {
    /// It is null if the job has several nodes, and this one has left nothing.
    pub stream: Option<Uuid>,
    /// How many nodes have to be asked for all of the files. It is absent if that is one.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub nodes: Option<u32>,
    /// Names the copy that is sent.
    pub copy: String,
    /// There is another copy, which may have files that this one lacks.
    pub has_other_copy: bool,
    /// Set if the files are older than those that the job left in the end. It says why.
    pub outdated: Option<String>,
    /// What else the caller should know, such as that another attempt has other files.
    pub notes: Vec<String>,
}

/// A summary of the files that a download of one node's results would give.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ResultFiles {
    /// Up to 30 files. Those nearest the top of the folder come first.
    pub first: Vec<ResultFile>,
    /// How many files there are in all.
    pub count: u64,
    /// Their total size.
    pub bytes: u64,
    /// Set if files are missing, or are older than those that the job left in the end. It says why.
    pub warning: Option<String>,
}

/// One file of a job's results.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResultFile {
    /// Its path in a download, cut to 300 characters.
    pub path: String,
    /// It is null for a symbolic link.
    pub bytes: Option<u64>,
}

/// Which jobs' results to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResultsRequest {
    pub limit: Option<u32>,
    pub marker: Option<JobId>,
    /// Only these jobs, of which there may be 1,000.
    pub ids: Vec<JobId>,
    pub user: Option<UserName>,
    /// Only the jobs that have a copy on this host.
    pub host: Option<HostName>,
}

/// One page of jobs that have results.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResultsPage {
    pub results: Vec<JobResults>,
    pub next_marker: Option<JobId>,
}

/// What a clean has deleted. Both counts are 0 if there was nothing left.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cleaned {
    pub copies: u64,
    /// The size of all those copies together.
    pub bytes: u64,
}

/// The state of the places that hold results.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    /// The disks that are filling.
    pub disks: Vec<ResultsDisk>,
    /// Why the file store cannot be used, if it cannot.
    pub fault: Option<String>,
}
