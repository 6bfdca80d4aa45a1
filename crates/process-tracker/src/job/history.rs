//! What is left of a job's earlier attempts.
//!
//! A job may be preempted without end, and its record must stay small. So the lists here are bounded,
//! and every allowance is checked against a counter, never against a list.

use accelbus_protocol::{
    HostName, Timestamp,
    api::agent::{Ending, Exit, Offsets, Tails},
    audit::Actor,
    job::{EarlierAttempt, EndCause, OutputFolder, Usage},
    limits,
    money::MicroDollars,
    phrase::shortened,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    excluded::ExcludedHosts,
    phase::{Attempt, NodeEnd, Placement, Verdict},
};

/// How many attempts the history lists that were interrupted without having failed. Other restarts are bounded
/// by their allowances.
const MOST_LISTED_INTERRUPTIONS: usize = 20;
/// How many hosts a job remembers to avoid.
const MOST_AVOIDED_HOSTS: usize = 8;
/// A job on many hosts remembers the logs of at least this many attempts.
const LEAST_LOGGED_ATTEMPTS: usize = 20;
/// The room that is left in the logs for an attempt whose end nobody saw.
const UNSEEN_LOG_BYTES: u64 = 1 << 44;

/// What is kept of a job's ended attempts: counters, totals and bounded lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// How often the job has gone back to the queue, for any reason.
    pub requeues: u32,
    pub restarts: RestartCounts,
    /// The attempts that clients see listed, oldest first.
    pub attempts: Vec<EarlierAttempt>,
    /// Where the logs of the earlier attempts that started are, oldest first.
    pub logs: Vec<ClosedLog>,
    /// The ends of node 0's logs in the last attempt that started, if it was seen to end.
    pub tails: Option<Tails>,
    pub usage: Option<Usage>,
    /// The job's share of rented machines.
    pub cost: Option<MicroDollars>,
    /// The last folder in which an attempt left something.
    pub output: Option<OutputFolder>,
    /// The host that the next attempt prefers, since the last one's files are there.
    pub returns_to: Option<HostName>,
    /// The cards on which the job last failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoids: Vec<Uuid>,
    /// The hosts on which its nodes have failed, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoids_hosts: Vec<HostName>,
    /// It is emptied once an attempt has started.
    #[serde(default, skip_serializing_if = "ExcludedHosts::is_empty")]
    pub excluded: ExcludedHosts,
    /// The hosts on which nodes of the last attempt may be running still. It is empty for a job on one host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed_hosts: Vec<HostName>,
    /// Node 0 has succeeded in an attempt in which another node did not. Its results are then finished work of its
    /// own, and no checkpoint for the other nodes to resume from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lead_finished: bool,
    /// Who has asked for the job to be cancelled. It may still end by itself first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<Actor>,
    /// The first few files of code that differed from the submit's when an attempt started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_code: Vec<String>,
    /// An attempt was sent standard input, which is not kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_input: bool,
    /// The job must not start until an admin releases it, even once its other waits are over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_release: bool,
}

/// Why a job goes back to the queue. Retries, host faults, card faults and reruns each have their own limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// The command failed.
    Retry,
    /// The host could not start it.
    AfterHostFault,
    /// The host could start no job at the time. This uses up no allowance, and the attempt is not listed.
    AfterDeferral,
    /// The command failed on a card that is faulty.
    AfterCardFault,
    /// The attempt was lost.
    AfterLoss,
    AfterPreemption,
    /// The attempt reached its time limit.
    Continuation,
    /// The job or a person asked for it.
    Requested,
    /// It ran out of memory, and now asks for more.
    Growth,
}

/// How often a job has taken each way back to the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartCounts {
    pub retries: u32,
    pub host_faults: u32,
    pub reruns: u32,
    pub preemptions: u32,
    #[serde(default)]
    pub card_faults: u32,
    #[serde(default)]
    pub continuations: u32,
    #[serde(default)]
    pub requested: u32,
    #[serde(default)]
    pub growths: u32,
}

/// The part of a job's logs that one ended attempt wrote: the host that has it, and where it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClosedLog {
    pub attempt: u32,
    pub host: HostName,
    /// The host was rented, so the tracker may have a copy.
    pub is_rented: bool,
    pub ends: Offsets,
    /// Nobody saw it end, so `ends` is only far enough out to leave room for all that it wrote.
    pub is_guess: bool,
    /// The logs of the nodes after node 0, by rank.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<NodeLog>,
    /// All nodes of an attempt begin at the same offsets, past all that any node has written before. So the logs of
    /// two nodes never overlap on a host that has run both. It is `None` for a job on one host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starts: Option<Offsets>,
}

/// One node's part of a [`ClosedLog`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeLog {
    pub host: HostName,
    pub ends: Offsets,
    pub is_guess: bool,
}

impl ClosedLog {
    /// The log of each node, by rank.
    pub fn nodes(&self) -> impl Iterator<Item = NodeLog> {
        let lead = NodeLog { host: self.host.clone(), ends: self.ends, is_guess: self.is_guess };
        std::iter::once(lead).chain(self.others.iter().cloned())
    }
}

impl History {
    /// Where the logs of the next attempt begin. `None` if no attempt has started.
    pub fn log_offsets(&self) -> Option<Offsets> {
        self.logs.last()?.nodes().map(|log| log.ends).reduce(|one, other| Offsets {
            stdout: one.stdout.max(other.stdout),
            stderr: one.stderr.max(other.stderr),
        })
    }

    /// Adds what is known of an attempt that has just ended. `exit` is its host's report, if it had one host.
    pub fn note_end(&mut self, attempt: &Attempt, exit: Option<&Exit>) {
        if attempt.started_at().is_some() {
            self.tails = None;
        }
        let exits: Vec<_> = match attempt.has_several_nodes() {
            true => attempt.placements.iter().map(|it| it.end()?.exit()).collect(),
            false => vec![exit],
        };
        let usages = exits.iter().filter_map(|exit| (*exit)?.usage);
        if let Some(usage) = Usage::of_nodes(usages) {
            self.usage = Some(self.usage.unwrap_or_default().and(usage));
        }
        let Some(exit) = exits[0] else { return };
        self.tails = Some(exit.tails.clone());
        self.had_input |= exit.had_input;
        if let Some(path) = exit.output.clone() {
            self.output = Some(OutputFolder { host: attempt.lead().host.clone(), path });
        }
    }

    /// The log of the attempt that was last given to [`Self::note_end`], unless it never started.
    pub fn close_log(&self, attempt: &Attempt) -> Option<ClosedLog> {
        attempt.started_at()?;
        let start = self.log_offsets().unwrap_or_default();
        let guess = Offsets {
            stdout: start.stdout.saturating_add(UNSEEN_LOG_BYTES),
            stderr: start.stderr.saturating_add(UNSEEN_LOG_BYTES),
        };
        let log_of = |placement: &Placement| {
            let ends = match placement.end().map(|end| &end.ending) {
                None => self.tails.as_ref().map(Tails::ends),
                Some(Ending::Exited(exit)) => Some(exit.tails.ends()),
                Some(Ending::Lost { .. }) => None,
                Some(_) => Some(start),
            };
            let host = placement.host.clone();
            NodeLog { host, ends: ends.unwrap_or(guess), is_guess: ends.is_none() }
        };
        let NodeLog { host, ends, is_guess } = log_of(attempt.lead());
        Some(ClosedLog {
            attempt: self.requeues + 1,
            host,
            is_rented: attempt.lead().is_rented,
            ends,
            is_guess,
            others: attempt.placements.tail().iter().map(log_of).collect(),
            starts: attempt.has_several_nodes().then_some(start),
        })
    }

    /// The hosts on which the lost attempt of a job that waits for its lease may be running.
    pub fn hosts_of_lost_attempt(&self) -> Vec<HostName> {
        match self.unconfirmed_hosts.as_slice() {
            [] => Vec::from_iter(self.attempts.last().map(|lost| lost.host.clone())),
            hosts => hosts.into(),
        }
    }

    pub fn avoid_host(&mut self, host: &HostName) {
        self.avoids_hosts.retain(|other| other != host);
        self.avoids_hosts.push(host.clone());
        if self.avoids_hosts.len() > MOST_AVOIDED_HOSTS {
            self.avoids_hosts.remove(0);
        }
    }

    /// Counts and lists an ended attempt after which the job goes back to the queue.
    pub fn push(&mut self, attempt: &Attempt, verdict: &Verdict, at: Timestamp, way: Restart) {
        self.logs.extend(self.close_log(attempt));
        self.trim_logs(attempt.placements.len());
        self.unconfirmed_hosts = attempt.unconfirmed_hosts().cloned().collect();
        self.has_lead_finished |=
            attempt.lead().end().and_then(NodeEnd::exit).is_some_and(Exit::is_success);
        self.requeues += 1;
        let counter = match way {
            Restart::AfterDeferral => return,
            Restart::Retry => &mut self.restarts.retries,
            Restart::AfterHostFault => &mut self.restarts.host_faults,
            Restart::AfterCardFault => &mut self.restarts.card_faults,
            Restart::AfterLoss => &mut self.restarts.reruns,
            Restart::AfterPreemption => &mut self.restarts.preemptions,
            Restart::Continuation => &mut self.restarts.continuations,
            Restart::Requested => &mut self.restarts.requested,
            Restart::Growth => &mut self.restarts.growths,
        };
        *counter += 1;
        self.attempts.push(EarlierAttempt {
            attempt: self.requeues,
            host: attempt.lead().host.clone(),
            started_at: attempt.started_at(),
            ended_at: at,
            end_cause: verdict.cause,
            message: shortened(
                &verdict.message,
                if attempt.has_several_nodes() { 200 } else { 100 },
            ),
        });
        let is_interruption = |it: &EarlierAttempt| {
            matches!(it.end_cause, EndCause::Preempted | EndCause::TimeLimit | EndCause::Requeued)
        };
        if self.attempts.iter().filter(|it| is_interruption(it)).count() > MOST_LISTED_INTERRUPTIONS
            && let Some(oldest) = self.attempts.iter().position(is_interruption)
        {
            self.attempts.remove(oldest);
        }
    }

    /// Drops entries from `logs` until it is within its bound. A dropped entry's bytes are looked for on
    /// the host of the entry after it. So an entry that is followed by one on the same host goes first,
    /// which loses nothing. A job on several hosts loses the logs of its oldest attempt instead.
    fn trim_logs(&mut self, nodes: usize) {
        while self.logs.len() > (limits::LOGGED_ATTEMPTS / nodes).max(LEAST_LOGGED_ATTEMPTS) {
            let is_continued = |pair: &[ClosedLog]| {
                nodes == 1 && pair[0].host == pair[1].host && !pair[0].is_guess
            };
            self.logs.remove(self.logs.windows(2).position(is_continued).unwrap_or(0));
        }
    }
}
