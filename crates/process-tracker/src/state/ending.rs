//! An attempt ends: the job completes, or goes back to the queue.

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName,
    api::{agent::Ending, tracker::Withheld},
    job::{
        AttemptId, EarlierAttempt, EndCause, Job, JobId, OutputFolder, StartError, State, WaitsFor,
    },
    phrase::shortened,
};

use super::{
    Tracker,
    verdict::{Again, Seen, final_word, judge},
};
use crate::record::JobRecord;

impl Tracker {
    /// `id` is open on `host`.
    pub(super) fn on_ending(&mut self, host: &HostName, attempt: AttemptId, ending: &Ending) {
        let record = &self.jobs[&attempt.job];
        let job = &record.job;
        let (incarnation, on) = (record.detail.incarnation, &self.hosts[host].record);
        let (is_of_this_agent, is_of_this_boot) =
            (incarnation == on.incarnation, incarnation >= on.booted_in);
        let never_ran = job.started_at.is_none() && is_of_this_agent;
        let (id, is_stopping) = (job.id, job.state == State::Stopping);
        // Someone must say that a lost job's processes may go. For a rerun, its owner has.
        let is_rerun = || Again::of(&judge(&Seen::Loss(String::new()), job), job).is_some();
        let fallback = self.fallback_host(record);
        match ending {
            Ending::Exited(exit) => {
                let (demand, cards) = (Demand::of(job), record.booking().accelerators);
                self.conclude(id, Seen::Exit(exit));
                // A job that waited for this one may have the better claim.
                self.settle();
                self.pass_on(host, &demand, cards);
            }
            Ending::BadJob { error: StartError::BadFolder, message }
                if !is_stopping && fallback.is_some() =>
            {
                self.amend(id, |record| record.job.stays_on = fallback);
                self.conclude(id, Seen::BadHost(message));
            }
            Ending::BadJob { error, message } => self.conclude(id, Seen::BadJob(*error, message)),
            Ending::BadHost { .. } if is_stopping => self.conclude(id, Seen::Cancel),
            Ending::Absent if is_stopping && never_ran => self.conclude(id, Seen::Cancel),
            Ending::BadHost { message, is_shortage: true } => {
                self.conclude(id, Seen::Shortage(message))
            }
            Ending::BadHost { message, .. } => self.conclude(id, Seen::BadHost(message)),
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
            Ending::Absent => self.conclude(id, Seen::Loss(format!("{host} came back without it"))),
            Ending::Lost { message, lingering: false } => {
                self.conclude(id, Seen::Loss(format!("on {host}, {message}")));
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

    /// Ends an attempt whose processes may be left, and keeps what it held out of use.
    pub(super) fn lose(&mut self, host: &HostName, id: JobId, story: String) {
        let Some(record) = self.jobs.get(&id) else { return };
        let withheld = Withheld {
            attempt: record.job.attempt_id(),
            project: record.job.project.clone(),
            booking: record.booking(),
        };
        // First, so that no follower sees the cards free in between.
        self.update_host(host, |host| host.record.availability.withheld.push(withheld));
        self.conclude(id, Seen::Loss(story));
    }

    /// Acts on the verdict on an unfinished job's present attempt.
    pub(super) fn conclude(&mut self, id: JobId, seen: Seen) {
        if let Some(record) = self.jobs.get(&id) {
            let end = if let Seen::Exit(exit) = seen { exit.at } else { self.now };
            self.changes.gpu_time.charge(&record.job, end);
        }
        self.leave_rented(id, &seen);
        let Some(job) = self.job_like(id) else { return };
        let verdict = judge(&seen, job);
        let again = match seen {
            Seen::Shortage(_) => Some(Again::AfterShortage),
            _ => Again::of(&verdict, job),
        };
        let Some(again) = again else {
            return self.complete(id, final_word(verdict, job), |record| note(record, &seen));
        };
        let (message, now) = (again.describe(&verdict, job), self.now);
        let ready_at = now.checked_add(again.pause(job)).unwrap_or(now);
        self.update(id, "requeued", |record| {
            note(record, &seen);
            record.detail.logs.extend(record.closed_log());
            record.detail.pace_from = None;
            let job = &mut record.job;
            let earlier = job.host.take().map(|host| EarlierAttempt {
                attempt: job.attempt,
                host,
                started_at: job.started_at.take(),
                ended_at: job.completed_at.take().unwrap_or(now),
                end_cause: verdict.cause,
                message: shortened(&verdict.message, 100),
            });
            (job.waits_for, job.returns_to) = match (again, &seen) {
                (Again::Retry, _) => {
                    (Some(WaitsFor::Backoff), earlier.as_ref().map(|it| it.host.clone()))
                }
                (Again::Rerun, Seen::Loss(_)) => (Some(WaitsFor::Lease), None),
                (Again::Rerun | Again::Resume, _) => {
                    (None, earlier.as_ref().map(|it| it.host.clone()))
                }
                (Again::Requeue, _) => (None, None),
                (Again::AfterShortage, _) => (None, job.returns_to.take()),
            };
            // A job may wait out any number of shortages, and its record must stay small.
            job.earlier_attempts.extend(earlier.filter(|_| again != Again::AfterShortage));
            if again == Again::Resume {
                count_preemption(job);
            }
            (job.stop_cause, job.idle_since, job.overrun_mib) = (None, None, None);
            (job.state, job.attempt, job.ready_at) =
                (State::Queued, job.attempt + 1, Some(ready_at));
            (job.accelerators, job.unreachable, job.message) = (Vec::new(), false, Some(message));
            (job.exit_code, job.signal, job.progress, job.socket) = (None, None, None, None);
        });
    }
}

/// There is no end to how often a job gives way, and its record must stay small.
fn count_preemption(job: &mut Job) {
    const MOST_LISTED: u32 = 20;
    job.preemptions += 1;
    let oldest = job.earlier_attempts.iter().position(|it| it.end_cause == EndCause::Preempted);
    if let Some(oldest) = oldest.filter(|_| job.preemptions > MOST_LISTED) {
        job.earlier_attempts.remove(oldest);
    }
}

/// Writes down what the host saw.
fn note(JobRecord { job, detail, .. }: &mut JobRecord, seen: &Seen) {
    if job.started_at.is_some() {
        detail.tails = None;
    }
    match seen {
        Seen::Exit(exit) => {
            (job.exit_code, job.signal) = (exit.code, exit.signal);
            // By the clock that gave `started_at`, and true even if the tracker was away.
            job.completed_at = Some(exit.at);
            job.usage =
                exit.usage.map(|last| job.usage.unwrap_or_default().and(last)).or(job.usage);
            let left = job.host.clone().zip(exit.output.clone());
            job.output = left.map(|(host, path)| OutputFolder { host, path }).or(job.output.take());
            detail.tails = Some(exit.tails.clone());
        }
        Seen::BadJob(error, _) => job.start_error = Some(*error),
        _ => {}
    }
}
