//! `squeue`

use std::cmp::Ordering;

use accelbus_input::job::slurm::{getopt::Table, hostlist};
use accelbus_protocol::{Error, SignedDuration, Timestamp, phrase::quoted};

use super::Use::{self, Read, Unneeded};
use crate::{
    Cluster, JobRef, Report,
    fields::{Clock, Field, Field::*},
    layout::Layout,
    listing::{Filter, Row},
    state::{self, JobState},
    users::Whose,
};

/// For how many seconds a complete job is still listed. Slurm calls this `MinJobAge`.
pub const KEPT_SECONDS: i64 = 300;

const OPTIONS: Table<Use> = Table {
    rows: &[&[
        (
            Read,
            "jobs/j user/u= me name/n= states/t= nodelist/w= format/o= long-format/O= \
             long/l noheader/h array/r sort/S= start",
        ),
        // A script's partition or account need not exist here, and its job must not seem to have gone.
        (
            Unneeded,
            "partition/p= account/A= all/a clusters/M= federation local sibling hide noconvert priority/P verbose/v qos/q=",
        ),
    ]],
    aliases: &[("users", "user"), ("nodes", "nodelist")],
};
const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";

/// Each field with its letter for `--format`, its name for `--Format`, and its title.
const FIELDS: &[(&str, &str, Field, &str)] = &[
    ("a", "account", Account, "ACCOUNT"),
    ("A", "jobid", RawId, "JOBID"),
    ("b", "tres-per-node", Gres, "TRES_PER_NODE"),
    ("", "gres", Gres, "TRES_PER_NODE"),
    ("B", "batchhost", BatchHost, "EXEC_HOST"),
    ("c", "mincpus", CoresPerNode, "MIN_CPUS"),
    ("C", "numcpus", Cores, "CPUS"),
    ("D", "numnodes", Nodes, "NODES"),
    ("e", "endtime", ExpectedEnd, "END_TIME"),
    ("E", "dependency", Dependency, "DEPENDENCY"),
    ("f", "feature", Fixed("(null)"), "FEATURES"),
    ("F", "arrayjobid", ArrayId, "ARRAY_JOB_ID"),
    ("g", "groupname", Account, "GROUP"),
    ("i", "jobarrayid", Id, "JOBID"),
    ("j", "name", Name, "NAME"),
    ("k", "comment", Fixed("(null)"), "COMMENT"),
    ("K", "arraytaskid", ArrayIndex, "ARRAY_TASK_ID"),
    ("l", "timelimit", TimeLimit(Clock::Short), "TIME_LIMIT"),
    ("L", "timeleft", TimeLeft, "TIME_LEFT"),
    ("m", "minmemory", Memory, "MIN_MEMORY"),
    ("M", "timeused", Elapsed(Clock::Short), "TIME"),
    ("n", "reqnodes", RequiredHosts, "REQ_NODES"),
    ("N", "nodelist", Hosts, "NODELIST"),
    ("o", "command", Command, "COMMAND"),
    ("p", "priority", Priority, "PRIORITY"),
    ("P", "partition", Partition, "PARTITION"),
    ("q", "qos", Fixed("normal"), "QOS"),
    ("Q", "prioritylong", Priority, "PRIORITY"),
    ("r", "reason", Reason, "REASON"),
    ("R", "reasonlist", HostsOrReason, "NODELIST(REASON)"),
    ("S", "starttime", Start("N/A"), "START_TIME"),
    ("t", "statecompact", StateCode, "ST"),
    ("T", "state", State, "STATE"),
    ("u", "username", User, "USER"),
    ("v", "reservation", Fixed("(null)"), "RESERVATION"),
    ("V", "submittime", Submit("N/A"), "SUBMIT_TIME"),
    ("x", "excnodes", ExcludedHosts, "EXC_NODES"),
    ("y", "nice", Fixed("0"), "NICE"),
    ("Y", "schednodes", Fixed("(null)"), "SCHEDNODES"),
    ("Z", "workdir", Folder, "WORK_DIR"),
    ("", "cluster", Fixed("accelbus"), "CLUSTER"),
    ("", "restartcnt", Restarts, "RESTART_COUNT"),
    ("", "stdout", Stdout, "STDOUT"),
    ("", "stderr", Stderr, "STDERR"),
    ("", "tres", Tres, "TRES_ALLOC"),
    ("", "tres-alloc", Tres, "TRES_ALLOC"),
];

fn by_letter(letter: char) -> Option<(Field, &'static str)> {
    FIELDS
        .iter()
        .find(|(own, ..)| own.starts_with(letter))
        .map(|&(.., field, title)| (field, title))
}

fn by_name(name: &str) -> Option<(Field, &'static str)> {
    FIELDS.iter().find(|(_, own, ..)| *own == name).map(|&(.., field, title)| (field, title))
}

pub async fn squeue(words: Vec<String>, cluster: &impl Cluster) -> Result<Report, Error> {
    // `--format` and `--Format` are two options, and no others differ only in letter case.
    let words = words.into_iter().map(|word| {
        word.strip_prefix("--Format").map_or(word.clone(), |rest| format!("--long-format{rest}"))
    });
    let (options, operands) = super::read(&OPTIONS, words.collect())?;
    let mut filter = Filter { jobs: JobRef::read_list(&operands.join(","))?, ..Default::default() };
    let format = std::env::var("SQUEUE_FORMAT").unwrap_or(DEFAULT_FORMAT.into());
    let (mut layout, mut has_header, mut order) =
        (Layout::of_letters(&format, by_letter), true, String::new());
    for (name, value) in options {
        match name {
            "jobs" => filter.jobs.extend(JobRef::read_list(&value)?),
            "user" => filter.users.extend(Whose::read_list(&value)?),
            "me" => filter.users.push(Whose::Own),
            "name" => filter.require(Name, &value),
            "states" => filter.states = JobState::read_list(&value)?,
            "nodelist" => filter.hosts = hostlist::expand(&value).map_err(Error::invalid)?,
            "format" => layout = Layout::of_letters(&value, by_letter),
            "long-format" => layout = Layout::of_names(&value, by_name),
            "long" => layout = Layout::of_letters(LONG_FORMAT, by_letter),
            "start" => {
                layout = Layout::of_letters(START_FORMAT, by_letter);
                filter.states = vec![state::PENDING];
            }
            "noheader" => has_header = false,
            "array" => filter.spells_out_arrays = true,
            _ => order = value,
        }
    }
    let (layout, order) = (layout?, read_order(&order)?);
    if filter.states.is_empty() {
        filter.states = state::UNFINISHED.into();
    }
    if filter.states.iter().any(|it| !state::UNFINISHED.contains(it)) {
        filter.completed_since =
            Timestamp::now().checked_sub(SignedDuration::from_secs(KEPT_SECONDS)).ok();
    }
    let client = cluster.client().await?;
    let mut rows = filter.rows(&client).await?;
    if rows.is_empty()
        && filter.jobs.len() == 1
        && (Filter { jobs: filter.jobs, ..Default::default() }).rows(&client).await?.is_empty()
    {
        return Err(Error::not_found("slurm_load_jobs error: Invalid job id specified"));
    }
    rows.sort_by(|one, other| compare(one, other, &order));
    let header = if has_header { layout.header() } else { Vec::new() };
    Ok(Report::of(
        header.into_iter().chain(rows.iter().map(|row| layout.line(|field| row.text(field)))),
    ))
}

/// `-t,i` gives each field with whether it is sorted downwards.
fn read_order(text: &str) -> Result<Vec<(Field, bool)>, Error> {
    let key = |part: &str| {
        let letter = part.trim_start_matches(['+', '-']).parse().ok();
        let (field, _) = letter.and_then(by_letter).ok_or_else(|| {
            Error::invalid(format!("Invalid sort specification: {}", quoted(part)))
        })?;
        let field = match field {
            Id => RawId,
            Elapsed(_) => Elapsed(Clock::Seconds),
            TimeLimit(_) => TimeLimit(Clock::Seconds),
            other => other,
        };
        Ok((field, part.starts_with('-')))
    };
    text.split(',').filter(|part| !part.is_empty()).map(key).collect()
}

fn compare(one: &Row, other: &Row, order: &[(Field, bool)]) -> Ordering {
    let key = |row: &Row, field| {
        let text = row.text(field);
        (text.parse::<u64>().unwrap_or(u64::MAX), text)
    };
    let by_field = |&(field, is_downwards): &(Field, bool)| {
        let ordering = key(one, field).cmp(&key(other, field));
        if is_downwards { ordering.reverse() } else { ordering }
    };
    order.iter().map(by_field).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}
