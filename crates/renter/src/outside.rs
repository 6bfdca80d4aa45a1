//! All of the world that the renter's work touches: the clock, its database, the other services and
//! the providers.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, Operation, SignedDuration, Timestamp, offer::ProviderName, operation::Internal,
};
use accelbus_service::clock::Clock;
use accelbus_store::commit::Writer;
use tokio::sync::watch;
use uuid::Uuid;

use crate::{
    account::Account,
    db::Stored,
    ledger::{Input, RentalLedger},
    providers::{self, Provider},
};

pub type Opened = (Arc<Account>, Arc<dyn Provider>);

/// The renter's access to the world. [`Live`] is the real one, and the simulation has its own.
pub trait Outside {
    /// It follows a step of the wall clock only once an [`Input::ClockStep`] has been committed.
    fn now(&self) -> Timestamp;

    /// The step of the wall clock that [`Self::now`] has not followed yet.
    fn clock_step(&self) -> Option<SignedDuration>;

    fn random(&self) -> Uuid;

    /// The ledger as it was last committed.
    fn ledger(&self) -> Arc<RentalLedger>;

    /// Resolves once the input's changes are on disk.
    fn apply(&self, input: Input) -> impl Future<Output = Result<(), Error>>;

    /// A call that ends as `unavailable` may still have been carried out.
    fn call<O: Operation<Route = Internal>>(
        &self,
        request: O::Request,
        timeout: Duration,
    ) -> impl Future<Output = Result<O::Reply, Error>>;

    fn open(&self, account: &Arc<Account>) -> Result<Arc<dyn Provider>, Error>;
}

/// The real clock, database, bus and providers.
pub struct Live {
    pub bus: Bus,
    writer: Writer<Stored>,
    pub ledger: watch::Receiver<Arc<RentalLedger>>,
    /// Each client paces its own requests, so it is kept for as long as its account is unchanged.
    providers: Mutex<HashMap<ProviderName, Opened>>,
    pub folder: PathBuf,
    clock: Clock,
}

impl Live {
    pub fn new(
        bus: Bus,
        writer: Writer<Stored>,
        ledger: watch::Receiver<Arc<RentalLedger>>,
        folder: PathBuf,
        clock: Clock,
    ) -> Self {
        Self { bus, writer, ledger, providers: Mutex::default(), folder, clock }
    }
}

impl Outside for Live {
    fn now(&self) -> Timestamp {
        self.clock.steady_now()
    }

    fn clock_step(&self) -> Option<SignedDuration> {
        self.clock.read().1
    }

    fn random(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn ledger(&self) -> Arc<RentalLedger> {
        self.ledger.borrow().clone()
    }

    async fn apply(&self, input: Input) -> Result<(), Error> {
        self.writer.apply(input).await?
    }

    async fn call<O: Operation<Route = Internal>>(
        &self,
        request: O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        self.bus.call_within::<O>(&(), &request, timeout).await
    }

    fn open(&self, account: &Arc<Account>) -> Result<Arc<dyn Provider>, Error> {
        let mut known = self.providers.lock().unwrap_or_else(PoisonError::into_inner);
        let provider = match known.get(&account.name) {
            Some((old, provider)) if old.settings == account.settings => provider.clone(),
            _ => providers::open(account, &self.folder)?,
        };
        known.insert(account.name.clone(), (account.clone(), provider.clone()));
        Ok(provider)
    }
}
