//! Logs, uploads and outputs, which travel in parts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Empty,
    contract::Bytes,
    digest::Digest,
    job::{JobId, Stream},
    operation::operations,
    resources::is_absent,
};

operations! {
    /// One stream of bytes through all of the job's attempts.
    Logs = "tracker.logs" by Members: LogsRequest => LogChunk, class Wait;
    /// Says how far the reader of a job with `has_reader` has got. A reader that sends none for 30 s counts as gone.
    AcknowledgeLogs = "tracker.logs.acknowledge" by Members: LogPosition => Empty;
    /// Takes the part of a gzipped tar at `offset`, and says which part is needed next. Without `data` it only asks.
    Upload = "tracker.upload" by Members: UploadRequest => Uploaded;
    /// The job's results as a gzipped tar, with those of each further node R under `_node-R/`. The parts are read in order. If a file is missing, an error takes the place of the last part.
    Download = "tracker.download" by Members: DownloadRequest => Downloaded;
}

/// Asks for a job's log from an offset on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogsRequest {
    pub id: JobId,
    /// Which node's log, counted from 0.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub node: u32,
    #[serde(default)]
    pub stream: Stream,
    #[serde(default)]
    pub offset: u64,
    pub timeout_ms: Option<u64>,
}

/// A part of a job's log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogChunk {
    #[serde(with = "crate::bytes")]
    #[schemars(with = "Bytes")]
    pub data: Vec<u8>,
    pub next_offset: u64,
    /// The job is complete and nothing follows.
    pub ended: bool,
    pub timed_out: bool,
    /// Bytes before `data` that cannot be given.
    pub skipped: u64,
    /// Those bytes are deleted. Otherwise their host does not answer.
    pub deleted: bool,
    /// They are deleted because the host no longer has the log at all, and not because it was too long.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cleaned: bool,
    /// The attempt that wrote `data`.
    pub attempt: Option<u32>,
}

/// How far a job's reader has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogPosition {
    pub id: JobId,
    /// The node whose logs these offsets are in.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub node: u32,
    /// The offset in standard output before which the reader needs nothing more.
    #[serde(default)]
    pub stdout: u64,
    /// The same for standard error.
    #[serde(default)]
    pub stderr: u64,
    /// The reader will read no more, so the job need not wait for it.
    #[serde(default)]
    pub done: bool,
}

impl LogChunk {
    /// What to tell its reader, if bytes before it are missing.
    pub fn gap(&self, id: JobId, stream: Stream) -> Option<String> {
        let cause = match self.deleted {
            true if self.cleaned => {
                "its host no longer has the log: it was deleted to stay within --disk-limit, or was lost with the agent's folder, which no backup holds"
            }
            true => "they were over its host's --log-limit",
            false => "its host cannot give them now",
        };
        let bytes = Some(self.skipped).filter(|&bytes| bytes > 0)?;
        Some(format!("{bytes} bytes of job {id}'s {stream} are left out, since {cause}"))
    }
}

/// A part of an upload.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UploadRequest {
    /// Of the whole archive.
    pub digest: Digest,
    pub size: u64,
    #[serde(default)]
    pub offset: u64,
    #[serde(default, with = "crate::bytes")]
    #[schemars(with = "Bytes")]
    pub data: Vec<u8>,
}

/// How much of an upload has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Uploaded {
    pub next_offset: u64,
    /// The caller has sent all of it, and may name it in a submit.
    pub complete: bool,
}

/// Asks for a part of a job's packed results.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DownloadRequest {
    pub id: JobId,
    #[serde(default)]
    pub offset: u64,
    /// From the last reply.
    pub transfer: Option<Uuid>,
    /// The results as this attempt left them, in place of the newest.
    pub attempt: Option<u32>,
    /// The job's upload, in place of its results.
    #[serde(default)]
    pub source: bool,
    /// Only these paths or patterns. A folder stands for all that it holds.
    #[serde(default)]
    pub paths: Vec<String>,
}

/// A part of a file that travels in several replies.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Downloaded {
    #[serde(with = "crate::bytes")]
    #[schemars(with = "Bytes")]
    pub data: Vec<u8>,
    pub next_offset: u64,
    pub ended: bool,
    /// To be passed with the request for the next part.
    pub transfer: Option<Uuid>,
}
