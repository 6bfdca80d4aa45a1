//! The tracker's database.

use std::collections::{BTreeMap, BTreeSet};

use accelbus_process_tracker::deciding::{
    ArrayStatus, Changes, HostRecord, Input, JobRecord, Loaded, Lookups, Predecessor, Target,
    Template, read_job, read_template, write_job, write_template,
};
use accelbus_protocol::{
    HostName,
    api::tracker::{JobOutline, Work},
    digest::Digest,
    item::{Change, Item, Key},
    job::{Job, JobId, State},
};
use serde::{Serialize, de::DeserializeOwned};

const WRITTEN: &str = "a record can be written";
const READ: &str = "what was written can be read";

#[derive(Default)]
pub struct Tables {
    /// `None` for an untouched job of an array.
    jobs: BTreeMap<JobId, Option<JobRecord>>,
    by_request: BTreeMap<String, JobId>,
    templates: BTreeMap<JobId, Template>,
    array_statuses: BTreeMap<JobId, ArrayStatus>,
    pub hosts: BTreeMap<HostName, HostRecord>,
    pub texts: BTreeMap<Digest, String>,
    inventory: BTreeMap<Key, Item>,
}

/// A record is stored as JSON, so what it does not write is gone after a restart.
pub fn read_back<T: Serialize + DeserializeOwned>(record: &T) -> T {
    let text = serde_json::to_string(record).expect(WRITTEN);
    serde_json::from_str(&text).expect(READ)
}

fn mirror<K: Ord + Clone, V: Clone>(table: &mut BTreeMap<K, V>, changes: &BTreeMap<K, Option<V>>) {
    for (key, value) in changes {
        match value {
            Some(value) => table.insert(key.clone(), value.clone()),
            None => table.remove(key),
        };
    }
}

impl Tables {
    pub fn write(&mut self, changes: &Changes) {
        for template in changes.new_arrays.iter().map(|id| &changes.templates[id]) {
            let ids = (0..template.indices.count()).map(|offset| template.id().plus(offset));
            self.jobs.extend(ids.map(|id| (id, None)));
            self.by_request.insert(template.first.receipt.key.clone(), template.id());
        }
        self.templates.extend(changes.templates.clone());
        self.array_statuses.extend(changes.array_statuses.clone());
        for (id, record) in &changes.jobs {
            if self.jobs.insert(*id, Some(record.clone())).is_none() {
                self.by_request.insert(record.receipt.key.clone(), *id);
            }
        }
        mirror(&mut self.hosts, &changes.hosts);
        mirror(&mut self.texts, &changes.texts);
        if changes.replaces_inventory {
            self.inventory.clear();
        }
        mirror(&mut self.inventory, &changes.inventory);
    }

    pub fn load(&self) -> Loaded {
        let records = self.jobs.values().flatten().filter(|it| it.state() != State::Completed);
        let open = self.array_statuses.iter().filter(|(_, it)| it.tally.state != State::Completed);
        let array = |(id, status)| {
            let template: &Template = &self.templates[id];
            let members = self.jobs.range(template.id()..=template.last());
            let untouched = members.filter(|(_, record)| record.is_none()).map(|(id, _)| *id);
            (
                read_template(&write_template(template).expect(WRITTEN)).expect(READ),
                read_back(status),
                untouched.collect::<BTreeSet<_>>(),
            )
        };
        Loaded {
            jobs: records
                .map(|job| read_job(&write_job(job).expect(WRITTEN), "", "").expect(READ))
                .collect(),
            arrays: open.map(array).collect(),
            hosts: self.hosts.values().map(read_back).collect(),
            fleet: self.inventory.values().cloned().map(Change::Put).collect(),
            next_id: self.jobs.keys().next_back().map_or(JobId::FIRST, |id| id.next()),
            ..Loaded::default()
        }
    }

    pub fn lookups(&self, inputs: &[Input]) -> Lookups {
        let mut lookups = Lookups::default();
        for input in inputs {
            let Input::Submit(submission) = input else { continue };
            let (key, scheduling) = (&submission.job.receipt.key, &submission.job.spec.scheduling);
            if let Some(&id) = self.by_request.get(key) {
                lookups.repeats.insert(key.clone(), self.record(id));
            }
            for &id in scheduling.predecessor_ids() {
                if let Some(Some(job)) = self.jobs.get(&id)
                    && job.outcome().is_some()
                {
                    lookups.predecessors.insert(Target::Job(id), Predecessor::of_job(job));
                }
                if let Some(template) = self.templates.get(&id) {
                    let (project, tally) =
                        (&template.first.owner.project, &self.array_statuses[&id].tally);
                    let array = Predecessor::of_array(project.clone(), template.last(), tally);
                    lookups.predecessors.insert(Target::Array(id), array);
                }
            }
        }
        lookups
    }

    pub fn snapshot(&self) -> Vec<Work> {
        let jobs = self.unfinished().map(|id| JobOutline::from(&self.record(id).view()));
        let hosts = self.hosts.values().map(|host| Work::Availability(host.availability.clone()));
        jobs.map(|job| Work::Job(job.into())).chain(hosts).collect()
    }

    pub fn has(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id)
    }

    /// Unless it is untouched.
    pub fn job(&self, id: JobId) -> Option<Job> {
        Some(self.jobs.get(&id)?.as_ref()?.view())
    }

    pub fn unfinished(&self) -> impl Iterator<Item = JobId> {
        let open = self
            .jobs
            .iter()
            .filter(|(_, job)| job.as_ref().is_none_or(|job| job.outcome().is_none()));
        open.map(|(id, _)| *id)
    }

    fn record(&self, id: JobId) -> JobRecord {
        self.jobs[&id].clone().unwrap_or_else(|| {
            let (_, template) = self.templates.range(..=id).next_back().expect("it is of an array");
            template.member(id)
        })
    }
}
