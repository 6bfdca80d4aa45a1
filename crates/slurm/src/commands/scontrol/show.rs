//! `scontrol show`

use accelbus_input::job::slurm::hostlist;
use accelbus_protocol::{
    Error,
    limits::{JOBS_PER_ARRAY, UNFINISHED_JOBS},
    phrase::{plain, quoted},
    slurm::DEFAULT_PARTITION,
};
use itertools::Itertools;

use super::WHAT_WORKS;
use crate::{
    Cluster, JobRef, VERSION,
    commands::{
        sinfo::{Member, NodeField},
        squeue::KEPT_SECONDS,
    },
    fields::{Clock, Field, Field::*},
    listing::{Filter, Row, placed_jobs},
};

/// The lines of `show job` after its first, each with its names and their fields.
const JOB_LINES: &[&[(&str, Field)]] = &[
    &[("UserId", User), ("Priority", Priority), ("Account", Account), ("QOS", Fixed("normal"))],
    &[("JobState", State), ("Reason", Reason), ("Dependency", Dependency)],
    &[
        ("Requeue", Requeue),
        ("Restarts", Restarts),
        ("BatchFlag", Fixed("1")),
        ("ExitCode", ExitCode),
    ],
    &[("RunTime", Elapsed(Clock::Full)), ("TimeLimit", TimeLimit(Clock::Full))],
    &[("SubmitTime", Submit("Unknown"))],
    &[("StartTime", Start("Unknown")), ("EndTime", ExpectedEnd)],
    &[("Partition", Partition)],
    &[("ReqNodeList", RequiredHosts), ("ExcNodeList", ExcludedHosts)],
    &[("NodeList", Hosts)],
    &[("BatchHost", BatchHost)],
    &[("NumNodes", Nodes), ("NumCPUs", Cores)],
    &[("TRES", Tres)],
    &[("MinCPUsNode", CoresPerNode), ("MinMemoryNode", Memory)],
    &[("Command", Command)],
    &[("WorkDir", Folder)],
    &[("StdErr", Stderr)],
    &[("StdIn", Fixed("/dev/null"))],
    &[("StdOut", Stdout)],
    &[("TresPerNode", Gres)],
];

/// What `show` has found.
pub enum Shown {
    Lines(Vec<String>),
    /// Each has lines of `Name=value`.
    Records(Vec<Vec<String>>),
}

impl Shown {
    pub fn write(self, is_one_line_each: bool) -> Vec<String> {
        match self {
            Self::Lines(lines) => lines,
            Self::Records(records) if is_one_line_each => {
                records.iter().map(|lines| lines.join(" ")).collect()
            }
            Self::Records(records) => {
                records.iter().map(|lines| lines.join("\n   ") + "\n").collect()
            }
        }
    }
}

pub async fn show(words: &[String], cluster: &impl Cluster) -> Result<Shown, Error> {
    let all = words.join(" ");
    let (kind, which) = all.split_once([' ', '=']).unwrap_or((&all, ""));
    Ok(match kind.to_lowercase().as_str() {
        "hostname" | "hostnames" if which.is_empty() => Shown::Lines(expand(
            &std::env::var("SLURM_JOB_NODELIST")
                .map_err(|_| Error::invalid("host list is empty"))?,
        )?),
        "hostname" | "hostnames" => Shown::Lines(expand(which)?),
        "hostlist" => Shown::Lines(vec![hostlist::compress(&expand(which)?)]),
        "hostlistsorted" => {
            let names = expand(which)?.into_iter().sorted_by_key(|name| (name.len(), name.clone()));
            Shown::Lines(vec![hostlist::compress(&names.collect_vec())])
        }
        "config" => config(),
        "job" | "jobs" | "jobid" => jobs(which, cluster).await?,
        "node" | "nodes" => nodes(which, cluster).await?,
        "partition" | "partitions" => partitions(which, cluster).await?,
        _ => {
            return Err(Error::invalid(format!(
                "invalid entity: {} for keyword: show; {WHAT_WORKS}",
                quoted(kind)
            )));
        }
    })
}

fn config() -> Shown {
    let settings = [
        ("AccountingStorageType", "accounting_storage/slurmdbd".into()),
        ("ClusterName", "accelbus".into()),
        ("GresTypes", "gpu".into()),
        ("MaxArraySize", JOBS_PER_ARRAY.to_string()),
        ("MaxJobCount", UNFINISHED_JOBS.to_string()),
        ("MinJobAge", format!("{KEPT_SECONDS} sec")),
        ("MpiDefault", "none".into()),
        ("SLURM_VERSION", VERSION.replace("slurm ", "")),
    ];
    Shown::Lines(settings.map(|(name, value)| format!("{name:<24}= {value}")).into())
}

async fn jobs(which: &str, cluster: &impl Cluster) -> Result<Shown, Error> {
    let filter = Filter { jobs: JobRef::read_targets(which)?, ..Default::default() };
    let rows = filter.rows(&cluster.client().await?).await?;
    Ok(match (rows.is_empty(), which) {
        (true, "") => Shown::Lines(vec!["No jobs in the system".into()]),
        (true, _) => {
            return Err(Error::not_found("slurm_load_jobs error: Invalid job id specified"));
        }
        (false, _) => Shown::Records(rows.iter().map(job_record).collect()),
    })
}

async fn nodes(which: &str, cluster: &impl Cluster) -> Result<Shown, Error> {
    let (names, nodes) = (expand(which)?, cluster.nodes().await?);
    let running = placed_jobs(&cluster.client().await?).await?;
    let chosen =
        nodes.iter().filter(|node| names.is_empty() || names.contains(&node.host.name.to_string()));
    let records: Vec<_> = chosen.map(|node| node_record(Member::of(node, &running))).collect();
    if records.len() < names.len() {
        return Err(Error::not_found(format!("Node {} not found", plain(which))));
    }
    Ok(Shown::Records(records))
}

async fn partitions(which: &str, cluster: &impl Cluster) -> Result<Shown, Error> {
    let nodes = cluster.nodes().await?;
    let labels =
        nodes.iter().filter_map(|node| node.host.labels.get("partition").map(String::as_str));
    let partitions = [DEFAULT_PARTITION]
        .into_iter()
        .chain(labels)
        .unique()
        .filter(|name| which.is_empty() || which == *name);
    let record = |name: &str| {
        let is_default = name == DEFAULT_PARTITION;
        let members = nodes.iter().filter(|node| {
            is_default || node.host.labels.get("partition").is_some_and(|it| it == name)
        });
        let members = members.map(|node| node.host.name.to_string()).collect_vec();
        vec![
            format!("PartitionName={}", plain(name)),
            format!("Default={} MaxTime=UNLIMITED", if is_default { "YES" } else { "NO" }),
            format!("Nodes={}", hostlist::compress(&members)),
            format!("State=UP TotalNodes={}", members.len()),
        ]
    };
    let records = partitions.map(record).collect_vec();
    if records.is_empty() {
        return Err(Error::not_found(format!("Partition {} not found", plain(which))));
    }
    Ok(Shown::Records(records))
}

fn expand(list: &str) -> Result<Vec<String>, Error> {
    hostlist::expand(list).map_err(Error::invalid)
}

fn job_record(row: &Row) -> Vec<String> {
    let of_array = [("ArrayJobId", ArrayId), ("ArrayTaskId", ArrayIndex)]
        .into_iter()
        .filter(|_| row.job.array.is_some());
    let first =
        [("JobId", RawId)].into_iter().chain(of_array).chain([("JobName", Name)]).collect_vec();
    let pair = |&(name, field): &(&str, Field)| match plain(&row.text(field)) {
        text if text.is_empty() => format!("{name}=(null)"),
        text => format!("{name}={text}"),
    };
    [&first[..]].iter().chain(JOB_LINES).map(|line| line.iter().map(pair).join(" ")).collect()
}

fn node_record(member: Member) -> Vec<String> {
    let text = |field| plain(&member.text(field));
    let (name, cores, memory) =
        (text(NodeField::Name), text(NodeField::Cores), text(NodeField::Memory));
    vec![
        format!("NodeName={name}"),
        format!("CPUAlloc={} CPUTot={cores}", member.used_cores),
        format!("AvailableFeatures={}", text(NodeField::Features)),
        format!("Gres={}", text(NodeField::Gres)),
        format!("NodeAddr={name} NodeHostName={name}"),
        format!("RealMemory={memory}"),
        format!("State={}", text(NodeField::State).to_uppercase()),
        format!("CfgTRES=cpu={cores},mem={memory}M,gres/gpu={}", member.node.gpus),
        format!("AllocTRES=cpu={},gres/gpu={}", member.used_cores, member.node.gpus_held),
    ]
}
