//! Which code a job has run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resources::is_absent;

/// The state of the Git repository from which a job was submitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// The full hash of the commit that was checked out.
    pub commit: String,
    /// A tracked file differed from that commit, or a file of code was untracked. It is null if Git took too long to say.
    pub dirty: Option<bool>,
}

/// A file of code in a job's folder, as it was at the submit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CodeFile {
    /// Relative to the job's `cwd`.
    pub path: String,
    pub size: u64,
    /// When it was last written, in microseconds since 1970. It is null if that was too recent to tell a later write by.
    pub modified_us: Option<u64>,
    /// The first 16 hexadecimal digits of its SHA-256.
    pub hash: String,
}

/// What is on record of a job's code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// The Git commit of its folder when it was submitted.
    pub commit: Option<String>,
    /// The folder had changes that were not in that commit.
    pub dirty: Option<bool>,
    /// It ran a script, which `tracker.source` gives.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub has_script: bool,
    /// The code in its folder changed between its submit and the start of an attempt.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub changed: bool,
    /// The first few of the files that changed. They are left out of events, and for a caller who may not read the log.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub changed_files: Vec<String>,
}

impl Source {
    /// "3f2a9c1e07b4, with uncommitted changes"
    pub fn commit_in_words(&self) -> Option<String> {
        let state = match self.dirty {
            Some(true) => ", with uncommitted changes",
            Some(false) => "",
            None => ", perhaps with uncommitted changes",
        };
        Some(format!("{:.12}{state}", self.commit.as_ref()?))
    }

    /// A warning, if the job has not run the code that was submitted.
    pub fn change_in_words(&self) -> Option<String> {
        let files = match self.changed_files.as_slice() {
            [] => String::new(),
            files => format!(": {}", files.join(", ")),
        };
        self.changed.then(|| format!("the code changed between its submit and its start{files}"))
    }
}
