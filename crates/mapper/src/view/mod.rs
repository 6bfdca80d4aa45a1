//! What the mapper knows: the hardware, the queue, and who holds what.
//!
//! Applying an update is cheap. [`View::settle`] then recomputes the derived state once for a batch.

pub mod allocations;
pub mod fair_share;
pub mod host;
mod layout;
mod packing;
mod updates;

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use accelbus_placement::{CardKind, Demand, Fleet};
use accelbus_protocol::{
    HostName, ProjectName, Timestamp,
    allocation::Allocation,
    api::tracker::{Assignment, Availability, NodePlace, Preemption},
    job::{AttemptId, JobId, WaitsFor},
    people::Owner,
    policy::QuotaKind,
    share::Share,
};
use allocations::{Allocations, Tenure, TimedAllocation};
use fair_share::FairShareUsage;
use foldhash::HashMap;
use layout::Layout;
use packing::Packing;
use uuid::Uuid;

/// A job's order among its user's jobs: higher priority first, then the older job.
pub type Rank = (Reverse<u8>, JobId);

/// One quota: its kind, and the UUID of the project or the user that has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QuotaId(pub QuotaKind, Uuid);

impl QuotaId {
    /// The quota of this kind that the jobs of `owner` count against.
    pub fn of(kind: QuotaKind, owner: Owner) -> Self {
        Self(kind, if kind == QuotaKind::UserCards { owner.user_id } else { owner.project_id })
    }
}

/// An unfinished job, as the planner needs it.
#[derive(Clone)]
pub struct Job {
    pub id: AttemptId,
    pub project: Arc<ProjectName>,
    pub owner: Owner,
    pub rank: Rank,
    pub array: Option<JobId>,
    pub demand: Arc<Demand>,
    /// `None` until the job is placed. Then it has one allocation for each node that has not ended.
    pub placement: Option<Vec<Arc<TimedAllocation>>>,
    /// The tracker would refuse an assignment of the job, so it is in no queue.
    is_held_back: bool,
    /// What the tracker holds the job back for, by its last event.
    pub waits_for: Option<WaitsFor>,
    /// The job's placement is only proposed, and no event has confirmed it yet.
    pub is_assumed: bool,
    is_assumed_to_leave: bool,
}

impl Job {
    pub fn is_placed(&self) -> bool {
        self.placement.is_some()
    }

    pub fn allocations(&self) -> &[Arc<TimedAllocation>] {
        self.placement.as_deref().unwrap_or_default()
    }

    /// The same job with each of its allocations changed.
    fn with_allocations(self, change: impl Fn(TimedAllocation) -> TimedAllocation) -> Self {
        let changed = |allocation| Arc::new(change(Arc::unwrap_or_clone(allocation)));
        let placement = self.placement.map(|all| all.into_iter().map(changed).collect());
        Self { placement, ..self }
    }
}

/// The queued jobs of one user that have one demand.
#[derive(Clone)]
pub struct Queue {
    pub demand: Arc<Demand>,
    pub project: Arc<ProjectName>,
    pub owner: Owner,
    pub ranks: BTreeSet<Rank>,
    pub cache: QueueCache,
}

/// What the planner has computed about a queue. It is valid until the hosts change.
#[derive(Clone, Default)]
pub struct QueueCache {
    /// The indices of the hosts to which the jobs are limited, if they are.
    pub bounds: OnceLock<Option<Vec<usize>>>,
    /// The least share of cards that a job takes in all. `None` if the hosts that take work could not hold one.
    pub least: OnceLock<Option<Share>>,
    /// The pools of jobs on several hosts. They stay valid while hosts go offline and come back.
    pub pools: OnceLock<Arc<[HostPool]>>,
}

/// A [`Pool`](accelbus_placement::Pool), with its hosts as indices.
pub struct HostPool {
    pub kind: Option<CardKind>,
    pub hosts: Vec<usize>,
}

/// The decisions of one pass of the planner.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    /// Each assignment comes with each node's share of its card, if that is less than the whole.
    pub assignments: Vec<(Assignment, Vec<Option<Share>>)>,
    pub preemptions: Vec<Preemption>,
    /// The jobs that keep their turn.
    pub kept: Vec<JobId>,
}

/// The mapper's copy of the cluster, built from the inventory's and the tracker's feeds.
#[derive(Clone, Default)]
pub struct View {
    pub fleet: Fleet,
    pub jobs: HashMap<JobId, Job>,
    /// Queued jobs grouped by demand, so that a pass costs by the kinds of job and not their number.
    pub queues: HashMap<Arc<Demand>, Queue>,
    pub allocations: Allocations,
    pub layout: Layout,
    pub availability: HashMap<HostName, Availability>,
    pub fair_share: FairShareUsage,
    pub packing: Packing,
    /// How many jobs of each array with a cap have a host.
    pub placed: HashMap<JobId, u32>,
    /// What each project and user holds against each quota.
    pub firm: HashMap<QuotaId, Share>,
    /// The jobs that keep their turn until they start, in order.
    pub kept: Vec<JobId>,
    /// The newest job that the feed has announced.
    pub newest: Option<JobId>,
    /// The time of the last update.
    pub now: Timestamp,
    hosts_have_changed: bool,
    has_hardware: bool,
    has_work: bool,
}

impl View {
    /// Whether both snapshots have arrived.
    pub fn has_snapshots(&self) -> bool {
        self.has_hardware && self.has_work
    }

    /// Brings the derived state up to date. Call it before each pass of the planner.
    pub fn settle(&mut self, now: Timestamp) {
        self.now = now;
        let is_new = !self.layout.is_current;
        self.layout.refresh(&self.fleet, &self.allocations, &self.availability);
        if std::mem::take(&mut self.hosts_have_changed) || is_new {
            for queue in self.queues.values_mut() {
                let QueueCache { pools, .. } = std::mem::take(&mut queue.cache);
                if !is_new {
                    queue.cache.pools = pools;
                }
            }
            self.packing.outdate();
        }
        self.packing.refresh(&self.layout.hosts);
    }

    /// Applies a proposal ahead of the events that will confirm it.
    pub fn assume(&mut self, proposal: &Proposal) {
        for (Assignment { attempt, places }, shares) in &proposal.assignments {
            if let Some(job) = self.remove(attempt.job) {
                let allocate = |(place, &share): (&NodePlace, &Option<Share>)| {
                    let (amounts, accelerators) = (job.demand.amounts, place.accelerators.clone());
                    let resources = Allocation { amounts, accelerators, share };
                    Arc::new(TimedAllocation::new(&job, place.host.clone(), resources, self.now))
                };
                let placement = Some(places.iter().zip(shares).map(allocate).collect());
                self.insert(Job { placement, is_assumed: true, ..job });
            }
        }
        proposal.preemptions.iter().for_each(|it| self.set_leaving(it.attempt.job, true));
        self.kept.clone_from(&proposal.kept);
    }

    /// Undoes the unconfirmed proposals for `jobs`. Returns whether there were any.
    pub fn take_back(&mut self, jobs: &[JobId]) -> bool {
        let mut was_any = false;
        for &id in jobs {
            let Some(job) = self.jobs.get(&id) else { continue };
            was_any |= job.is_assumed || job.is_assumed_to_leave;
            if job.is_assumed {
                self.requeue(id, None);
            } else if job.is_assumed_to_leave {
                self.set_leaving(id, false);
            }
        }
        was_any
    }

    /// Puts a job back in the queue, with another demand if one is given.
    pub fn requeue(&mut self, id: JobId, demand: Option<Demand>) {
        if let Some(job) = self.remove(id) {
            let demand = demand.map_or(job.demand, Arc::new);
            let (is_held_back, is_assumed, is_assumed_to_leave) = (false, false, false);
            self.insert(Job {
                demand,
                placement: None,
                is_held_back,
                is_assumed,
                is_assumed_to_leave,
                ..job
            });
        }
    }

    /// Acts as if a queued job were cancelled, and submitted again as `new`.
    pub fn resubmit(&mut self, id: JobId, new: JobId, demand: Demand) {
        if let Some(job) = self.remove(id) {
            let (id, rank) = (AttemptId { job: new, attempt: 1 }, (job.rank.0, new));
            self.insert(Job { id, rank, demand: Arc::new(demand), ..job });
        }
    }

    fn set_leaving(&mut self, id: JobId, is_leaving: bool) {
        let Some(job) = self.remove(id) else { return };
        let tenure = if is_leaving { Tenure::Leaving } else { Tenure::Preemptible };
        let job = job.with_allocations(|allocation| TimedAllocation { tenure, ..allocation });
        self.insert(Job { is_assumed_to_leave: is_leaving, ..job });
    }

    pub fn takes_work(&self, host: &HostName) -> bool {
        self.layout.index_of(host).is_some_and(|host| self.layout.hosts[host].takes_work)
    }

    /// The queue that a job is in, if it is in one.
    pub fn queue_of(&self, id: JobId) -> Option<&Queue> {
        let job = self.jobs.get(&id)?;
        self.queues.get(&job.demand).filter(|queue| queue.ranks.contains(&job.rank))
    }

    fn insert(&mut self, job: Job) {
        match &job.placement {
            Some(allocations) => {
                allocations.iter().for_each(|allocation| self.allocations.add(allocation));
                self.count(&job, true);
            }
            None if job.is_held_back => {}
            None => {
                let queue = self.queues.entry(job.demand.clone()).or_insert_with(|| Queue {
                    demand: job.demand.clone(),
                    project: job.project.clone(),
                    owner: job.owner,
                    ranks: BTreeSet::new(),
                    cache: QueueCache::default(),
                });
                queue.ranks.insert(job.rank);
            }
        }
        self.jobs.insert(job.id.job, job);
    }

    pub fn remove(&mut self, id: JobId) -> Option<Job> {
        let job = self.jobs.remove(&id)?;
        if let Some(allocations) = &job.placement {
            allocations.iter().for_each(|allocation| self.allocations.remove(allocation));
            self.count(&job, false);
        } else if let Some(queue) = self.queues.get_mut(&job.demand) {
            queue.ranks.remove(&job.rank);
            if queue.ranks.is_empty() {
                self.queues.remove(&job.demand);
            }
        }
        Some(job)
    }

    /// Adds a placed job to the totals, or takes it out of them. It counts once against its array's cap.
    fn count(&mut self, job: &Job, is_new: bool) {
        let change = |sum: Share, part| if is_new { sum + part } else { sum - part };
        for allocation in job.allocations() {
            self.layout.touch(allocation);
            self.fair_share.change(job.owner, self.now, |sum| change(sum, allocation.size()));
            for kind in QuotaKind::ALL.into_iter().filter(|_| !job.demand.preemptible) {
                let firm = self.firm.entry(QuotaId::of(kind, job.owner)).or_default();
                *firm = change(*firm, kind.counted(allocation.cards, allocation.cores));
            }
        }
        if let Some((array, _)) = job.demand.cap {
            let before = self.placed.remove(&array).unwrap_or(0);
            let count = if is_new { before + 1 } else { before - 1 };
            self.placed.extend((count > 0).then_some((array, count)));
        }
    }
}
