//! A job enters the queue.

use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::Submitted,
    fit::{Demand, Misfit},
    job::{Job, WaitsFor},
    phrase::counted,
};

use super::{Lookups, Tracker, dependencies::Standing, rented::check_rentable};
use crate::{
    record::{Receipt, Template},
    submission::Submission,
};

impl Tracker {
    pub(super) fn on_submit(
        &mut self,
        submission: &Submission,
        lookups: &mut Lookups,
    ) -> Result<Submitted, Error> {
        if let Some(Receipt { request, answer }) =
            lookups.receipts.get(&submission.record.request_key)
        {
            if *request == submission.record.detail.request {
                return Ok(answer.clone());
            }
            let message = format!("this `request_id` made job {}, from another request", answer.id);
            return Err(Error::new(ErrorCode::Conflict, message).at("request_id"));
        }
        let count = submission.record.job.array.map_or(1, |array| array.count);
        self.check_room(&submission.record.job, count as usize)?;
        self.check_bulk(&submission.record)?;
        let mut record = submission.record.clone();
        let job = &mut record.job;
        job.resources = job.resources.clone().with_profile(self.fleet.profiles())?.for_job()?;
        job.stays_on.take_if(|_| !job.resources.hosts.is_empty());
        let policy = self.fleet.policy(&job.project);
        job.time_limit_ms = policy.time_limit(job.time_limit_ms);
        let checked = policy.check_time_limit(&job.project, job.time_limit_ms);
        checked.map_err(|error| error.at("time_limit_ms"))?;
        check_rentable(job)?;
        let demand = job.demand();
        self.fleet.check_models(&demand)?;
        let predecessors = self.look_back(job, lookups)?;

        let id = self.next_id;
        self.next_id = id.plus(count);
        (job.id, job.submitted_at) = (id, self.now);
        job.array.iter_mut().for_each(|array| array.id = id);
        job.waits_for = (!matches!(predecessors, Standing::Done)).then_some(WaitsFor::Dependencies);
        let has_own_folder = job.upload.is_some() || job.image.is_some() || job.hold;
        if let Some(quota) = policy.most_cards().filter(|&quota| {
            !job.preemptible && job.rent_after_ms.is_none() && demand.least_cards() > quota
        }) {
            record.detail.warnings.push(format!(
                "the job will wait: project {} has a quota of {}. Ask for less, or add --preemptible",
                job.project,
                counted(quota, "card"),
            ));
        }
        if job.rent_after_ms.is_none() {
            record.detail.warnings.extend(self.placement_warnings(&demand, has_own_folder));
        }
        if submission.inherits_variables {
            record.detail.warnings.extend(self.dropped_variables_warning(&record.job));
        }
        if let Standing::Failed(_, failure) = &predecessors {
            record
                .detail
                .warnings
                .push(format!("it is skipped, since job {} has not succeeded", failure.id));
        }
        let new_texts =
            submission.texts.iter().filter(|(digest, _)| !self.texts.contains_key(digest));
        self.changes
            .texts
            .extend(new_texts.map(|(digest, text)| (digest.clone(), Some(text.clone()))));

        let receipt = record.receipt();
        lookups.receipts.insert(record.request_key.clone(), receipt.clone());
        match submission.indices.clone() {
            Some(indices) => self.add_array(Template { first: record, indices }),
            None => {
                self.announce(&record, "queued");
                self.use_texts(&record);
                self.remember(record);
            }
        }
        match predecessors {
            Standing::Done => {}
            Standing::Unfinished => self.await_predecessors(id),
            Standing::Failed(predecessor, failure) => self.skip(id, predecessor, &failure),
        }
        Ok(receipt.answer)
    }

    /// An upload brings the job's folder to another machine, but not the submitter's variables.
    fn dropped_variables_warning(&self, job: &Job) -> Option<String> {
        let machine = job.submit_host.as_ref()?;
        let cause = if job.upload.is_some() && self.fleet.hosts_on(machine).is_empty() {
            format!("{machine} is no host, so")
        } else if job.rent_after_ms.is_some() {
            "on a rented machine,".into()
        } else {
            return None;
        };
        Some(format!(
            "{cause} your variables are not passed on. Name those that the job needs with --env or \
             --env-file, and add --clean-env to silence this"
        ))
    }

    fn placement_warnings(
        &self,
        demand: &Demand,
        has_own_folder: bool,
    ) -> impl Iterator<Item = String> {
        let misfit = Misfit::find(&self.fleet, demand);
        let waits = misfit
            .map(|misfit| format!("the job will wait: {}", misfit.describe(&self.fleet, demand)));
        let is_no_host = |machine: &_| {
            !has_own_folder
                && misfit != Some(Misfit::NoHosts)
                && self.fleet.hosts_on(machine).is_empty()
        };
        let leaves_files = demand.stays_on.clone().filter(is_no_host).map(|machine| {
            format!(
                "{machine} is no host, so the job starts without its folder and environment: in the \
                 account's home, with only the variables that it names. Submit from a shared path, \
                 or use --upload, or --cwd and --env"
            )
        });
        waits.into_iter().chain(leaves_files)
    }
}
