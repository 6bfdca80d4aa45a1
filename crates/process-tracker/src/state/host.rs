//! A host as the tracker knows it: which agent speaks for it, and what is allocated on it.

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::{
    allocation::Allocation,
    amount::Amounts,
    api::agent::{Action, Activity, Order, PROTOCOL},
    job::JobId,
    share::Share,
};
use uuid::Uuid;

use crate::records::HostRecord;

/// The default of [`crate::Settings::host_timeout`].
pub const HOST_TIMEOUT: Duration = Duration::from_secs(30);

/// A host's record, with what is known of it only while the tracker runs.
pub struct Host {
    pub record: HostRecord,
    /// What each of its unfinished jobs takes of it.
    pub allocations: BTreeMap<JobId, Allocation>,
    /// Its agent has listed what it holds, to this run of the tracker, and has not left since.
    pub in_touch: bool,
    pub silent_for: Duration,
    /// The number of the last report read, or 0.
    pub last_report: u64,
    /// What its attempts were doing with their cards, by its last list.
    pub activities: Vec<Activity>,
}

impl Host {
    pub fn new(record: HostRecord) -> Self {
        Self {
            record,
            allocations: BTreeMap::new(),
            in_touch: false,
            silent_for: Duration::ZERO,
            last_report: 0,
            activities: Vec::new(),
        }
    }

    pub fn is_online(&self, timeout: Duration) -> bool {
        self.in_touch && self.silent_for < timeout
    }

    pub fn order(&self, action: Action) -> Order {
        Order { token: self.record.token, after_report: self.last_report, action }
    }

    /// Whether its agent speaks another protocol than the tracker, and so may be given no new work.
    pub fn needs_upgrade(&self) -> bool {
        self.record.claimant.protocol != PROTOCOL
    }

    /// The cores and RAM that its unfinished and lost jobs take.
    pub fn allocated(&self) -> Amounts {
        let withheld = self.record.availability.withheld.iter().map(|withheld| &withheld.booking);
        self.allocations
            .values()
            .chain(withheld)
            .fold(Amounts::default(), |sum, it| sum + it.amounts)
    }

    /// How much of `card` the lost jobs of this host may still be using.
    pub fn withheld_of(&self, card: Uuid) -> Share {
        let withheld = self.record.availability.withheld.iter().flat_map(|it| it.booking.shares());
        withheld.filter(|(uuid, _)| *uuid == card).map(|(_, share)| share).sum()
    }
}
