//! Stops a job that is about to fill the disk under the results, before other jobs' writes begin to fail.
//!
//! A job may use all of the disk but its last hundredth, or its last 5 GB if that is less. A job that writes
//! little is never stopped, whatever else fills the disk.

use std::{collections::HashMap, time::Duration};

use accelbus_protocol::{api::tracker::DiskSpace, job::JobId, phrase::bytes, results::Pressure};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{self, Instant},
};

use super::{Folder, NodeFolder, cleaning::measure_job_folders};
use crate::event::{Event, held_nodes};

const ROOMY_CHECK_INTERVAL: Duration = Duration::from_secs(3);
const FILLING_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MOST_RESERVE_BYTES: u64 = 5 << 30;
/// A job is stopped only if, at its present rate, it would fill the disk within this time.
const HORIZON: Duration = Duration::from_secs(60);

/// What one running job's folders take, and the state of the disk that they are on.
#[derive(Clone, Copy)]
struct Reading {
    bytes: u64,
    disk: DiskSpace,
    at: Instant,
}

/// The task that watches the disk for as long as the agent runs.
pub async fn guard(folder: Folder, supervisor: mpsc::UnboundedSender<Event>) {
    let mut earlier = HashMap::new();
    loop {
        let started = Instant::now();
        // The results may be on a network, where the question can hang.
        let asked = folder.clone();
        let disk = spawn_blocking(move || asked.results_disk()).await.ok().flatten();
        let readings = match disk {
            Some(disk) if disk.room() < 2 * reserve(disk) => read_jobs(&folder, &supervisor).await,
            _ => HashMap::new(),
        };
        for (job, now) in &readings {
            if earlier.get(job).is_some_and(|before| must_stop(before, now)) {
                let cause = format!(
                    "stopped, since it was about to fill its host's disk: its folders take {}, with {}",
                    bytes(now.bytes),
                    now.disk
                );
                let _ = supervisor.send(Event::FillingTheDisk(*job, cause));
            }
        }
        earlier = readings;
        let interval = match disk.map(Pressure::of) {
            None | Some(Pressure::Low) => ROOMY_CHECK_INTERVAL,
            Some(_) => FILLING_CHECK_INTERVAL,
        };
        // Measuring large folders takes a while, and is to cost at most a fifth of a core.
        time::sleep(interval.max(started.elapsed() * 4)).await;
    }
}

async fn read_jobs(
    folder: &Folder,
    supervisor: &mpsc::UnboundedSender<Event>,
) -> HashMap<JobId, Reading> {
    let (folder, held) = (folder.clone(), held_nodes(supervisor).await.unwrap_or_default());
    let read = move |(node, is_running): (NodeFolder, bool)| {
        let output = folder.find_output(node).filter(|_| is_running)?;
        let (bytes, _) = measure_job_folders(&output);
        let disk = accelbus_files::disk_space(output.parent()?)?;
        Some((node.job, Reading { bytes, disk, at: Instant::now() }))
    };
    spawn_blocking(move || held.into_iter().filter_map(read).collect()).await.unwrap_or_default()
}

fn reserve(disk: DiskSpace) -> u64 {
    MOST_RESERVE_BYTES.min(disk.size_bytes / 100)
}

fn must_stop(before: &Reading, now: &Reading) -> bool {
    let growth = now.bytes.saturating_sub(before.bytes) as f64;
    let expected_growth = growth * HORIZON.div_duration_f64(now.at - before.at);
    let reserve = reserve(now.disk);
    now.disk.room() < reserve && now.bytes > reserve && expected_growth > now.disk.free_bytes as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_job_that_grows_fast_into_the_last_of_the_disk_is_stopped() {
        let is_stopped = |megabytes: u64, growth: u64, free: u64| {
            let disk = DiskSpace { free_bytes: free << 20, size_bytes: 1 << 40 };
            let before = Reading { bytes: (megabytes - growth) << 20, disk, at: Instant::now() };
            let at = before.at + Duration::from_secs(1);
            must_stop(&before, &Reading { bytes: megabytes << 20, disk, at })
        };

        assert!(is_stopped(100_000, 500, 4000));
        assert!(is_stopped(100_000, 5, 280));
        assert!(!is_stopped(100_000, 500, 6000), "the disk has room");
        assert!(!is_stopped(100_000, 1, 200), "it writes little");
        assert!(!is_stopped(100_000, 0, 0), "it writes nothing");
        assert!(!is_stopped(1000, 500, 200), "something else has filled the disk");
    }
}
