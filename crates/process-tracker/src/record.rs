//! What the tracker stores of a job, an array and a host, beyond what it shows.

use std::{collections::BTreeSet, num::NonZeroUsize};

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName, ProjectName, Timestamp,
    allocation::Allocation,
    api::{
        agent::{Claimant, Offsets, Tails},
        tracker::{Availability, JobOutline, Property, Submitted},
    },
    array::{Array, Failure, Membership, Tally},
    digest::Digest,
    indices::Indices,
    job::{AttemptId, EndCause, Job, JobId, Outcome, State},
    origin::{FolderIdentity, Ulimits},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Job,
    /// Stands for the caller and its `request_id`.
    pub request_key: String,
    pub detail: Detail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    /// Of the submit's body, to tell a repeat from a conflict.
    pub request: Digest,
    pub warnings: Vec<String>,
    pub environment: Option<Digest>,
    pub script: Option<Digest>,
    pub keep_env: Vec<String>,
    pub keep_cwd: bool,
    /// The host's [`HostRecord::incarnation`] when this attempt was assigned.
    pub incarnation: u64,
    /// Of the last attempt that started, if it was seen to end.
    pub tails: Option<Tails>,
    /// Of the earlier attempts that started.
    #[serde(default)]
    pub logs: Vec<ClosedLog>,
    /// The submitter is to get every byte of the logs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_reader: bool,
    #[serde(default)]
    pub limit: Limit,
    /// The report of progress from which this attempt's pace is measured.
    pub pace_from: Option<(u64, Timestamp)>,
    /// What it counts towards the size of its user's unfinished jobs, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bulk: Option<NonZeroUsize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Box<Conditions>>,
}

/// The conditions under which a job was submitted, as far as they are to hold for the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub umask: Option<u32>,
    pub ulimits: Ulimits,
    /// Its `submit_host` turned out to be neither a host nor in the hosts' folder.
    pub is_from_laptop: bool,
    /// What its `cwd` must be on another machine than the one that it came from.
    pub folder: Option<FolderIdentity>,
    /// A host that has that folder. The job falls back on it if another host turns out to lack the folder.
    pub folder_host: Option<HostName>,
}

/// What can be done about the time limit of an attempt that has a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// Its keeper may be of the first release, which would ignore a new one.
    #[default]
    Fixed,
    Changeable,
    Changed,
}

/// Where an attempt's share of the job's logs is, and where it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClosedLog {
    pub attempt: u32,
    pub host: HostName,
    pub ends: Offsets,
    /// Nobody saw it end, so `ends` is only far enough out to leave room for all that it wrote.
    pub is_guess: bool,
}

/// What a repeated submit is answered from.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub request: Digest,
    pub answer: Submitted,
}

impl JobRecord {
    pub fn booking(&self) -> Allocation {
        let accelerators = self.job.accelerators.iter().map(|card| card.uuid).collect();
        let share = self.job.accelerators.first().and_then(|card| card.share);
        Allocation { amounts: Demand::of(&self.job).amounts, accelerators, share }
    }

    pub fn receipt(&self) -> Receipt {
        let count = self.job.array.map_or(1, |array| array.count);
        let answer = Submitted { id: self.job.id, count, warnings: self.detail.warnings.clone() };
        Receipt { request: self.detail.request.clone(), answer }
    }

    /// Its environment and its script, which are stored apart and only while they are needed.
    pub fn texts(&self) -> impl Iterator<Item = &Digest> {
        self.detail.environment.iter().chain(&self.detail.script)
    }

    /// Where the logs of its present attempt begin.
    pub fn log_offsets(&self) -> Offsets {
        self.detail.logs.last().map(|log| log.ends).unwrap_or_default()
    }

    /// The log of its present attempt, once that is over. `None` if it never started.
    pub fn closed_log(&self) -> Option<ClosedLog> {
        const ROOM: u64 = 1 << 44;
        let host = self.job.host.clone().filter(|_| self.job.started_at.is_some())?;
        let Offsets { stdout, stderr } = self.log_offsets();
        let ends = self.detail.tails.as_ref().map(Tails::ends);
        Some(ClosedLog {
            attempt: self.job.attempt,
            host,
            ends: ends.unwrap_or(Offsets {
                stdout: stdout.saturating_add(ROOM),
                stderr: stderr.saturating_add(ROOM),
            }),
            is_guess: ends.is_none(),
        })
    }
}

/// A job of an array has no record of its own until something happens to it alone. Till then it is
/// made from this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// As the array's first job would be, untouched.
    pub first: JobRecord,
    pub indices: Indices,
}

impl Template {
    pub fn id(&self) -> JobId {
        self.first.job.id
    }

    pub fn last(&self) -> JobId {
        self.id().plus(self.indices.count() - 1)
    }

    pub fn member(&self, id: JobId) -> JobRecord {
        let mut record = self.first.clone();
        if id != self.id() {
            let index = self.indices.at(id.get() - self.id().get()).unwrap_or_default();
            record.job.array = record.job.array.map(|array| Membership { index, ..array });
            (record.job.id, record.request_key) = (id, id.to_string());
        }
        record
    }

    pub fn array(&self, Standing { tally, doom }: Standing) -> Array {
        let job = &self.first.job;
        let state = if doom.is_some() { State::Stopping } else { job.state };
        Array {
            id: job.id,
            count: self.indices.count(),
            indices: self.indices.clone(),
            project: job.project.clone(),
            user: job.user.clone(),
            name: job.name.clone(),
            command: job.command.clone(),
            request_id: job.request_id.clone(),
            completion_key: job.completion_key.clone(),
            submitted_at: job.submitted_at,
            tally,
            each_job: Box::new(JobOutline { state, ..job.into() }),
        }
    }
}

/// What changes of an array with each of its jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub tally: Tally,
    /// How its untouched jobs are to end. There may be too many for one commit.
    pub doom: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub cause: EndCause,
    pub message: String,
}

/// A job or an array, as a job that comes after it sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Predecessor {
    pub project: ProjectName,
    /// Its own id, or that of its last job.
    pub last: JobId,
    pub is_complete: bool,
    pub failure: Option<Failure>,
}

impl From<&Job> for Predecessor {
    fn from(job: &Job) -> Self {
        let outcome = job.outcome.filter(|outcome| *outcome != Outcome::Succeeded);
        let index = job.array.map(|array| array.index);
        Self {
            project: job.project.clone(),
            last: job.id,
            is_complete: job.outcome.is_some(),
            failure: outcome.map(|outcome| Failure { id: job.id, index, outcome }),
        }
    }
}

impl Predecessor {
    pub fn of_array(project: ProjectName, last: JobId, tally: &Tally) -> Self {
        Self {
            project,
            last,
            is_complete: tally.completed_at.is_some(),
            failure: tally.first_failure.clone(),
        }
    }
}

/// What stays in memory of an unfinished job's property.
#[derive(Clone, Debug, PartialEq)]
pub struct PropertyMark {
    pub version: u64,
    /// Of its name and value.
    pub size: usize,
    /// Stands for the request that set it.
    pub request_key: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PropertyRecord {
    pub property: Property,
    pub mark: PropertyMark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The agent that speaks for the host, and the token under which it does.
    pub claimant: Claimant,
    pub token: Uuid,
    /// Rises when the host passes to an agent of another lineage. That agent cannot know whether an
    /// earlier attempt was started, so it is never told to start one.
    pub incarnation: u64,
    /// The incarnation in which the machine was last started.
    pub booted_in: u64,
    /// As last published.
    pub availability: Availability,
    /// Withheld attempts whose keeper died or is another agent's. Their processes may be doing useful work, and are left
    /// alone unless the job is cancelled.
    pub spared: BTreeSet<AttemptId>,
}

impl HostRecord {
    pub fn name(&self) -> &HostName {
        &self.availability.host
    }
}
