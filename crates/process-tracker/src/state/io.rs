//! What goes into the state machine, and what comes out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use accelbus_placement::Fleet;
use accelbus_protocol::{
    Caller, HostName, ProjectName, SignedDuration, Timestamp,
    api::{
        agent::{Claimant, FolderRequest, Order, Receipt, Report},
        host_files::FileKind,
        tracker::{
            Assignments, Closure, JobChanges, QueuedIndices, Refusals, RentedAssignment,
            RequeueRequest, SetPropertyRequest, Submitted,
        },
    },
    audit::AuditEntry,
    digest::Digest,
    event::Draft,
    item::{Change, Item, Key},
    job::{AttemptId, AttemptUsage, JobId},
    results::Tally,
    signal::SignalName,
    tags::Tags,
};
use uuid::Uuid;

use crate::{
    job::{ArrayStatus, DiskWarning, JobRecord, Predecessor, Template},
    records::{HostRecord, PropertyMark, PropertyRecord},
    submission::{Kept, Submission},
    usage::UsageTotals,
};

/// A request to the state machine, or news for it. The first ones are [`Question`]s.
pub enum Input {
    Submit(Box<Submission>),
    Assign(Assignments),
    Report(HostReport),
    SetProperty(PropertyWrite),
    ListUploads(NeededUploads),
    ListPaces(ExpectedEnds),
    ListQueued(QueuedInArray),
    Release(ReleaseHeld),

    Cancel {
        caller: Caller,
        id: JobId,
    },
    CancelArray {
        caller: Caller,
        ids: RangeInclusive<JobId>,
    },
    Requeue {
        caller: Caller,
        request: RequeueRequest,
    },
    /// Records a signal in the audit trail. `project` is the job's.
    Signalled {
        caller: Caller,
        id: JobId,
        project: ProjectName,
        signal: SignalName,
    },
    Update {
        caller: Caller,
        target: Target,
        changes: JobChanges,
    },
    /// Records a session in the audit trail. `project` is the job's.
    Entered {
        caller: Caller,
        id: JobId,
        project: ProjectName,
        kind: String,
    },
    PlaceRented(RentedAssignment),
    CloseRented(Closure),
    /// News of saving the results of an attempt that has succeeded on a rented host.
    Saved(AttemptId, SaveOutcome),
    /// Sets or clears the message of an attempt that is placed.
    Notice(AttemptId, Option<String>),
    /// Publishes events that change no job: about files, and about refused submits.
    Announce(Vec<Draft>),
    /// All the users who have the most on a disk that is filling.
    DiskHolders(HashMap<Caller, DiskWarning>),
    /// `token` is a fresh one, to be granted.
    Claim {
        host: HostName,
        claimant: Claimant,
        token: Uuid,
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
    /// Ends more of the untouched jobs of arrays that have a pending verdict.
    Drain,
    /// Holds the jobs that must wait for a release. It is the first input of every run.
    HoldRestored,
}

/// An input that has an answer of its own type.
pub trait Question: Into<Input> {
    type Answer;

    /// Takes the answer out of the output that this question had.
    fn answer(output: Output) -> Self::Answer;
}

macro_rules! questions {
    ($($variant:ident($question:ty) => $answer:ty,)*) => {
        /// The answer to an [`Input`], under the same name.
        #[derive(Debug, PartialEq)]
        pub enum Output {
            /// The input was no question.
            Done,
            $($variant($answer),)*
        }

        $(impl From<$question> for Input {
            fn from(question: $question) -> Self {
                Self::$variant(question)
            }
        }

        impl Question for $question {
            type Answer = $answer;

            fn answer(output: Output) -> $answer {
                match output {
                    Output::$variant(answer) => answer,
                    other => unreachable!("{} was answered with {other:?}", stringify!($variant)),
                }
            }
        })*
    };
}

questions! {
    Submit(Box<Submission>) => SubmitAnswer,
    Assign(Assignments) => Refusals,
    Report(HostReport) => Receipt,
    SetProperty(PropertyWrite) => u64,
    ListUploads(NeededUploads) => HashSet<(Caller, Digest)>,
    ListPaces(ExpectedEnds) => Vec<(JobId, Timestamp)>,
    ListQueued(QueuedInArray) => QueuedIndices,
    Release(ReleaseHeld) => u64,
}

/// What became of a submit that was not refused.
#[derive(Debug, PartialEq)]
pub enum SubmitAnswer {
    Accepted(Submitted),
    /// These hosts must first look at the job's folder. The submit is then repeated with their answer.
    AskHosts {
        hosts: Vec<HostName>,
        request: Box<FolderRequest>,
    },
}

/// A report, with the host whose agent sent it.
pub struct HostReport {
    pub host: HostName,
    pub report: Report,
}

/// A request to set a property. The answer is the property's version.
pub struct PropertyWrite {
    pub caller: Caller,
    pub request: SetPropertyRequest,
    /// Stands for the request, so that a repeat is recognised.
    pub request_key: String,
}

/// How far the saving of an attempt's results has come.
#[derive(Clone, Debug, PartialEq)]
pub enum SaveOutcome {
    Whole,
    /// These files can never be saved.
    Lacking(String),
    /// It has broken off for this cause, and will be tried again. `unsaved` names what is left, if that is known.
    Interrupted {
        cause: String,
        unsaved: Option<String>,
    },
}

/// The results or the logs that an attempt has left on its host.
#[derive(Debug, PartialEq)]
pub struct LeftFiles {
    pub owner: Arc<Caller>,
    pub attempt: u32,
    /// The rank that the host had in that attempt.
    pub node: u32,
    /// `None` if nobody has counted them.
    pub tally: Option<Tally>,
    pub is_rented: bool,
}

/// Asks which uploads the unfinished jobs need.
pub struct NeededUploads;

/// Asks when the jobs that report progress expect to end.
pub struct ExpectedEnds;

/// Asks which jobs of this array are queued.
pub struct QueuedInArray(pub JobId);

/// Lets held jobs go on. The answer is their number.
pub struct ReleaseHeld(pub Caller);

/// One job, or a whole array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Job(JobId),
    Array(JobId),
}

/// What the database says of the things that a group of inputs names, and that memory may lack.
#[derive(Default)]
pub struct Lookups {
    /// By request key, the job that an earlier copy of a submit made.
    pub repeats: HashMap<String, JobRecord>,
    pub predecessors: HashMap<Target, Predecessor>,
    /// The owners of the jobs that members cancel. Cancelling a lost job, which is complete and so not in
    /// memory, ends the processes that are left of it.
    pub owners: HashMap<JobId, Caller>,
}

/// All that the state machine is made from.
pub struct Loaded {
    /// The unfinished ones that have records of their own.
    pub jobs: Vec<JobRecord>,
    /// The unfinished ones, each with its untouched jobs.
    pub arrays: Vec<(Template, ArrayStatus, BTreeSet<JobId>)>,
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

/// The attachments that an order to start a job still lacks.
#[derive(Debug, Default, PartialEq)]
pub struct Texts {
    pub environment: Option<Digest>,
    /// If set, the only variables of the environment that the job gets.
    pub only: Option<Vec<String>>,
    pub script: Option<Digest>,
    pub code_files: Option<Digest>,
}

/// All that the inputs since the last commit come to.
#[derive(Debug, Default)]
pub struct Changes {
    pub jobs: BTreeMap<JobId, JobRecord>,
    /// Each of these arrays is also in the next two.
    pub new_arrays: Vec<JobId>,
    pub templates: BTreeMap<JobId, Template>,
    pub array_statuses: BTreeMap<JobId, ArrayStatus>,
    pub properties: BTreeMap<(JobId, String), PropertyRecord>,
    /// Here and below, `None` deletes.
    pub hosts: BTreeMap<HostName, Option<HostRecord>>,
    /// Environments and scripts.
    pub texts: BTreeMap<Digest, Option<String>>,
    pub inventory: BTreeMap<Key, Option<Item>>,
    /// Of the attempts that have ended.
    pub usage: UsageTotals,
    /// What the nodes that have ended have used over time, by attempt and rank.
    pub histories: BTreeMap<(AttemptId, u32), AttemptUsage>,
    /// The first and last ids of the new jobs and arrays that have a script or variables.
    pub kept: Vec<(RangeInclusive<JobId>, Kept)>,
    pub replaces_inventory: bool,
    /// The restored jobs are held no more.
    pub releases: bool,
    /// An [`Input::Drain`] would have work to do.
    pub wants_drain: bool,
    /// What attempts that have ended have left on their hosts.
    pub left_files: BTreeMap<(JobId, HostName, FileKind), LeftFiles>,
    pub events: Vec<Draft>,
    pub audit: Vec<AuditEntry>,
    /// The first and last ids of the new jobs and arrays that have tags.
    pub tagged: Vec<(RangeInclusive<JobId>, Arc<Tags>)>,
    pub orders: Vec<Dispatch>,
}
