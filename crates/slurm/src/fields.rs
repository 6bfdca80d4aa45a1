//! What Slurm's commands print about a job, in its formats.

use std::time::Duration;

use accelbus_input::job::slurm::hostlist;
use accelbus_protocol::{
    Timestamp,
    amount::Mebibytes,
    job::{
        Job, Outcome,
        file_pattern::{PatternValues, own_name},
    },
    phrase,
    slurm::DEFAULT_PARTITION,
};
use itertools::Itertools;
use jiff::tz::TimeZone;

use crate::{
    listing::Row,
    state::{self, JobState},
};

/// One fact about a job. Where `squeue` and `sacct` write the same fact differently, each has its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    /// `7_3` for a job of an array.
    Id,
    RawId,
    ArrayId,
    ArrayIndex,
    Name,
    User,
    Account,
    Partition,
    State,
    StateCode,
    /// `sacct` knows no `COMPLETING`.
    AccountedState,
    Reason,
    /// The hosts of a job that has any, and otherwise its reason in brackets.
    HostsOrReason,
    Hosts,
    AccountedHosts,
    BatchHost,
    RequiredHosts,
    ExcludedHosts,
    Nodes,
    Cores,
    CoresPerNode,
    Memory,
    Gres,
    /// The job's cores, memory, nodes and cards in one text.
    Tres,
    AllocatedTres,
    Priority,
    Dependency,
    Submit(&'static str),
    Start(&'static str),
    /// When the job ended, or will reach its time limit.
    ExpectedEnd,
    End,
    Elapsed(Clock),
    TimeLimit(Clock),
    TimeLeft,
    CoreTime(Clock),
    UsedCoreTime,
    PeakMemory,
    ExitCode,
    Restarts,
    Requeue,
    Folder,
    Command,
    Stdout,
    Stderr,
    /// Slurm has it, and here it is the same for all jobs.
    Fixed(&'static str),
}

/// The ways to write a span of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    /// `5:03`, `1:05:03` or `2-01:05:03`
    Short,
    /// `00:05:03` or `2-01:05:03`
    Full,
    Seconds,
    Minutes,
}

impl Clock {
    pub fn write(self, span: Duration) -> String {
        let all = span.as_secs();
        let (days, hours, minutes, seconds) =
            (all / 86_400, all / 3600 % 24, all / 60 % 60, all % 60);
        match (self, days, hours) {
            (Self::Seconds, ..) => all.to_string(),
            (Self::Minutes, ..) => all.div_ceil(60).to_string(),
            (_, 1.., _) => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
            (Self::Full, ..) => format!("{hours:02}:{minutes:02}:{seconds:02}"),
            (Self::Short, _, 1..) => format!("{hours}:{minutes:02}:{seconds:02}"),
            (Self::Short, ..) => format!("{minutes}:{seconds:02}"),
        }
    }
}

impl Row {
    pub fn text(&self, field: Field) -> String {
        let job = &self.job;
        let elapsed = || job.run_time(Timestamp::now()).unwrap_or_default();
        let limit = job.time_limit_ms.map(Duration::from_millis);
        let or = |text: String, none: &str| if text.is_empty() { none.into() } else { text };
        let names = |hosts: &[_]| {
            hostlist::compress(&Vec::from_iter(hosts.iter().map(ToString::to_string)))
        };
        match field {
            Field::Id => match job.array {
                Some(array) if self.queued.is_some() => {
                    format!("{}_[{}]", array.id, self.text(Field::ArrayIndex))
                }
                Some(array) => array.to_string(),
                None => job.id.to_string(),
            },
            Field::RawId => job.id.to_string(),
            Field::ArrayId => job.array.map_or(job.id, |array| array.id).to_string(),
            Field::ArrayIndex => match (job.array, &self.queued) {
                (Some(array), Some(runs)) => {
                    let run = |[first, last]: &[u32; 2]| {
                        if first == last { first.to_string() } else { format!("{first}-{last}") }
                    };
                    runs.iter().map(run).join(",")
                        + &array.most_at_once.map_or(String::new(), |most| format!("%{most}"))
                }
                (Some(array), None) => array.index.to_string(),
                (None, _) => "N/A".into(),
            },
            Field::Name => own_name(job.name.as_deref(), &job.command),
            Field::User => self.user.clone(),
            Field::Account => job.project.to_string(),
            Field::Partition => job
                .resources
                .labels
                .get("partition")
                .map_or(DEFAULT_PARTITION, String::as_str)
                .into(),
            Field::State => JobState::of(job).0.into(),
            Field::StateCode => JobState::of(job).1.into(),
            Field::AccountedState => match JobState::of(job) {
                state::COMPLETING => state::RUNNING.0.into(),
                other => other.0.into(),
            },
            Field::Reason => state::reason(job).into(),
            Field::HostsOrReason => match JobState::of(job) {
                state::PENDING => format!("({})", state::reason(job)),
                _ => self.text(Field::Hosts),
            },
            Field::Hosts => hostlist::compress(&self.hosts()),
            Field::AccountedHosts => or(self.text(Field::Hosts), "None assigned"),
            Field::BatchHost => self.hosts().into_iter().next().unwrap_or("n/a".into()),
            Field::RequiredHosts => names(&job.resources.hosts),
            Field::ExcludedHosts => names(&job.resources.exclude),
            Field::Nodes => job.node_count().to_string(),
            Field::Cores => cores(job).to_string(),
            Field::CoresPerNode => (cores(job) / job.node_count()).to_string(),
            Field::Memory => memory(job, 1),
            Field::Gres => {
                match (job.resources.gpu_count.unwrap_or(0), &job.resources.gpu_models[..]) {
                    (0, _) => "N/A".into(),
                    (count, [model]) => {
                        format!("gres:gpu:{}:{count}", model.to_string().to_lowercase())
                    }
                    (count, _) => format!("gres:gpu:{count}"),
                }
            }
            Field::Tres => {
                let (nodes, gpus) =
                    (job.node_count(), job.resources.gpu_count.filter(|&count| count > 0));
                let gpus =
                    gpus.map_or(String::new(), |count| format!("gres/gpu={},", count * nodes));
                format!("cpu={},{gpus}mem={},node={nodes}", cores(job), memory(job, nodes))
            }
            Field::AllocatedTres => {
                job.started_at.map_or(String::new(), |_| self.text(Field::Tres))
            }
            Field::Priority => if job.held { 0 } else { job.priority }.to_string(),
            Field::Dependency => {
                let kinds = [
                    ("afterok", &job.after),
                    ("afterany", &job.after_any),
                    ("afternotok", &job.after_failure),
                    ("after", &job.after_start),
                ];
                let given = kinds.into_iter().filter(|(_, ids)| !ids.is_empty());
                or(
                    given.map(|(kind, ids)| format!("{kind}:{}", ids.iter().join(":"))).join(","),
                    "(null)",
                )
            }
            Field::Submit(none) => local(Some(job.submitted_at), none),
            Field::Start(none) => local(job.started_at, none),
            Field::ExpectedEnd => {
                local(job.completed_at.or_else(|| job.started_at?.checked_add(limit?).ok()), "N/A")
            }
            Field::End => local(job.completed_at, "Unknown"),
            Field::Elapsed(clock) => clock.write(elapsed()),
            Field::TimeLimit(clock) => limit.map_or("UNLIMITED".into(), |limit| clock.write(limit)),
            Field::TimeLeft => limit.map_or("UNLIMITED".into(), |limit| {
                Clock::Short.write(limit.saturating_sub(elapsed()))
            }),
            Field::CoreTime(clock) => clock.write(elapsed() * cores(job)),
            Field::UsedCoreTime => {
                Clock::Full.write(Duration::from_millis(job.usage.unwrap_or_default().cpu_ms))
            }
            Field::PeakMemory => job
                .usage
                .map_or(String::new(), |usage| format!("{}K", usage.peak_memory_mib.0 << 10)),
            Field::ExitCode => {
                let (code, signal) = exit_code(job);
                format!("{code}:{signal}")
            }
            Field::Restarts => (job.attempt - 1).to_string(),
            Field::Requeue => u8::from(job.rerun_when_lost).to_string(),
            Field::Folder => job.cwd.clone().unwrap_or_default(),
            Field::Command => {
                // Scripts find their own folder through this.
                let program = job.script_path.iter().chain(job.command.first()).take(1);
                phrase::command(&Vec::from_iter(program.chain(job.command.iter().skip(1)).cloned()))
            }
            Field::Stdout => self.path_of(&job.stdout_file),
            Field::Stderr => self.path_of(&job.stderr_file),
            Field::Fixed(text) => text.into(),
        }
    }

    /// The hosts on which the job runs or has run, by rank.
    pub fn hosts(&self) -> Vec<String> {
        match &self.job.placements[..] {
            _ if JobState::of(&self.job) == state::PENDING => Vec::new(),
            [] => self.job.host.iter().map(ToString::to_string).collect(),
            nodes => nodes.iter().map(|node| node.host.to_string()).collect(),
        }
    }

    fn path_of(&self, pattern: &Option<String>) -> String {
        let job = &self.job;
        let (name, host) = (self.text(Field::Name), self.text(Field::BatchHost));
        let values = PatternValues {
            id: job.id,
            array: job.array,
            name: &name,
            user: job.user.as_str(),
            host: &host,
            rank: 0,
            task: None,
        };
        let path = pattern.as_ref().and_then(|pattern| values.fill_in(pattern).ok());
        let folder = std::path::Path::new(
            job.cwd.as_deref().filter(|_| job.image.is_none()).unwrap_or_default(),
        );
        path.map_or(String::new(), |path| folder.join(path).to_string_lossy().into())
    }
}

/// The status and the signal of a job. One that did not succeed never has both at 0.
fn exit_code(job: &Job) -> (i32, i32) {
    match (job.exit_code.unwrap_or(0), job.signal.unwrap_or(0), job.outcome) {
        (0, 0, Some(Outcome::Failed | Outcome::Lost | Outcome::Unschedulable)) => (1, 0),
        (code, signal, _) => (code, signal),
    }
}

fn cores(job: &Job) -> u32 {
    (job.resources.cpu.unwrap_or(1.0).ceil() as u32).max(1).saturating_mul(job.node_count())
}

fn memory(job: &Job, nodes: u32) -> String {
    match Mebibytes::from_gb(job.resources.memory_gb.unwrap_or(0.0)).0 * u64::from(nodes) {
        0 => "0".into(),
        mib if mib.is_multiple_of(1024) => format!("{}G", mib >> 10),
        mib => format!("{mib}M"),
    }
}

fn local(time: Option<Timestamp>, none: &str) -> String {
    time.map_or(none.into(), |time| {
        time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S").to_string()
    })
}
