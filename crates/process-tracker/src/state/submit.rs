//! A job enters the queue.

use accelbus_placement::{Demand, UnschedulableReason};
use accelbus_protocol::{
    Error, ErrorCode, api::tracker::Submitted, job::WaitsFor, phrase::counted,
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
        self.check_user(&submission.record.job)?;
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
        self.settle_origin(submission, &mut record)?;
        let job = &mut record.job;
        job.resources = job.resources.clone().with_profile(self.fleet.profiles())?.for_job()?;
        job.stays_on.take_if(|_| !job.resources.hosts.is_empty());
        let policy = self.fleet.policy(&job.project);
        job.time_limit_ms = policy.time_limit(job.time_limit_ms);
        let checked = policy.check_time_limit(&job.project, job.time_limit_ms);
        checked.map_err(|error| error.at("time_limit_ms"))?;
        check_rentable(job)?;
        let demand = Demand::of(job);
        self.fleet.check_models(&demand)?;
        let predecessors = self.look_back(job, lookups)?;

        let id = self.next_id;
        self.next_id = id.plus(count);
        (job.id, job.submitted_at) = (id, self.now);
        job.array.iter_mut().for_each(|array| array.id = id);
        job.waits_for = (!matches!(predecessors, Standing::Done)).then_some(WaitsFor::Dependencies);
        if let Some(quota) = policy.most_cards().filter(|&quota| {
            !job.preemptible && job.rent_after_ms.is_none() && demand.least_cards() > quota
        }) {
            record.detail.warnings.push(format!(
                "the job will wait: project {} has a quota of {}. Ask for less, or add --preemptible",
                job.project,
                counted(quota, "card"),
            ));
        }
        if let Some(misfit) =
            UnschedulableReason::find(&self.fleet, &demand).filter(|_| job.rent_after_ms.is_none())
        {
            let why = misfit.describe(&self.fleet, &demand);
            record.detail.warnings.push(format!("the job will wait: {why}"));
        }
        let of_origin = self.origin_warnings(submission, &record);
        record.detail.warnings.extend(of_origin);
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
}
