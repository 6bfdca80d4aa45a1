//! The right of a job that is rerun when lost to go on running.
//!
//! It is counted in time since boot, which goes on while the machine sleeps and is never set.

use std::time::Duration;

pub use accelbus_service::clock::since_boot;
use serde::{Deserialize, Serialize};

/// An attempt's permission to run, which ends unless the tracker renews it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub length: Duration,
    /// When the last report that renewed it was sent.
    pub renewed: Option<Duration>,
}

impl Lease {
    pub fn renew(&mut self, sent: Duration) {
        self.renewed = self.renewed.max(Some(sent));
    }

    /// Several renewals in a row can fail before the job is stopped.
    pub fn renew_every(self) -> Duration {
        self.length / 6
    }

    fn left(self, now: Duration) -> Duration {
        self.renewed.map_or(Duration::ZERO, |sent| (sent + self.length).saturating_sub(now))
    }

    pub fn is_worth_a_start(self, now: Duration) -> bool {
        self.left(now) > self.length / 2
    }

    /// KILL comes a little before the end, so that the processes are gone by then.
    pub fn until_kill(self, now: Duration) -> Duration {
        self.left(now).saturating_sub(Duration::from_secs(1).min(self.length / 10))
    }

    /// TERM comes the job's grace before that, or a quarter of the lease if that is less.
    pub fn until_term(self, grace: Duration, now: Duration) -> Duration {
        self.until_kill(now).saturating_sub(grace.min(self.length / 4))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_stopped_before_its_lease_ends_however_long_its_grace() {
        let seconds = Duration::from_secs;
        let mut lease = Lease { length: seconds(60), renewed: None };
        assert!(!lease.is_worth_a_start(seconds(0)));
        lease.renew(seconds(100));
        lease.renew(seconds(90));

        let now = seconds(110);
        assert_eq!(lease.until_kill(now), seconds(49));
        assert_eq!(lease.until_term(seconds(10), now), seconds(39));
        assert_eq!(lease.until_term(seconds(3600), now), seconds(34));
        assert!(lease.is_worth_a_start(now) && !lease.is_worth_a_start(seconds(130)));
    }
}
