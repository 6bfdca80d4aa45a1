//! Why a job did not succeed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    job::JobId,
    phrase::{plain, shortened},
};

/// The one cause of a job's end, with what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub code: DiagnosisCode,
    /// The cause in words. It quotes the log only for a caller who may read the log.
    pub message: String,
    /// What to do next, with `command` if there is one.
    pub advice: String,
    /// The advice without its `command`, for showing the two apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// The command for the next try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The line of the log that shows the cause or, if none does, its last line. It is left out of events, and for a caller who may not read the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
}

impl Diagnosis {
    /// Takes out all text that comes from the job's log.
    pub fn withhold_log_text(&mut self) {
        if self.line.take().is_some() && self.code.quotes_the_log() {
            self.message = self.code.summary().into();
        }
    }
}

/// The kinds of cause. A code keeps its meaning in later releases, which may add others.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum DiagnosisCode {
    GpuOutOfMemory,
    /// It ran out of RAM.
    OutOfMemory,
    /// It ran out of shared memory, which is `/dev/shm`.
    SharedMemory,
    /// A disk is full, or its user's disk quota is used up.
    DiskFull,
    /// A module or a package of its language is not installed.
    MissingModule,
    /// A shared library is not installed.
    MissingLibrary,
    MissingProgram,
    MissingFile,
    /// The GPU driver is older than the program's build needs.
    DriverTooOld,
    /// The program's build has no code for the card's generation.
    UnsupportedCard,
    /// The program needs a GPU, and finds none.
    NoGpu,
    /// Its ranks waited too long for each other.
    CollectiveTimeout,
    CardFault,
    TimeLimit,
    /// It ended with an error that has no code of its own.
    Exception,
    /// A signal killed it, and nothing shows why.
    Signal,
    /// It exited with a status other than 0, and nothing shows why.
    Exit,
    Stalled,
    CouldNotStart,
    HostFault,
    Network,
    ResultsLost,
    Lost,
    NeverPlaced,
    Dependency,
    Idle,
    Cancelled,
    /// A code of a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

display_as_on_the_wire!(DiagnosisCode);

impl DiagnosisCode {
    /// The cause in words that hold for every job with this code.
    pub fn summary(self) -> &'static str {
        match self {
            Self::GpuOutOfMemory => "it ran out of GPU memory",
            Self::OutOfMemory => "it ran out of RAM",
            Self::SharedMemory => "it ran out of shared memory",
            Self::DiskFull => "a disk was full",
            Self::MissingModule => "a module is missing",
            Self::MissingLibrary => "a shared library is missing",
            Self::MissingProgram => "a program is missing",
            Self::MissingFile => "a file is missing",
            Self::DriverTooOld => "the GPU driver is too old for its build",
            Self::UnsupportedCard => "its build does not support the card",
            Self::NoGpu => "it found no GPU",
            Self::CollectiveTimeout => "its ranks timed out waiting for each other",
            Self::CardFault => "its card was faulty",
            Self::TimeLimit => "it reached its time limit",
            Self::Exception => "it ended with an error",
            Self::Signal => "a signal killed it",
            Self::Exit => "it exited with a failing status",
            Self::Stalled => "it stalled",
            Self::CouldNotStart => "it could not start",
            Self::HostFault => "its host could not start it",
            Self::Network => "its nodes could not reach each other",
            Self::ResultsLost => "its results could not be saved",
            Self::Lost => "nobody saw it end",
            Self::NeverPlaced => "it found no place in time",
            Self::Dependency => "a job that it came after did not end as required",
            Self::Idle => "it left its cards idle",
            Self::Cancelled => "it was cancelled",
            Self::Unknown => "its cause is one that only a later release knows",
        }
    }

    /// Whether the message names something from the log, such as the module that is missing.
    pub fn quotes_the_log(self) -> bool {
        matches!(
            self,
            Self::MissingModule
                | Self::MissingLibrary
                | Self::MissingProgram
                | Self::MissingFile
                | Self::Exception
        )
    }
}

/// What the end of a failed command's output says of the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogClue {
    pub code: DiagnosisCode,
    /// The line that shows it, without control characters, and at most [`Self::LINE_CHARS`] long.
    pub line: String,
    /// The module, library, program or file that is missing or, for an exception, its type and message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The error is one that often follows from another, such as a launcher's report that a worker has died.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_secondary: bool,
}

impl LogClue {
    pub const LINE_CHARS: usize = 300;
    pub const SUBJECT_CHARS: usize = 160;

    /// For a job that Accelbus itself has failed for want of disk space, in these words.
    pub fn of_a_full_disk(cause: &str) -> Self {
        let line = shortened(&plain(cause), Self::LINE_CHARS - "...".len());
        Self { code: DiagnosisCode::DiskFull, line, subject: None, is_secondary: false }
    }
}

/// The jobs of an array that have failed for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailureGroup {
    pub count: u32,
    /// Their indices, as in `3,17,40-44`.
    pub indices: String,
    /// The first of them.
    pub example: JobId,
    /// That job's diagnosis, with a command that runs all jobs of the group again.
    pub diagnosis: Diagnosis,
}
