//! What the mapper knows: the hardware, the queue, and who holds what.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use accelbus_bus::feed::Update;
use accelbus_protocol::{
    HostName, ProjectName, Timestamp,
    api::tracker::{Assignment, Availability, JobOutline, Work},
    fit::{Booking, Demand, Fleet},
    item::Change,
    job::{AttemptId, JobId, State},
};

/// A place in the queue: higher priority first, then the older job.
pub type Rank = (Reverse<u8>, JobId);

#[derive(Clone)]
pub struct Job {
    pub id: AttemptId,
    pub project: ProjectName,
    pub rank: Rank,
    pub array: Option<JobId>,
    pub demand: Arc<Demand>,
    pub host: Option<HostName>,
    /// The tracker would not take an assignment of it yet, so it is in no queue.
    is_held: bool,
    /// Its host is only proposed: no event has told of it yet.
    is_assumed: bool,
    /// When its time limit stops it.
    pub ends_by: Option<Timestamp>,
}

#[derive(Default)]
pub struct View {
    pub fleet: Fleet,
    pub jobs: HashMap<JobId, Job>,
    /// Queued jobs by what they need. A pass costs by the kinds of job, not by their number.
    pub queues: HashMap<Arc<Demand>, BTreeSet<Rank>>,
    pub bookings: HashMap<HostName, BTreeMap<JobId, Booking>>,
    pub availability: HashMap<HostName, Availability>,
    /// How many jobs of each array with a cap have a host.
    pub placed: HashMap<JobId, u32>,
    /// The newest job that it has heard of.
    pub newest: Option<JobId>,
    has_hardware: bool,
    has_work: bool,
}

impl View {
    /// Whether both snapshots have arrived.
    pub fn is_whole(&self) -> bool {
        self.has_hardware && self.has_work
    }

    pub fn update_hardware(&mut self, Update { records, whole, .. }: Update<Change>) {
        if whole {
            (self.fleet, self.has_hardware) = (Fleet::default(), true);
        }
        records.into_iter().for_each(|record| self.fleet.apply(record));
    }

    pub fn update_work(&mut self, Update { records, whole, .. }: Update<Work>) {
        if whole {
            let (fleet, has_hardware) = (std::mem::take(&mut self.fleet), self.has_hardware);
            *self = Self { fleet, has_hardware, has_work: true, ..Self::default() };
        }
        for record in records {
            match record {
                Work::Job(job) => self.update_job(*job),
                Work::NewArray(each) => self.update_array(*each, true),
                Work::ChangedArray(each) => self.update_array(*each, false),
                Work::Availability(news) => drop(self.availability.insert(news.host.clone(), news)),
            }
        }
    }

    /// Books a proposal, ahead of its event.
    pub fn assume(&mut self, Assignment { attempt, host, accelerators }: Assignment) {
        if let Some(job) = self.remove(attempt.job) {
            self.insert(Job { host: Some(host), is_assumed: true, ..job }, accelerators);
        }
    }

    /// Puts back in the queue those of `jobs` that are still only assumed. Says whether there were any.
    pub fn take_back(&mut self, mut jobs: Vec<JobId>) -> bool {
        jobs.retain(|id| self.jobs.get(id).is_some_and(|job| job.is_assumed));
        for &id in &jobs {
            if let Some(job) = self.remove(id) {
                self.insert(Job { host: None, is_assumed: false, ..job }, Vec::new());
            }
        }
        !jobs.is_empty()
    }

    pub fn takes_work(&self, host: &HostName) -> bool {
        self.availability.get(host).is_some_and(|host| host.online && host.sick.is_none())
            && self.fleet.host(host).is_some_and(|host| host.is_open())
    }

    /// Who holds what on `host`, lost jobs included.
    pub fn holders(&self, host: &HostName) -> impl Iterator<Item = (JobId, &Booking)> {
        let running =
            self.bookings.get(host).into_iter().flatten().map(|(id, booking)| (*id, booking));
        let withheld = self.availability.get(host).into_iter().flat_map(|host| &host.withheld);
        running.chain(withheld.map(|withheld| (withheld.attempt.job, &withheld.booking)))
    }

    fn update_job(&mut self, job: JobOutline) {
        self.remove(job.id);
        self.newest = self.newest.max(Some(job.id));
        if job.state == State::Completed {
            return;
        }
        self.insert(self.known(&job), job.accelerators.iter().map(|card| card.uuid).collect());
    }

    /// A job that the tracker has touched gets an event of its own right after its array's. So it does
    /// no harm that a snapshot does not tell the two kinds apart.
    fn update_array(&mut self, each: JobOutline, is_new: bool) {
        let Some(ids) = each.array.map(|array| array.ids()) else { return };
        let like = self.known(&each);
        self.newest = self.newest.max(Some(*ids.end()));
        for job in (ids.start().get()..=ids.end().get()).flat_map(JobId::try_from) {
            let is_waiting = |job: &Job| job.host.is_none() && job.id.attempt == 1;
            if is_new || self.jobs.get(&job).is_some_and(is_waiting) {
                self.remove(job);
                let (id, rank) = (AttemptId { job, attempt: 1 }, (like.rank.0, job));
                self.insert(Job { id, rank, ..like.clone() }, Vec::new());
            }
        }
    }

    fn known(&self, job: &JobOutline) -> Job {
        let demand = job.demand();
        let shared = self.queues.get_key_value(&demand).map(|(shared, _)| shared.clone());
        let limit = job.time_limit_ms.map(Duration::from_millis);
        Job {
            id: AttemptId { job: job.id, attempt: job.attempt },
            project: job.project.clone(),
            rank: (Reverse(job.priority), job.id),
            array: job.array.map(|array| array.id),
            demand: shared.unwrap_or_else(|| Arc::new(demand)),
            host: job.host.clone(),
            is_held: job.waits_for.is_some() || job.state != State::Queued,
            is_assumed: false,
            ends_by: job
                .started_at
                .zip(limit)
                .and_then(|(start, limit)| start.checked_add(limit).ok()),
        }
    }

    fn insert(&mut self, job: Job, accelerators: Vec<uuid::Uuid>) {
        match &job.host {
            Some(host) => {
                let booking = Booking { amounts: job.demand.amounts, accelerators };
                self.bookings.entry(host.clone()).or_default().insert(job.id.job, booking);
                if let Some((array, _)) = job.demand.cap {
                    *self.placed.entry(array).or_default() += 1;
                }
            }
            None if job.is_held => {}
            None => _ = self.queues.entry(job.demand.clone()).or_default().insert(job.rank),
        }
        self.jobs.insert(job.id.job, job);
    }

    fn remove(&mut self, id: JobId) -> Option<Job> {
        let job = self.jobs.remove(&id)?;
        if let Some(host) = &job.host {
            self.bookings.get_mut(host)?.remove(&id);
            if let Some((array, _)) = job.demand.cap
                && let Some(count @ 2..) = self.placed.remove(&array)
            {
                self.placed.insert(array, count - 1);
            }
        } else if let Some(queue) = self.queues.get_mut(&job.demand) {
            queue.remove(&job.rank);
            if queue.is_empty() {
                self.queues.remove(&job.demand);
            }
        }
        Some(job)
    }
}
