//! Tracks the quotas of projects and users during a pass.

use accelbus_placement::Demand;
use accelbus_protocol::{Timestamp, job::JobId, policy::QuotaKind, share::Share};
use foldhash::HashMap;

use super::state::is_gone_by;
use crate::view::{
    Queue, QuotaId, View,
    allocations::{Tenure, TimedAllocation, UNKNOWN},
};

/// The quotas that a pass has come across.
#[derive(Default)]
pub struct Quotas(HashMap<QuotaId, Quota>);

impl Quotas {
    /// Makes sure that it has the quotas of the queue's project and user.
    pub fn open(&mut self, view: &View, queue: &Queue) {
        let policy = view.fleet.policy(&queue.project);
        for kind in QuotaKind::ALL {
            let Some(whole) = policy.limit(kind) else { continue };
            let id = QuotaId::of(kind, queue.owner);
            let left = whole - view.firm.get(&id).copied().unwrap_or_default();
            self.0.entry(id).or_insert(Quota { id, whole, left, reservations: Vec::new() });
        }
    }

    /// The quotas that the queue's jobs count against.
    pub fn of<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Quota> {
        let ids = (!self.0.is_empty()).then(|| ids_of(queue));
        ids.into_iter().flatten().filter_map(|id| self.0.get(&id))
    }

    pub fn get_mut(&mut self, id: QuotaId) -> Option<&mut Quota> {
        self.0.get_mut(&id)
    }

    /// Calls `change` for each quota of the queue, with what a job that has these `cards` takes of it.
    pub fn change(&mut self, queue: &Queue, cards: Share, change: impl Fn(&mut Quota, Share)) {
        for id in ids_of(queue) {
            if let Some(quota) = self.0.get_mut(&id) {
                change(quota, queue.demand.against(id.0, cards));
            }
        }
    }

    /// The most cards that a job of the queue may take, if `amount` says how much of each quota it may take.
    pub fn most_cards(&self, queue: &Queue, amount: impl Fn(&Quota) -> Share) -> Share {
        let of_cards = self.of(queue).filter(|quota| quota.id.0 != QuotaKind::ProjectCores);
        of_cards.map(amount).min().unwrap_or(UNLIMITED)
    }

    pub fn starts(&self) -> impl Iterator<Item = Timestamp> {
        self.0.values().flat_map(|quota| &quota.reservations).map(|reservation| reservation.start)
    }
}

/// More cards than any job asks for.
pub const UNLIMITED: Share = Share::cards(u16::MAX as usize);

fn ids_of(queue: &Queue) -> impl Iterator<Item = QuotaId> {
    let cards = Share::cards(queue.demand.gpu_count);
    let counts = move |kind: &QuotaKind| queue.demand.against(*kind, cards) > Share::NONE;
    QuotaKind::ALL.into_iter().filter(counts).map(|kind| QuotaId::of(kind, queue.owner))
}

impl QuotaId {
    /// How much of this quota an allocation takes.
    pub fn taken_by(self, allocation: &TimedAllocation, view: &View) -> Share {
        let job = view.jobs.get(&allocation.attempt.job);
        let is_its = job.is_some_and(|job| Self::of(self.0, job.owner) == self);
        match is_its && allocation.tenure == Tenure::Firm {
            true => self.0.counted(allocation.cards, allocation.cores),
            false => Share::NONE,
        }
    }
}

/// A quota's size, what is left of it, and what is reserved for waiting jobs.
pub struct Quota {
    pub id: QuotaId,
    pub whole: Share,
    pub left: Share,
    reservations: Vec<QuotaReservation>,
}

struct QuotaReservation {
    job: JobId,
    start: Timestamp,
    /// How much is left for jobs that would still be running at `start`.
    spare: Share,
}

impl QuotaReservation {
    /// Whether a job that starts now could still be running at `start`.
    fn binds(&self, demand: &Demand, now: Timestamp) -> bool {
        !is_gone_by(demand, now, self.start)
    }
}

impl Quota {
    /// How much of the quota a job that starts now may take.
    pub fn allowance(&self, demand: &Demand, now: Timestamp) -> Share {
        let binding = self.reservations.iter().filter(|it| it.binds(demand, now));
        binding.map(|reservation| reservation.spare).fold(self.left, Share::min)
    }

    /// The first job whose reservation leaves less than `amount` for a job of this demand.
    pub fn kept_for(&self, demand: &Demand, amount: Share, now: Timestamp) -> Option<JobId> {
        let mut binding = self.reservations.iter().filter(|it| it.binds(demand, now));
        binding.find(|reservation| reservation.spare < amount).map(|reservation| reservation.job)
    }

    pub fn take(&mut self, demand: &Demand, amount: Share, now: Timestamp) {
        self.left = self.left - amount;
        for reservation in self.reservations.iter_mut().filter(|it| it.binds(demand, now)) {
            reservation.spare = reservation.spare - amount;
        }
    }

    pub fn reservation(&mut self, job: JobId, amount: Share, start: Timestamp) {
        let open = self.reservations.iter().map(|it| it.spare).fold(self.left, Share::min);
        self.reservations.push(QuotaReservation { job, start, spare: open - amount });
    }

    /// Whether any quota is left for a further reservation.
    pub fn is_open(&self) -> bool {
        self.reservations.iter().all(|reservation| reservation.spare > Share::NONE)
    }

    /// When enough of its jobs are gone for `amount` to be left.
    pub fn frees_by(&self, view: &View, amount: Share) -> Timestamp {
        let ends = view.allocations.all().map(|it| (it.gone_by, self.id.taken_by(it, view)));
        let mut ends: Vec<_> = ends.filter(|(_, taken)| *taken > Share::NONE).collect();
        ends.sort();
        let over = ends.iter().map(|(_, amount)| *amount).sum::<Share>() - self.whole;
        let mut short = amount + over - self.left;
        let enough = ends.into_iter().find(|&(_, held)| {
            short = short - held;
            short == Share::NONE
        });
        enough.map_or(UNKNOWN, |(end, _)| end)
    }
}
