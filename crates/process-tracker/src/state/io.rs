//! What goes into the state machine, and what comes out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
    time::Duration,
};

use accelbus_placement::Fleet;
use accelbus_protocol::{
    Caller, HostName, SignedDuration, Timestamp,
    api::{
        agent::{self, Claimant, Order, Report},
        tracker::{
            Assignments, Closure, JobChanges, Placement, Refusals, SetPropertyRequest, Submitted,
        },
    },
    digest::Digest,
    event::Draft,
    item::{Change, Item, Key},
    job::{JobId, Stream},
};
use uuid::Uuid;

use crate::{
    record::{
        HostRecord, JobRecord, Predecessor, PropertyMark, PropertyRecord, Receipt, Standing,
        Template,
    },
    submission::Submission,
    usage::GpuTime,
};

pub enum Input {
    Submit(Box<Submission>),
    Cancel {
        caller: Caller,
        id: JobId,
    },
    CancelArray {
        caller: Caller,
        ids: RangeInclusive<JobId>,
    },
    Update {
        caller: Caller,
        whom: Whom,
        changes: JobChanges,
    },
    /// `request_key` stands for the request, so that a repeat is known.
    SetProperty {
        caller: Caller,
        request: SetPropertyRequest,
        request_key: String,
    },
    Assign(Assignments),
    PlaceRented(Placement),
    CloseRented(Closure),
    /// `token` is a fresh one, to be granted.
    Claim {
        host: HostName,
        claimant: Claimant,
        token: Uuid,
    },
    Report {
        host: HostName,
        report: Report,
    },
    /// The inventory's records: all of them if `whole`, else those that changed.
    Inventory {
        records: Vec<Change>,
        whole: bool,
    },
    /// The tracker has been able to hear agents for this much longer.
    Tick {
        listened: Duration,
    },
    /// The wall clock has been stepped by this much. Each run begins with a step of zero.
    ClockStep(SignedDuration),
    /// Ends more of the jobs of arrays that are doomed.
    Drain,
    /// Asks which uploads the unfinished jobs need.
    ListUploads,
    /// Asks when the jobs that report progress expect to end.
    ListPaces,
    /// The first input of every run.
    HoldRestored,
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Whom {
    Job(JobId),
    Array(JobId),
}

#[derive(Debug, PartialEq)]
pub enum Output {
    Done,
    Submitted(Submitted),
    /// The submit was not carried out. It is to be repeated with the hosts' answer.
    AskFirst(Box<super::FolderQuestion>),
    Assigned(Refusals),
    Reported(agent::Receipt),
    Version(u64),
    Released(u64),
    Uploads(HashSet<(Caller, Digest)>),
    Paces(Vec<(JobId, Timestamp)>),
}

/// What the database says of the things that a group of inputs names, and that memory may lack.
#[derive(Default)]
pub struct Lookups {
    /// By request key, the earlier answer for each submit that is a repeat.
    pub receipts: HashMap<String, Receipt>,
    pub predecessors: HashMap<Whom, Predecessor>,
    /// The owners of the jobs that members cancel. Cancelling a lost job, which is complete and so not in
    /// memory, ends the processes that are left of it.
    pub owners: HashMap<JobId, Caller>,
}

/// All that the state machine is made from.
pub struct Loaded {
    /// The unfinished ones that have records of their own.
    pub jobs: Vec<JobRecord>,
    /// The unfinished ones, each with its untouched jobs.
    pub arrays: Vec<(Template, Standing, BTreeSet<JobId>)>,
    pub properties: Vec<(JobId, String, PropertyMark)>,
    pub hosts: Vec<HostRecord>,
    pub fleet: Fleet,
    pub next_id: JobId,
    /// Jobs with lower ids are from a restored backup, and have not been released.
    pub held_below: Option<JobId>,
    /// Whether the database has ever been restored from a backup.
    pub was_restored: bool,
}

impl Default for Loaded {
    fn default() -> Self {
        let (jobs, arrays, properties, hosts, fleet) = Default::default();
        Self {
            jobs,
            arrays,
            properties,
            hosts,
            fleet,
            next_id: JobId::FIRST,
            held_below: None,
            was_restored: false,
        }
    }
}

/// An order, with what must still be read from the database to complete it.
#[derive(Debug, PartialEq)]
pub struct Dispatch {
    pub host: HostName,
    pub order: Order,
    pub texts: Texts,
}

#[derive(Debug, Default, PartialEq)]
pub struct Texts {
    pub environment: Option<Digest>,
    /// If set, the only variables of the environment that the job gets.
    pub only: Option<Vec<String>>,
    pub script: Option<Digest>,
}

/// All that the inputs since the last commit come to.
#[derive(Debug, Default)]
pub struct Changes {
    pub jobs: BTreeMap<JobId, JobRecord>,
    /// Each of these arrays is also in the next two.
    pub new_arrays: Vec<JobId>,
    pub templates: BTreeMap<JobId, Template>,
    pub standings: BTreeMap<JobId, Standing>,
    pub properties: BTreeMap<(JobId, String), PropertyRecord>,
    /// Here and below, `None` deletes.
    pub hosts: BTreeMap<HostName, Option<HostRecord>>,
    /// Environments and scripts.
    pub texts: BTreeMap<Digest, Option<String>>,
    pub inventory: BTreeMap<Key, Option<Item>>,
    /// Of the attempts that have ended.
    pub gpu_time: GpuTime,
    pub replaces_inventory: bool,
    /// The restored jobs are held no more.
    pub releases: bool,
    /// An [`Input::Drain`] would have work to do.
    pub wants_drain: bool,
    /// Each with its first offset, and the rented host that has it.
    pub logs_to_save: Vec<(JobId, Stream, u64, HostName)>,
    pub events: Vec<Draft>,
    pub orders: Vec<Dispatch>,
}
