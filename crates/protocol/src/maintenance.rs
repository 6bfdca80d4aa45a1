//! Spans of time in which a host is to run no jobs.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Timestamp, contract::Time};

/// A window that an admin has planned for work on a host. No job starts there that might run into it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Maintenance {
    #[schemars(with = "Time")]
    pub starts_at: Timestamp,
    #[schemars(with = "Time")]
    pub ends_at: Timestamp,
    /// Why, in the admin's words.
    pub reason: Option<String>,
}

impl Maintenance {
    /// `until` is `None` for a span with no end.
    pub fn overlaps(&self, from: Timestamp, until: Option<Timestamp>) -> bool {
        from < self.ends_at && until.is_none_or(|until| until > self.starts_at)
    }
}

/// "maintenance from 2027-01-05 08:00 to 2027-01-05 12:00 UTC (new driver)"
impl fmt::Display for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [self.starts_at, self.ends_at].map(|time| time.strftime("%F %R"));
        write!(f, "maintenance from {from} to {to} UTC")?;
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}
