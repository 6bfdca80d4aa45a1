//! Tracks a project's quota during a pass.

use accelbus_placement::Demand;
use accelbus_protocol::{ProjectName, Timestamp, job::JobId, share::Share};

use super::state::is_gone_by;
use crate::view::{
    View,
    allocations::{Tenure, UNKNOWN},
};

/// A project's quota: its size, what is left of it, and what is reserved for waiting jobs.
pub struct Quota {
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
    pub fn of(view: &View, project: &ProjectName) -> Option<Self> {
        let whole = view.fleet.policy(project).most_cards()?;
        let held = view.firm.get(project).copied().unwrap_or_default();
        Some(Self { whole, left: whole - held, reservations: Vec::new() })
    }

    /// How much of the quota a job that starts now may take.
    pub fn allowance(&self, demand: &Demand, now: Timestamp) -> Share {
        let binding = self.reservations.iter().filter(|it| it.binds(demand, now));
        binding.map(|reservation| reservation.spare).fold(self.left, Share::min)
    }

    /// The first job whose reservation leaves less than `cards` for a job of this demand.
    pub fn kept_for(&self, demand: &Demand, cards: Share, now: Timestamp) -> Option<JobId> {
        let mut binding = self.reservations.iter().filter(|it| it.binds(demand, now));
        binding.find(|reservation| reservation.spare < cards).map(|reservation| reservation.job)
    }

    pub fn take(&mut self, demand: &Demand, cards: Share, now: Timestamp) {
        self.left = self.left - cards;
        for reservation in self.reservations.iter_mut().filter(|it| it.binds(demand, now)) {
            reservation.spare = reservation.spare - cards;
        }
    }

    pub fn reservation(&mut self, job: JobId, cards: Share, start: Timestamp) {
        let open = self.reservations.iter().map(|it| it.spare).fold(self.left, Share::min);
        self.reservations.push(QuotaReservation { job, start, spare: open - cards });
    }

    pub fn starts(&self) -> impl Iterator<Item = Timestamp> {
        self.reservations.iter().map(|reservation| reservation.start)
    }

    /// Whether any quota is left for a further reservation.
    pub fn is_open(&self) -> bool {
        self.reservations.iter().all(|reservation| reservation.spare > Share::NONE)
    }

    /// When enough of the project's jobs are gone for `cards` to be left.
    pub fn frees_by(&self, view: &View, project: &ProjectName, cards: Share) -> Timestamp {
        let own = view
            .allocations
            .all()
            .filter(|it| it.tenure == Tenure::Firm && *it.project == *project);
        let mut ends: Vec<_> =
            own.map(|allocation| (allocation.gone_by, allocation.cards)).collect();
        ends.sort();
        let over = ends.iter().map(|(_, cards)| *cards).sum::<Share>() - self.whole;
        let mut short = cards + over - self.left;
        let enough = ends.into_iter().find(|&(_, held)| {
            short = short - held;
            short == Share::NONE
        });
        enough.map_or(UNKNOWN, |(end, _)| end)
    }
}
