//! Sends the reports that are due, and hands their answers back to the loop.

use accelbus_protocol::api::agent::Report;

use super::{Event, Supervisor};
use crate::{Error, link::Answer};

impl Supervisor {
    pub(super) fn report_if_due(&mut self) {
        let Some(report) = self.reports.due(&mut self.attempts) else { return };
        let (link, events) = (self.link.clone(), self.events.clone());
        tokio::spawn(async move {
            let answer = link.send(&report).await;
            let _ = events.send(Event::Answer(report, answer));
        });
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
