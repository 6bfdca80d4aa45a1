//! `scontrol`

use std::time::Duration;

use accelbus_bus::user::{Client, own_job};
use accelbus_input::job::slurm::{getopt::Table, hostlist, values};
use accelbus_protocol::{
    Error,
    api::tracker::{JobChanges, Update, UpdateArray, UpdateRequest},
    limits::{JOBS_PER_ARRAY, UNFINISHED_JOBS},
    millis,
    phrase::{plain, quoted},
    slurm::DEFAULT_PARTITION,
};
use itertools::Itertools;

use super::{
    Use::{self, Read, Unneeded},
    sinfo::{Member, NodeField},
    squeue::KEPT_SECONDS,
};
use crate::{
    Cluster, JobRef, Report, VERSION,
    fields::{Clock, Field, Field::*},
    ids::{Named, invalid_id},
    listing::{Filter, Row, placed_jobs},
};

const OPTIONS: Table<Use> = Table {
    rows: &[&[
        (Read, "oneliner/o"),
        (Unneeded, "all/a clusters/M= details/d hide local quiet/Q verbose/v"),
    ]],
    aliases: &[],
};
const WHAT_WORKS: &str = "these work here: show job, show node, show partition, show hostnames, show hostlist, show config, \
    hold, release, requeue, requeuehold, update JobId=ID TimeLimit=TIME, and ping";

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

pub async fn scontrol(words: Vec<String>, cluster: &impl Cluster) -> Result<Report, Error> {
    let (options, operands) = super::read(&OPTIONS, words)?;
    let Some((verb, rest)) = operands.split_first() else {
        return Err(Error::invalid(format!("give a command; {WHAT_WORKS}")));
    };
    let hold = |held| JobChanges { held: Some(held), ..Default::default() };
    match verb.to_lowercase().as_str() {
        "show" => {
            let records = show(rest, cluster).await?;
            return Ok(Report::of(records.write(!options.is_empty())));
        }
        "hold" | "uhold" => change(&rest.join(","), hold(true), &cluster.client().await?).await?,
        "release" => change(&rest.join(","), hold(false), &cluster.client().await?).await?,
        "requeue" => requeue(&rest.join(","), &cluster.client().await?).await?,
        "requeuehold" => {
            let client = cluster.client().await?;
            change(&rest.join(","), hold(true), &client).await?;
            requeue(&rest.join(","), &client).await?;
        }
        "update" => update(rest, &cluster.client().await?).await?,
        "ping" => {
            return cluster
                .client()
                .await
                .map(|_| Report::of(["Slurmctld(primary) at accelbus is UP".into()]));
        }
        "version" => return Ok(Report::of([VERSION.into()])),
        _ => {
            return Err(Error::invalid(format!("invalid keyword: {}; {WHAT_WORKS}", quoted(verb))));
        }
    }
    Ok(Report::default())
}

/// What `show` has found.
enum Shown {
    Lines(Vec<String>),
    /// Each has lines of `Name=value`.
    Records(Vec<Vec<String>>),
}

impl Shown {
    fn write(self, is_one_line_each: bool) -> Vec<String> {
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

async fn show(words: &[String], cluster: &impl Cluster) -> Result<Shown, Error> {
    let all = words.join(" ");
    let (kind, which) = all.split_once([' ', '=']).unwrap_or((&all, ""));
    let expand = |list: &str| hostlist::expand(list).map_err(Error::invalid);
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
        "config" => {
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
        "job" | "jobs" | "jobid" => {
            let filter = Filter { jobs: JobRef::read_list(which)?, ..Default::default() };
            let mut rows = filter.rows(&cluster.client().await?).await?;
            // The first job of an array has the array's id, and means itself by that.
            if let Some(own) = own_job().ok().filter(|own| own.to_string() == which) {
                rows.retain(|row| row.job.id == own);
            }
            match (rows.is_empty(), which) {
                (true, "") => Shown::Lines(vec!["No jobs in the system".into()]),
                (true, _) => {
                    return Err(Error::not_found(
                        "slurm_load_jobs error: Invalid job id specified",
                    ));
                }
                (false, _) => Shown::Records(rows.iter().map(job_record).collect()),
            }
        }
        "node" | "nodes" => {
            let (names, nodes) = (expand(which)?, cluster.nodes().await?);
            let running = placed_jobs(&cluster.client().await?).await?;
            let chosen = nodes
                .iter()
                .filter(|node| names.is_empty() || names.contains(&node.host.name.to_string()));
            let records: Vec<_> =
                chosen.map(|node| node_record(Member::of(node, &running))).collect();
            if records.len() < names.len() {
                return Err(Error::not_found(format!("Node {} not found", plain(which))));
            }
            Shown::Records(records)
        }
        "partition" | "partitions" => {
            let nodes = cluster.nodes().await?;
            let labels = nodes
                .iter()
                .filter_map(|node| node.host.labels.get("partition").map(String::as_str));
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
            Shown::Records(records)
        }
        _ => {
            return Err(Error::invalid(format!(
                "invalid entity: {} for keyword: show; {WHAT_WORKS}",
                quoted(kind)
            )));
        }
    })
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

/// The jobs and arrays of a list. The first job of an array has the array's id, and means itself by that.
async fn resolve(list: &str, client: &Client) -> Result<Vec<Named>, Error> {
    let mut all = Vec::new();
    for job in JobRef::read_list(&list.to_lowercase().replace("jobid=", "").replace("job=", ""))? {
        let is_own = job.indices.is_none() && own_job() == Ok(job.id);
        all.push(if is_own { Named::Jobs(vec![job.id]) } else { job.resolve(client).await? });
    }
    if all.is_empty() { Err(invalid_id()) } else { Ok(all) }
}

async fn change(list: &str, changes: JobChanges, client: &Client) -> Result<(), Error> {
    for named in resolve(list, client).await? {
        match named {
            Named::Array(array) => {
                _ = client.call::<UpdateArray>(&UpdateRequest { id: array.id, changes }).await?
            }
            Named::Jobs(ids) => {
                for id in ids {
                    client.call::<Update>(&UpdateRequest { id, changes }).await?;
                }
            }
        }
    }
    Ok(())
}

async fn requeue(list: &str, client: &Client) -> Result<(), Error> {
    for named in resolve(list, client).await? {
        let ids = match named {
            Named::Jobs(ids) => ids,
            Named::Array(array) => {
                let running = placed_jobs(client).await?.into_iter().map(|row| row.job.id);
                running.filter(|id| (array.id..=array.last()).contains(id)).collect()
            }
        };
        for id in ids {
            client.requeue(id).await?;
        }
    }
    Ok(())
}

/// `JobId=7 TimeLimit=2:00:00`, where the limit may also begin with `+`.
async fn update(words: &[String], client: &Client) -> Result<(), Error> {
    let (mut job, mut limit) = (None, None);
    for (at, word) in words.iter().enumerate() {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        match name.to_lowercase().as_str() {
            "job" | "jobid" if value.is_empty() => job = words.get(at + 1).cloned(),
            "job" | "jobid" => job = Some(value.into()),
            "timelimit" => limit = Some(value.to_owned()),
            "timelimit+" => limit = Some(format!("+{value}")),
            _ if job.as_ref() == Some(word) => {}
            _ => {
                return Err(Error::invalid(format!(
                    "Update of this parameter is not supported: {}; {WHAT_WORKS}",
                    quoted(word)
                )));
            }
        }
    }
    let (job, limit) =
        job.zip(limit).ok_or_else(|| Error::invalid("give both JobId=ID and TimeLimit=TIME"))?;
    let read = |text| {
        values::time(text).map_err(|way| Error::invalid(format!("Invalid TimeLimit value: {way}")))
    };
    let limit = match limit.strip_prefix('+') {
        Some(more) => {
            let before = client.job(JobRef::one_job(&job, client).await?).await?.time_limit_ms;
            let more = read(more)?.unwrap_or_default();
            before.map(|before| Duration::from_millis(before) + more)
        }
        None => read(&limit)?,
    };
    change(
        &job,
        JobChanges { time_limit_ms: Some(limit.map(millis::of)), ..Default::default() },
        client,
    )
    .await
}
