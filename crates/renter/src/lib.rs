//! The renter: rents machines within a budget, and gives them back. It alone holds providers' keys.
//!
//! `ledger` holds the providers, budgets and rentals, and checks each reservation in the commit that
//! records it. `plan` says which job gets which machine, from the `queue` and the `market`. Neither does
//! I/O. `work` carries that out, with the `providers` and the rest of the `outside`, and repeats whatever
//! a crash left half done.

mod account;
mod api;
mod bootstrap;
mod broker_address;
mod db;
mod gauges;
mod ledger;
mod market;
mod network;
mod outside;
mod plan;
mod platform;
mod providers;
mod queue;
mod spending;
mod work;

use std::{path::PathBuf, sync::Arc};

use accelbus_bus::Bus;
use accelbus_protocol::{
    api::{
        renter::RenterFeed,
        tracker::{TrackerFeed, Work},
    },
    digest::Digest,
    event::Feed,
};
use accelbus_service::{Service, feed, metrics};
pub use accelbus_store::ServiceError as StartError;
use accelbus_store::{Location, commit::CommitLoop, take_over};
pub use db::backup::{back_up, restore};
use tokio::sync::{mpsc, watch};

use crate::{broker_address::BrokerAddress, ledger::RentalLedger, outside::Live, work::Renter};

/// The parts that the simulation drives. They may change in any release.
#[doc(hidden)]
pub mod deciding {
    pub use crate::{
        account::Account,
        broker_address::BrokerAddress,
        ledger::{Changes, Input, Record, RentalLedger, RentalUpdate},
        market::{Listing, RawOffer},
        outside::Outside,
        providers::{Created, Fault, FaultKind, Machine, Order, Provider, Status},
        work::{Renter, run},
    };
}

/// Returns once the service answers. It passes requests to commands through files in `folder`.
pub async fn start(
    bus: Bus,
    database: impl Into<Location>,
    folder: PathBuf,
) -> Result<Service, StartError> {
    let (database, mut server) = take_over(&bus, &database.into(), &db::SCHEMA).await?;
    let generation = database.generation().await?;
    let clock = accelbus_service::clock::Clock::default();
    let (committed, ledger) = watch::channel(Arc::default());
    let machine = db::Stored::new(bus.clone(), clock.clone(), committed);
    let (commits, writer, outbox) =
        CommitLoop::new(RenterFeed::SERVICE, &database, machine).await?;
    let heartbeat = feed::heartbeat::<RenterFeed>(bus.clone(), outbox.head());
    server.service.spawn_last(commits.run());

    // The name prefix is derived from the keys, so that it outlives the loss of the database.
    let issuer = bus.access().credentials.as_ref().and_then(|credentials| credentials.issuer());
    let deployment = Digest::of(issuer.unwrap_or_else(|| generation.to_string()));
    let prefix = format!("accelbus-{}-", &deployment.as_str()[..8]);
    let live = Live::new(bus.clone(), writer, ledger.clone(), folder, clock);
    let renter = Arc::new(Renter::new(live, BrokerAddress::of(bus.access()), prefix));
    api::Api::new(renter.clone(), database, outbox).mount(&mut server).await?;

    let mut service = server.start().await;
    let (jobs, updates) = mpsc::channel(64);
    service.spawn(follow_jobs(bus.clone(), ledger.clone(), jobs));
    service.spawn(metrics::measure(move |into| {
        gauges::measure(&ledger.borrow(), accelbus_bus::now(), into)
    }));
    service.spawn(heartbeat);
    let ledger = renter.outside.ledger.clone();
    service.spawn(async move { work::run(bus, &renter, ledger, updates).await });
    Ok(service)
}

/// Follows the job feed once there is a provider. Until then no job can rent, so that would be waste.
async fn follow_jobs(
    bus: Bus,
    mut ledger: watch::Receiver<Arc<RentalLedger>>,
    jobs: mpsc::Sender<feed::Update<Work>>,
) {
    if ledger.wait_for(|ledger| !ledger.accounts.is_empty()).await.is_ok() {
        feed::follow::<TrackerFeed>(bus, jobs).await;
    }
}
