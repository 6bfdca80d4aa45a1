//! All that the checker goes by: what was asked, what the jobs wrote, and what the broker announced.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    time::Duration,
};

use serde::Deserialize;

use super::kind::Kind;

/// Since the rig's start.
pub type Time = Duration;

#[derive(Clone, Default)]
pub struct Evidence {
    /// The jobs that were acknowledged.
    pub asked: BTreeMap<u64, Asked>,
    pub record: Vec<Line>,
    /// From the reliable feed, as it was followed all along.
    pub completions: Vec<Completion>,
    /// When that first had each job.
    pub completed_at: BTreeMap<u64, Time>,
    /// What each other reader of the completions got.
    pub copies: Vec<Copy>,
    pub excuses: Vec<Excuse>,
    /// Jobs that still had a process when their completion was read.
    pub outlived: BTreeSet<u64>,
    /// For each job whose result was downloaded at the end, what was wrong with it.
    pub downloads: BTreeMap<u64, Result<(), String>>,
    /// Processes, containers and withheld cards, once all was over.
    pub leftovers: Vec<String>,
}

#[derive(Clone)]
pub struct Asked {
    pub kind: Kind,
    pub at: RangeInclusive<Time>,
    pub restored: Option<Restored>,
}

/// What a restore made of a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restored {
    /// It was acknowledged after the backup began, and is not in it.
    Forgotten,
    /// The backup may have it as unfinished. It then completes in the feed's new generation, whatever
    /// the old one said.
    Rewound,
}

/// A fault after which the design lets some jobs end for a cause that is not their own.
#[derive(Clone)]
pub struct Excuse {
    pub end_cause: &'static str,
    pub host: String,
    /// `None` is any that was unfinished at the time.
    pub job: Option<u64>,
    pub during: RangeInclusive<Time>,
}

#[derive(Clone)]
pub struct Copy {
    pub reader: &'static str,
    /// Whether it must have every completion of the feed's last generation.
    pub is_reliable: bool,
    pub completions: Vec<Completion>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Completion {
    pub id: String,
    /// It names the feed's generation.
    pub source: String,
    #[serde(rename = "data")]
    pub job: Job,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Job {
    pub id: u64,
    pub outcome: String,
    pub exit_code: Option<i32>,
    pub accelerators: Vec<Card>,
    #[serde(flatten)]
    pub last: Attempt,
    #[serde(default)]
    pub earlier_attempts: Vec<Attempt>,
    #[serde(default)]
    pub placements: Vec<Node>,
    pub failed_node: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Node {
    pub host: String,
}

impl Job {
    /// The host of one node of its last attempt.
    pub fn host_of(&self, rank: u32) -> Option<&str> {
        self.placements.get(rank as usize).map(|node| &*node.host).or(self.last.host.as_deref())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Attempt {
    pub attempt: u32,
    pub host: Option<String>,
    pub end_cause: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Card {
    pub host: String,
    pub index: u32,
}

/// One that `job.sh` wrote.
#[derive(Clone, Debug)]
pub struct Line {
    pub job: u64,
    pub attempt: u32,
    pub rank: u32,
    pub says: Says,
}

#[derive(Clone, Debug)]
pub enum Says {
    Start(Start),
    /// It found the lock of this card taken, or that of `itself`.
    Met(String),
    /// It did not find the result of its earlier run, and was not told so.
    Missed,
    End(i32),
}

#[derive(Clone, Debug)]
pub struct Start {
    /// Each as `HOST/INDEX`.
    pub cards: Vec<String>,
    pub thousandths: u32,
    /// Both as its host counts.
    pub pid: i32,
    pub keeper: i32,
}

impl Start {
    pub fn host(&self) -> &str {
        self.cards[0].split('/').next().unwrap()
    }
}

impl Line {
    pub fn parse(line: &str) -> Self {
        let words: Vec<_> = line.split(' ').collect();
        let says = match words[2..] {
            ["start", cards, thousandths, pid, keeper] => Says::Start(Start {
                cards: cards.split(',').map(Into::into).collect(),
                thousandths: thousandths.parse().unwrap(),
                pid: pid.parse().unwrap(),
                keeper: keeper.parse().unwrap(),
            }),
            ["met", what] => Says::Met(what.into()),
            ["missed"] => Says::Missed,
            ["end", status] => Says::End(status.parse().unwrap()),
            _ => panic!("a job wrote {line:?}"),
        };
        let (attempt, rank) = words[1].split_once('.').unwrap_or((words[1], "0"));
        Self {
            job: words[0].parse().unwrap(),
            attempt: attempt.parse().unwrap(),
            rank: rank.parse().unwrap(),
            says,
        }
    }

    pub fn start(&self) -> Option<&Start> {
        if let Says::Start(start) = &self.says { Some(start) } else { None }
    }
}
