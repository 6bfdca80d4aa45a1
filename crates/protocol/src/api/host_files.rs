//! What the tracker and an agent say to each other about jobs' files. The files themselves go on streams.
//!
//! An agent never decides that results may go. It asks, and deletes only on the tracker's order.

use serde::{Deserialize, Serialize};

use crate::{
    Empty, HostName,
    api::tracker::{ById, DiskSpace},
    job::{AttemptId, JobId},
    operation::operations,
    resources::is_absent,
    results::{NodeId, Tally},
    stream::StreamId,
};

operations! {
    /// Opens a stream with the upload of a job that is on this host.
    FetchUpload = "tracker.upload.fetch" by FromAgent: ById => StreamId;
    /// Asks what to do so that an attempt finds the earlier ones' results. `busy` means to ask again.
    StageResults = "tracker.results.stage" by FromAgent: StageRequest => StageStep;
    /// Asks for the results with which node 0 starts this attempt. `busy` means to ask again.
    BorrowResults = "tracker.results.borrow" by FromAgent: AttemptId => Lent;
    /// Asks which of these jobs' files may go.
    Survey = "tracker.results.survey" by FromAgent: Jobs => Surveyed;
    /// Asks for these nodes' results to be deleted from this host, as far as they are spare.
    GiveUpSpares = "tracker.results.spare" by FromAgent: Nodes => Empty;
    /// Sent every few seconds while the disk under the host's results is filling, and once after that.
    ReportDisk = "tracker.results.disk" by FromAgent: DiskSpace => Empty;

    /// Has the agent send a node's files. `not_found` means that it has none.
    SendFiles = "files.send" by ToAgent: SendRequest => Empty;
    /// The size of a node's results on the host. It is null if there are none, or if the node runs there.
    Measure = "files.measure" by ToAgent: NodeId => Option<Tally>;
    /// Deletes these nodes' results, except those of a job that is on the host. The reply lists the nodes whose results are gone.
    Discard = "files.discard" by ToAgent: Nodes => Nodes;
    /// The next jobs after this one whose logs the host has.
    ListLogs = "files.logs" by ToAgent: Option<JobId> => Jobs;
}

/// Some jobs, by id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Jobs {
    pub jobs: Vec<JobId>,
}

/// Some nodes of jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Nodes {
    pub nodes: Vec<NodeId>,
}

/// What the tracker knows of the jobs of a [`Survey`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surveyed {
    /// These are unfinished, or their logs are still to be saved. Nothing of them may go.
    pub needed: Vec<JobId>,
    /// The host's copy of these nodes' results is spare.
    pub spare: Vec<NodeId>,
}

/// The two kinds of files that a job leaves on a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Results,
    /// Each unbroken run of a log is the file `<stream>/<the offset at which it begins>`.
    Logs,
}

/// The tracker's request for the files of one of a job's nodes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SendRequest {
    pub job: JobId,
    #[serde(default, skip_serializing_if = "is_absent")]
    pub node: u32,
    pub kind: FileKind,
    pub stream: StreamId,
}

/// What a host has of the node that it is to be in a later attempt of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageRequest {
    pub attempt: AttemptId,
    /// The host has a folder with results of that node.
    pub has_results: bool,
    /// The hosts on which later attempts have used that very folder. Others than this one share its disk.
    pub used_by: Vec<HostName>,
    /// The job's first attempt made that folder, on whichever host it ran.
    pub is_from_first_attempt: bool,
    /// The copy that the host has fetched since it last asked.
    pub fetched: Option<Fetched>,
}

/// A copy that a host has fetched, and holds beside the job's folders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetched {
    pub copy: String,
    /// Names the files that could not be fetched.
    pub missing: Option<String>,
}

/// The tracker's answer to a [`StageRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StageStep {
    /// Receive this copy, and then ask again.
    Fetch { stream: StreamId, copy: String },
    /// Start the attempt. The notice tells the job which results it will not find.
    Start { with: StartingFiles, notice: Option<String> },
}

/// The results with which an attempt starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StartingFiles {
    /// Whatever is in the job's folders on this host.
    Present,
    /// The copy that was fetched, which replaces the job's folders.
    Fetched,
    /// None, so the job's folders are emptied.
    Nothing,
}

/// The tracker's answer to a further node that asks for node 0's results.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lent {
    /// The stream on which they come. It is null if node 0 has none.
    pub stream: Option<StreamId>,
    /// The asking host has been node 0 before, and its folders from then are not the ones that node 0 uses now.
    pub has_old_folders: bool,
}
