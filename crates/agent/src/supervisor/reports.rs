//! Sends the reports that are due, and hands their answers back to the loop.

use accelbus_protocol::api::agent::Report;

use super::Supervisor;
use crate::{attempts::Answer, error::Error, event::Event};

impl Supervisor {
    pub(super) fn report_if_due(&mut self) {
        let sick = self.change_deployment().err().or_else(|| self.fault.clone());
        self.reports.set_sick(sick);
        let Some(report) = self.reports.due(&mut self.attempts) else { return };
        let (link, events) = (self.link.clone(), self.events.clone());
        tokio::spawn(async move {
            let answer = link.send(&report).await;
            let _ = events.send(Event::Answer(report, answer));
        });
    }

    /// A new deployment uses the old one's job ids, so it gets the host only once nothing is left of
    /// the old one's attempts. Until then, this says why the host takes no work.
    fn change_deployment(&self) -> Result<(), String> {
        if !self.folder.is_of_another_deployment() {
            return Ok(());
        }
        if !self.attempts.entries().is_empty() {
            return Err("it still has jobs of the deployment that it served before".into());
        }
        tracing::warn!("this is another deployment; the files of the last one are kept apart");
        let changed = self.folder.change_deployment();
        changed.map_err(|error| format!("cannot move the last deployment's logs aside: {error}"))
    }

    pub(super) fn on_answer(&mut self, report: &Report, answer: Answer) -> Result<(), Error> {
        let has_endings = report.attempts.iter().any(|progress| progress.ending.is_some());
        if has_endings && matches!(answer, Answer::Committed(..)) {
            self.cleaner.notify_one();
        }
        for (keeper, request) in self.reports.on_answer(&mut self.attempts, report, answer)? {
            self.pool.send(keeper, request);
        }
        Ok(())
    }
}
