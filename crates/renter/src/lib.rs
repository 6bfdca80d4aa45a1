//! The renter: rents machines within a budget, and gives them back. It alone holds providers' keys.
//!
//! `books` holds the providers, budgets and rentals, and checks each reservation in the commit that
//! records it. `plan` says which job gets which machine, from the `queue` and the `market`. Neither does
//! I/O. `work` carries that out, with the `providers`, and repeats whatever a crash left half done.

mod account;
mod api;
mod books;
mod bootstrap;
mod db;
mod gauges;
mod market;
mod plan;
mod providers;
mod queue;
mod reach;
mod spending;
mod work;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use accelbus_bus::{Bus, Server, Service, feed, metrics};
use accelbus_protocol::{
    Error,
    api::{renter::RenterFeed, tracker::TrackerFeed},
    digest::Digest,
    event::Feed,
    offer::ProviderName,
};
pub use accelbus_store::ServiceError as StartError;
use accelbus_store::{
    Database, Location,
    commit::{CommitLoop, Writer},
};
pub use db::backup::{back_up, restore};
use tokio::sync::{Notify, mpsc, watch};

use crate::{
    account::Account,
    books::{Books, Input},
    plan::Sight,
    providers::Provider,
    reach::Reach,
};

type Opened = (Arc<Account>, Arc<dyn Provider>);

/// What the tasks of one leader share.
struct Renter {
    bus: Bus,
    writer: Writer<db::Stored>,
    /// As last committed.
    books: watch::Receiver<Arc<Books>>,
    sight: Mutex<Sight>,
    /// Each keeps its own pace, so it lasts for as long as its account is unchanged.
    providers: Mutex<HashMap<ProviderName, Opened>>,
    /// There may be work to do.
    nudge: Notify,
    reach: Reach,
    /// What the name of each of this deployment's machines starts with.
    prefix: String,
    folder: PathBuf,
}

impl Renter {
    fn books(&self) -> Arc<Books> {
        self.books.borrow().clone()
    }

    fn sight(&self) -> MutexGuard<'_, Sight> {
        self.sight.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn apply(&self, input: Input) -> Result<(), Error> {
        self.writer.apply(input).await?
    }

    fn provider(&self, name: &ProviderName) -> Result<Opened, Error> {
        let account = self.books().account(name)?.clone();
        Ok((account.clone(), self.open(&account)?))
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

/// Returns once the service answers. It passes requests to commands through files in `folder`.
pub async fn start(
    bus: Bus,
    database: impl Into<Location>,
    folder: PathBuf,
) -> Result<Service, StartError> {
    let database = Database::open::<db::Migrator>(&database.into(), RenterFeed::SERVICE).await?;
    let generation = database.generation().await?;
    let mut server = Server::register(&bus, RenterFeed::SERVICE).await?;
    server.lead(Some(generation), database.lead_check()).await?;
    let (machine, books) = db::Stored::new(bus.clone());
    let (commits, writer, outbox) =
        CommitLoop::new(RenterFeed::SERVICE, &database, machine).await?;
    let heartbeat = feed::heartbeat::<RenterFeed>(bus.clone(), outbox.head());
    server.service.spawn_last(commits.run());

    // From the keys, so that it outlives the loss of the database.
    let issuer = bus.access().credentials.as_ref().and_then(|credentials| credentials.issuer());
    let deployment = Digest::of(issuer.unwrap_or_else(|| generation.to_string()));
    let renter = Arc::new(Renter {
        prefix: format!("accelbus-{}-", &deployment.as_str()[..8]),
        reach: Reach::of(bus.access()),
        bus: bus.clone(),
        writer,
        books,
        sight: Mutex::default(),
        providers: Mutex::default(),
        nudge: Notify::new(),
        folder,
    });
    api::Api::new(renter.clone(), database, outbox).mount(&mut server).await?;

    let mut service = server.start().await;
    let (jobs, updates) = mpsc::channel(64);
    let books = renter.books.clone();
    service.spawn(metrics::measure(move |into| {
        gauges::measure(&books.borrow(), accelbus_bus::now(), into)
    }));
    service.spawn(heartbeat);
    service.spawn(feed::follow::<TrackerFeed>(bus, jobs));
    service.spawn(work::run(renter, updates));
    Ok(service)
}
