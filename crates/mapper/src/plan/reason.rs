//! Finds why a job is still queued after a pass. This is computed only when someone asks.

use std::borrow::Cow;

use accelbus_placement::UnschedulableReason;
use accelbus_protocol::{api::mapper::Cause, job::JobId, policy::QuotaKind};

use super::{Plan, nodes, search::Search, state::Place};
use crate::view::Queue;

/// Why a queued job was not placed. Each `usize` is the index of a host. For a job on several hosts, it is
/// one of those to which the reason applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// The job fits, but the pass reached its size limit first.
    Fits(usize),
    NeverFits(UnschedulableReason),
    /// Too few of the hosts that could hold it take work, or the home of a remote card takes none.
    HostsDown,
    /// The job's array already runs as many jobs as it allows.
    AtCap,
    OverQuota(QuotaKind),
    /// What is left of the quota is reserved for this other job.
    QuotaKept(JobId),
    /// Jobs on this host are being preempted for the job.
    Preempting(usize),
    /// The job would fit this host, but for another job's reservation.
    Reserved(usize),
    /// The job would fit this host, but for a booking.
    Booked(usize),
    /// The job would fit this host, but for its maintenance.
    Maintenance(usize),
    /// The job would fit this host, but for a process outside Accelbus.
    OutsideUse(usize),
    /// Other jobs hold what the job needs on so many hosts that too few are left.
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
            Self::OverQuota(_) => Cause::Quota,
            Self::QuotaKept(_) | Self::Reserved(_) => Cause::Reserved,
            Self::Preempting(_) => Cause::Preempting,
            Self::Booked(_) => Cause::Booked,
            Self::Maintenance(_) => Cause::Maintenance,
            Self::OutsideUse(_) => Cause::OutsideUse,
            Self::Busy => Cause::Busy,
        }
    }
}

impl Plan<'_> {
    /// The hosts that a job would get if its reason is [`WaitReason::Fits`], by rank.
    pub fn best_hosts(&self, queue: &Queue) -> Vec<usize> {
        let mut search = Search::new(&self.state, queue);
        search.allowance = self.quotas.most_cards(queue, |quota| quota.left);
        search.best().into_iter().flatten().map(|place| place.host).collect()
    }

    pub fn reason(&self, queue: &Queue, job: JobId) -> WaitReason {
        let (state, demand) = (&self.state, &*queue.demand);
        let (view, mut search) = (state.view, Search::new(state, queue));
        if let Some(&host) = self.promised_to(job).first() {
            return WaitReason::Preempting(host);
        }
        let Some(least) = search.least() else {
            return UnschedulableReason::find(&view.fleet, demand)
                .map_or(WaitReason::HostsDown, WaitReason::NeverFits);
        };
        if state.is_at_cap(demand) {
            return WaitReason::AtCap;
        }
        if let Some(quota) =
            self.quotas.of(queue).find(|it| demand.against(it.id.0, least) > it.left)
        {
            return WaitReason::OverQuota(quota.id.0);
        }
        search.allowance = self.quotas.most_cards(queue, |quota| quota.left);

        if let Some(places) = search.best() {
            let cards = places.iter().map(|place| place.cards(demand)).sum();
            let kept = self
                .quotas
                .of(queue)
                .find_map(|it| it.kept_for(demand, demand.against(it.id.0, cards), view.now));
            return kept.map_or(WaitReason::Fits(places[0].host), WaitReason::QuotaKept);
        }
        // Each step lifts one more obstacle, and blames a host on which that made the difference.
        let is_unreserved = |search: &Search, at| nodes::is_open_to(search, at, job);
        if let Some(at) = blamed_host(&search, false, &search, is_unreserved) {
            return WaitReason::Reserved(at);
        }
        let (mut unbooked, mut unlimited) = (Search::new(state, queue), Search::new(state, queue));
        (unbooked.allowance, unbooked.heeds_calendar) = (search.allowance, false);
        unlimited.heeds_calendar = false;
        let has_room = |search: &Search, at| place_on(search, at, false).is_some();
        if let Some(at) = blamed_host(&unbooked, false, &search, has_room) {
            let window = demand.runs_into(&state.host(at).machine.host, view.now);
            return window.map_or(WaitReason::Booked(at), |_| WaitReason::Maintenance(at));
        }
        if let Some(at) = blamed_host(&unbooked, true, &unbooked, has_room) {
            return WaitReason::OutsideUse(at);
        }
        // A slice takes more of a quota on a smaller card.
        let tightest = self.quotas.of(queue).find(|quota| quota.left == search.allowance);
        let tightest =
            tightest.filter(|_| blamed_host(&unlimited, true, &unbooked, has_room).is_some());
        tightest.map_or(WaitReason::Busy, |quota| WaitReason::OverQuota(quota.id.0))
    }
}

/// Whether `search` finds a host for each of the job's nodes, if there are no reservations. If so, returns
/// one of those hosts, and if possible one that the `stricter` search does not find `is_open`.
fn blamed_host<'a>(
    search: &Search<'a>,
    without_outsiders: bool,
    stricter: &Search<'a>,
    is_open: impl Fn(&Search, usize) -> bool,
) -> Option<usize> {
    let place = |search: &Search, at| place_on(search, at, without_outsiders);
    if !search.demand.spans_hosts() {
        return search.hosts().find(|&at| place(search, at).is_some());
    }
    nodes::pools(search).iter().find_map(|pool| {
        let hosts = nodes::working(search, pool);
        let places = nodes::one_each(&mut search.within(pool), hosts, place, |it| it)?;
        let stricter = stricter.within(pool);
        let closed = places.iter().find(|place| !is_open(&stricter, place.host));
        Some(closed.unwrap_or(&places[0]).host)
    })
}

/// A place for one node beside what a host has now.
fn place_on(search: &Search, at: usize, without_outsiders: bool) -> Option<Place> {
    let host = search.state.host(at);
    let (candidates, mut load) = (search.candidates(&host.machine)?, Cow::Borrowed(&host.load));
    if without_outsiders {
        load.to_mut().remove(&host.outside);
    }
    search.fits(at, &candidates, &load).then(|| search.place(at, &candidates, &load, |_| true))?
}
