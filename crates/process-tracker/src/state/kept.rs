//! A job's record in memory. Most of a long queue comes from scripts that submit much the same job
//! again and again, so queued jobs share what they have in common.

use std::{
    collections::VecDeque,
    mem::swap,
    ops::Deref,
    sync::{Arc, LazyLock, OnceLock},
};

use accelbus_protocol::{
    Timestamp,
    digest::Digest,
    job::{JobId, State, WaitsFor},
};

use crate::record::JobRecord;

/// How many kinds of job may arrive in turns, and each still be shared.
const RECENT_SHAPES: usize = 16;

/// Reading a folded record unfolds it for good, so a pass over all jobs asks for [`Kept::shape`].
/// Both forms are boxed, since rising ids leave a tree's nodes half empty.
pub enum Kept {
    Whole(Box<JobRecord>),
    Folded(Box<Folded>),
}

pub struct Folded {
    shape: Arc<JobRecord>,
    own: Own,
    unfolded: OnceLock<Box<JobRecord>>,
}

/// What tends to differ between the jobs of one script.
#[derive(Clone)]
struct Own {
    id: JobId,
    name: Option<String>,
    command: Vec<String>,
    cwd: Option<String>,
    request_id: Option<String>,
    completion_key: Option<String>,
    submitted_at: Timestamp,
    ready_at: Option<Timestamp>,
    request_key: String,
    request: Digest,
    environment: Option<Digest>,
    script: Option<Digest>,
}

/// What a shape has in those places.
static BLANK: LazyLock<Own> = LazyLock::new(|| Own {
    id: JobId::FIRST,
    name: None,
    command: Vec::new(),
    cwd: None,
    request_id: None,
    completion_key: None,
    submitted_at: Timestamp::UNIX_EPOCH,
    ready_at: None,
    request_key: String::new(),
    request: Digest::of(""),
    environment: None,
    script: None,
});

impl Own {
    /// Trades places with the same fields of `record`.
    fn trade(mut self, record: &mut JobRecord) -> Self {
        let JobRecord { job, request_key, detail } = record;
        swap(&mut self.id, &mut job.id);
        swap(&mut self.name, &mut job.name);
        swap(&mut self.command, &mut job.command);
        swap(&mut self.cwd, &mut job.cwd);
        swap(&mut self.request_id, &mut job.request_id);
        swap(&mut self.completion_key, &mut job.completion_key);
        swap(&mut self.submitted_at, &mut job.submitted_at);
        swap(&mut self.ready_at, &mut job.ready_at);
        swap(&mut self.request_key, request_key);
        swap(&mut self.request, &mut detail.request);
        swap(&mut self.environment, &mut detail.environment);
        swap(&mut self.script, &mut detail.script);
        self
    }

    fn into_record(self, shape: &JobRecord) -> JobRecord {
        let mut record = shape.clone();
        self.trade(&mut record);
        record
    }
}

/// Those of the latest queued jobs, the last used first.
#[derive(Default)]
pub struct Shapes(VecDeque<Arc<JobRecord>>);

impl Shapes {
    pub fn keep(&mut self, mut record: JobRecord) -> Kept {
        let job = &record.job;
        // These are read again at once, or are like no other.
        if job.state != State::Queued
            || job.array.is_some()
            || job.waits_for == Some(WaitsFor::Dependencies)
        {
            return Kept::Whole(record.into());
        }
        let own = BLANK.clone().trade(&mut record);
        let known = self.0.iter().position(|shape| **shape == record);
        let shape = known.and_then(|at| self.0.remove(at)).unwrap_or_else(|| record.into());
        self.0.truncate(RECENT_SHAPES - 1);
        self.0.push_front(shape.clone());
        Kept::Folded(Folded { shape, own, unfolded: OnceLock::new() }.into())
    }
}

impl Kept {
    /// The record, but the fields of [`Own`] may be blank.
    pub fn shape(&self) -> &JobRecord {
        match self {
            Self::Whole(record) => record,
            Self::Folded(folded) => &folded.shape,
        }
    }

    pub fn into_record(self) -> JobRecord {
        match self {
            Self::Whole(record) => *record,
            Self::Folded(folded) => match folded.unfolded.into_inner() {
                Some(record) => *record,
                None => folded.own.into_record(&folded.shape),
            },
        }
    }
}

impl Deref for Kept {
    type Target = JobRecord;

    fn deref(&self) -> &JobRecord {
        match self {
            Self::Whole(record) => record,
            Self::Folded(folded) => {
                folded.unfolded.get_or_init(|| folded.own.clone().into_record(&folded.shape).into())
            }
        }
    }
}
