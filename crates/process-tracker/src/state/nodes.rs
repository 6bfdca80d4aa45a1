//! How an attempt on several hosts ends.
//!
//! Each node gives up its cards on its own host's evidence. The first node that fails has all the others stopped.
//! Once the last has ended, one node's end is chosen to stand for the attempt's, and `ending` goes on from there.

use std::slice;

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName,
    api::agent::{Ending, Exit, StopCause},
    job::{EndCause, JobId, Outcome, StartError},
};

use super::{
    Tracker,
    verdict::{Observed, judge_on},
};
use crate::job::{
    Attempt, ExcludedHosts, JobRecord, NodeEnd, Placement, PlacementState, Stage, StopReason,
};

/// What a node's end says about the attempt, from the most telling to the least. When one node goes, the others
/// soon fail too, so an end that explains the others' failures comes before those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Significance {
    /// Its processes may be left, so the job can only be called lost.
    Unconfirmed,
    /// It was cancelled, preempted, idle or stalled before any node had failed.
    StoppedWithTheJob,
    Lost,
    CardFault,
    TimeLimit,
    CouldNotStart,
    Failed,
    ResultsLost,
    Succeeded,
    /// It was stopped because of another node.
    StoppedForAnother,
}

impl Significance {
    fn of(placement: &Placement, end: &NodeEnd, attempt: &Attempt, job: &JobRecord) -> Self {
        let is_job_stopped = attempt.failed_node.is_none()
            && attempt.stopping.is_some_and(|reason| !matches!(reason, StopReason::NodeEnded(_)));
        let stopped =
            if is_job_stopped { Self::StoppedWithTheJob } else { Self::StoppedForAnother };
        // The job's work is done once node 0 has succeeded, if only that runs the command.
        let is_dispensable = placement.rank > 0
            && job.spec.scheduling.is_head_only()
            && attempt.failed_node.is_none()
            && attempt.lead().end().and_then(NodeEnd::exit).is_some_and(Exit::is_success);
        match &end.ending {
            Ending::Lost { lingering: true, .. } => Self::Unconfirmed,
            _ if attempt.stopping == Some(StopReason::Requeued) && end.exit().is_some() => {
                Self::StoppedWithTheJob
            }
            Ending::Exited(exit)
                if missing_results(exit).is_some() && (is_dispensable || exit.is_success()) =>
            {
                Self::ResultsLost
            }
            _ if is_dispensable => Self::StoppedForAnother,
            Ending::Lost { .. } => Self::Lost,
            Ending::Absent => stopped,
            Ending::BadHost { .. } | Ending::Unreachable { .. } if is_job_stopped => stopped,
            Ending::BadJob { .. } | Ending::BadHost { .. } | Ending::Unreachable { .. } => {
                Self::CouldNotStart
            }
            Ending::Exited(exit) => match exit.stopped {
                Some(StopCause::Ordered) => stopped,
                Some(StopCause::Lease) if is_job_stopped => stopped,
                Some(StopCause::Lease) => Self::Lost,
                Some(StopCause::TimeLimit | StopCause::Warning) => Self::TimeLimit,
                None if exit.is_success() => Self::Succeeded,
                None if exit.card_fault.is_some() => Self::CardFault,
                None => Self::Failed,
            },
        }
    }

    /// Whether the job has failed through this very node.
    fn blames_the_node(self) -> bool {
        self <= Self::ResultsLost && self != Self::StoppedWithTheJob && self != Self::TimeLimit
    }
}

fn missing_results(exit: &Exit) -> Option<&String> {
    exit.results.as_ref()?.missing.as_ref()
}

/// One node's end, in the terms in which a job on one host is judged.
fn observe(ending: &Ending, stage: Stage) -> Observed<'_> {
    match ending {
        Ending::Exited(exit) => match missing_results(exit).filter(|_| exit.is_success()) {
            Some(files) => Observed::Unsaved(exit, files.clone()),
            None => Observed::Exit(exit),
        },
        Ending::BadJob { error, message } => Observed::BadJob(*error, message),
        Ending::BadHost { message, is_shortage: true } if stage != Stage::Launched => {
            Observed::Deferral(message)
        }
        Ending::BadHost { message, .. } => Observed::BadHost(message),
        Ending::Unreachable { message, .. } => Observed::Unreachable(message),
        Ending::Absent => Observed::Cancel,
        Ending::Lost { message, .. } => Observed::Loss(message.clone()),
    }
}

/// The host that the next attempt should rather not have, after one on several hosts.
pub fn host_to_avoid<'a>(attempt: &'a Attempt, job: &JobRecord) -> Option<&'a HostName> {
    let failed = attempt.placements.get(attempt.failed_node? as usize)?;
    // `mpirun` fails on node 0 wherever its rank has failed.
    let is_the_messenger = job.spec.scheduling.is_head_only()
        && failed.rank == 0
        && failed.end().and_then(NodeEnd::exit).is_some_and(|exit| exit.card_fault.is_none());
    (!is_the_messenger).then_some(&failed.host)
}

impl Tracker {
    /// Acts on a host's report of how its node has ended. The node must be open.
    pub(super) fn on_node_ending(&mut self, id: JobId, host: &HostName, ending: &Ending) {
        let job = &self.jobs[&id];
        let (Some(attempt), Some(placement)) = (job.attempt(), job.placement_on(host)) else {
            return;
        };
        let record = &self.hosts[host].record;
        let is_of_this_agent = placement.incarnation == record.incarnation;
        let is_launched = attempt.stage == Stage::Launched;
        let never_ran = !is_launched || (placement.started_at().is_none() && is_of_this_agent);
        let lost = |message| Ending::Lost { message, lingering: false };
        let ending = match ending {
            Ending::Absent if never_ran && attempt.stopping.is_some() => Ending::Absent,
            Ending::Absent if !is_launched => Ending::shortage("its agent no longer has it"),
            // The earlier agent's keeper may well be running it still.
            Ending::Absent if !is_of_this_agent && placement.incarnation >= record.booted_in => {
                let attempt = job.attempt_id();
                self.update_host(host, |host| _ = host.record.spared.insert(attempt));
                return self.lose(
                    host,
                    id,
                    format!("{host} passed to an agent that does not know it"),
                );
            }
            Ending::Absent => lost(format!("{host} came back without it")),
            // The node stays open until its agent has ended the processes that are left of it.
            Ending::Lost { message, lingering: true } => {
                return self.stop_other_nodes(id, placement.rank, &Observed::Loss(message.clone()));
            }
            Ending::Lost { message, .. } if !is_launched => Ending::shortage(message),
            // One host without the shared folder would otherwise fail every job that it is part of.
            Ending::BadJob { error: StartError::BadFolder, message }
                if !is_launched
                    && job.spec.submitter.folder.is_some()
                    && self.has_spare_host(job, host) =>
            {
                Ending::bad_host(message)
            }
            other => other.clone(),
        };
        self.end_node(id, host, ending);
    }

    /// Ends a node whose host cannot say what became of it.
    pub(super) fn give_up_node(&mut self, id: JobId, host: &HostName, story: String) {
        let ending = match self.jobs[&id].attempt().map(|attempt| attempt.stage) {
            Some(Stage::Launched) => Ending::Lost { message: story, lingering: true },
            _ => Ending::shortage(story),
        };
        self.end_node(id, host, ending);
    }

    /// A node that was given up has now been seen gone, while other nodes have yet to end.
    pub(super) fn confirm_node_end(&mut self, id: JobId, host: &HostName) {
        self.amend(id, |job| {
            job.change_placement(host, |placement| {
                if let PlacementState::Ended(end) = &mut placement.state
                    && let Ending::Lost { lingering, .. } = &mut end.ending
                {
                    *lingering = false;
                }
            });
        });
    }

    fn end_node(&mut self, id: JobId, host: &HostName, mut ending: Ending) {
        let job = &self.jobs[&id];
        let (Some(attempt), Some(placement)) = (job.attempt(), job.placement_on(host)) else {
            return;
        };
        let (rank, started_at, stage) = (placement.rank, placement.started_at(), attempt.stage);
        let is_last = attempt.open_placements().count() == 1;
        if let Ending::Exited(exit) = &mut ending
            && rank > 0
        {
            // Every node's tails would make the record too large. Its host has all of its log.
            exit.tails.stdout.data.clear();
            exit.tails.stderr.data.clear();
        }
        let observed = observe(&ending, stage);
        let at = observed.exit().map_or(self.now, |exit| exit.at);
        self.changes.usage.charge_placement(job, placement, self.now, observed.exit());
        self.note_left_files(id, rank, &observed);
        if let Some(exit) = observed.exit().filter(|exit| exit.is_success()) {
            self.record_exit(id, rank, exit);
        }

        let state = PlacementState::Ended(
            NodeEnd { started_at, at, heard_at: self.now, ending: ending.clone() }.into(),
        );
        let end = |job: &mut JobRecord| job.change_placement(host, |it| it.state = state);
        if is_last {
            self.update_silently(id, end);
            self.conclude_nodes(id);
        } else {
            self.update(id, "node_ended", end);
            self.stop_other_nodes(id, rank, &observed);
        }
    }

    /// Stops the job if what was observed of one node means that it cannot go on.
    fn stop_other_nodes(&mut self, id: JobId, rank: u32, observed: &Observed) {
        let job = &self.jobs[&id];
        let Some(Placement { host, .. }) = job.placements().nth(rank as usize) else { return };
        let verdict = judge_on(host.as_str(), observed, job);
        // The others have been warned too, and may use all of their time to save their work.
        let was_warned =
            observed.exit().is_some_and(|exit| exit.stopped == Some(StopCause::Warning));
        let has_failed = verdict.outcome != Outcome::Succeeded && !was_warned;
        let is_work_done = rank == 0 && job.spec.scheduling.is_head_only();
        if job.stopping().is_some() || !(has_failed || is_work_done) {
            return;
        }
        let notice = format!(
            "stopping all nodes, since node {rank} ({host}) has ended: {}",
            verdict.message
        );
        if has_failed {
            self.amend(id, |job| job.change_attempt(|attempt| attempt.failed_node = Some(rank)));
        }
        self.stop(id, StopReason::NodeEnded(verdict.cause), has_failed.then_some(notice));
    }

    /// Concludes an attempt whose nodes have all ended.
    fn conclude_nodes(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let Some(attempt) = job.attempt() else { return };
        let ends = attempt.placements.iter().filter_map(|it| Some((it, it.end()?)));
        let ends = ends.map(|(it, end)| (Significance::of(it, end, attempt, job), it.rank, end));
        // Before the launch, the first failure makes the others fail too, as their checks find its port closed.
        let first_heard = attempt.failed_node.filter(|_| attempt.stage != Stage::Launched);
        let decisive = ends.min_by_key(|(significance, rank, end)| {
            let failed_at = end.exit().and_then(|exit| exit.command_ended_at).unwrap_or(end.at);
            (Some(*rank) != first_heard, *significance, failed_at)
        });
        let Some((significance, rank, end)) = decisive else { return };

        let (ending, stage, is_called_off) =
            (end.ending.clone(), attempt.stage, job.is_called_off());
        let unconfirmed: Vec<_> = attempt.unconfirmed_hosts().cloned().collect();
        let observed = match (observe(&ending, stage), significance) {
            (Observed::Deferral(_), _) if is_called_off => Observed::Cancel,
            (Observed::Exit(exit), Significance::ResultsLost) => {
                Observed::Unsaved(exit, missing_results(exit).cloned().unwrap_or_default())
            }
            (observed, Significance::StoppedWithTheJob) if observed.exit().is_none() => {
                Observed::Cancel
            }
            (observed, _) => observed,
        };
        let is_to_blame = significance.blames_the_node() && !matches!(observed, Observed::Cancel);
        self.amend(id, |job| job.change_attempt(|it| it.failed_node = is_to_blame.then_some(rank)));
        if let Some(exit) = observed.exit().filter(|_| significance == Significance::Failed) {
            self.record_exit(id, rank, exit);
        }
        self.count_lease_from_silence(id, &unconfirmed);
        self.conclude(id, observed);
    }

    /// The hosts to keep off after the job's attempt could not start, if the job can do without them.
    pub(super) fn hosts_to_exclude(&self, job: &JobRecord) -> Option<ExcludedHosts> {
        let excluded = job.history.excluded.after(job.attempt()?)?;
        self.can_do_without(job, &excluded.hosts).then_some(excluded)
    }

    /// Whether the job can do without this host, and without those that it keeps off already.
    fn has_spare_host(&self, job: &JobRecord, host: &HostName) -> bool {
        self.can_do_without(job, &[&job.history.excluded.hosts, slice::from_ref(host)].concat())
    }

    /// Whether enough other hosts take work, and could hold the job together.
    fn can_do_without(&self, job: &JobRecord, hosts: &[HostName]) -> bool {
        let demand = Demand { excluded_hosts: hosts.into(), ..job.demand() };
        self.fleet.pools(&demand).iter().any(|pool| {
            let usable = pool
                .hosts
                .iter()
                .filter(|it| !hosts.contains(&it.name) && self.takes_work(&it.name));
            usable.count() >= demand.nodes as usize
        })
    }

    /// Stops the other nodes as soon as one's command has failed. That node ends only once what it has left is gone.
    pub(super) fn on_node_failing(&mut self, id: JobId, host: &HostName) {
        let job = &self.jobs[&id];
        let Some(rank) = job.placement_on(host).map(|it| it.rank) else { return };
        if job.stopping().is_none() && job.spec.scheduling.has_several_nodes() {
            self.amend(id, |job| job.change_attempt(|attempt| attempt.failed_node = Some(rank)));
            let notice = format!("stopping all nodes, since node {rank} ({host}) has failed");
            self.stop(id, StopReason::NodeEnded(EndCause::Exit), Some(notice));
        }
    }
}
