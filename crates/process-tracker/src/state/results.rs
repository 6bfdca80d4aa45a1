//! What an attempt leaves on its host.
//!
//! A rented machine is given back soon after its job has ended. So a command's success there does not end
//! its attempt: the job runs on until its results are saved, and fails if they cannot be.

use accelbus_protocol::{
    api::{agent::Exit, host_files::FileKind},
    job::{AttemptId, JobId, Outcome},
    results::Tally,
};

use super::{
    LeftFiles, SaveOutcome, Tracker,
    verdict::{Observed, judge},
};
use crate::job::{JobRecord, Saving};

impl Tracker {
    /// Has the files of a node that ends now put on record.
    pub(super) fn note_left_files(&mut self, id: JobId, rank: u32, observed: &Observed) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.saving().is_none()) else { return };
        let Some(placement) = job.open_placements().find(|it| it.rank == rank) else { return };
        let (history, exit) = (&job.history, observed.exit());
        let is_first = history.logs.is_empty();
        let results = match (exit, observed) {
            (Some(Exit { output: Some(_), results, .. }), _) => Some(results.clone()),
            // The earlier attempts' results must not pass for this one's.
            (Some(_), _) => (!is_first).then(|| Some(Tally::default())),
            (None, _) if placement.started_at().is_some() => Some(None),
            // It may have started unseen. Later on, the host's folder may instead be an earlier attempt's.
            (None, Observed::Loss(_)) if is_first => Some(None),
            (None, _) => None,
        };
        let has_logs =
            exit.is_some_and(|it| it.tails.ends() != history.log_offsets().unwrap_or_default());
        let logs = (has_logs && placement.is_rented).then_some(None);
        for (kind, tally) in [(FileKind::Results, results), (FileKind::Logs, logs)] {
            let Some(tally) = tally else { continue };
            let (owner, attempt) = (job.owner.clone(), job.attempt_id().attempt);
            let left =
                LeftFiles { owner, attempt, node: rank, tally, is_rented: placement.is_rented };
            self.changes.left_files.insert((id, placement.host.clone(), kind), left);
        }
    }

    /// A success does not count if some of its results can never be fetched.
    pub(super) fn observe_exit<'a>(&self, id: JobId, exit: &'a Exit) -> Observed<'a> {
        let missing = exit.results.as_ref().and_then(|results| results.missing.clone());
        let has_succeeded =
            || judge(&Observed::Exit(exit), &self.jobs[&id]).outcome == Outcome::Succeeded;
        missing
            .filter(|_| has_succeeded())
            .map_or(Observed::Exit(exit), |files| Observed::Unsaved(exit, files))
    }

    /// Keeps an attempt open if it has succeeded on a rented host and left results. Says whether it does.
    pub(super) fn begin_saving(&mut self, id: JobId, exit: &Exit) -> bool {
        let (job, observed) = (&self.jobs[&id], Observed::Exit(exit));
        let is_rented = job.placement().is_some_and(|placement| placement.is_rented);
        if !is_rented
            || exit.output.is_none()
            || judge(&observed, job).outcome != Outcome::Succeeded
        {
            return false;
        }
        self.note_left_files(id, 0, &observed);
        let unsaved = exit.results.as_ref().map_or("its output folder".into(), Tally::to_string);
        self.amend(id, |job| {
            job.notice =
                Some(format!("its command has succeeded, and {unsaved} must now be saved"));
            let saving = Saving { exit: exit.clone(), unsaved };
            job.change_attempt(|attempt| attempt.saving = Some(saving.into()));
        });
        true
    }

    pub(super) fn on_saved(&mut self, attempt: AttemptId, outcome: &SaveOutcome) {
        let id = attempt.job;
        let job = self.jobs.get(&id).filter(|job| job.attempt_id() == attempt);
        let Some(Saving { exit, unsaved }) = job.and_then(|job| job.saving()).cloned() else {
            return;
        };
        match outcome {
            SaveOutcome::Whole => self.conclude(id, Observed::Exit(&exit)),
            SaveOutcome::Lacking(files) => {
                self.conclude(id, Observed::Unsaved(&exit, files.clone()))
            }
            SaveOutcome::Interrupted { cause, unsaved: left } => self.amend(id, |job| {
                job.notice = Some(format!(
                    "its command has succeeded, but its results are not saved yet: {cause}"
                ));
                let saving = Saving { exit, unsaved: left.clone().unwrap_or(unsaved) };
                job.change_attempt(|attempt| attempt.saving = Some(saving.into()));
            }),
        }
    }

    pub(super) fn on_notice(&mut self, attempt: AttemptId, notice: &Option<String>) {
        let is_news = |job: &JobRecord| {
            job.attempt_id() == attempt
                && job.attempt().is_some()
                && job.stopping().is_none()
                && job.notice != *notice
        };
        if self.jobs.get(&attempt.job).is_some_and(|job| is_news(job)) {
            self.amend(attempt.job, |job| job.notice.clone_from(notice));
        }
    }
}
