//! `sinfo`, and a host as Slurm describes a node.
//!
//! Every host is in the default partition, and also in the one that its label `partition` names.

use accelbus_input::job::slurm::{getopt::Table, hostlist};
use accelbus_protocol::{Error, slurm::DEFAULT_PARTITION};
use itertools::Itertools;

use self::NodeField::*;
use super::Use::{self, Read, Unneeded};
use crate::{
    Cluster, Node, Report,
    layout::Layout,
    listing::{Row, placed_jobs},
};

const OPTIONS: Table<Use> = Table {
    rows: &[&[
        (
            Read,
            "partition/p= nodes/n= states/t= format/o= long-format/O= long/l summarize/s by-node/N noheader/h list-reasons/R",
        ),
        (Unneeded, "all/a clusters/M= exact/e federation hide local noconvert sort/S= verbose/v"),
    ]],
    aliases: &[],
};
const DEFAULT_FORMAT: &str = "%9P %.5a %.10l %.6D %.6t %N";
const LONG_FORMAT: &str = "%9P %.5a %.10l %.6D %.11T %.4c %.8m %20G %N";
const NODE_FORMAT: &str = "%16N %.6D %.9P %6t";
const SUMMARY_FORMAT: &str = "%9P %.5a %.10l %.16F %N";
const REASONS_FORMAT: &str = "%40E %N";

#[derive(Clone, Copy, PartialEq)]
pub enum NodeField {
    /// With a `*` after the default one.
    MarkedPartition,
    Partition,
    /// All the hosts of a line.
    Names,
    Name,
    Count,
    /// How many hosts are allocated, idle, out of use, and there in all.
    CountByState,
    State,
    ShortState,
    Cores,
    CoresByState,
    Memory,
    Gres,
    UsedGres,
    Features,
    Reason,
    Fixed(&'static str),
}

/// Each field with its letter for `--format`, its name for `--Format`, and its title.
const FIELDS: &[(&str, &str, NodeField, &str)] = &[
    ("a", "available", Fixed("up"), "AVAIL"),
    ("b", "features_act", Features, "ACTIVE_FEATURES"),
    ("c", "cpus", Cores, "CPUS"),
    ("C", "cpusstate", CoresByState, "CPUS(A/I/O/T)"),
    ("D", "nodes", Count, "NODES"),
    ("E", "reason", Reason, "REASON"),
    ("e", "freemem", Fixed("N/A"), "FREE_MEM"),
    ("f", "features", Features, "AVAIL_FEATURES"),
    ("F", "nodeaiot", CountByState, "NODES(A/I/O/T)"),
    ("G", "gres", Gres, "GRES"),
    ("l", "time", Fixed("infinite"), "TIMELIMIT"),
    ("L", "defaulttime", Fixed("n/a"), "DEFAULTTIME"),
    ("m", "memory", Memory, "MEMORY"),
    ("n", "nodehost", Name, "HOSTNAMES"),
    ("N", "nodelist", Names, "NODELIST"),
    ("o", "nodeaddr", Name, "NODE_ADDR"),
    ("O", "cpusload", Fixed("N/A"), "CPU_LOAD"),
    ("P", "partition", MarkedPartition, "PARTITION"),
    ("R", "partitionname", Partition, "PARTITION"),
    ("t", "statecompact", ShortState, "STATE"),
    ("T", "statelong", State, "STATE"),
    ("V", "cluster", Fixed("accelbus"), "CLUSTER"),
    ("z", "socketcorethread", Fixed("N/A"), "S:C:T"),
    ("", "allocmem", Fixed("N/A"), "ALLOCMEM"),
    ("", "gresused", UsedGres, "GRES_USED"),
];

/// A host in one partition.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub node: &'a Node,
    pub partition: &'a str,
    /// What the jobs that the caller can see have of it.
    pub used_cores: u32,
}

impl<'a> Member<'a> {
    /// `running` are the jobs that have hosts.
    pub fn of(node: &'a Node, running: &[Row]) -> Self {
        let here = running
            .iter()
            .filter(|row| row.hosts().iter().any(|host| host == node.host.name.as_str()));
        let used_cores =
            here.map(|row| row.job.resources.cpu.unwrap_or(1.0)).sum::<f64>().ceil() as u32;
        Self {
            node,
            partition: DEFAULT_PARTITION,
            used_cores: used_cores.min(node.host.facts.cpu as u32),
        }
    }

    /// In full, and in short.
    fn state(&self) -> [&'static str; 2] {
        let Node { is_online, gpus, gpus_held, .. } = *self.node;
        if !is_online {
            ["down", "down"]
        } else if self.node.trouble.is_some() {
            ["drained", "drain"]
        } else if gpus > 0 && gpus_held == gpus {
            ["allocated", "alloc"]
        } else if gpus_held > 0 || self.used_cores > 0 {
            ["mixed", "mix"]
        } else {
            ["idle", "idle"]
        }
    }

    /// The fields that sum up several hosts have no text for one.
    pub fn text(&self, field: NodeField) -> String {
        let Node { host, gpus, gpus_held, gpu_model, trouble, .. } = self.node;
        let gres = |count: &usize| match gpu_model {
            _ if *gpus == 0 => "(null)".into(),
            Some(model) => format!("gpu:{}:{count}", model.to_lowercase()),
            None => format!("gpu:{count}"),
        };
        match field {
            MarkedPartition if self.partition == DEFAULT_PARTITION => {
                format!("{DEFAULT_PARTITION}*")
            }
            MarkedPartition | Partition => self.partition.into(),
            Name => host.name.to_string(),
            State => self.state()[0].into(),
            ShortState => self.state()[1].into(),
            Cores => (host.facts.cpu as u32).to_string(),
            Memory => host.facts.memory_mib.0.to_string(),
            Gres => gres(gpus),
            UsedGres => gres(gpus_held),
            Features if host.labels.is_empty() => "(null)".into(),
            Features => host
                .labels
                .iter()
                .map(|(name, value)| if value.is_empty() { name } else { value })
                .join(","),
            Reason => trouble.clone().unwrap_or("none".into()),
            Fixed(text) => text.into(),
            Names | Count | CountByState | CoresByState => String::new(),
        }
    }
}

fn text_of_line(members: &[Member], field: NodeField) -> String {
    let by_state = |amounts: fn(&Member) -> [u32; 2]| {
        let mut sums = [0; 3];
        for member in members {
            let [used, all] = amounts(member);
            let is_out = !member.node.is_online || member.node.trouble.is_some();
            sums[0] += used;
            sums[if is_out { 2 } else { 1 }] += all - used;
        }
        format!("{}/{}", sums.iter().join("/"), sums.iter().sum::<u32>())
    };
    match field {
        Names => {
            hostlist::compress(&Vec::from_iter(members.iter().map(|it| it.text(Name)).unique()))
        }
        Count => members.len().to_string(),
        CountByState => by_state(|it| [u32::from(it.used_cores > 0 || it.node.gpus_held > 0), 1]),
        CoresByState => by_state(|it| [it.used_cores, it.node.host.facts.cpu as u32]),
        _ => members[0].text(field),
    }
}

pub async fn sinfo(words: Vec<String>, cluster: &impl Cluster) -> Result<Report, Error> {
    // These two differ from others only in letter case.
    let rename = |word: String| {
        word.strip_prefix("--Format")
            .map_or(word.replace("--Node", "--by-node"), |rest| format!("--long-format{rest}"))
    };
    let (options, _) = super::read(&OPTIONS, words.into_iter().map(rename).collect())?;
    let value_of = |option: &str| {
        options.iter().rfind(|(name, _)| *name == option).map(|(_, value)| value.as_str())
    };
    let by_letter = |letter| {
        FIELDS
            .iter()
            .find(|(own, ..)| own.starts_with(letter))
            .map(|&(.., field, title)| (field, title))
    };
    let by_name = |name: &str| {
        FIELDS.iter().find(|(_, own, ..)| *own == name).map(|&(.., field, title)| (field, title))
    };
    let formats = [
        ("list-reasons", REASONS_FORMAT),
        ("summarize", SUMMARY_FORMAT),
        ("long", LONG_FORMAT),
        ("by-node", NODE_FORMAT),
    ];
    let implied = formats
        .into_iter()
        .find(|(option, _)| value_of(option).is_some())
        .map_or(DEFAULT_FORMAT, |(_, format)| format);
    let layout = match value_of("long-format") {
        Some(format) => Layout::of_names(format, by_name)?,
        None => Layout::of_letters(value_of("format").unwrap_or(implied), by_letter)?,
    };
    let mut lines = if value_of("noheader").is_some() { Vec::new() } else { layout.header() };

    // A job cannot list hosts, and workflow engines in one ask only for the default partition.
    if cluster.client().await?.own_user().is_none()
        && layout.fields().all(|it| matches!(it, MarkedPartition | Partition | Fixed(_)))
    {
        lines.push(layout.line(|field| match field {
            Fixed(text) => text.into(),
            Partition => DEFAULT_PARTITION.into(),
            _ => format!("{DEFAULT_PARTITION}*"),
        }));
        return Ok(Report::of(lines));
    }
    let (nodes, running) = (cluster.nodes().await?, placed_jobs(&cluster.client().await?).await?);
    let mut members: Vec<_> = nodes.iter().map(|node| Member::of(node, &running)).collect();
    let labelled = members
        .iter()
        .filter_map(|it| Some(Member { partition: it.node.host.labels.get("partition")?, ..*it }));
    members.extend(
        labelled
            .filter(|it| it.partition != DEFAULT_PARTITION)
            .sorted_by_key(|it| it.partition)
            .collect_vec(),
    );
    let names = value_of("nodes").map(hostlist::expand).transpose().map_err(Error::invalid)?;
    let is_among = |option: &str, texts: &[&str]| {
        value_of(option).is_none_or(|list| {
            list.split(',').any(|it| texts.contains(&it.to_lowercase().as_str()))
        })
    };
    members.retain(|it| {
        is_among("partition", &[&it.partition.to_lowercase()])
            && is_among("states", &it.state())
            && names.as_ref().is_none_or(|names| names.contains(&it.text(Name)))
            && (value_of("list-reasons").is_none() || it.node.trouble.is_some())
    });
    // Hosts that would print the same share a line.
    let mut groups: Vec<(Vec<String>, Vec<Member>)> = Vec::new();
    for member in members {
        let key: Vec<_> = layout
            .fields()
            .chain(value_of("by-node").map(|_| Name))
            .map(|field| member.text(field))
            .collect();
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, group)) => group.push(member),
            None => groups.push((key, vec![member])),
        }
    }
    lines.extend(groups.iter().map(|(_, group)| layout.line(|field| text_of_line(group, field))));
    Ok(Report::of(lines))
}
