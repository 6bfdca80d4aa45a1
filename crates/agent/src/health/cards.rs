//! Watches the cards between searches: follows the kernel's log, rests and tests suspect cards, and answers
//! for the cards of jobs that have failed.

use std::{fs, path::PathBuf, time::Duration};

use accelbus_bus::credentials::write_secret;
use accelbus_protocol::{Timestamp, api::agent::Suspect, job::AttemptId};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{self, Instant, Interval, MissedTickBehavior},
};

use super::card_faults::{CardFaults, Stored};
use crate::{
    attempts::CardRequest,
    card_test,
    discovery::{Found, kernel_log::KernelLog},
    event::Event,
    folder::Folder,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The end of a failed job waits no longer than this for a search.
const EXAMINATION_TIMEOUT: Duration = Duration::from_secs(10);
const RETEST_INTERVAL: Duration = Duration::from_secs(300);

/// What is to follow from [`CardWatch::next`].
#[derive(PartialEq)]
pub enum FollowUp {
    /// The faults may have changed.
    Publish,
    Search,
    /// The host's own rest has begun or ended.
    CheckHost,
}

struct Examination {
    id: AttemptId,
    cards: Vec<String>,
    started_at: Option<Timestamp>,
    asked_at: Instant,
}

pub struct CardWatch {
    pub faults: CardFaults,
    requests: mpsc::UnboundedReceiver<CardRequest>,
    log: Option<KernelLog>,
    has_warned_of_the_log: bool,
    file: PathBuf,
    /// What `file` holds.
    saved: Stored,
    examinations: Vec<Examination>,
    /// Whether the cards are real, and so can be given a test computation.
    can_test: bool,
    /// Each gives its card, and why that has failed the test.
    tests: JoinSet<(String, Option<String>)>,
    ticks: Interval,
}

impl CardWatch {
    pub fn new(
        folder: &Folder,
        kernel_log: Option<PathBuf>,
        can_test: bool,
        requests: mpsc::UnboundedReceiver<CardRequest>,
    ) -> Self {
        let file = folder.card_faults();
        let saved = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut saved: Stored =
            saved.filter(|it: &Stored| it.boot == folder.boot()).unwrap_or_default();
        saved.boot = folder.boot().into();
        let mut faults = CardFaults::default();
        faults.stored = saved.clone();
        let mut ticks = time::interval(POLL_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let failing: Vec<_> = saved.failed_tests.keys().cloned().collect();
        let mut watch = Self {
            faults,
            requests,
            log: kernel_log.map(KernelLog::new),
            has_warned_of_the_log: false,
            file,
            saved,
            examinations: Vec::new(),
            can_test,
            tests: JoinSet::new(),
            ticks,
        };
        failing.into_iter().for_each(|card| watch.test(card, Duration::ZERO));
        watch
    }

    /// Waits for something to happen. Safe to cancel.
    pub async fn next(&mut self) -> FollowUp {
        tokio::select! {
            Some(request) = self.requests.recv() => return self.on_request(request),
            Some(Ok((card, failure))) = self.tests.join_next() => {
                if self.faults.on_tested(&card, failure) {
                    self.test(card, RETEST_INTERVAL);
                }
            }
            _ = self.ticks.tick() => {}
        }
        FollowUp::Publish
    }

    fn on_request(&mut self, request: CardRequest) -> FollowUp {
        let suspect = match request {
            CardRequest::Examine { id, cards, started_at } => {
                let asked_at = Instant::now();
                self.examinations.push(Examination { id, cards, started_at, asked_at });
                return FollowUp::Search;
            }
            CardRequest::Rest(suspect, reason) => {
                let has_begun = self.faults.rest(suspect.clone(), reason, Instant::now());
                if let (Suspect::Card(card), true) = (&suspect, has_begun && self.can_test) {
                    self.test(card.clone(), Duration::ZERO);
                }
                suspect
            }
            CardRequest::EndRest(suspect) => {
                self.faults.end_rest(&suspect);
                suspect
            }
        };
        if suspect == Suspect::Host { FollowUp::CheckHost } else { FollowUp::Publish }
    }

    fn test(&mut self, card: String, after: Duration) {
        self.tests.spawn(async move {
            time::sleep(after).await;
            let failure = card_test::failure_of(&card).await;
            (card, failure)
        });
    }

    /// The result of the last search, with all faults as they are now.
    pub fn apply(&mut self, searched: &Found) -> Found {
        let mut has_read_news = false;
        let has_gpus = searched.devices.iter().any(|it| it.device.is_gpu());
        if let Some(log) = self.log.as_mut().filter(|_| has_gpus) {
            match log.read(&mut self.faults.stored.log_position) {
                Ok(messages) => {
                    has_read_news = !messages.is_empty();
                    for message in messages {
                        self.faults.on_logged(message, accelbus_bus::now());
                    }
                }
                Err(error) if !std::mem::replace(&mut self.has_warned_of_the_log, true) => {
                    tracing::info!("cannot read the kernel's log, so no Xid is seen: {error}");
                }
                Err(_) => {}
            }
        }
        let found = self.faults.apply(searched, Instant::now());
        self.faults.note_preexisting(&found);
        self.save(has_read_news);
        found
    }

    /// The log's position is worth a write only once it has passed a line that must not be acted on again.
    fn save(&mut self, has_read_news: bool) {
        self.saved.log_position = self.faults.stored.log_position;
        if has_read_news || self.saved != self.faults.stored {
            self.saved = self.faults.stored.clone();
            let text = serde_json::to_vec(&self.saved).unwrap_or_default();
            if let Err(error) = write_secret(&self.file, &text) {
                tracing::warn!("cannot write {}: {error}", self.file.display());
            }
        }
    }

    /// Answers for the jobs that failed before the last search `began`, and for those that have waited too long.
    pub fn take_findings(&mut self, searched: &Found, began: Instant) -> Vec<Event> {
        let is_due = |it: &mut Examination| {
            it.asked_at <= began || it.asked_at.elapsed() >= EXAMINATION_TIMEOUT
        };
        let due = self.examinations.extract_if(.., is_due);
        due.map(|it| Event::Examined(it.id, self.faults.blame(&it.cards, it.started_at, searched)))
            .collect()
    }
}
