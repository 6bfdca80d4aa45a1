//! An attempt ends: the job completes, or goes back to the queue.

use std::sync::Arc;

use accelbus_protocol::{
    HostName,
    api::{agent::Ending, tracker::Withheld},
    job::{AttemptId, JobId, Outcome, StartError},
    resources::Resources,
};

use super::{
    Tracker,
    findings::Cause,
    growth::{Growth, RENTAL_TIMEOUT},
    nodes::host_to_avoid,
    permits::FastArray,
    prefetch::Vacancy,
    verdict::{Observed, final_verdict, judge, next_restart, pause_before, requeue_notice},
};
use crate::job::{
    Completion, ExcludedHosts, LastAttempt, Phase, PlacementState, ProcessEnd, Restart, Saving,
    Stage, Verdict, Waiting,
};

impl Tracker {
    /// Acts on a host's report of how an attempt ended. The attempt must be open on that host.
    pub(super) fn on_ending(&mut self, host: &HostName, attempt: AttemptId, ending: &Ending) {
        let (id, job) = (attempt.job, &self.jobs[&attempt.job]);
        if job.is_on_several_hosts() {
            return self.on_node_ending(id, host, ending);
        }
        // The host has no more to say of an attempt whose results are being saved.
        let Some(placement) = job.placement_on(host).filter(|_| job.saving().is_none()) else {
            return;
        };
        let record = &self.hosts[host].record;
        let is_of_this_agent = placement.incarnation == record.incarnation;
        let is_of_this_boot = placement.incarnation >= record.booted_in;
        let never_ran = placement.started_at().is_none() && is_of_this_agent;
        let is_stopping = job.stopping().is_some();
        // A lost job's processes are killed only with its owner's consent, which `rerun_when_lost` gives.
        let is_rerun = || next_restart(&judge(&Observed::Loss(String::new()), job), job).is_some();
        let fallback = self.fallback_host(job);
        match ending {
            Ending::Exited(exit) => {
                let vacancy = Vacancy {
                    left_by: attempt,
                    host: host.clone(),
                    cards: placement.accelerators().map(|card| card.uuid).collect(),
                    demand: job.demand(),
                    has_succeeded: exit.is_success(),
                    fast_array: FastArray::of(job, exit),
                };
                self.record_exit(id, 0, exit);
                if self.begin_saving(id, exit) {
                    return;
                }
                self.conclude(id, self.observe_exit(id, exit));
                // A job that waited for this one may have the better claim.
                self.settle_consequences();
                self.fill(vacancy);
            }
            Ending::BadJob { error: StartError::BadFolder, message }
                if !is_stopping && fallback.is_some() =>
            {
                self.amend(id, |job| job.spec.scheduling_mut().stays_on = fallback);
                self.conclude(id, Observed::BadHost(message));
            }
            Ending::BadJob { error, message } => {
                self.conclude(id, Observed::BadJob(*error, message))
            }
            Ending::BadHost { .. } if is_stopping => self.conclude(id, Observed::Cancel),
            Ending::Absent if is_stopping && never_ran => self.conclude(id, Observed::Cancel),
            Ending::BadHost { message, is_shortage: true } => {
                self.conclude(id, Observed::Deferral(message))
            }
            Ending::BadHost { message, .. } | Ending::Unreachable { message, .. } => {
                self.conclude(id, Observed::BadHost(message))
            }
            // The agent is of another version, so the tracker did not repeat the start, and asked about it
            // instead.
            Ending::Absent if never_ran && placement.state == PlacementState::Ordered => {
                self.conclude(id, Observed::Deferral("its agent was of another version"));
            }
            Ending::Absent if never_ran && placement.state == PlacementState::Permitted => {
                self.conclude(id, Observed::Deferral("its host did not get to it"));
            }
            // The earlier agent's keeper may well be running it still.
            Ending::Absent if is_of_this_boot && !is_of_this_agent => {
                let mut story = format!("{host} passed to an agent that does not know it");
                if !is_rerun() {
                    story += &format!(
                        ". What it held stays out of use; once its processes are gone, `accelbus cancel {id}` frees that"
                    );
                }
                self.update_host(host, |host| _ = host.record.spared.insert(attempt));
                self.lose(host, id, story);
            }
            Ending::Absent => {
                self.conclude(id, Observed::Loss(format!("{host} came back without it")));
            }
            Ending::Lost { message, lingering: false } => {
                self.conclude(id, Observed::Loss(format!("on {host}, {message}")));
            }
            Ending::Lost { message, lingering: true } if is_rerun() => {
                self.lose(host, id, format!("on {host}, {message}"));
            }
            Ending::Lost { message, lingering: true } => {
                if !is_stopping {
                    self.update_host(host, |host| _ = host.record.spared.insert(attempt));
                }
                let story = format!(
                    "on {host}, {message}. What it held stays out of use until its processes are gone; \
                     `accelbus cancel {id}` ends them"
                );
                self.lose(host, id, story);
            }
        }
    }

    /// Ends the part of an attempt whose processes may be left on `host`, and keeps its allocation there out of use.
    pub(super) fn lose(&mut self, host: &HostName, id: JobId, story: String) {
        let Some(job) = self.jobs.get(&id) else { return };
        let withheld = Withheld {
            attempt: job.attempt_id(),
            project: job.owner.project.clone(),
            booking: self.hosts[host].allocations[&id].clone(),
        };
        // The host changes first, so that no follower sees the cards free in between.
        self.update_host(host, |host| host.record.availability.withheld.push(withheld));
        self.give_up(id, host, story);
    }

    /// Ends the part of an attempt of which `host` cannot say what became of it.
    pub(super) fn give_up(&mut self, id: JobId, host: &HostName, story: String) {
        match self.jobs[&id].is_on_several_hosts() {
            true => self.give_up_node(id, host, story),
            false => self.conclude(id, Observed::Loss(story)),
        }
    }

    /// Ends an unfinished job's attempt, or its wait. The job completes unless it is to be restarted.
    pub(super) fn conclude(&mut self, id: JobId, observed: Observed) {
        let saving = self.jobs.get(&id).and_then(|job| job.saving()).cloned();
        let observed = match (&saving, observed) {
            (Some(Saving { exit, unsaved }), Observed::Loss(story)) => {
                Observed::Unsaved(exit, format!("{unsaved}. {story}"))
            }
            (Some(Saving { exit, unsaved }), Observed::Cancel) => {
                Observed::Unsaved(exit, unsaved.clone())
            }
            (_, observed) => observed,
        };
        // Each of several nodes is accounted for when it ends, so these pass over it.
        self.note_left_files(id, 0, &observed);
        if let Some(job) = self.jobs.get(&id) {
            self.changes.usage.charge(job, self.now, observed.exit());
        }
        self.add_rental_cost(id, observed.exit());
        let Some(job) = self.job_or_template(id) else { return };
        let verdict = judge(&observed, job);
        let failure = observed.exit().filter(|_| verdict.outcome == Outcome::Failed);
        if let Some(cause) = failure.and_then(|exit| Cause::of(job, &verdict, exit))
            && let Some(Growth { resources, flags }) = self.growth_after(job, &cause)
        {
            let message = format!("{}, and it now asks for {flags}", cause.code.summary());
            let verdict = Verdict { message, ..verdict };
            // Only a rented card is larger. Without a timeout, the job would wait for ever if none is on offer.
            if !self.fits(job, &resources) {
                self.update_silently(id, |job| {
                    _ = job.spec.scheduling_mut().queue_timeout.get_or_insert(RENTAL_TIMEOUT)
                });
            }
            return self.requeue(id, &verdict, Restart::Growth, &observed, Some(resources));
        }
        let restart = match observed {
            Observed::Deferral(_) => Some(Restart::AfterDeferral),
            // The same hosts would fail the same check again.
            Observed::Unreachable(_) if self.hosts_to_exclude(job).is_none() => None,
            _ => next_restart(&verdict, job),
        };
        match restart {
            Some(restart) => self.requeue(id, &verdict, restart, &observed, None),
            None => self.complete(id, final_verdict(verdict, job), Some(&observed)),
        }
    }

    /// Moves a placed job's attempt into its history, and the job back to the queue. It may ask for new `resources` there.
    fn requeue(
        &mut self,
        id: JobId,
        verdict: &Verdict,
        restart: Restart,
        observed: &Observed,
        resources: Option<Resources>,
    ) {
        let now = self.now;
        // Each of several nodes has ended on its host's evidence, unless it is unconfirmed.
        let may_still_run = self.jobs[&id].attempt().is_some_and(|attempt| {
            !attempt.has_several_nodes() || attempt.unconfirmed_hosts().next().is_some()
        });
        let pause = pause_before(restart, &self.jobs[&id]);
        let waiting = match (restart, observed) {
            _ if pause.is_some() => Waiting::Backoff,
            (Restart::AfterLoss, Observed::Loss(_)) if may_still_run => Waiting::Lease,
            _ => Waiting::Room,
        };
        let excluded = match (restart, self.jobs[&id].attempt().map(|attempt| attempt.stage)) {
            (_, Some(Stage::Launched)) => Some(ExcludedHosts::default()),
            (Restart::AfterHostFault, _) => self.hosts_to_exclude(&self.jobs[&id]),
            _ => None,
        };
        self.update(id, "requeued", |job| {
            job.notice = Some(requeue_notice(restart, verdict, job));
            job.ready_at = Some(now.checked_add(pause.unwrap_or_default()).unwrap_or(now));
            let Some(attempt) = job.take_attempt(Phase::Queued(waiting)) else { return };
            if let Some(resources) = resources {
                job.spec.resources = resources.into();
            }
            let (placement, exit) = (attempt.lead(), observed.exit());
            let avoided = host_to_avoid(&attempt, job);
            let history = Arc::make_mut(&mut job.history);
            history.note_end(&attempt, exit);
            history.push(&attempt, verdict, exit.map_or(now, |exit| exit.at), restart);
            if matches!(restart, Restart::Retry | Restart::AfterCardFault) {
                history.avoids = attempt.decisive().gpus.iter().map(|card| card.uuid).collect();
            }
            if let Some(host) = avoided {
                history.avoid_host(host);
            }
            if let Some(excluded) = excluded {
                history.excluded = excluded;
            }
            match (restart, waiting) {
                (Restart::AfterDeferral, _) => {}
                // Node 0 stays where its results are, unless its host is one to avoid.
                _ if attempt.has_several_nodes() => {
                    history.returns_to = Some(placement.host.clone())
                }
                (Restart::AfterHostFault, _) | (_, Waiting::Lease) => history.returns_to = None,
                _ => history.returns_to = Some(placement.host.clone()),
            }
        });
    }

    /// Gives the job its one completion, which frees its allocation. `observed` is how its attempt ended.
    pub(super) fn complete(&mut self, id: JobId, verdict: Verdict, observed: Option<&Observed>) {
        let exit = observed.and_then(Observed::exit);
        // An exit is timed by the clock that timed the start, and is right even if the tracker was away.
        let node_ends = self.jobs.get(&id).into_iter().flat_map(|job| job.placements());
        let last_end = node_ends.filter_map(|placement| Some(placement.end()?.at)).max();
        let at = last_end.or(exit.map(|exit| exit.at)).unwrap_or(self.now);
        let end = match observed {
            Some(Observed::Exit(exit) | Observed::Unsaved(exit, _)) => {
                ProcessEnd::Exited { code: exit.code, signal: exit.signal }
            }
            Some(Observed::BadJob(error, _)) => ProcessEnd::CouldNotStart(*error),
            _ => ProcessEnd::Unseen,
        };
        let findings = self.jobs.get(&id).zip(exit).and_then(|(job, exit)| {
            let cause =
                Cause::of(job, &verdict, exit).filter(|_| verdict.outcome != Outcome::Succeeded)?;
            Some(self.findings(job, &cause))
        });
        self.update(id, "completed", |job| {
            job.change_attempt(|attempt| attempt.saving = None);
            let last_attempt = job.attempt().cloned().map(|attempt| LastAttempt { attempt, end });
            if let Some(last) = &last_attempt {
                Arc::make_mut(&mut job.history).note_end(&last.attempt, exit);
            }
            job.notice = None;
            job.phase =
                Phase::Completed(Box::new(Completion { verdict, at, last_attempt, findings }));
        });
    }
}
