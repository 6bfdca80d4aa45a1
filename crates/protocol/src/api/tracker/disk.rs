//! How much room the disk under a service's database has.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Empty, operation::operations, phrase::bytes};

const MOST_MARGIN_BYTES: u64 = 256 << 20;

operations! {
    /// Whether the disk that holds the jobs' records is full.
    GetDisk = "tracker.disk" by Members: Empty => DiskStatus;
}

/// The state of the disk that holds the jobs' records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskStatus {
    /// While it is, uploads are refused, and records are written to the reserve for as long as that lasts.
    pub full: bool,
    /// Null for PostgreSQL, whose disk is known to be full only when it refuses a write.
    pub space: Option<DiskSpace>,
    /// The space that is set aside for the records. It is not counted as free.
    pub reserve_bytes: u64,
}

/// A disk's size, and how much of it is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskSpace {
    pub free_bytes: u64,
    pub size_bytes: u64,
}

impl DiskSpace {
    /// A disk counts as full once less than a margin is free: 256 MB, or a sixteenth of a small disk.
    pub fn is_full(self) -> bool {
        !self.has_room_for(0)
    }

    /// Whether this much can be written without making it full.
    pub fn has_room_for(self, bytes: u64) -> bool {
        self.free_bytes >= self.margin().saturating_add(bytes)
    }

    /// How much can be written without making it full.
    pub fn room(self) -> u64 {
        self.free_bytes.saturating_sub(self.margin())
    }

    fn margin(self) -> u64 {
        MOST_MARGIN_BYTES.min(self.size_bytes / 16)
    }
}

impl fmt::Display for DiskSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} free", bytes(self.free_bytes), bytes(self.size_bytes))
    }
}

impl fmt::Display for DiskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reserve = bytes(self.reserve_bytes);
        match (self.full, self.space) {
            (false, Some(space)) => {
                write!(
                    f,
                    "the broker's disk has {space}, and {reserve} in reserve for the jobs' records"
                )
            }
            (false, None) => write!(f, "PostgreSQL has refused no recent write for lack of space"),
            (true, Some(space)) => write!(
                f,
                "the broker's disk is full, with {space}. Uploads are refused, and nothing can be recorded \
                 once its reserve of {reserve} is used up. Free some space there"
            ),
            (true, None) => write!(
                f,
                "the broker's disk is full: PostgreSQL refuses writes for lack of space. Free some space there"
            ),
        }
    }
}
