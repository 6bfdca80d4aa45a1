//! Finds why a job is still queued after a pass. This is computed only when someone asks.

use accelbus_placement::UnschedulableReason;
use accelbus_protocol::{api::mapper::Cause, job::JobId};

use super::{Plan, search::Search};
use crate::view::Queue;

/// Why a queued job was not placed. Each `usize` is the index of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// The job fits, but the pass reached its size limit first.
    Fits(usize),
    NeverFits(UnschedulableReason),
    /// Every host that could hold it takes no work, or the home of a remote card takes none.
    HostsDown,
    /// The job's array already runs as many jobs as it allows.
    AtCap,
    OverQuota,
    /// What is left of the quota is reserved for this other job.
    QuotaKept(JobId),
    /// Jobs on this host are being preempted for the job.
    Preempting(usize),
    /// The job would fit this host, but for another job's reservation.
    Reserved(usize),
    /// The job would fit this host, but for a booking.
    Booked(usize),
    /// The job would fit this host, but for a process outside Accelbus.
    OutsideUse(usize),
    /// Other jobs hold what the job needs on every host that it could use.
    Busy,
}

impl WaitReason {
    /// The public code of this reason.
    pub fn cause(self) -> Cause {
        match self {
            Self::Fits(_) => Cause::Fits,
            Self::NeverFits(_) => Cause::NeverFits,
            Self::HostsDown => Cause::HostsDown,
            Self::AtCap => Cause::ArrayCap,
            Self::OverQuota => Cause::Quota,
            Self::QuotaKept(_) | Self::Reserved(_) => Cause::Reserved,
            Self::Preempting(_) => Cause::Preempting,
            Self::Booked(_) => Cause::Booked,
            Self::OutsideUse(_) => Cause::OutsideUse,
            Self::Busy => Cause::Busy,
        }
    }
}

impl Plan<'_> {
    pub fn reason(&self, queue: &Queue, job: JobId) -> WaitReason {
        let (state, demand) = (&self.state, &*queue.demand);
        let (view, mut search) = (state.view, Search::new(state, queue));
        if let Some(&(_, host)) = self.promised.iter().find(|(claimant, _)| *claimant == job) {
            return WaitReason::Preempting(host);
        }
        let Some(least) = search.least() else {
            return UnschedulableReason::find(&view.fleet, demand)
                .map_or(WaitReason::HostsDown, WaitReason::NeverFits);
        };
        if state.is_at_cap(demand) {
            return WaitReason::AtCap;
        }
        if let Some(quota) = self.quota(queue) {
            if least > quota.left {
                return WaitReason::OverQuota;
            }
            search.allowance = quota.left;
        }

        let fitting = |search: &Search, without_outsiders: bool| {
            search.hosts().find(|&at| {
                let (host, mut load) = (state.host(at), state.host(at).load.clone());
                without_outsiders.then(|| load.remove(&host.outside));
                search
                    .candidates(&host.machine)
                    .is_some_and(|candidates| search.fits(at, &candidates, &load))
            })
        };
        if let Some(place) = search.best() {
            let kept =
                self.quota(queue).and_then(|it| it.kept_for(demand, place.cards(demand), view.now));
            return kept.map_or(WaitReason::Fits(place.host), WaitReason::QuotaKept);
        }
        if let Some(at) = fitting(&search, false) {
            return WaitReason::Reserved(at);
        }
        let (mut unbooked, mut unlimited) = (Search::new(state, queue), Search::new(state, queue));
        (unbooked.allowance, unbooked.heeds_bookings) = (search.allowance, false);
        unlimited.heeds_bookings = false;
        // A slice takes more of a quota on a smaller card.
        fitting(&unbooked, false)
            .map(WaitReason::Booked)
            .or_else(|| fitting(&unbooked, true).map(WaitReason::OutsideUse))
            .or_else(|| fitting(&unlimited, true).map(|_| WaitReason::OverQuota))
            .unwrap_or(WaitReason::Busy)
    }
}
