//! Watches what is left of a job whose keeper was killed, until it is seen to be gone.
//!
//! Without their subreaper the processes are known only by their traces: the keeper's cgroup, its
//! session, or the job's output folder in their environment. One can shed all three where there is no
//! cgroup, so the cards must also be seen idle. For a container, its engine is asked.

use std::{path::PathBuf, time::Duration};

use accelbus_protocol::job::AttemptId;
use rustix::process::Signal;
use tokio::{
    sync::watch,
    time::{self, Instant},
};

use super::Live;
use crate::{
    attempts::Entry,
    event::Event,
    folder::NodeFolder,
    health::HealthHandle,
    keeper::{lease::since_boot, wire::Status},
    system::{cgroup, processes},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Live {
    pub(super) fn watch_strays(&mut self, id: AttemptId, entry: Entry, keeper: Option<Status>) {
        let output = self
            .folder
            .find_output(NodeFolder { job: id.job, rank: entry.rank })
            .unwrap_or_default();
        let traces = Traces { keeper, output, attempt: id.attempt, entry };
        let (stop, stopped) = watch::channel(false);
        self.strays.retain(|_, stop| !stop.is_closed());
        self.strays.insert(id, stop);
        let (checks, events) = (self.checks.clone(), self.events.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = wait_until_gone(traces, checks, stopped) => drop(events.send(Event::StraysGone(id))),
                () = events.closed() => {}
            }
        });
    }
}

/// The signs by which an attempt's processes can be found without their keeper.
struct Traces {
    keeper: Option<Status>,
    output: PathBuf,
    attempt: u32,
    entry: Entry,
}

impl Traces {
    fn find(&self) -> Vec<i32> {
        let members: Vec<_> =
            self.keeper.iter().flat_map(Status::cgroups).flat_map(cgroup::members).collect();
        let all = processes::all();
        // A live process with the keeper's id is a stranger that has reused it, with a session of its own.
        let keeper = self.keeper.as_ref().map(|keeper| keeper.pid);
        let session = keeper.filter(|&pid| all.iter().all(|stat| stat.pid != pid));
        let is_stray = |stat: &&procfs::process::Stat| {
            members.contains(&stat.pid)
                || Some(stat.session) == session
                || processes::is_marked(stat.pid, &self.output, self.attempt)
        };
        all.iter().filter(is_stray).map(|stat| stat.pid).collect()
    }
}

/// Returns once the processes are gone and their cards are idle. When `stop` turns true it ends the
/// processes, and no longer minds what else is on the cards.
async fn wait_until_gone(traces: Traces, mut checks: HealthHandle, stop: watch::Receiver<bool>) {
    let (mut kill_at, grace) = (None, traces.entry.grace);
    loop {
        // The keeper would have enforced the lease. This loop is coarser, so it acts one interval early.
        let (lease, ahead) = (traces.entry.lease, since_boot() + POLL_INTERVAL);
        let is_lease_over = lease.is_some_and(|lease| lease.until_term(grace, ahead).is_zero());
        let (strays, stopping) = (traces.find(), *stop.borrow() || is_lease_over);
        let cards = &traces.entry.devices;
        let container = checks.engine().zip(traces.entry.container.as_deref());
        let is_gone = strays.is_empty()
            && match &container {
                Some((engine, name)) => {
                    engine.runs(name).await == Some(false) && engine.remove(name).await
                }
                None => stopping || traces.entry.container.is_none(),
            };
        if is_gone && (stopping || cards.is_empty() || checks.are_idle(cards).await) {
            return;
        }
        match kill_at {
            None if stopping => {
                match &container {
                    Some((engine, name)) => engine.terminate(name).await,
                    None => processes::terminate(&strays),
                }
                let left = lease.map_or(grace, |lease| grace.min(lease.until_kill(ahead)));
                kill_at = Some(Instant::now() + left);
            }
            Some(deadline) if Instant::now() >= deadline => {
                processes::signal(&strays, Signal::KILL);
                if let Some((engine, name)) = &container {
                    engine.remove(name).await;
                }
            }
            _ => {}
        }
        time::sleep(POLL_INTERVAL).await;
    }
}
