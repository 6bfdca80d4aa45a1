//! What the tracker and an agent say to each other.
//!
//! The agent sends numbered [`Report`]s, one at a time, and repeats their content until one is
//! answered. The tracker sends [`Order`]s and expects no answer: whatever is lost is sent again when
//! the agent next lists what it holds.
//!
//! Both sides speak one numbered protocol, and nothing negotiates. An agent of another version gets no
//! new work. The messages that keep its running jobs safe still reach it, so they change only by
//! adding: the claim, the report with its receipt, and every order but [`Action::Start`]. The same holds
//! for the request with which a rented machine fetches the broker's binary.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::{
    Caller, Empty, HostName, Timestamp,
    amount::{Mebibytes, Millicores},
    api::{
        gathering::{NodeFacts, Peers, Readiness},
        tracker::{ById, Destination, LogOrder, LogPosition, Outsider},
    },
    array::Membership,
    diagnosis::LogClue,
    job::{
        AttemptId, GivenAccelerator, JobId, ProcessSpec, StartError, Stream, Usage, UsageHistory,
    },
    operation::operations,
    origin::FolderIdentity,
    port::Port,
    results::Tally,
    signal::SignalName,
    stream::StreamId,
};

/// The number of the protocol between the broker and its agents. It rises in every release that changes
/// what a [`Start`] holds or means, since an agent would silently ignore a part that it does not know.
pub const PROTOCOL: u32 = 1;

/// How long an agent may hold a permit. See [`Start::follows`].
pub const PERMIT_LIFETIME: Duration = Duration::from_secs(2);

operations! {
    /// An agent asks to speak for its host.
    Claim = "tracker.claim" by FromAgent: Claimant => Grant;
    /// `conflict` means that another agent has the host, and `not_found` that it must claim again.
    SendReport = "tracker.report" by FromAgent: Report => Receipt;
    /// A job's own request, which came through its socket.
    Relay = "tracker.relay" by FromAgent: Relayed => Value;

    SendOrder = "order" by ToAgent: Order => Empty;
    /// Only the agent that holds the host listens.
    Ping = "ping" by ToAgent: Empty => Claimant;
    ReadLog = "log" by ToAgent: LogRequest => LogBytes;
    /// Its last mark is where the host's logs of the job end.
    ReadLogOrder = "log.order" by ToAgent: ById => LogOrder;
    /// It is not answered, since the reader repeats it every few seconds.
    NoteLogPosition = "log.acknowledge" by ToAgent: LogPosition => Empty;
    /// Looks at a folder under a user's account. The answer is null if the host has no such folder.
    IdentifyFolder = "folder" by ToAgent: FolderRequest => Option<FolderIdentity>;
    /// Has the agent open its end of a session that the tracker has authorised.
    Enter = "enter" by ToAgent: EnterRequest => SessionStart;
}

/// An agent that asks to speak for a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claimant {
    /// The same for two agents only if the later reads the very journal of the earlier, in the same
    /// boot. Only then is an attempt that the journal lacks known never to have started.
    pub lineage: String,
    /// Differs after every start of the machine.
    pub boot: String,
    /// For a message: "process 812 on gpu-1".
    pub description: String,
    /// The agent's [`PROTOCOL`]. Release 0.1.0 sends none, which counts as 0.
    #[serde(default)]
    pub protocol: u32,
}

/// The answer to a claim. The agent sends its token with every report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub token: Uuid,
    /// The broker's [`PROTOCOL`]. Release 0.1.0 sends none, which counts as 0.
    #[serde(default)]
    pub protocol: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<Deployment>,
}

/// The records within which job ids are unique. It stays the same across a backup and a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub id: Uuid,
    /// It began under release 0.1.0, whose agents did not note which deployment their files are from.
    pub is_upgraded: bool,
}

/// What an agent tells the tracker about its host and its attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub token: Uuid,
    /// Rises with every report under one token, repeats included.
    pub number: u64,
    pub attempts: Vec<Progress>,
    /// The permits that the agent gives back. It has not used them, and will take none for these attempts from an
    /// order that the tracker gave before it read this report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub returned: Vec<AttemptId>,
    /// Every attempt that the agent holds. Sent on connecting and every few seconds.
    pub holding: Option<Vec<AttemptId>>,
    /// What the host's check of itself found wrong.
    pub sick: Option<String>,
    /// The agent is stopping. Its jobs go on.
    pub leaving: bool,
    /// Sent with `holding`.
    pub watch: Watch,
}

/// What the last look at the host's cards has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub outsiders: Vec<Outsider>,
    /// Of the running attempts whose cards could be read.
    pub attempts: Vec<Activity>,
}

/// What a running attempt does with its cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub id: AttemptId,
    /// For how long all of its cards have been idle. `None` if one is at work.
    pub idle_ms: Option<u64>,
    /// What its processes use of their memory.
    pub memory: Mebibytes,
    /// For how long nobody has been connected to it, which is 0 during a session. `None` if nobody ever was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unattended_ms: Option<u64>,
}

/// The tracker's answer to a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Those of `holding` whose lease now counts from when the report was sent.
    pub renewed: Vec<AttemptId>,
    /// As in the [`Grant`]. A broker is upgraded under its agents, which do not claim again.
    #[serde(default)]
    pub protocol: u32,
}

/// All that is known of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub id: AttemptId,
    pub started_at: Option<Timestamp>,
    pub ending: Option<Ending>,
    /// The path of its socket, while it runs.
    pub socket: Option<String>,
    /// Set while it is a node that waits for the job's other nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Readiness>,
    /// It has neither printed nor reported progress within its job's stall timeout.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_quiet: bool,
    /// Its command has failed, and its ending has to wait for leftover processes or for a look at its cards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_failing: bool,
    /// The first few files of code that differed from the submit's at its start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_code: Vec<String>,
}

impl Progress {
    /// Of an attempt that has only just been taken.
    pub fn new(id: AttemptId) -> Self {
        Self {
            id,
            started_at: None,
            ending: None,
            socket: None,
            readiness: None,
            is_quiet: false,
            is_failing: false,
            changed_code: Vec::new(),
        }
    }
}

/// How an attempt ended, as its host saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The command ran, and none of its processes is left.
    Exited(Box<Exit>),
    /// The command could not start, through the job's own fault.
    BadJob { error: StartError, message: String },
    /// The command could not start, through the host's fault.
    BadHost {
        message: String,
        /// The host lacked processes, descriptors or memory. That passes, so the job only has to wait.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_shortage: bool,
    },
    /// The command has not started, since this node cannot reach another. `suspect` is the rank of the node that
    /// seems to be cut off, which may be this one.
    Unreachable { suspect: u32, message: String },
    /// The agent does not hold it, and will never start it.
    Absent,
    /// Nobody saw it end. While it is `lingering`, processes of it may still be using its cards.
    Lost { message: String, lingering: bool },
}

impl Ending {
    pub fn bad_job(error: StartError, message: impl Into<String>) -> Self {
        Self::BadJob { error, message: message.into() }
    }

    pub fn bad_host(message: impl Into<String>) -> Self {
        Self::BadHost { message: message.into(), is_shortage: false }
    }

    pub fn shortage(message: impl Into<String>) -> Self {
        Self::BadHost { message: message.into(), is_shortage: true }
    }
}

/// How a command that ran has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Timestamp,
    /// When the command itself ended, if it is one of several nodes. `at` is when its last process did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command_ended_at: Option<Timestamp>,
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Set if the keeper began to stop the command before it ended by itself.
    pub stopped: Option<StopCause>,
    pub tails: Tails,
    /// Why some of the output could not be written down.
    pub log_error: Option<String>,
    /// The kernel killed a process of it for want of memory.
    pub out_of_memory: bool,
    pub usage: Option<Usage>,
    /// Its output folder, if it left any results.
    pub output: Option<String>,
    /// The size of those results. A keeper of release 0.1.0 does not count them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results: Option<Tally>,
    /// Why the job fails even if its command exited with 0: its `srun` refused a command, its own
    /// file for standard output or error could not be written, or it was about to fill the disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// What the agent found wrong with one of the job's cards, once the job had failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card_fault: Option<String>,
    /// What the end of its output says of the cause, if it has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clue: Option<LogClue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<UsageHistory>,
    /// It was sent some standard input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_input: bool,
}

impl Exit {
    /// Whether the command has exited with 0 without being told to stop.
    pub fn is_success(&self) -> bool {
        self.code == Some(0) && self.stopped.is_none()
    }

    /// Whether the command has failed without being told to stop.
    pub fn is_failure(&self) -> bool {
        self.code != Some(0) && self.stopped.is_none()
    }

    /// Fails the job for this cause, unless it has one already.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        self.code = self.code.map(|code| code.max(1));
    }
}

/// Why a keeper stopped a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    Ordered,
    TimeLimit,
    /// Its lease was about to end.
    Lease,
    /// The command ended after the warning of its time limit, and the job has asked to continue. Its status does
    /// not tell whether it has finished or has only saved its work, so it counts as stopped.
    Warning,
}

/// The ends of a job's two logs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tails {
    pub stdout: Tail,
    pub stderr: Tail,
}

impl Tails {
    pub fn ends(&self) -> Offsets {
        Offsets { stdout: self.stdout.length, stderr: self.stderr.length }
    }
}

/// A place in each of a job's logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    pub stdout: u64,
    pub stderr: u64,
}

impl Offsets {
    pub fn of(self, stream: Stream) -> u64 {
        match stream {
            Stream::Stdout => self.stdout,
            Stream::Stderr => self.stderr,
        }
    }
}

/// The end of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    /// Of the whole log, earlier attempts included.
    pub length: u64,
    #[serde(with = "crate::bytes")]
    pub data: Vec<u8>,
}

/// A message from the tracker to an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub token: Uuid,
    /// The number of the last report that the tracker had read. An order from before the last
    /// answered `holding` is ignored, which lets the agent forget old attempts without ever starting
    /// one again on a late copy of its order.
    pub after_report: u64,
    pub action: Action,
}

/// What an order tells an agent to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Start(Box<Start>),
    /// Have this prepared node connect to the job's other nodes.
    Connect(AttemptId, Box<Peers>),
    /// All nodes are connected, so start the command.
    Go(AttemptId),
    /// Stop it. If it is unknown, never start it.
    Stop(AttemptId),
    /// Say what became of it. If it is unknown, never start it.
    Account(AttemptId),
    /// Give back its permit, unless that has been used.
    Revoke(AttemptId),
    /// Add this line to its standard error. It is sent once, and may be lost.
    Tell(AttemptId, String),
    /// Its time limit is now this. It is sent again with every list.
    Limit(AttemptId, Option<u64>),
    /// Send `holding` now.
    List,
    /// Take this out of use for a while and check it, since jobs keep failing there as the text says.
    Rest(Suspect, String),
    /// End its rest early, since those jobs fail elsewhere too.
    EndRest(Suspect),
}

/// Where jobs keep failing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Suspect {
    Host,
    /// By its `device_uuid`.
    Card(String),
}

/// The order to start an attempt: its process, and all that the tracker has decided about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub id: AttemptId,
    pub process: ProcessSpec,
    pub job: JobFacts,
    /// Set if the job asked for a number of nodes. If there are several, the command starts only on [`Action::Go`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeFacts>,
    /// The cards that the job asked for as GPUs.
    pub gpus: Vec<GivenAccelerator>,
    /// Those that it asked for under `accelerators`.
    pub others: Vec<GivenAccelerator>,
    /// The cores that it reserved. They are its weight on a busy host.
    pub cpu: Option<Millicores>,
    /// Its RAM limit.
    pub memory: Option<Mebibytes>,
    pub time_limit: Option<Duration>,
    pub grace: Duration,
    /// The attempt runs only while a report that was sent less than this long ago has renewed it.
    pub lease: Option<Duration>,
    /// Where this attempt's logs begin. It is `None` if no earlier attempt has started.
    pub log_offsets: Option<Offsets>,
    /// The job starts only if its `cwd` is this very folder.
    pub folder: Option<FolderIdentity>,
    /// The path of the folder on a laptop from which the job came. A host has another folder there.
    pub laptop_folder: Option<String>,
    /// If this is set, the order is only a *permit*: the attempt may start on the cards of this other attempt, the
    /// moment that it has succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<AttemptId>,
}

impl Start {
    pub fn rank(&self) -> u32 {
        self.node.as_ref().map_or(0, |node| node.rank)
    }

    pub fn accelerators(&self) -> impl Iterator<Item = &GivenAccelerator> {
        self.gpus.iter().chain(&self.others)
    }
}

/// What a job is told about itself, through its variables and the names of its files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobFacts {
    pub name: Option<String>,
    pub user: JobUser,
    pub host: HostName,
    pub submit_host: Option<HostName>,
    pub array: Option<ArrayFacts>,
    /// How often it was restarted, apart from attempts that their host could not start.
    pub restarts: u32,
    /// Its command does nothing, and all its work is done in sessions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hold: bool,
}

/// A job's place in its array, and the range of the array's indices.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayFacts {
    pub membership: Membership,
    pub least_index: u32,
    pub greatest_index: u32,
    pub step: u32,
}

/// A job's owner, with all that an agent needs to choose the job's Unix account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobUser {
    pub caller: Caller,
    /// The Unix account on record for the user.
    pub account: Option<String>,
    /// An admin named that account. Otherwise it is merely the user's name.
    pub account_is_chosen: bool,
    pub private_uid: Option<u32>,
}

/// A path that a host is to look at, under this user's account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FolderRequest {
    pub path: String,
    pub user: JobUser,
}

/// A request for the bytes of a job's log from an offset on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRequest {
    pub job: JobId,
    pub stream: Stream,
    pub offset: u64,
    /// How long to wait if there is nothing at `offset` yet.
    pub timeout_ms: u64,
}

/// A part of a job's log, as its host has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogBytes {
    #[serde(with = "crate::bytes")]
    pub data: Vec<u8>,
    /// Bytes before `data` that the host no longer has.
    pub skipped: u64,
}

/// A request that a job made through its socket, with the attempt that made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relayed {
    pub attempt: AttemptId,
    /// Such as `tracker.property.set`.
    pub operation: String,
    pub body: Value,
}

/// A session that the tracker has authorised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnterRequest {
    pub attempt: AttemptId,
    pub caller: Caller,
    pub stream: StreamId,
    pub purpose: Purpose,
}

/// The [kind](super::tracker::SessionKind) of a session, with what that kind needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Exec(Vec<String>),
    Forward(Port),
    Ssh {},
    Input {
        output_offset: u64,
    },
    /// The keeper only sends this signal, and no stream follows.
    Signal(SignalOrder),
    /// The keeper only says what the job has used so far, and no stream follows.
    History {},
}

/// A signal that a keeper is to send to its job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignalOrder {
    pub signal: SignalName,
    pub to_command: bool,
    /// It goes to the steps of a Slurm script. The script itself then gets it only with `to_command`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub to_steps: bool,
    /// A keeper sends nothing for an id that it has just had.
    pub request_id: Option<String>,
}

/// A host's answer to a session that it does not refuse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionStart {
    Open {
        destination: Option<Destination>,
    },
    /// The signal has been sent.
    Signalled,
    History(Box<UsageHistory>),
    /// The attempt is still starting, or is ending.
    NotRunning,
}
