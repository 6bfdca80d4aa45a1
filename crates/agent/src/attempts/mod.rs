//! The agent's decisions about its attempts. Only the [`journal`], which keeps them on disk, does I/O.
//!
//! An attempt has an entry from its order until the tracker has acknowledged its end, and is then
//! remembered as closed until no copy of its order can be taken any more. So none starts twice.

pub mod activity;
mod effect;
mod examinations;
pub mod journal;
mod keepers;
mod orders;
mod permits;
mod refusal;
mod reports;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use accelbus_protocol::{
    Timestamp,
    api::{
        agent::{Ending, Progress, Report, Start},
        gathering::Readiness,
    },
    diagnosis::LogClue,
    job::{AttemptId, GivenAccelerator, JobId},
    phrase::shortened,
    share::Share,
    trace::TraceParent,
};
pub use effect::{CardRequest, Effect};
use permits::Permits;
pub use refusal::Refusal;
pub use reports::{Answer, Reports};
use serde::{Deserialize, Serialize};

use crate::keeper::{
    lease::Lease,
    wire::{KeeperId, Request},
};

/// The most attempts in one report. Each may carry the tails of two logs and a history, and all must fit in one message.
const MOST_PER_REPORT: usize = 20;

/// What the agent knows of one attempt, and keeps in its journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The `device_uuid` of each accelerator that it holds or, for one without, its record's UUID.
    pub devices: Vec<String>,
    /// Its share of the first accelerator, if it does not hold that whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    /// The time between TERM and KILL when the attempt is stopped.
    #[serde(rename = "grace_ms", with = "milliseconds")]
    pub grace: Duration,
    /// Which of its job's nodes it is.
    #[serde(default, skip_serializing_if = "is_lead")]
    pub rank: u32,
    /// `None` while it waits for a keeper.
    pub keeper: Option<KeeperId>,
    /// The id of the boot in which the attempt was handed to its keeper.
    pub boot: String,
    pub started_at: Option<Timestamp>,
    pub ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// The name of its container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// For the log's lines about the attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<TraceParent>,
    /// The first few files of code that differed from the submit's at its start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_code: Vec<String>,
    /// The path of the job's socket. It is not stored, since the keeper repeats it to a new agent.
    #[serde(skip)]
    pub socket: Option<String>,
    /// How far it has come, if it is a node that waits for others. The keeper repeats this and the next two fields too.
    #[serde(skip)]
    pub readiness: Option<Readiness>,
    #[serde(skip)]
    pub is_quiet: bool,
    #[serde(skip)]
    pub is_failing: bool,
    /// Whether a stop has been ordered. It is not stored, since the tracker repeats the order.
    #[serde(skip)]
    pub is_stopping: bool,
    /// It is being stopped because it was about to fill the disk.
    #[serde(skip)]
    pub is_filling_the_disk: bool,
    /// It has failed, and its end is not reported until its cards have been looked at.
    #[serde(skip)]
    pub awaits_examination: bool,
}

/// Names an attempt's accelerators as [`Entry::devices`] does.
fn devices_of(start: &Start) -> Vec<String> {
    let name = |given: &GivenAccelerator| {
        given.found_here().map_or_else(|| given.uuid.to_string(), Into::into)
    };
    start.accelerators().map(name).collect()
}

fn is_lead(rank: &u32) -> bool {
    *rank == 0
}

/// Stores a span as whole milliseconds.
mod milliseconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(span.as_millis() as u64)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_millis)
    }
}

impl Entry {
    fn share_of(&self, card: &String) -> Share {
        match self.devices.iter().position(|own| own == card) {
            Some(0) => self.share.unwrap_or(Share::WHOLE),
            Some(_) => Share::WHOLE,
            None => Share::NONE,
        }
    }

    /// Whether the attempt is lost, and processes of it may still be running.
    fn lingers(&self) -> bool {
        matches!(self.ending, Some(Ending::Lost { lingering: true, .. }))
    }

    /// Whether the attempt has ended, and none of its processes is left.
    pub fn is_over(&self) -> bool {
        self.ending.is_some() && !self.lingers()
    }
}

/// All the attempts that the agent holds.
#[derive(Default)]
pub struct Attempts {
    entries: BTreeMap<AttemptId, Entry>,
    /// The orders that wait for a keeper, oldest first.
    waiting: VecDeque<Start>,
    permits: Permits,
    /// The attempts with changes that the tracker has not been sent.
    unreported: BTreeSet<AttemptId>,
    /// The attempts with changes that the journal lacks.
    unwritten: Vec<AttemptId>,
    /// The attempts whose end was acknowledged since the report `floor`.
    closed: BTreeSet<AttemptId>,
    /// The number of the last answered report that listed all entries. Older orders are ignored.
    floor: u64,
    /// The latest refusal, until the supervisor takes it.
    refusal: Option<Refusal>,
    /// Whether a look at the cards could show why a job has failed.
    examines_failures: bool,
    /// The attempts that have failed on cards, until the supervisor has asked for that look.
    unexamined: Vec<AttemptId>,
}

impl Attempts {
    /// Begins with the journal's entries. One that was still waiting for a keeper is dropped, since its order
    /// is not stored. The tracker then repeats that order.
    pub fn new(mut entries: BTreeMap<AttemptId, Entry>) -> Self {
        entries.retain(|_, entry| entry.keeper.is_some() || entry.ending.is_some());
        let ended = entries.iter().filter(|(_, entry)| entry.ending.is_some());
        Self { unreported: ended.map(|(id, _)| *id).collect(), entries, ..Self::default() }
    }

    pub fn entries(&self) -> &BTreeMap<AttemptId, Entry> {
        &self.entries
    }

    /// Queues an attempt for a keeper, unless the order is a late or repeated copy.
    pub fn on_start(&mut self, start: Start, after_report: u64) {
        let id = start.id;
        if after_report < self.floor || self.entries.contains_key(&id) || self.closed.contains(&id)
        {
            return;
        }
        self.permits.discard(id);
        self.admit(start);
    }

    fn admit(&mut self, start: Start) {
        let (id, devices) = (start.id, devices_of(&start));
        let share = start.gpus.first().and_then(|card| card.share);
        let lease = start.lease.map(|length| Lease { length, renewed: None });
        let traceparent = start.process.traceparent.clone();
        let entry = Entry {
            devices,
            share,
            rank: start.rank(),
            grace: start.grace,
            lease,
            traceparent,
            ..Entry::default()
        };
        // The tracker's checks should make a clash impossible, but the agent does not rely on that.
        // Attempts that are being stopped do not count: after a restore, the tracker stops those that
        // it has forgotten and takes their cards for free. The new attempt then waits for them.
        let clash = self.clash(&entry, |other| !other.is_stopping);
        self.entries.insert(id, entry);
        match clash {
            Some(refusal) => self.refuse(id, refusal),
            None => self.waiting.push_back(start),
        }
    }

    /// Finds a card on which `entry` has no room beside the attempts that `count`.
    fn clash(&self, entry: &Entry, count: fn(&Entry) -> bool) -> Option<Refusal> {
        entry.devices.iter().find_map(|card| {
            let holds =
                |other: &Entry| count(other) && !other.is_over() && other.devices.contains(card);
            let mut holders = self.entries.iter().filter(|(_, other)| holds(other));
            let held = holders.clone().map(|(_, other)| other.share_of(card)).sum::<Share>();
            let (holder, _) =
                holders.next().filter(|_| held + entry.share_of(card) > Share::WHOLE)?;
            Some(Refusal::CardHeld { card: card.clone(), holder: holder.job })
        })
    }

    /// Stops an attempt. One that has no keeper yet, or is unknown, ends as absent and never starts.
    pub fn on_stop(&mut self, id: AttemptId) -> Option<Effect> {
        self.entries.entry(id).and_modify(|entry| entry.is_stopping = true);
        match self.entries.get(&id) {
            Some(entry) if entry.lingers() => return Some(Effect::StopStrays(id)),
            Some(Entry { ending: Some(_), .. }) => {}
            Some(Entry { keeper: Some(keeper), .. }) => {
                return Some(Effect::Tell(*keeper, Request::Stop(id)));
            }
            _ => self.end(id, Ending::Absent),
        }
        None
    }

    /// Fails the running attempt of a job that is about to fill the disk.
    pub fn on_filling_the_disk(&mut self, job: JobId, cause: String) -> Option<Effect> {
        let mut running = self.entries.iter_mut().filter(|(_, entry)| !entry.is_over());
        let (id, entry) = running.find(|(id, entry)| id.job == job && entry.keeper.is_some())?;
        entry.is_filling_the_disk = true;
        Some(Effect::Tell(entry.keeper?, Request::Abort(*id, cause)))
    }

    /// Passes the next step of a node's start to its keeper. A node that has taken the step already is reported again,
    /// since the tracker's records may have been restored from before it.
    pub fn on_step(&mut self, id: AttemptId, step: Request) -> Option<Effect> {
        let entry = self.entries.get(&id).filter(|entry| entry.ending.is_none())?;
        let is_due = match &entry.readiness {
            Some(Readiness::Prepared(_)) => matches!(step, Request::Connect(..)),
            Some(Readiness::Connected) => matches!(step, Request::Go(_)),
            None => false,
        };
        if !is_due {
            self.unreported.insert(id);
        }
        entry.keeper.filter(|_| is_due).map(|keeper| Effect::Tell(keeper, step))
    }

    /// Reports an attempt again. One that is unknown ends as absent and never starts.
    pub fn on_account(&mut self, id: AttemptId) {
        match self.entries.contains_key(&id) {
            true => _ = self.unreported.insert(id),
            false => self.end(id, Ending::Absent),
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Takes the first waiting attempt whose cards have room and that `is_ready`, with its lease.
    pub fn next_waiting(
        &mut self,
        mut is_ready: impl FnMut(&Start, Option<Lease>) -> bool,
    ) -> Option<(Start, Option<Lease>)> {
        let lease = |start: &Start| self.entries.get(&start.id)?.lease;
        let has_room = |start: &Start| {
            self.clash(&self.entries[&start.id], |other| other.keeper.is_some()).is_none()
        };
        let place = self
            .waiting
            .iter()
            .position(|start| is_ready(start, lease(start)) && has_room(start))?;
        let start = self.waiting.remove(place)?;
        let lease = lease(&start);
        Some((start, lease))
    }

    /// Changes an attempt's time limit. Gives the keeper that must be told, if there is one yet.
    pub fn on_limit(&mut self, id: AttemptId, limit: Option<u64>) -> Option<KeeperId> {
        if let Some(start) = self.waiting.iter_mut().find(|start| start.id == id) {
            start.time_limit = limit.map(Duration::from_millis);
        }
        self.keeper_of(id)
    }

    /// Renews an attempt's lease from `sent`, the time since boot at which the report left. Gives the
    /// keeper that must be told, if there is one yet.
    pub fn on_renewed(&mut self, id: AttemptId, sent: Duration) -> Option<KeeperId> {
        if let Some(lease) = &mut self.entries.get_mut(&id)?.lease {
            lease.renew(sent);
        }
        self.keeper_of(id)
    }

    pub fn keeper_of(&self, id: AttemptId) -> Option<KeeperId> {
        self.entries.get(&id)?.keeper
    }

    /// How often the shortest lease wants renewing.
    pub fn renew_every(&self) -> Option<Duration> {
        let open = self.entries.values().filter(|entry| entry.ending.is_none());
        open.filter_map(|entry| entry.lease.map(Lease::renew_every)).min()
    }

    /// Ends an attempt that waits for a keeper, unless it has been stopped meanwhile.
    pub fn fail_waiting(&mut self, id: AttemptId, ending: Ending) {
        if self.waiting.iter().any(|start| start.id == id) {
            self.end(id, ending);
        }
    }

    /// Gives an attempt to a keeper. The journal must be written before the keeper hears of it.
    pub fn hand_over(
        &mut self,
        id: AttemptId,
        keeper: KeeperId,
        boot: &str,
        container: Option<String>,
    ) {
        let entry = self.entries.entry(id).or_default();
        entry.keeper = Some(keeper);
        entry.boot = boot.into();
        entry.container = container;
        self.unwritten.push(id);
    }

    /// The attempt that was handed to `keeper` and is not over.
    pub fn kept_by(&self, keeper: KeeperId) -> Option<(AttemptId, &Entry)> {
        let is_kept = |entry: &Entry| entry.keeper == Some(keeper) && !entry.is_over();
        self.entries.iter().find(|(_, entry)| is_kept(entry)).map(|(id, entry)| (*id, entry))
    }

    pub fn on_progress(&mut self, progress: Progress) {
        let Progress {
            id,
            started_at,
            ending,
            socket,
            readiness,
            is_quiet,
            is_failing,
            changed_code,
        } = progress;
        if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.ending.is_none()) {
            entry.started_at = started_at;
            entry.socket = socket;
            entry.readiness = readiness;
            entry.is_quiet = is_quiet;
            entry.is_failing = is_failing;
            entry.changed_code = changed_code;
            self.unreported.insert(id);
            if let Some(ending) = ending {
                self.end(id, ending);
            }
        }
    }

    /// Drops an attempt's entry. Unless the attempt is also closed, the tracker's next order may start it.
    pub fn forget(&mut self, id: AttemptId) {
        self.entries.remove(&id);
        self.unreported.remove(&id);
        self.unwritten.push(id);
    }

    pub fn refuse(&mut self, id: AttemptId, refusal: Refusal) {
        self.end(id, refusal.ending());
        self.refusal = Some(refusal);
    }

    pub fn end(&mut self, id: AttemptId, mut ending: Ending) {
        // A message may quote a job's own input. One that is too long for a report would block all others.
        if let Ending::BadJob { message, .. }
        | Ending::BadHost { message, .. }
        | Ending::Unreachable { message, .. } = &mut ending
        {
            *message = shortened(message, 600);
        }
        if let Ending::BadHost { message, is_shortage } = &ending {
            self.refusal =
                Some(Refusal::SetupFailed { message: message.clone(), is_shortage: *is_shortage });
        }
        let (job, attempt) = (id.job.get(), id.attempt);
        let traceparent = self
            .entries
            .get(&id)
            .and_then(|entry| entry.traceparent.as_ref())
            .map(tracing::field::display);
        match &ending {
            Ending::Exited(exit) => {
                tracing::info!(
                    job,
                    attempt,
                    traceparent,
                    code = exit.code,
                    signal = exit.signal,
                    "ended"
                )
            }
            other => tracing::info!(job, attempt, traceparent, "ended: {other:?}"),
        }
        self.waiting.retain(|start| start.id != id);
        self.permits.discard(id);
        let entry = self.entries.entry(id).or_default();
        if let Ending::Exited(exit) = &mut ending
            && entry.is_filling_the_disk
        {
            exit.clue = exit.failure.as_deref().map(LogClue::of_a_full_disk);
        }
        let is_failure = matches!(&ending, Ending::Exited(exit) if exit.is_failure());
        if is_failure && self.examines_failures && entry.local_cards().next().is_some() {
            entry.awaits_examination = true;
            self.unexamined.push(id);
        }
        entry.ending = Some(ending);
        self.unwritten.extend(entry.keeper.map(|_| id));
        self.unreported.insert(id);
    }

    /// Notes that the last process of a lost attempt is gone.
    pub fn on_strays_gone(&mut self, id: AttemptId) {
        if let Some(Ending::Lost { message, .. }) =
            self.entries.get(&id).and_then(|entry| entry.ending.clone())
        {
            self.end(id, Ending::Lost { message, lingering: false });
        }
    }

    pub fn take_refusal(&mut self) -> Option<Refusal> {
        self.refusal.take()
    }

    pub fn take_unwritten(&mut self) -> Vec<AttemptId> {
        std::mem::take(&mut self.unwritten)
    }

    pub fn has_news(&self) -> bool {
        !self.unreported.is_empty() || self.permits.has_news()
    }

    pub fn take_news(&mut self) -> Vec<Progress> {
        let progress = |id| {
            let entry = &self.entries[&id];
            Progress {
                id,
                started_at: entry.started_at,
                ending: entry.ending.clone().filter(|_| !entry.awaits_examination),
                socket: entry.socket.clone(),
                readiness: entry.readiness.clone(),
                is_quiet: entry.is_quiet,
                is_failing: entry.is_failing || entry.awaits_examination,
                changed_code: entry.changed_code.clone(),
            }
        };
        std::iter::from_fn(|| self.unreported.pop_first())
            .take(MOST_PER_REPORT)
            .map(progress)
            .collect()
    }

    pub fn on_unanswered(&mut self, report: &Report) {
        let ids = report.attempts.iter().map(|progress| progress.id);
        self.unreported.extend(ids.filter(|id| self.entries.contains_key(id)));
        // Returns are repeated, or the tracker would see only the success, and assume that the next permit was used.
        for id in &report.returned {
            self.on_revoke(*id);
        }
    }

    pub fn on_answered(&mut self, report: &Report) {
        for Progress { id, ending, .. } in &report.attempts {
            if self.entries.get(id).is_some_and(|entry| entry.is_over() && entry.ending == *ending)
            {
                self.forget(*id);
                self.closed.insert(*id);
            }
        }
        if report.holding.is_some() {
            self.floor = report.number;
            self.closed.clear();
            self.permits.forget_returns_up_to(self.floor);
        }
    }

    /// How many attempts have processes, or may have.
    pub fn running(&self) -> usize {
        self.entries.values().filter(|entry| entry.keeper.is_some() && !entry.is_over()).count()
    }
}
