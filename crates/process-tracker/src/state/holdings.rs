//! What the unfinished jobs hold of accelerators: by card, and against each project's quota. And
//! how many of them each user has, and how large they are.

use std::collections::HashMap;

use accelbus_protocol::{
    ProjectName, UserName,
    job::{Job, JobId},
    share::Share,
};
use uuid::Uuid;

use crate::record::JobRecord;

#[derive(Default)]
pub struct Holdings {
    /// A remotable accelerator's holder may be on any host.
    by_card: HashMap<Uuid, Vec<(JobId, Share)>>,
    /// Without preemptible jobs, which only borrow, and those on rented cards.
    by_project: HashMap<ProjectName, Share>,
    jobs_by_user: HashMap<(ProjectName, UserName), usize>,
    bulk_by_user: HashMap<(ProjectName, UserName), usize>,
}

impl Holdings {
    pub fn add(&mut self, job: &Job) {
        for card in &job.accelerators {
            self.by_card.entry(card.uuid).or_default().push((job.id, card.held()));
        }
        self.count(job, |before, held| before + held);
        *self.jobs_by_user.entry(user_of(job)).or_default() += 1;
    }

    pub fn remove(&mut self, job: &Job) {
        for card in &job.accelerators {
            self.by_card.entry(card.uuid).or_default().retain(|(id, _)| *id != job.id);
        }
        self.count(job, |before, held| before - held);
        self.jobs_by_user.entry(user_of(job)).and_modify(|count| *count -= 1);
    }

    fn count(&mut self, job: &Job, change: fn(Share, Share) -> Share) {
        let is_rented = job.host.as_ref().is_some_and(|host| host.is_reserved_for_rentals());
        if !job.preemptible && !is_rented && !job.accelerators.is_empty() {
            let sum = self.by_project.entry(job.project.clone()).or_default();
            *sum = change(*sum, job.cards_held());
        }
    }

    /// Once when a job or an array comes into memory, and once when it leaves.
    pub fn weigh(&mut self, record: &JobRecord, change: fn(usize, usize) -> usize) {
        if let Some(bulk) = record.detail.bulk {
            let sum = self.bulk_by_user.entry(user_of(&record.job)).or_default();
            *sum = change(*sum, bulk.get());
        }
    }

    pub fn bulk_of_the_user_of(&self, job: &Job) -> usize {
        self.bulk_by_user.get(&user_of(job)).copied().unwrap_or(0)
    }

    pub fn of_card(&self, card: Uuid) -> impl Iterator<Item = (JobId, Share)> {
        self.by_card.get(&card).into_iter().flatten().copied()
    }

    /// Without the untouched jobs of arrays.
    pub fn jobs_of_the_user_of(&self, job: &Job) -> usize {
        self.jobs_by_user.get(&user_of(job)).copied().unwrap_or(0)
    }

    pub fn of_project(&self, project: &ProjectName) -> Share {
        self.by_project.get(project).copied().unwrap_or_default()
    }
}

fn user_of(job: &Job) -> (ProjectName, UserName) {
    (job.project.clone(), job.user.clone())
}
