//! A job enters the queue.

use std::{sync::Arc, time::Duration};

use accelbus_placement::{Demand, UnschedulableReason};
use accelbus_protocol::{
    Error, ErrorCode,
    hardware::Host,
    job::{Needs, Outcome},
    limits::CARDS_PER_JOB,
};

use super::{
    Lookups, SubmitAnswer, Target, Tracker, deferral::defer, dependencies::PredecessorStatus,
    rented::check_rentable, storage::hold_for_storage,
};
use crate::{
    job::{JobRecord, Phase, Template, Waiting, Warning},
    submission::{Kept, Submission},
};

impl Tracker {
    pub(super) fn on_submit(
        &mut self,
        submission: &Submission,
        lookups: &mut Lookups,
    ) -> Result<SubmitAnswer, Error> {
        if let Some(question) = self.folder_question(submission) {
            return Ok(question);
        }
        let mut job = submission.job.clone();
        let is_held = self.starts_held(submission);
        if !is_held {
            self.check_user(&job.owner)?;
        }
        if let Some(earlier) = lookups.repeats.get(&job.receipt.key) {
            if earlier.receipt.body == job.receipt.body {
                return Ok(SubmitAnswer::Accepted(earlier.submitted()));
            }
            let message =
                format!("this `request_id` made job {}, from another request", earlier.id);
            return Err(Error::new(ErrorCode::Conflict, message).at("request_id"));
        }
        let count = job.array.map_or(1, |array| array.count);
        self.check_room(&job, count as usize)?;
        self.check_size(&job)?;
        self.settle_origin(submission, &mut job)?;
        self.forget_unused_revision(&mut job);
        if self.foreign_env_host(submission).is_some() {
            Arc::make_mut(&mut job.spec.submitter).has_foreign_env = true;
        }
        let ignored_selectors = self.apply_selectors(&submission.selectors, &mut job)?;
        self.apply_selectors(&submission.optional_selectors, &mut job)?;
        if job.spec.scheduling.is_singleton {
            self.come_after_namesakes(&mut job)?;
        }
        self.fill_in_defaults(&mut job)?;
        check_rentable(&job)?;
        let demand = job.demand();
        self.fleet.check_models(&demand)?;
        check_card_count(&demand)?;
        let predecessors = self.check_predecessors(&job, lookups)?;
        let matching = self.check_matching(&job, &submission.matching, lookups)?;
        let warnings = self.warnings(submission, &job, &demand, &predecessors);

        let id = self.next_id;
        self.next_id = id.plus(count);
        job.id = id;
        job.submitted_at = self.now;
        job.receipt.warnings.extend(ignored_selectors.into_iter().chain(warnings));
        if let Some(array) = &mut job.array {
            array.id = id;
        }
        if is_held {
            Arc::make_mut(&mut job.history).needs_release = true;
        }
        if !matches!(predecessors, PredecessorStatus::Done) || !matching.is_empty() {
            job.phase = Phase::Queued(Waiting::Dependencies);
        } else if is_held {
            job.phase = Phase::Queued(Waiting::Release);
        }
        defer(&mut job, self.now);
        hold_for_storage(&mut job, &self.disk_holders);
        for (digest, text) in &submission.texts {
            if !self.texts.contains_key(digest) {
                self.changes.texts.insert(digest.clone(), Some(text.clone()));
            }
        }

        let target = if job.array.is_some() { Target::Array(id) } else { Target::Job(id) };
        self.audit_request(target, &job.owner, "submitted");
        self.changes
            .tagged
            .extend(job.spec.tags.clone().map(|tags| (id..=id.plus(count - 1), tags)));
        if submission.kept != Kept::default() {
            self.changes.kept.push((id..=id.plus(count - 1), submission.kept.clone()));
        }
        let answer = job.submitted();
        lookups.repeats.insert(job.receipt.key.clone(), job.clone());
        match submission.indices.clone() {
            Some(indices) => self.add_array(Template { first: job, indices }),
            None => {
                self.announce(&job, "queued");
                self.use_texts(&job);
                self.remember(job.into());
            }
        }
        self.follow_predecessors(target, predecessors);
        self.await_matching(id, matching);
        Ok(SubmitAnswer::Accepted(answer))
    }

    /// Applies the job's profile and its project's policy.
    fn fill_in_defaults(&self, job: &mut JobRecord) -> Result<(), Error> {
        let resources =
            (*job.spec.resources).clone().with_profile(self.fleet.profiles())?.for_job()?;
        let (project, scheduling) = (&job.owner.project, job.spec.scheduling_mut());
        scheduling.stays_on.take_if(|_| !resources.hosts.is_empty());
        let policy = self.fleet.policy(project);
        let limit_ms = policy.time_limit(scheduling.time_limit.map(|it| it.as_millis() as u64));
        policy.check_time_limit(project, limit_ms).map_err(|error| error.at("time_limit_ms"))?;
        scheduling.time_limit = limit_ms.map(Duration::from_millis);
        job.spec.resources = resources.into();
        Ok(())
    }

    /// The warnings that depend on the fleet and on other jobs.
    fn warnings(
        &self,
        submission: &Submission,
        job: &JobRecord,
        demand: &Demand,
        predecessors: &PredecessorStatus,
    ) -> Vec<Warning> {
        let project = &job.owner.project;
        let mut warnings = Vec::new();
        if job.spec.scheduling.rent_after.is_none() {
            if let Some((kind, limit)) = demand.exceeded_quota(&self.fleet.policy(project)) {
                let (holder, quota) = (kind.holder(&job.owner), kind.amount(limit));
                warnings.push(Warning::OverQuota { holder, quota });
            }
            if let Some(reason) = UnschedulableReason::find(&self.fleet, demand) {
                warnings.push(Warning::FitsNowhere { why: reason.describe(&self.fleet, demand) });
            }
        }
        if let Some(variable) = submission.selects_cards_by {
            let is_open = |host: &&Host| {
                !host.facts.fences_cards() && self.fleet.gpus(&host.name).next().is_some()
            };
            let host = self.fleet.allowed_hosts(demand).into_iter().find(is_open);
            // A container is given only its own cards on any host.
            if let Some(host) = host.filter(|_| demand.needs != Needs::Containers) {
                let (variable, host) = (variable.into(), host.name.clone());
                warnings.push(Warning::SelectsOwnCards { variable, host });
            }
        }
        let has_modules =
            |host: &Host| host.facts.abilities.as_ref().is_some_and(|it| it.has_modules);
        if submission.needs_modules && !self.fleet.hosts().any(has_modules) {
            warnings.push(Warning::NoModules);
        }
        warnings.extend(self.origin_warning(submission, job));
        warnings.extend(self.disk_holders.get(&job.owner).cloned().map(Warning::DiskFilling));
        if let PredecessorStatus::Failed(_, failure) = predecessors {
            warnings.push(match failure.outcome {
                Outcome::Succeeded => Warning::SkippedAfterSuccess { succeeded: failure.id },
                _ => Warning::Skipped { failed: failure.id },
            });
        }
        warnings
    }
}

fn check_card_count(demand: &Demand) -> Result<(), Error> {
    let each = demand.gpu_count + demand.others.iter().map(|wanted| wanted.count()).sum::<usize>();
    match each * demand.nodes as usize {
        all if demand.nodes > 1 && all > CARDS_PER_JOB => {
            let complaint =
                format!("come to {all} accelerators in all, and the limit is {CARDS_PER_JOB}");
            Err(Error::field("nodes", complaint))
        }
        _ => Ok(()),
    }
}
