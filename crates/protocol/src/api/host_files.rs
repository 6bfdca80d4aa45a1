//! What the tracker and an agent say to each other about jobs' files. The files themselves go on streams.
//!
//! An agent never decides that results may go. It asks, and deletes only on the tracker's order.

use serde::{Deserialize, Serialize};

use crate::{
    Empty, HostName,
    api::tracker::{ById, DiskSpace},
    job::{AttemptId, JobId},
    operation::operations,
    results::Tally,
    stream::StreamId,
};

operations! {
    /// Opens a stream with the upload of a job that is on this host.
    FetchUpload = "tracker.upload.fetch" by FromAgent: ById => StreamId;
    /// Asks what to do so that an attempt finds the earlier ones' results. `busy` means to ask again.
    StageResults = "tracker.results.stage" by FromAgent: StageRequest => StageStep;
    /// Asks which of these jobs' files may go.
    Survey = "tracker.results.survey" by FromAgent: Jobs => Surveyed;
    /// Asks for these jobs' results to be deleted from this host, as far as they are spare.
    GiveUpSpares = "tracker.results.spare" by FromAgent: Jobs => Empty;
    /// Sent every few seconds while the disk under the host's results is filling, and once after that.
    ReportDisk = "tracker.results.disk" by FromAgent: DiskSpace => Empty;

    /// Has the agent send a job's files. `not_found` means that it has none.
    SendFiles = "files.send" by ToAgent: SendRequest => Empty;
    /// The size of a job's results on the host. It is null if there are none, or if the job runs there.
    Measure = "files.measure" by ToAgent: ById => Option<Tally>;
    /// Deletes these jobs' results, except those of a job that is on the host. The reply lists the jobs whose results are gone.
    Discard = "files.discard" by ToAgent: Jobs => Jobs;
    /// The next jobs after this one whose logs the host has.
    ListLogs = "files.logs" by ToAgent: Option<JobId> => Jobs;
}

/// Some jobs, by id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Jobs {
    pub jobs: Vec<JobId>,
}

/// What the tracker knows of the jobs of a [`Survey`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surveyed {
    /// These are unfinished, or their logs are still to be saved. Nothing of them may go.
    pub needed: Vec<JobId>,
    /// The host's copy of these jobs' results is spare.
    pub spare: Vec<JobId>,
}

/// The two kinds of files that a job leaves on a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Results,
    /// Each unbroken run of a log is the file `<stream>/<the offset at which it begins>`.
    Logs,
}

/// The tracker's request for a job's files.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SendRequest {
    pub job: JobId,
    pub kind: FileKind,
    pub stream: StreamId,
}

/// What a host has of a job, before it starts a later attempt of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageRequest {
    pub attempt: AttemptId,
    /// The host has a folder with results of the job.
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
