//! Saves memory in a long queue. Most long queues come from scripts that submit nearly the same job many
//! times, so jobs share the parts that they have in common.

use std::{collections::VecDeque, sync::Arc};

use accelbus_protocol::{Caller, resources::Resources, tags::Tags};

use super::{Attachments, History, JobRecord, PackedProcess, Scheduling, Submitter};

/// How many recent values of each part are remembered. So many kinds of job can be interleaved and still
/// share.
const RECENT_VALUES: usize = 16;

/// The parts of the latest jobs, for the next ones to share.
#[derive(Default)]
pub struct SharedParts {
    owners: Recent<Arc<Caller>>,
    processes: Recent<PackedProcess>,
    attachments: Recent<Arc<Attachments>>,
    resources: Recent<Arc<Resources>>,
    schedulings: Recent<Arc<Scheduling>>,
    submitters: Recent<Arc<Submitter>>,
    histories: Recent<Arc<History>>,
    tags: Recent<Option<Arc<Tags>>>,
}

impl SharedParts {
    /// Replaces each part of `job` with an equal one that another job has, if there is one.
    pub fn share(&mut self, job: &mut JobRecord) {
        self.owners.share(&mut job.owner);
        self.processes.share(&mut job.spec.process);
        self.attachments.share(&mut job.spec.attachments);
        self.resources.share(&mut job.spec.resources);
        self.schedulings.share(&mut job.spec.scheduling);
        self.submitters.share(&mut job.spec.submitter);
        self.histories.share(&mut job.history);
        self.tags.share(&mut job.spec.tags);
    }
}

/// Values that are cheap to clone, the last used first.
struct Recent<T>(VecDeque<T>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Clone + PartialEq> Recent<T> {
    fn share(&mut self, value: &mut T) {
        let position = self.0.iter().position(|known| known == value);
        if let Some(known) = position.and_then(|position| self.0.remove(position)) {
            *value = known;
        }
        self.0.truncate(RECENT_VALUES - 1);
        self.0.push_front(value.clone());
    }
}
