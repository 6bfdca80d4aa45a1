//! The allocations of attempts, indexed by host and by card.

use std::{sync::Arc, time::Duration};

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName, ProjectName, Timestamp, allocation::Allocation, api::tracker::Withheld,
    job::AttemptId, share::Share,
};
use foldhash::HashMap;
use uuid::Uuid;

/// Stands for a time that is not known, such as the end of a job without a time limit.
pub const UNKNOWN: Timestamp = Timestamp::MAX;

/// Whether, and how, an allocation can be ended for another job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    Firm,
    /// The job is stopped when another needs its place.
    Preemptible,
    /// The job is preemptible, and is being stopped.
    Leaving,
    /// The attempt is lost, and its processes may run on for an unknown time.
    Lost,
}

/// The [`Allocation`] of one node of an attempt, with its host and the times at which it begins and ends.
#[derive(Clone, Debug)]
pub struct TimedAllocation {
    pub attempt: AttemptId,
    pub project: Arc<ProjectName>,
    pub host: HostName,
    pub resources: Allocation,
    /// How many nodes the attempt has. Preempting one of them stops them all.
    pub nodes: u32,
    pub tenure: Tenure,
    /// The GPUs that count for quota and fair share.
    pub cards: Share,
    /// The cores that count for quota.
    pub cores: Share,
    pub since: Timestamp,
    /// When the time limit stops the job.
    pub ends_by: Option<Timestamp>,
    /// When the job's grace period is over too, or [`UNKNOWN`].
    pub gone_by: Timestamp,
}

impl TimedAllocation {
    pub fn new(job: &super::Job, host: HostName, resources: Allocation, since: Timestamp) -> Self {
        let demand: &Demand = &job.demand;
        Self {
            attempt: job.id,
            project: job.project.clone(),
            host,
            nodes: demand.nodes,
            tenure: if demand.preemptible { Tenure::Preemptible } else { Tenure::Firm },
            cards: resources.shares().take(demand.gpu_count).map(|(_, share)| share).sum(),
            cores: Share::cores(resources.amounts.cpu),
            resources,
            since,
            ends_by: demand.time_limit.and_then(|limit| since.checked_add(limit).ok()),
            gone_by: demand.gone_by(since).unwrap_or(UNKNOWN),
        }
    }

    pub fn lost(
        Withheld { attempt, project, booking: resources }: Withheld,
        host: HostName,
    ) -> Self {
        Self {
            attempt,
            project: Arc::new(project),
            host,
            resources,
            nodes: 1,
            tenure: Tenure::Lost,
            cards: Share::NONE,
            cores: Share::NONE,
            since: Timestamp::UNIX_EPOCH,
            ends_by: None,
            gone_by: UNKNOWN,
        }
    }

    /// The same allocation on a rented host, whose cards and cores count for neither quota nor fair share.
    pub fn rented(self) -> Self {
        Self { cards: Share::NONE, cores: Share::NONE, ..self }
    }

    /// The same allocation after its job has been told to stop.
    pub fn stopping(self, now: Timestamp, grace: Duration) -> Self {
        let gone_by = now.checked_add(grace).unwrap_or(UNKNOWN).min(self.gone_by);
        let tenure = if self.is_preemptible() { Tenure::Leaving } else { self.tenure };
        Self { tenure, gone_by, ends_by: Some(gone_by), ..self }
    }

    pub fn is_preemptible(&self) -> bool {
        matches!(self.tenure, Tenure::Preemptible | Tenure::Leaving)
    }

    /// What fair share charges, in cards. A job without GPUs is charged one card for every 64 cores.
    pub fn size(&self) -> Share {
        size(self.cards, self.resources.amounts.cpu.0)
    }
}

pub fn size(cards: Share, millicores: u64) -> Share {
    const CORES_PER_CARD: f64 = 64.0;
    let cores = Share::from(millicores.max(100) as f64 / 1000.0 / CORES_PER_CARD);
    if cards == Share::NONE { cores } else { cards }
}

/// All allocations that the mapper knows of.
#[derive(Clone, Default)]
pub struct Allocations {
    by_host: HashMap<HostName, Vec<Arc<TimedAllocation>>>,
    /// A remotable card may be held from any host.
    by_card: HashMap<Uuid, Vec<Arc<TimedAllocation>>>,
}

impl Allocations {
    pub fn add(&mut self, allocation: &Arc<TimedAllocation>) {
        self.by_host.entry(allocation.host.clone()).or_default().push(allocation.clone());
        for &card in &allocation.resources.accelerators {
            self.by_card.entry(card).or_default().push(allocation.clone());
        }
    }

    pub fn remove(&mut self, allocation: &Arc<TimedAllocation>) {
        let drop_from = |all: &mut Vec<Arc<TimedAllocation>>| {
            all.retain(|other| !Arc::ptr_eq(other, allocation))
        };
        self.by_host.get_mut(&allocation.host).map(drop_from);
        for card in &allocation.resources.accelerators {
            self.by_card.get_mut(card).map(drop_from);
        }
    }

    pub fn on_host(&self, host: &HostName) -> &[Arc<TimedAllocation>] {
        self.by_host.get(host).map_or(&[], Vec::as_slice)
    }

    pub fn on_card(&self, card: Uuid) -> &[Arc<TimedAllocation>] {
        self.by_card.get(&card).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<TimedAllocation>> {
        self.by_host.values().flatten()
    }
}
