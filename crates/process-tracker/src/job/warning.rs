//! What a submit asks for and will not get. A warning is stored as its facts, and worded in the reply.

use std::fmt;

use accelbus_protocol::{
    HostName,
    job::{JobId, WarningCode},
    phrase::quoted,
};
use serde::{Deserialize, Serialize};

/// A warning to a submitter. [`WarningCode`] says what each one means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Warning {
    /// How the variables of a rerun differ from those of its original.
    VariablesDiffer {
        changed: Vec<String>,
        missing: Vec<String>,
    },
    VariableIgnored {
        name: String,
    },
    StorageNotReserved,
    UmaskNotApplied {
        umask: u32,
    },
    OverQuota {
        /// "project vision"
        holder: String,
        /// "2 cards"
        quota: String,
    },
    /// `why` describes the fleet as it was at the submit.
    FitsNowhere {
        why: String,
    },
    FolderNotSent {
        machine: HostName,
        /// The hosts have another folder at the same path.
        is_a_copy: bool,
        /// The hosts' own folder in which the job starts, if the submitter named one.
        starts_in: Option<String>,
    },
    /// `laptop` is `None` if the variables are withheld only from rented machines.
    VariablesNotSent {
        laptop: Option<HostName>,
    },
    Skipped {
        failed: JobId,
    },
    /// The job was to run only if this one failed.
    SkippedAfterSuccess {
        succeeded: JobId,
    },
    SelectorIgnored {
        name: String,
    },
    NoModules,
    /// The job was submitted from inside the copy of this job's upload.
    GetsParentsUpload {
        parent: JobId,
    },
    DiskFilling(DiskWarning),
    /// The command or the script sets this variable, and `host` has no fence.
    SelectsOwnCards {
        variable: String,
        host: HostName,
    },
    /// Release 0.1.0 stored a warning's words alone.
    Worded(String),
}

/// What a user is told who is among those with the most results on a disk that is filling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskWarning {
    /// Says which disk it is, and how full.
    pub disk: String,
    /// The user's new jobs wait.
    pub is_nearly_full: bool,
}

impl Warning {
    pub fn code(&self) -> WarningCode {
        match self {
            Self::VariableIgnored { .. } => WarningCode::VariableIgnored,
            Self::StorageNotReserved => WarningCode::StorageNotReserved,
            Self::UmaskNotApplied { .. } => WarningCode::UmaskNotApplied,
            Self::OverQuota { .. } => WarningCode::OverQuota,
            Self::FitsNowhere { .. } => WarningCode::FitsNowhere,
            Self::FolderNotSent { .. } | Self::GetsParentsUpload { .. } => {
                WarningCode::FolderNotSent
            }
            Self::VariablesNotSent { .. } => WarningCode::VariablesNotSent,
            Self::Skipped { .. } | Self::SkippedAfterSuccess { .. } => WarningCode::Skipped,
            Self::SelectorIgnored { .. } => WarningCode::SelectorIgnored,
            Self::VariablesDiffer { .. } => WarningCode::VariablesDiffer,
            Self::NoModules => WarningCode::NoModules,
            Self::DiskFilling(_) => WarningCode::DiskFilling,
            Self::SelectsOwnCards { .. } => WarningCode::SelectsOwnCards,
            Self::Worded(_) => WarningCode::Unknown,
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::VariableIgnored { name } => {
                write!(f, "{name} is ignored: the job is told its own cards")
            }
            Self::StorageNotReserved => {
                write!(
                    f,
                    "`storage_gb` is recorded, but disk space is neither checked nor reserved"
                )
            }
            Self::UmaskNotApplied { umask } => write!(
                f,
                "Docker cannot give a container your umask. For the files that the job makes in its \
                 mounts, start its command with `umask {umask:03o}`"
            ),
            Self::OverQuota { holder, quota } => write!(
                f,
                "the job will wait: {holder} has a quota of {quota}. Ask for less, or add --preemptible",
            ),
            Self::FitsNowhere { why } => write!(f, "the job will wait: {why}"),
            Self::FolderNotSent { machine, is_a_copy, starts_in } => {
                write!(f, "{machine} is no host")?;
                if *is_a_copy {
                    write!(f, ", and its folder is not the one that the hosts have at that path")?;
                }
                match starts_in {
                    Some(cwd) => {
                        write!(f, ", so the job starts in the hosts' own {}", quoted(cwd))?
                    }
                    None => write!(f, ", so the job starts without your folder")?,
                }
                write!(
                    f,
                    ", and with only the variables that it names. To send your folder, use --upload; to \
                     name variables, use --env"
                )
            }
            Self::VariablesNotSent { laptop } => {
                match laptop {
                    Some(machine) => write!(f, "{machine} is no host, so")?,
                    None => write!(f, "on a rented machine,")?,
                }
                write!(
                    f,
                    " your variables are not passed on. Name those that the job needs with --env or \
                     --env-file, and add --clean-env to silence this"
                )
            }
            Self::Skipped { failed } => {
                write!(f, "it is skipped, since job {failed} has not succeeded")
            }
            Self::SkippedAfterSuccess { succeeded } => {
                write!(f, "it is skipped, since job {succeeded} has succeeded")
            }
            Self::SelectorIgnored { name } => write!(
                f,
                "the partition or constraint {} is ignored, since no host has such a label. An admin adds one \
                 with `accelbus host label`",
                quoted(name)
            ),
            Self::VariablesDiffer { changed, missing } => {
                let parts = [("lacks", missing), ("has other values for", changed)];
                let parts = parts.iter().filter(|(_, names)| !names.is_empty());
                let parts = parts.map(|(verb, names)| {
                    format!("{verb} {}", accelbus_protocol::phrase::listed(*names, "and"))
                });
                write!(
                    f,
                    "the job gets your present variables. Compared with the original, it {}; --env sets them",
                    Vec::from_iter(parts).join(", and ")
                )
            }
            Self::NoModules => write!(
                f,
                "the script calls `module`, which no host has, so those lines will load nothing. Activate an \
                 environment instead, or use --image"
            ),
            Self::GetsParentsUpload { parent } => write!(
                f,
                "the job starts in a new copy of the upload of job {parent}, without the files that job {parent} has \
                 made. To go on with those, use `accelbus requeue self` or a shared folder"
            ),
            Self::DiskFilling(DiskWarning { disk, is_nearly_full }) => {
                let when =
                    if *is_nearly_full { "until it has room" } else { "once it is nearly full" };
                write!(
                    f,
                    "{disk}, and you are among those with the most results there. Your new jobs wait \
                     {when}. `accelbus results` lists yours, and `accelbus clean` deletes them"
                )
            }
            Self::SelectsOwnCards { variable, host } => write!(
                f,
                "the job sets {variable} itself, and {host} has no fence, so it may compute on another \
                 job's card there. Remove that setting: the job is told its own cards"
            ),
            Self::Worded(text) => f.write_str(text),
        }
    }
}
