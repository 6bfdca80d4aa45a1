//! Why a job that a pass has left in its queue is there. It is worked out only when someone asks.

use accelbus_placement::Misfit;
use accelbus_protocol::job::JobId;

use super::{Plan, search::Search};
use crate::view::Queue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The pass was full before it came to this job.
    Fits(usize),
    NeverFits(Misfit),
    /// Every host that could hold it is offline, sick or cordoned, or the home of a remote card is.
    HostsDown,
    /// As many of its array's jobs have a host as the array allows.
    AtCap,
    OverQuota,
    /// What is left of the quota is kept for this job.
    QuotaKept(JobId),
    /// Jobs on this site are giving way to it.
    Preempting(usize),
    /// It would fit this site, but for what is kept there for another job.
    Reserved(usize),
    /// It would fit this site, but for a booking.
    Booked(usize),
    /// It would fit this site, but for an outsider.
    OutsideUse(usize),
    /// Other jobs hold what it needs, wherever it could go.
    Busy,
}

impl Plan<'_> {
    pub fn reason(&self, queue: &Queue, job: JobId) -> Reason {
        let (room, demand) = (&self.room, &*queue.demand);
        let (view, mut search) = (room.view, Search::new(room, queue));
        if let Some(&(_, site)) = self.promised.iter().find(|(claimant, _)| *claimant == job) {
            return Reason::Preempting(site);
        }
        let Some(least) = search.least() else {
            return Misfit::find(&view.fleet, demand).map_or(Reason::HostsDown, Reason::NeverFits);
        };
        if room.is_at_cap(demand) {
            return Reason::AtCap;
        }
        if let Some(quota) = self.quota(queue) {
            if least > quota.left {
                return Reason::OverQuota;
            }
            search.allowance = quota.left;
        }

        let fitting = |search: &Search, without_outsiders: bool| {
            search.sites().find(|&at| {
                let (site, mut load) = (room.site(at), room.site(at).load.clone());
                without_outsiders.then(|| load.remove(&site.outside));
                search.menu(&site.machine).is_some_and(|menu| search.fits(at, &menu, &load))
            })
        };
        if let Some(place) = search.best() {
            let kept =
                self.quota(queue).and_then(|it| it.kept_for(demand, place.cards(demand), view.now));
            return kept.map_or(Reason::Fits(place.site), Reason::QuotaKept);
        }
        if let Some(at) = fitting(&search, false) {
            return Reason::Reserved(at);
        }
        let (mut unbooked, mut unlimited) = (Search::new(room, queue), Search::new(room, queue));
        (unbooked.allowance, unbooked.heeds_bookings) = (search.allowance, false);
        unlimited.heeds_bookings = false;
        // A slice takes more of a quota on a smaller card.
        fitting(&unbooked, false)
            .map(Reason::Booked)
            .or_else(|| fitting(&unbooked, true).map(Reason::OutsideUse))
            .or_else(|| fitting(&unlimited, true).map(|_| Reason::OverQuota))
            .unwrap_or(Reason::Busy)
    }
}
