//! The tracker's database.

use std::collections::{BTreeMap, BTreeSet};

use accelbus_process_tracker::deciding::{
    Changes, HostRecord, Input, JobRecord, Loaded, Lookups, Predecessor, Standing, Template, Whom,
};
use accelbus_protocol::{
    HostName,
    api::tracker::{JobOutline, Work},
    digest::Digest,
    item::{Change, Item, Key},
    job::{Job, JobId, State},
};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Default)]
pub struct Tables {
    /// `None` for an untouched job of an array.
    jobs: BTreeMap<JobId, Option<JobRecord>>,
    by_request: BTreeMap<String, JobId>,
    templates: BTreeMap<JobId, Template>,
    standings: BTreeMap<JobId, Standing>,
    pub hosts: BTreeMap<HostName, HostRecord>,
    pub texts: BTreeMap<Digest, String>,
    inventory: BTreeMap<Key, Item>,
}

/// A record is stored as JSON, so what it does not write is gone after a restart.
pub fn read_back<T: Serialize + DeserializeOwned>(record: &T) -> T {
    let text = serde_json::to_string(record).expect("a record can be written");
    serde_json::from_str(&text).expect("what was written can be read")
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
            self.by_request.insert(template.first.request_key.clone(), template.id());
        }
        self.templates.extend(changes.templates.clone());
        self.standings.extend(changes.standings.clone());
        for (id, record) in &changes.jobs {
            if self.jobs.insert(*id, Some(record.clone())).is_none() {
                self.by_request.insert(record.request_key.clone(), *id);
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
        let records = self.jobs.values().flatten().filter(|it| it.job.state != State::Completed);
        let open = self.standings.iter().filter(|(_, it)| it.tally.state != State::Completed);
        let array = |(id, standing)| {
            let template: &Template = &self.templates[id];
            let members = self.jobs.range(template.id()..=template.last());
            let untouched = members.filter(|(_, record)| record.is_none()).map(|(id, _)| *id);
            (read_back(template), read_back(standing), untouched.collect::<BTreeSet<_>>())
        };
        Loaded {
            jobs: records.map(read_back).collect(),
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
            let JobRecord { job, request_key, .. } = &submission.record;
            if let Some(&id) = self.by_request.get(request_key) {
                lookups.receipts.insert(request_key.clone(), self.record(id).receipt());
            }
            for &id in job.after.iter().chain(&job.after_any) {
                let completed = self.job(id).filter(|job| job.outcome.is_some());
                lookups.predecessors.extend(completed.map(|job| (Whom::Job(id), job.into())));
                if let Some(template) = self.templates.get(&id) {
                    let (project, tally) =
                        (&template.first.job.project, &self.standings[&id].tally);
                    let array = Predecessor::of_array(project.clone(), template.last(), tally);
                    lookups.predecessors.insert(Whom::Array(id), array);
                }
            }
        }
        lookups
    }

    pub fn snapshot(&self) -> Vec<Work> {
        let jobs = self.unfinished().map(|id| JobOutline::from(&self.record(id).job));
        let hosts = self.hosts.values().map(|host| Work::Availability(host.availability.clone()));
        jobs.map(|job| Work::Job(job.into())).chain(hosts).collect()
    }

    pub fn has(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id)
    }

    /// Unless it is untouched.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        Some(&self.jobs.get(&id)?.as_ref()?.job)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = JobId> {
        let is_open = |id: &JobId| self.job(*id).is_none_or(|job| job.outcome.is_none());
        self.jobs.keys().copied().filter(is_open)
    }

    fn record(&self, id: JobId) -> JobRecord {
        self.jobs[&id].clone().unwrap_or_else(|| {
            let (_, template) = self.templates.range(..=id).next_back().expect("it is of an array");
            template.member(id)
        })
    }
}
