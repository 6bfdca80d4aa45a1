//! The loop that acts on the ledger. Each task follows from what is on record, so after a crash the
//! next leader goes on where this one stopped.

mod clock_step;
mod machines;
mod placing;
mod schedule;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use accelbus_protocol::{Error, HostName, api::tracker::Work, offer::ProviderName};
use accelbus_service::{Runtime, feed::Update};
use futures_util::{StreamExt, stream::FuturesUnordered};
use schedule::{Schedule, Task};
use tokio::sync::{Notify, mpsc, watch};

use crate::{
    broker_address::BrokerAddress,
    ledger::{Input, RentalLedger, RentalUpdate},
    outside::{Live, Opened, Outside},
    plan::Observations,
};

/// What the tasks of one leader share.
pub struct Renter<O = Live> {
    pub outside: O,
    observed: Mutex<Observations>,
    /// There may be work to do.
    pub(crate) nudge: Notify,
    pub(crate) broker: BrokerAddress,
    /// What the name of each of this deployment's machines starts with.
    prefix: String,
}

pub async fn run(
    runtime: impl Runtime,
    renter: &Renter<impl Outside>,
    mut ledger: watch::Receiver<Arc<RentalLedger>>,
    mut jobs: mpsc::Receiver<Update<Work>>,
) {
    let (mut schedule, mut tasks) = (Schedule::default(), FuturesUnordered::new());
    loop {
        let current = ledger.borrow_and_update().clone();
        for task in schedule.due(&current, runtime.instant()) {
            let creating = schedule.creating();
            tasks.push(async move {
                let done = renter.carry_out(&task, creating).await;
                (task, done)
            });
        }
        let wake = runtime.sleep_until(schedule.next_wake(&current, runtime.instant()));
        tokio::pin!(wake);
        loop {
            tokio::select! {
                biased;
                Some((task, done)) = tasks.next() => schedule.finish(task, done, &renter.ledger(), runtime.instant()),
                Ok(()) = ledger.changed() => schedule.hurry(runtime.instant()),
                () = renter.nudge.notified() => schedule.hurry(runtime.instant()),
                () = &mut wake => {}
                Some(update) = jobs.recv() => {
                    if !renter.observed().queue.update(update) {
                        continue;
                    }
                    schedule.hurry(runtime.instant());
                }
            }
            break;
        }
    }
}

impl<O: Outside> Renter<O> {
    pub fn new(outside: O, broker: BrokerAddress, prefix: String) -> Self {
        Self { outside, observed: Mutex::default(), nudge: Notify::new(), broker, prefix }
    }

    /// The ledger as it was last committed.
    pub fn ledger(&self) -> Arc<RentalLedger> {
        self.outside.ledger()
    }

    pub fn observed(&self) -> MutexGuard<'_, Observations> {
        self.observed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn apply(&self, input: Input) -> Result<(), Error> {
        self.outside.apply(input).await
    }

    pub(crate) async fn update(&self, name: &HostName, update: RentalUpdate) -> Result<(), Error> {
        self.apply(Input::Update(name.clone(), update)).await
    }

    fn provider(&self, name: &ProviderName) -> Result<Opened, Error> {
        let account = self.ledger().account(name)?.clone();
        Ok((account.clone(), self.outside.open(&account)?))
    }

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
