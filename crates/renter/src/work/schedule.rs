//! Which tasks follow from the ledger, and when each is due. No I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use accelbus_protocol::{Error, HostName, offer::ProviderName, rental::RentalState};

use crate::ledger::RentalLedger;

const TICK: Duration = Duration::from_millis(500);
/// A burst of events makes one pass.
const BETWEEN_PLANS: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(2);
/// A provider without rentals is listed for strays alone.
const LIST_WHEN_EMPTY: Duration = Duration::from_secs(30);

/// A piece of the renter's work. Two equal tasks never run at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    Plan,
    Offers(ProviderName),
    List(ProviderName),
    Create(ProviderName, HostName),
    Delete(ProviderName, HostName),
    /// Takes the host of a machine that is gone out of the deployment.
    Clear(HostName),
}

/// The tasks that are running, and the times before which others must not run.
#[derive(Default)]
pub struct Schedule {
    running: HashSet<Task>,
    not_before: HashMap<Task, Instant>,
    /// The providers whose machines should be listed as soon as possible.
    changed: HashSet<ProviderName>,
    next_create: HashMap<ProviderName, Instant>,
    /// What each task last failed with, so that the log says it once.
    last_errors: HashMap<Task, String>,
}

impl Schedule {
    /// Returns the tasks that are due, and marks them as running.
    pub fn due(&mut self, ledger: &RentalLedger, now: Instant) -> Vec<Task> {
        let mut wanted = Vec::new();
        for provider in ledger.accounts.keys() {
            let list = Task::List(provider.clone());
            if !self.running.contains(&list) && self.changed.remove(provider) {
                self.not_before.remove(&list);
            }
            wanted.extend([Task::Offers(provider.clone()), list]);
        }
        for rental in ledger.open().map(|record| &record.rental) {
            let (provider, name) = (rental.offer.provider.clone(), rental.name.clone());
            wanted.push(match rental.state {
                _ if rental.ended_at.is_some() => Task::Clear(name),
                RentalState::Requested if rental.started_at.is_none() => {
                    Task::Create(provider, name)
                }
                RentalState::Returning if rental.machine_id.is_some() => {
                    Task::Delete(provider, name)
                }
                _ => continue,
            });
        }
        wanted.extend((!ledger.accounts.is_empty()).then_some(Task::Plan));
        self.not_before.retain(|task, at| *at > now && wanted.contains(task));
        self.last_errors.retain(|task, _| wanted.contains(task));
        wanted.retain(|task| !self.running.contains(task) && !self.not_before.contains_key(task));
        wanted.retain(|task| {
            self.has_its_turn(task, ledger, now) && self.running.insert(task.clone())
        });
        wanted
    }

    /// A provider that spaces its launches gets one at a time, counted from the end of the last.
    fn has_its_turn(&self, task: &Task, ledger: &RentalLedger, now: Instant) -> bool {
        let Task::Create(provider, _) = task else { return true };
        let is_spaced = ledger
            .account(provider)
            .is_ok_and(|it| !it.settings.timings().between_creates.is_zero());
        let is_busy = || {
            self.running.iter().any(|it| matches!(it, Task::Create(other, _) if other == provider))
        };
        !is_spaced || (!is_busy() && self.next_create.get(provider).is_none_or(|at| *at <= now))
    }

    pub fn creating(&self) -> BTreeSet<HostName> {
        let name =
            |task: &Task| if let Task::Create(_, name) = task { Some(name.clone()) } else { None };
        self.running.iter().filter_map(name).collect()
    }

    pub fn next_wake(&self, ledger: &RentalLedger, now: Instant) -> Instant {
        let usual = now + if ledger.accounts.is_empty() { LIST_WHEN_EMPTY } else { TICK };
        self.not_before.values().copied().fold(usual, Instant::min)
    }

    pub fn hurry(&mut self, now: Instant) {
        self.not_before.entry(Task::Plan).and_modify(|at| *at = (*at).min(now + BETWEEN_PLANS));
    }

    pub fn finish(
        &mut self,
        task: Task,
        done: Result<(), Error>,
        ledger: &RentalLedger,
        now: Instant,
    ) {
        self.running.remove(&task);
        let timings = |provider| ledger.account(provider).ok().map(|it| it.settings.timings());
        let has_rentals =
            |provider: &ProviderName| ledger.open().any(|it| it.rental.offer.provider == *provider);
        let pause = match &task {
            Task::Plan => Some(TICK),
            Task::Offers(provider) if done.is_err() => {
                timings(provider).map(|it| it.offers_every / 4)
            }
            Task::Offers(provider) => timings(provider).map(|it| it.offers_every),
            Task::List(provider) if has_rentals(provider) => {
                timings(provider).map(|it| it.list_every)
            }
            Task::List(_) => Some(LIST_WHEN_EMPTY),
            Task::Create(provider, _) => {
                let pause = timings(provider).map(|it| it.between_creates).unwrap_or_default();
                self.next_create.insert(provider.clone(), now + pause);
                self.changed.insert(provider.clone());
                None
            }
            Task::Delete(provider, _) => {
                self.changed.insert(provider.clone());
                timings(provider).map(|it| it.list_every * 3)
            }
            Task::Clear(_) => None,
        };
        match done {
            Ok(()) => _ = self.last_errors.remove(&task),
            Err(error) if self.last_errors.get(&task) == Some(&error.message) => {}
            Err(error) => {
                tracing::warn!("the renter will try again: {error}");
                self.last_errors.insert(task.clone(), error.message);
            }
        }
        self.not_before.insert(task, now + pause.unwrap_or(RETRY));
    }
}
