//! Decides when to report to the tracker. While one report is in flight, changes gather for the next.

use std::time::Duration;

use accelbus_protocol::{
    Error,
    api::agent::{Receipt, Report, Watch},
};
use uuid::Uuid;

use super::{Attempts, Effect};
use crate::keeper::wire::Request;

/// How often the agent lists what it holds, which is also its heartbeat.
const LIST_EVERY: Duration = Duration::from_secs(3);

/// What came of sending a report.
pub enum Answer {
    /// The tracker has stored the report, which was sent at this time since boot.
    Committed(Receipt, Duration),
    /// The report may or may not have arrived.
    Unknown,
    /// The tracker did not know the host, and has granted it anew.
    NewToken(Uuid),
    /// Another agent has the host.
    Displaced(Error),
}

/// The state of the agent's reports to the tracker.
#[derive(Default)]
pub struct Reports {
    /// The agent is stopping, and says so in its next and last report.
    pub leaving: bool,
    pub(super) token: Uuid,
    number: u64,
    in_flight: bool,
    wants_list: bool,
    said_goodbye: bool,
    sick: Option<String>,
    watch: Watch,
}

impl Reports {
    pub fn new(token: Uuid) -> Self {
        Self { token, wants_list: true, ..Self::default() }
    }

    /// Has the next report list all that is held.
    pub fn list(&mut self) {
        self.wants_list = true;
    }

    pub fn set_sick(&mut self, fault: Option<String>) {
        self.wants_list |= self.sick != fault;
        self.sick = fault;
    }

    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// A change of the outsiders is reported at once. Jobs' activity waits for the next list.
    pub fn set_watch(&mut self, watch: Watch) {
        self.wants_list |= self.watch.outsiders != watch.outsiders;
        self.watch = watch;
    }

    pub fn has_left(&self) -> bool {
        self.said_goodbye && !self.in_flight
    }

    /// The report that is to be sent now. No other is given until it has its [`Answer`].
    pub fn due(&mut self, attempts: &mut Attempts) -> Option<Report> {
        let is_due = self.wants_list || self.leaving || attempts.has_news();
        // A permit that crossed the goodbye must go back, or its job would wait for this host.
        let has_said_all = self.said_goodbye && !attempts.permits.has_news();
        if !is_due || self.in_flight || has_said_all {
            return None;
        }
        self.number += 1;
        let report = Report {
            token: self.token,
            number: self.number,
            attempts: attempts.take_news(),
            returned: attempts.permits.take_returns(self.number),
            holding: self.wants_list.then(|| attempts.entries().keys().copied().collect()),
            sick: self.sick.clone(),
            leaving: self.leaving,
            watch: if self.wants_list { self.watch.clone() } else { Watch::default() },
        };
        self.in_flight = true;
        self.wants_list = false;
        self.said_goodbye = self.leaving;
        Some(report)
    }

    /// Takes in the answer to a report. After an error the agent cannot go on.
    pub fn on_answer(
        &mut self,
        attempts: &mut Attempts,
        report: &Report,
        answer: Answer,
    ) -> Result<Vec<Effect>, Error> {
        self.in_flight = false;
        match answer {
            Answer::Committed(receipt, sent) => {
                let renew = |id| {
                    Some(Effect::Tell(attempts.on_renewed(id, sent)?, Request::Renew(id, sent)))
                };
                let mut effects: Vec<_> = receipt.renewed.into_iter().filter_map(renew).collect();
                if report.attempts.iter().any(|progress| progress.ending.is_some()) {
                    effects.push(Effect::Clean);
                }
                attempts.on_answered(report);
                return Ok(effects);
            }
            Answer::Unknown => {}
            Answer::NewToken(token) => self.token = token,
            Answer::Displaced(error) => return Err(error),
        }
        attempts.on_unanswered(report);
        self.list();
        Ok(Vec::new())
    }
}

impl Attempts {
    /// How often to list the attempts. It is more often than usual if a lease needs renewing.
    pub fn list_every(&self) -> Duration {
        self.renew_every().map_or(LIST_EVERY, |pause| pause.min(LIST_EVERY))
    }
}
