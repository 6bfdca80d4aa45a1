//! The loop that carries the books out. Each task follows from what is on record, so after a crash the
//! next leader goes on where this one stopped.

mod machines;
mod placing;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use accelbus_bus::feed::Update;
use accelbus_protocol::{
    Error, HostName, api::tracker::Work, offer::ProviderName, rental::RentalState,
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    time::{self, Instant},
};

use crate::{Renter, books::Books};

const TICK: Duration = Duration::from_millis(500);
/// A burst of events makes one pass.
const BETWEEN_PLANS: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(2);
/// A provider without rentals is listed for strays alone.
const LIST_WHEN_EMPTY: Duration = Duration::from_secs(30);

/// No two of the same run at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    Plan,
    Offers(ProviderName),
    List(ProviderName),
    Create(ProviderName, HostName),
    Delete(ProviderName, HostName),
    /// Takes the host of a machine that is gone out of the deployment.
    Clear(HostName),
}

#[derive(Default)]
struct Schedule {
    running: HashSet<Task>,
    not_before: HashMap<Task, Instant>,
    /// Their lists are wanted as soon as may be.
    changed: HashSet<ProviderName>,
    next_create: HashMap<ProviderName, Instant>,
    /// What each task last failed with, so that the log says it once.
    complaints: HashMap<Task, String>,
}

pub async fn run(renter: Arc<Renter>, mut jobs: mpsc::Receiver<Update<Work>>) {
    let (mut schedule, mut tasks) = (Schedule::default(), FuturesUnordered::new());
    let mut books = renter.books.clone();
    loop {
        let current = books.borrow_and_update().clone();
        for task in schedule.due(&current) {
            let (renter, creating) = (&renter, schedule.creating());
            tasks.push(async move {
                let done = renter.carry_out(&task, creating).await;
                (task, done)
            });
        }
        let wake = time::sleep_until(schedule.next_wake(&current));
        tokio::pin!(wake);
        loop {
            tokio::select! {
                Some((task, done)) = tasks.next() => schedule.finish(task, done, &renter.books()),
                Some(update) = jobs.recv() => {
                    if !renter.sight().queue.update(update) {
                        continue;
                    }
                    schedule.hurry();
                }
                Ok(()) = books.changed() => schedule.hurry(),
                () = renter.nudge.notified() => schedule.hurry(),
                () = &mut wake => {}
            }
            break;
        }
    }
}

impl Renter {
    async fn carry_out(&self, task: &Task, creating: BTreeSet<HostName>) -> Result<(), Error> {
        match task {
            Task::Plan => self.plan().await,
            Task::Offers(provider) => self.renew_offers(provider).await,
            Task::List(provider) => self.reconcile(provider, creating).await,
            Task::Create(_, name) => self.create(name).await,
            Task::Delete(_, name) => self.delete(name).await,
            Task::Clear(name) => self.clear(name).await,
        }
    }
}

impl Schedule {
    /// Marks them as running.
    fn due(&mut self, books: &Books) -> Vec<Task> {
        let (now, mut wanted) = (Instant::now(), Vec::new());
        for provider in books.accounts.keys() {
            let list = Task::List(provider.clone());
            if !self.running.contains(&list) && self.changed.remove(provider) {
                self.not_before.remove(&list);
            }
            wanted.extend([Task::Offers(provider.clone()), list]);
        }
        for rental in books.open().map(|record| &record.rental) {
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
        wanted.extend((!books.accounts.is_empty()).then_some(Task::Plan));
        self.not_before.retain(|task, at| *at > now && wanted.contains(task));
        self.complaints.retain(|task, _| wanted.contains(task));
        wanted.retain(|task| !self.running.contains(task) && !self.not_before.contains_key(task));
        wanted.retain(|task| self.has_its_turn(task, books) && self.running.insert(task.clone()));
        wanted
    }

    /// A provider that spaces its launches gets one at a time, counted from the end of the last.
    fn has_its_turn(&self, task: &Task, books: &Books) -> bool {
        let Task::Create(provider, _) = task else { return true };
        let is_spaced =
            books.account(provider).is_ok_and(|it| !it.settings.habits().between_creates.is_zero());
        let is_busy = || {
            self.running.iter().any(|it| matches!(it, Task::Create(other, _) if other == provider))
        };
        !is_spaced
            || (!is_busy() && self.next_create.get(provider).is_none_or(|at| *at <= Instant::now()))
    }

    fn creating(&self) -> BTreeSet<HostName> {
        let name =
            |task: &Task| if let Task::Create(_, name) = task { Some(name.clone()) } else { None };
        self.running.iter().filter_map(name).collect()
    }

    fn next_wake(&self, books: &Books) -> Instant {
        let usual = Instant::now() + if books.accounts.is_empty() { LIST_WHEN_EMPTY } else { TICK };
        self.not_before.values().copied().fold(usual, Instant::min)
    }

    fn hurry(&mut self) {
        self.not_before
            .entry(Task::Plan)
            .and_modify(|at| *at = (*at).min(Instant::now() + BETWEEN_PLANS));
    }

    fn finish(&mut self, task: Task, done: Result<(), Error>, books: &Books) {
        self.running.remove(&task);
        let habits = |provider| books.account(provider).ok().map(|it| it.settings.habits());
        let has_rentals =
            |provider: &ProviderName| books.open().any(|it| it.rental.offer.provider == *provider);
        let pause = match &task {
            Task::Plan => Some(TICK),
            Task::Offers(provider) if done.is_err() => {
                habits(provider).map(|it| it.offers_every / 4)
            }
            Task::Offers(provider) => habits(provider).map(|it| it.offers_every),
            Task::List(provider) if has_rentals(provider) => {
                habits(provider).map(|it| it.list_every)
            }
            Task::List(_) => Some(LIST_WHEN_EMPTY),
            Task::Create(provider, _) => {
                let pause = habits(provider).map(|it| it.between_creates).unwrap_or_default();
                self.next_create.insert(provider.clone(), Instant::now() + pause);
                self.changed.insert(provider.clone());
                None
            }
            Task::Delete(provider, _) => {
                self.changed.insert(provider.clone());
                habits(provider).map(|it| it.list_every * 3)
            }
            Task::Clear(_) => None,
        };
        match done {
            Ok(()) => _ = self.complaints.remove(&task),
            Err(error) if self.complaints.get(&task) == Some(&error.message) => {}
            Err(error) => {
                tracing::warn!("the renter will try again: {error}");
                self.complaints.insert(task.clone(), error.message);
            }
        }
        self.not_before.insert(task, Instant::now() + pause.unwrap_or(RETRY));
    }
}
