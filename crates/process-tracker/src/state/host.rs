//! A host as the tracker knows it: who speaks for it, and what is booked on it.

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::{
    allocation::Allocation,
    amount::Amounts,
    api::agent::{Action, Order},
    job::JobId,
    share::Share,
};
use uuid::Uuid;

use crate::record::HostRecord;

/// The default of [`crate::Settings::host_timeout`].
pub const HOST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Host {
    pub record: HostRecord,
    /// What its unfinished jobs hold.
    pub ledger: BTreeMap<JobId, Allocation>,
    /// Its agent has listed what it holds, to this run of the tracker, and has not left since.
    pub in_touch: bool,
    pub silent_for: Duration,
    /// The number of the last report read, or 0.
    pub last_report: u64,
}

impl Host {
    pub fn new(record: HostRecord) -> Self {
        Self {
            record,
            ledger: BTreeMap::new(),
            in_touch: false,
            silent_for: Duration::ZERO,
            last_report: 0,
        }
    }

    pub fn is_online(&self, timeout: Duration) -> bool {
        self.in_touch && self.silent_for < timeout
    }

    pub fn order(&self, action: Action) -> Order {
        Order { token: self.record.token, after_report: self.last_report, action }
    }

    fn bookings(&self) -> impl Iterator<Item = &Allocation> {
        let withheld = self.record.availability.withheld.iter().map(|withheld| &withheld.booking);
        self.ledger.values().chain(withheld)
    }

    pub fn booked(&self) -> Amounts {
        self.bookings().fold(Amounts::default(), |sum, booking| sum + booking.amounts)
    }

    /// What the lost jobs of this host may still be using of it.
    pub fn withheld_of(&self, card: Uuid) -> Share {
        let withheld = self.record.availability.withheld.iter().flat_map(|it| it.booking.shares());
        withheld.filter(|(uuid, _)| *uuid == card).map(|(_, share)| share).sum()
    }
}
