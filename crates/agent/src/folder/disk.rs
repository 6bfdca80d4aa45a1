//! Tells the tracker when the disk under this host's results is filling.

use std::{sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{HostName, api::host_files::ReportDisk, results::Pressure};
use tokio::{sync::Notify, task::spawn_blocking, time};

use super::Folder;

const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// It also wakes the `cleaner` while the disk is nearly full, so that spare copies go first.
pub async fn report(bus: Bus, host: HostName, folder: Folder, cleaner: Arc<Notify>) {
    let mut reported = Pressure::Low;
    loop {
        time::sleep(CHECK_INTERVAL).await;
        // The results may be on a network, where the question can hang.
        let folder = folder.clone();
        let Ok(Some(space)) = spawn_blocking(move || folder.results_disk()).await else { continue };
        let pressure = Pressure::of(space);
        if pressure == Pressure::NearlyFull {
            cleaner.notify_one();
        }
        if pressure.max(reported) > Pressure::Low
            && bus.call::<ReportDisk>(&host, &space).await.is_ok()
        {
            reported = pressure;
        }
    }
}
