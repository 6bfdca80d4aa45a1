//! When to report. While one report is out, news gathers for the next.

use accelbus_protocol::api::agent::{Report, Watch};
use tokio::sync::mpsc;

use super::Event;
use crate::{
    Error,
    attempts::Attempts,
    link::{Answer, Link},
};

pub struct Reports {
    pub link: Link,
    pub leaving: bool,
    events: mpsc::UnboundedSender<Event>,
    number: u64,
    in_flight: bool,
    wants_list: bool,
    said_goodbye: bool,
    sick: Option<String>,
    watch: Watch,
}

impl Reports {
    pub fn new(link: Link, events: mpsc::UnboundedSender<Event>) -> Self {
        Self {
            link,
            leaving: false,
            events,
            number: 0,
            in_flight: false,
            wants_list: true,
            said_goodbye: false,
            sick: None,
            watch: Watch::default(),
        }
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

    /// An outsider's coming or going is told at once, and the rest with the next list.
    pub fn set_watch(&mut self, watch: Watch) {
        self.wants_list |= self.watch.outsiders != watch.outsiders;
        self.watch = watch;
    }

    pub fn has_left(&self) -> bool {
        self.said_goodbye && !self.in_flight
    }

    pub fn send_if_due(&mut self, attempts: &mut Attempts) {
        let is_due = self.wants_list || self.leaving || attempts.has_news();
        if !is_due || self.in_flight || self.said_goodbye {
            return;
        }
        self.number += 1;
        let report = Report {
            token: self.link.token,
            number: self.number,
            attempts: attempts.take_news(),
            holding: self.wants_list.then(|| attempts.entries().keys().copied().collect()),
            sick: self.sick.clone(),
            leaving: self.leaving,
            watch: if self.wants_list { self.watch.clone() } else { Watch::default() },
        };
        (self.in_flight, self.wants_list) = (true, false);
        self.said_goodbye = self.leaving;
        let (link, events) = (self.link.clone(), self.events.clone());
        tokio::spawn(async move {
            let answer = link.send(&report).await;
            let _ = events.send(Event::Answer(report, answer));
        });
    }

    pub fn on_answer(
        &mut self,
        attempts: &mut Attempts,
        report: &Report,
        answer: Answer,
    ) -> Result<(), Error> {
        self.in_flight = false;
        match answer {
            Answer::Committed(..) => {
                attempts.on_answered(report);
                return Ok(());
            }
            Answer::Unknown => {}
            Answer::NewToken(token) => self.link.token = token,
            Answer::Displaced(error) => return Err(error.into()),
        }
        attempts.on_unanswered(report);
        self.list();
        Ok(())
    }
}
