//! Why the host does not start an attempt.

use accelbus_protocol::{api::agent::Ending, job::JobId};

/// Why the host cannot start an attempt, through no fault of the job. The tracker puts the job back in the
/// queue, and the host takes no work until it has checked itself.
///
/// `is_shortage` means that the host lacks processes, descriptors or memory, which passes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("card {card} is held by job {holder}")]
    CardHeld { card: String, holder: JobId },
    #[error("cannot write the journal: {cause}")]
    JournalFailed { cause: String, is_shortage: bool },
    #[error("cannot start a keeper: {cause}")]
    NoKeeper { cause: String, is_shortage: bool },
    #[error("a keeper died as it started")]
    KeeperDied { is_shortage: bool },
    /// The launcher or the keeper could not set the job up, and has said why.
    #[error("{message}")]
    SetupFailed { message: String, is_shortage: bool },
}

impl Refusal {
    pub fn is_shortage(&self) -> bool {
        match self {
            Self::CardHeld { .. } => false,
            Self::JournalFailed { is_shortage, .. }
            | Self::NoKeeper { is_shortage, .. }
            | Self::KeeperDied { is_shortage }
            | Self::SetupFailed { is_shortage, .. } => *is_shortage,
        }
    }

    /// The refusal in the words that the tracker is told.
    pub fn ending(&self) -> Ending {
        Ending::BadHost { message: self.to_string(), is_shortage: self.is_shortage() }
    }
}
