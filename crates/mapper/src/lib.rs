//! The mapper: where a job should go, why it waits, and what a machine for it costs.
//!
//! It follows the inventory's and the tracker's feeds into a `view`, and proposes to the tracker what
//! `plan` makes of that. It stores only the catalogs and tiers of [`prices`].

mod api;
mod explain;
mod plan;
pub mod prices;
#[cfg(test)]
mod tests;
mod view;

use std::{path::PathBuf, sync::Arc, time::Duration};

use accelbus_bus::{Bus, Server, Service, feed};
use accelbus_protocol::{
    Error,
    api::{
        inventory::InventoryFeed,
        tracker::{Assign, Assignments, TrackerFeed, Work},
    },
    item::Change,
};
use tokio::{
    sync::{Mutex, mpsc},
    time,
};

use crate::{
    prices::{Prices, Scope},
    view::View,
};

/// After a proposal failed or was refused, how long to wait for news before trying again anyway.
const RETRY: Duration = Duration::from_millis(200);

/// Returns once the service answers. It keeps its prices in `folder`.
pub async fn start(bus: Bus, folder: PathBuf) -> Result<Service, Error> {
    let prices = Prices::open(folder, Scope::All).await?;
    let view = Arc::new(Mutex::new(View::default()));
    let mut server = Server::register(&bus, "mapper").await?;
    api::Api { bus: bus.clone(), view: view.clone() }.mount(&mut server).await?;
    prices.mount(&mut server).await?;

    let mut service = server.start().await;
    service.spawn(prices.keep_fresh());
    let (hardware, hardware_updates) = mpsc::channel(64);
    let (work, work_updates) = mpsc::channel(64);
    service.spawn(feed::follow::<InventoryFeed>(bus.clone(), hardware));
    service.spawn(feed::follow::<TrackerFeed>(bus.clone(), work));
    service.spawn(place(bus, view, hardware_updates, work_updates));
    Ok(service)
}

async fn place(
    bus: Bus,
    view: Arc<Mutex<View>>,
    mut hardware: mpsc::Receiver<feed::Update<Change>>,
    mut work: mpsc::Receiver<feed::Update<Work>>,
) {
    let mut unsettled = false;
    loop {
        tokio::select! {
            Some(update) = hardware.recv() => view.lock().await.update_hardware(update),
            Some(update) = work.recv() => view.lock().await.update_work(update),
            () = time::sleep(RETRY), if unsettled => {}
            else => return,
        }
        let assignments = {
            // A burst of events makes one pass.
            let mut view = view.lock().await;
            std::iter::from_fn(|| hardware.try_recv().ok())
                .for_each(|update| view.update_hardware(update));
            std::iter::from_fn(|| work.try_recv().ok()).for_each(|update| view.update_work(update));
            plan::plan(&view).assignments
        };
        unsettled =
            !assignments.is_empty() && !propose(&bus, &view, Assignments { assignments }).await;
    }
}

/// Says whether the tracker took them all.
async fn propose(bus: &Bus, view: &Mutex<View>, proposal: Assignments) -> bool {
    let refused = match bus.call::<Assign>(&(), &proposal).await {
        Ok(refusals) => refusals.refused,
        Err(error) => {
            tracing::debug!("cannot assign: {error}");
            return false;
        }
    };
    // Their events may still be on the way, and the next pass must not place them again.
    let mut view = view.lock().await;
    for assignment in proposal.assignments {
        match refused.iter().find(|(job, _)| *job == assignment.attempt.job) {
            Some((job, cause)) => tracing::debug!(%job, "an assignment was refused: {cause}"),
            None => view.assume(assignment),
        }
    }
    refused.is_empty()
}
