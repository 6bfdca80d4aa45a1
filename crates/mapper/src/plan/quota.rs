//! What is left of a project's quota during a pass, and what of that is kept for jobs that wait.

use accelbus_placement::Demand;
use accelbus_protocol::{ProjectName, Timestamp, job::JobId, share::Share};

use super::room::is_gone_by;
use crate::view::{
    View,
    holds::{Tenure, UNKNOWN},
};

pub struct Quota {
    pub whole: Share,
    pub left: Share,
    claims: Vec<Claim>,
}

struct Claim {
    job: JobId,
    start: Timestamp,
    /// What jobs that are still there at `start` may take.
    spare: Share,
}

impl Quota {
    pub fn of(view: &View, project: &ProjectName) -> Option<Self> {
        let whole = view.fleet.policy(project).most_cards()?;
        let held = view.firm.get(project).copied().unwrap_or_default();
        Some(Self { whole, left: whole - held, claims: Vec::new() })
    }

    /// What a job that starts now may take.
    pub fn allowance(&self, demand: &Demand, now: Timestamp) -> Share {
        let binding = self.claims.iter().filter(|claim| !is_gone_by(demand, now, claim.start));
        binding.map(|claim| claim.spare).fold(self.left, Share::min)
    }

    /// The first job for which so much is kept that `cards` cannot be had.
    pub fn kept_for(&self, demand: &Demand, cards: Share, now: Timestamp) -> Option<JobId> {
        let binds = |claim: &&Claim| claim.spare < cards && !is_gone_by(demand, now, claim.start);
        self.claims.iter().find(binds).map(|claim| claim.job)
    }

    pub fn take(&mut self, demand: &Demand, cards: Share, now: Timestamp) {
        self.left = self.left - cards;
        for claim in self.claims.iter_mut().filter(|claim| !is_gone_by(demand, now, claim.start)) {
            claim.spare = claim.spare - cards;
        }
    }

    pub fn claim(&mut self, job: JobId, cards: Share, start: Timestamp) {
        let open = self.claims.iter().map(|claim| claim.spare).fold(self.left, Share::min);
        self.claims.push(Claim { job, start, spare: open - cards });
    }

    pub fn starts(&self) -> impl Iterator<Item = Timestamp> {
        self.claims.iter().map(|claim| claim.start)
    }

    /// Whether a further claim would keep anything that is not kept already.
    pub fn is_open(&self) -> bool {
        self.claims.iter().all(|claim| claim.spare > Share::NONE)
    }

    /// When enough of the project's jobs are gone for `cards` to be left.
    pub fn frees_by(&self, view: &View, project: &ProjectName, cards: Share) -> Timestamp {
        let own =
            view.holds.all().filter(|it| it.tenure == Tenure::Firm && *it.project == *project);
        let mut ends: Vec<_> = own.map(|hold| (hold.gone_by, hold.cards)).collect();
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
