//! Running totals over the unfinished jobs, so that no check has to go through all of them.

use std::{collections::HashMap, sync::Arc};

use accelbus_protocol::{
    Caller, ProjectName, amount::Millicores, job::JobId, policy::QuotaKind, share::Share,
};
use uuid::Uuid;

use crate::job::JobRecord;

/// What the unfinished jobs take: of each card, of each quota, and of each user's limits.
#[derive(Default)]
pub struct Totals {
    /// The holders of each card. They are not kept by host, since a remotable card's holder may be on any.
    by_card: HashMap<Uuid, Vec<(JobId, Share)>>,
    /// Cards and cores.
    by_project: HashMap<ProjectName, (Share, Share)>,
    cards_by_user: HashMap<Arc<Caller>, Share>,
    /// Without the untouched jobs of arrays.
    jobs_by_user: HashMap<Arc<Caller>, usize>,
    bytes_by_user: HashMap<Arc<Caller>, usize>,
}

impl Totals {
    pub fn add(&mut self, job: &JobRecord) {
        for card in job.open_placements().flat_map(|placement| placement.accelerators()) {
            self.by_card.entry(card.uuid).or_default().push((job.id, card.held()));
        }
        self.change_quota_use(job, |before, cards| before + cards);
        *self.jobs_by_user.entry(job.owner.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, job: &JobRecord) {
        for card in job.open_placements().flat_map(|placement| placement.accelerators()) {
            self.by_card.entry(card.uuid).or_default().retain(|(id, _)| *id != job.id);
        }
        self.change_quota_use(job, |before, cards| before - cards);
        self.jobs_by_user.entry(job.owner.clone()).and_modify(|count| *count -= 1);
    }

    /// A quota counts neither preemptible jobs, which only borrow, nor rented machines.
    fn change_quota_use(&mut self, job: &JobRecord, change: fn(Share, Share) -> Share) {
        for placement in job.open_placements() {
            if !job.spec.scheduling.preemptible && !placement.is_rented {
                let cpu = Millicores::from_cores(job.spec.resources.cpu.unwrap_or(0.0));
                let (cards, cores) = self.by_project.entry(job.owner.project.clone()).or_default();
                *cards = change(*cards, placement.gpus_held());
                *cores = change(*cores, Share::cores(cpu));
                let cards = self.cards_by_user.entry(job.owner.clone()).or_default();
                *cards = change(*cards, placement.gpus_held());
            }
        }
    }

    pub fn add_bytes(&mut self, job: &JobRecord) {
        *self.bytes_by_user.entry(job.owner.clone()).or_default() += job.spec.counted_bytes;
    }

    pub fn remove_bytes(&mut self, job: &JobRecord) {
        let sum = self.bytes_by_user.entry(job.owner.clone()).or_default();
        *sum = sum.saturating_sub(job.spec.counted_bytes);
    }

    pub fn jobs_on_card(&self, card: Uuid) -> impl Iterator<Item = (JobId, Share)> {
        self.by_card.get(&card).into_iter().flatten().copied()
    }

    /// What is taken of the quota that the jobs of `owner` count against.
    pub fn quota_use(&self, kind: QuotaKind, owner: &Caller) -> Share {
        if kind == QuotaKind::UserCards {
            return self.cards_by_user.get(owner).copied().unwrap_or_default();
        }
        let (cards, cores) = self.by_project.get(&owner.project).copied().unwrap_or_default();
        kind.counted(cards, cores)
    }

    pub fn jobs_of_user(&self, user: &Caller) -> usize {
        self.jobs_by_user.get(user).copied().unwrap_or(0)
    }

    pub fn bytes_of_user(&self, user: &Caller) -> usize {
        self.bytes_by_user.get(user).copied().unwrap_or(0)
    }
}
