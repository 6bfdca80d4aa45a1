//! What attempts hold, by host and by card.

use std::{sync::Arc, time::Duration};

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName, ProjectName, Timestamp, allocation::Allocation, api::tracker::Withheld,
    job::AttemptId, share::Share,
};
use foldhash::HashMap;
use uuid::Uuid;

/// The end of what has no time limit.
pub const UNKNOWN: Timestamp = Timestamp::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    Firm,
    /// It gives way when it is asked to.
    Preemptible,
    /// It was lent, and is being stopped.
    Leaving,
    /// Its processes may be left, for who knows how long.
    Lost,
}

#[derive(Clone, Debug)]
pub struct TimedAllocation {
    pub attempt: AttemptId,
    pub project: Arc<ProjectName>,
    pub host: HostName,
    pub resources: Allocation,
    pub tenure: Tenure,
    /// Of the GPUs that it asked for.
    pub cards: Share,
    pub since: Timestamp,
    /// When its time limit stops it.
    pub ends_by: Option<Timestamp>,
    /// When its grace is over too, or [`UNKNOWN`].
    pub gone_by: Timestamp,
}

impl TimedAllocation {
    pub fn new(job: &super::Job, host: HostName, resources: Allocation, since: Timestamp) -> Self {
        let demand: &Demand = &job.demand;
        Self {
            attempt: job.id,
            project: job.project.clone(),
            host,
            tenure: if demand.preemptible { Tenure::Preemptible } else { Tenure::Firm },
            cards: resources.shares().take(demand.gpu_count).map(|(_, share)| share).sum(),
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
            tenure: Tenure::Lost,
            cards: Share::NONE,
            since: Timestamp::UNIX_EPOCH,
            ends_by: None,
            gone_by: UNKNOWN,
        }
    }

    /// The same allocation on a rented host, whose cards count for neither quota nor fair share.
    pub fn rented(self) -> Self {
        Self { cards: Share::NONE, ..self }
    }

    /// Once it has been told to stop.
    pub fn stopping(self, now: Timestamp, grace: Duration) -> Self {
        let gone_by = now.checked_add(grace).unwrap_or(UNKNOWN).min(self.gone_by);
        let tenure = if self.gives_way() { Tenure::Leaving } else { self.tenure };
        Self { tenure, gone_by, ends_by: Some(gone_by), ..self }
    }

    pub fn gives_way(&self) -> bool {
        matches!(self.tenure, Tenure::Preemptible | Tenure::Leaving)
    }

    /// How much of the fleet it takes, in cards. Cores count a little, so that jobs without cards
    /// take turns too.
    pub fn size(&self) -> Share {
        size(self.cards, self.resources.amounts.cpu.0)
    }
}

pub fn size(cards: Share, millicores: u64) -> Share {
    const CORES_PER_CARD: f64 = 64.0;
    let cores = Share::from(millicores.max(100) as f64 / 1000.0 / CORES_PER_CARD);
    if cards == Share::NONE { cores } else { cards }
}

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
