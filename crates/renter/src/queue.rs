//! The unfinished jobs that asked to rent, and the hosts that need an upgrade, from the tracker's feed. It
//! does no I/O.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use accelbus_protocol::{
    HostName,
    api::tracker::{JobOutline, Work},
    job::{AttemptId, JobId, State},
};
use accelbus_service::feed::Update;

/// The renter's copy of the jobs that asked to rent.
#[derive(Default)]
pub struct Queue {
    /// An array's waiting jobs share one outline, whose id is the first's.
    jobs: HashMap<JobId, Arc<JobOutline>>,
    /// The jobs that wait only for capacity, in the order in which they are served.
    ready: BTreeSet<(Reverse<u8>, JobId)>,
    placed: BTreeSet<JobId>,
    /// The hosts whose agents are of another version than the broker.
    pub needs_upgrade: BTreeSet<HostName>,
    /// Whether the feed's snapshot has arrived.
    pub is_whole: bool,
}

impl Queue {
    /// Applies an update of the feed. Returns whether that changed anything.
    pub fn update(&mut self, Update { records, whole, .. }: Update<Work>) -> bool {
        if whole {
            *self = Self { is_whole: true, ..Self::default() };
        }
        let mut has_changed = whole;
        for record in records {
            match record {
                Work::Job(job) if job.rent_after_ms.is_some() => self.put(job.id, job.into()),
                Work::NewArray(each) if each.rent_after_ms.is_some() => {
                    self.put_array(each.into(), true)
                }
                Work::ChangedArray(each) if each.rent_after_ms.is_some() => {
                    self.put_array(each.into(), false)
                }
                Work::Availability(state) if state.needs_upgrade => {
                    self.needs_upgrade.insert(state.host);
                }
                Work::Availability(state) if self.needs_upgrade.remove(&state.host) => {}
                _ => continue,
            }
            has_changed = true;
        }
        has_changed
    }

    /// Notes a placement ahead of its event.
    pub fn assume(&mut self, AttemptId { job: id, attempt }: AttemptId, host: &HostName) {
        if let Some(job) =
            self.jobs.get(&id).filter(|job| job.attempt == attempt && job.host.is_none())
        {
            let (state, host) = (State::Assigned, Some(host.clone()));
            self.put(id, JobOutline { id, state, host, ..(**job).clone() }.into());
        }
    }

    pub fn ready(&self) -> impl Iterator<Item = (JobId, &Arc<JobOutline>)> {
        self.ready.iter().map(|(_, id)| (*id, &self.jobs[id]))
    }

    /// The jobs that have a host, rented or not.
    pub fn placed(&self) -> impl Iterator<Item = &JobOutline> {
        self.placed.iter().map(|id| &*self.jobs[id])
    }

    pub fn on(&self, host: &HostName) -> impl Iterator<Item = &JobOutline> {
        self.placed().filter(move |job| job.host.as_ref() == Some(host))
    }

    fn put_array(&mut self, each: Arc<JobOutline>, is_new: bool) {
        let Some(ids) = each.array.map(|array| array.ids()) else { return };
        for id in (ids.start().get()..=ids.end().get()).flat_map(JobId::try_from) {
            let is_untouched = |job: &Arc<JobOutline>| job.host.is_none() && job.attempt == 1;
            if is_new || self.jobs.get(&id).is_some_and(is_untouched) {
                self.put(id, each.clone());
            }
        }
    }

    fn put(&mut self, id: JobId, job: Arc<JobOutline>) {
        if let Some(old) = self.jobs.remove(&id) {
            self.ready.remove(&(Reverse(old.priority), id));
            self.placed.remove(&id);
        }
        match job.state {
            State::Completed => return,
            State::Queued if job.waits_for.is_none() => {
                _ = self.ready.insert((Reverse(job.priority), id))
            }
            _ if job.host.is_some() => _ = self.placed.insert(id),
            _ => {}
        }
        self.jobs.insert(id, job);
    }
}
