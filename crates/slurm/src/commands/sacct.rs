//! `sacct`

use accelbus_input::job::slurm::{
    getopt::Table,
    hostlist,
    times::{self, Day},
};
use accelbus_protocol::{Error, phrase::quoted};

use super::Use::{self, Read, Unneeded};
use crate::{
    Cluster, JobRef, Report,
    fields::{Clock, Field, Field::*},
    layout::{Layout, Separation},
    listing::Filter,
    state::{self, JobState},
    users::Whose,
};

const OPTIONS: Table<Use> = Table {
    rows: &[&[
        (
            Read,
            "jobs/j= user/u= allusers/a name= state/s= nodelist/N= starttime/S= endtime/E= format/o= brief/b long/l \
             noheader/n parsable/p parsable2/P delimiter= array helpformat/e",
        ),
        (
            Unneeded,
            "allocations/X clusters/M= allclusters/L duplicates/D accounts/A= partition/r= qos/q= local federation \
             noconvert truncate/T units= verbose/v",
        ),
    ]],
    aliases: &[
        ("uid", "user"),
        ("fields", "format"),
        ("start", "starttime"),
        ("cluster", "clusters"),
    ],
};
const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES";

/// Each field with its title and its width.
const FIELDS: &[(&str, Field, i32)] = &[
    ("Account", Account, 10),
    ("AllocCPUS", Cores, 10),
    ("AllocNodes", Nodes, 10),
    ("AllocTRES", AllocatedTres, 10),
    ("AveCPU", Fixed(""), 10),
    ("AveRSS", Fixed(""), 10),
    ("Cluster", Fixed("accelbus"), 10),
    ("Comment", Fixed(""), 14),
    ("CPUTime", CoreTime(Clock::Full), 10),
    ("CPUTimeRAW", CoreTime(Clock::Seconds), 10),
    ("DerivedExitCode", ExitCode, 15),
    ("Elapsed", Elapsed(Clock::Full), 10),
    ("ElapsedRaw", Elapsed(Clock::Seconds), 10),
    ("Eligible", Submit("Unknown"), 19),
    ("End", End, 19),
    ("ExitCode", ExitCode, 8),
    ("Group", Account, 9),
    ("JobID", Id, -12),
    ("JobIDRaw", RawId, -12),
    ("JobName", Name, 10),
    ("MaxRSS", PeakMemory, 10),
    ("MaxVMSize", Fixed(""), 10),
    ("NCPUS", Cores, 10),
    ("NNodes", Nodes, 8),
    ("NodeList", AccountedHosts, 15),
    ("NTasks", Fixed(""), 8),
    ("Partition", Partition, 10),
    ("Priority", Priority, 10),
    ("QOS", Fixed("normal"), 10),
    ("Reason", Reason, 22),
    ("ReqCPUS", Cores, 8),
    ("ReqMem", Memory, 10),
    ("ReqNodes", Nodes, 8),
    ("ReqTRES", Tres, 10),
    ("Restarts", Restarts, 8),
    ("Start", Start("Unknown"), 19),
    ("State", AccountedState, 10),
    ("StdErr", Stderr, 20),
    ("StdOut", Stdout, 20),
    ("Submit", Submit("Unknown"), 19),
    ("SubmitLine", Command, 20),
    ("Timelimit", TimeLimit(Clock::Full), 10),
    ("TimelimitRaw", TimeLimit(Clock::Minutes), 12),
    ("TotalCPU", UsedCoreTime, 10),
    ("User", User, 9),
    ("WorkDir", Folder, 20),
];

pub async fn sacct(words: Vec<String>, cluster: &impl Cluster) -> Result<Report, Error> {
    let (options, operands) = super::read(&OPTIONS, words)?;
    if let Some(word) = operands.first() {
        return Err(Error::invalid(format!(
            "Unknown arguments: {}; name jobs with -j",
            quoted(word)
        )));
    }
    let time = |text: &str| {
        times::read(text, Day::Today).map_err(|way| {
            Error::invalid(format!("Invalid time specification {}: {way}", quoted(text)))
        })
    };
    let (mut filter, mut separation) = (Filter::default(), Separation::default());
    let mut format = std::env::var("SACCT_FORMAT").unwrap_or(DEFAULT_FORMAT.into());
    let (mut has_header, mut is_for_all_users, mut since, mut until) = (true, false, None, None);
    for (name, value) in options {
        match name {
            "jobs" => filter.jobs.extend(JobRef::read_list(&value)?),
            "user" => filter.users.extend(Whose::read_list(&value)?),
            "allusers" => is_for_all_users = true,
            "name" => filter.require(Name, &value),
            "state" => filter.states = JobState::read_list(&value)?,
            "nodelist" => filter.hosts = hostlist::expand(&value).map_err(Error::invalid)?,
            "starttime" => since = Some(time(&value)?),
            "endtime" => until = Some(time(&value)?).filter(|_| !value.eq_ignore_ascii_case("now")),
            "format" => format = value,
            "brief" => format = BRIEF_FORMAT.into(),
            "long" => format = LONG_FORMAT.into(),
            "noheader" => has_header = false,
            "parsable" | "parsable2" => {
                separation.is_parsable = true;
                separation.has_last_delimiter = name == "parsable";
            }
            "delimiter" => separation.delimiter = Some(value),
            "array" => filter.spells_out_arrays = true,
            _ => return Ok(Report::of(FIELDS.iter().map(|(title, ..)| title.to_string()))),
        }
    }
    let layout = Layout::of_accounting(&format, FIELDS, &separation)?;
    if filter.users.is_empty() && filter.jobs.is_empty() && !is_for_all_users {
        filter.users.push(Whose::Own);
    }
    if filter.states.contains(&state::RUNNING) {
        filter.states.push(state::COMPLETING);
    }
    filter.completed_since = Some(since.map_or_else(|| time("today"), Ok)?);
    let mut rows = filter.rows(&cluster.client().await?).await?;
    rows.retain(|row| {
        until.is_none_or(|until| row.job.submitted_at <= until)
            && row.job.completed_at.is_none_or(|end| Some(end) >= since)
    });
    let header = if has_header { layout.header() } else { Vec::new() };
    Ok(Report::of(
        header.into_iter().chain(rows.iter().map(|row| layout.line(|field| row.text(field)))),
    ))
}
