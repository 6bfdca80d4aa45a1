//! The agent's calls to the tracker.

use std::rc::Rc;

use accelbus_agent::deciding::Answer;
use accelbus_process_tracker::deciding::{Input, Output};
use accelbus_protocol::{Error, ErrorCode, api::agent::Report};
use uuid::Uuid;

use super::Agent;
use crate::{
    services::{PATIENCE, RETRY, tracker},
    world::seconds,
};

impl Agent {
    pub(super) async fn claim(&self) -> Result<Uuid, Error> {
        loop {
            let (host, claimant) = (self.host.clone(), self.claimant.clone());
            let serve = move |it: Rc<tracker::Service>| it.claim(host.clone(), claimant.clone());
            let tracker = self.process.world.services.tracker.get();
            match self.process.call(tracker, "a claim", PATIENCE, serve).await {
                Err(error) if error.is_transient() => self.process.sleep(RETRY).await,
                answer => return answer,
            }
        }
    }

    pub(super) async fn send(&self, report: &Report) -> Answer {
        let (process, host, copy) = (&self.process, self.host.name.clone(), report.clone());
        let (sent, truly_sent) = (process.since_boot(), process.world.now());
        let input = move || Input::Report { host: host.clone(), report: copy.clone() };
        let read = |output| if let Output::Reported(it) = output { Some(it) } else { None };
        let error = match tracker::ask(process, "a report", seconds(5), input, read).await {
            Ok(receipt) => {
                self.host.heard_at.set(truly_sent);
                return Answer::Committed(receipt, sent);
            }
            Err(_) if report.leaving => return Answer::Unknown,
            Err(error) if error.code == ErrorCode::Conflict => return Answer::Displaced(error),
            Err(error) => error,
        };
        process.sleep(RETRY).await;
        match error.code {
            ErrorCode::NotFound => {
                self.claim().await.map_or_else(Answer::Displaced, Answer::NewToken)
            }
            _ => Answer::Unknown,
        }
    }
}
