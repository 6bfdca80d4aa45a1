//! Watches the disks that hold results, since nothing deletes a last copy to make room.
//!
//! As a disk fills, admins and its largest holders are warned. When it is nearly full, those holders' new
//! jobs wait.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, HostName, ProjectName,
    api::tracker::DiskSpace,
    event::Draft,
    results::{DiskHolder, Pressure, ResultsDisk},
};
use tokio::{
    sync::Notify,
    time::{self, Instant},
};

use super::{Files, lock};
use crate::{db::results, job::DiskWarning, state::Input};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A host reports every few seconds while its disk is filling. After a start, each gets this long to do so.
const REPORT_TIMEOUT: Duration = Duration::from_secs(12);

/// What is known of the disks.
#[derive(Default)]
pub struct Disks {
    /// Each host's last report, with the time at which it came.
    reported: Mutex<HashMap<HostName, (DiskSpace, Instant)>>,
    /// The disks that were filling at the last check.
    filling: Mutex<Vec<ResultsDisk>>,
    has_news: Notify,
}

impl Files {
    pub fn note_disk(&self, host: HostName, space: DiskSpace) {
        let before = lock(&self.disks.reported).insert(host, (space, Instant::now()));
        if before.is_none_or(|(before, _)| Pressure::of(before) != Pressure::of(space)) {
            self.disks.has_news.notify_one();
        }
    }

    /// The disks that are filling, each with those of its largest holders whom the caller sees.
    pub fn filling_disks(&self, caller: &Caller) -> Vec<ResultsDisk> {
        let mut disks = lock(&self.disks.filling).clone();
        for disk in &mut disks {
            disk.holders.retain(|holder| caller.sees(&holder.project));
        }
        disks
    }

    pub(super) async fn watch_disks(self: Arc<Self>) {
        let (started, mut applied) = (Instant::now(), None);
        loop {
            let _ = time::timeout(CHECK_INTERVAL, self.disks.has_news.notified()).await;
            let checked = async {
                let warnings = warnings(&self.check_disks().await?);
                // Until every host has had time to report, the jobs that wait keep waiting.
                let is_too_early =
                    warnings.is_empty() && started.elapsed() < REPORT_TIMEOUT && applied.is_none();
                if !is_too_early && (!warnings.is_empty() || applied.as_ref() != Some(&warnings)) {
                    self.apply(Input::DiskHolders(warnings.clone())).await?;
                    applied = Some(warnings);
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = checked.await {
                tracing::debug!("cannot check the disks: {error}");
            }
        }
    }

    /// Announces what has changed since the last check, and gives the disks that are filling.
    async fn check_disks(&self) -> Result<Vec<ResultsDisk>, Error> {
        let mut spaces = Vec::from_iter(self.store.space().map(|space| (None, space)));
        {
            let mut reported = lock(&self.disks.reported);
            reported
                .retain(|_, (_, at)| at.elapsed() < self.settings.host_timeout.max(REPORT_TIMEOUT));
            spaces.extend(reported.iter().map(|(host, (space, _))| (Some(host.clone()), *space)));
        }
        let before = lock(&self.disks.filling).clone();
        let (mut filling, mut events) = (Vec::new(), Vec::new());
        for (host, space) in spaces {
            let earlier = before.iter().find(|disk| disk.host == host);
            let pressure = Pressure::of(space);
            let holders = match (&host, pressure) {
                (_, Pressure::Low) => earlier.map(|disk| disk.holders.clone()).unwrap_or_default(),
                (host, _) => {
                    largest(self.read(|it| results::bytes_by_user(it, host.as_ref())).await?, space)
                }
            };
            let disk = ResultsDisk { host, space, pressure, holders };
            if earlier.map_or(pressure != Pressure::Low, |earlier| gist(earlier) != gist(&disk)) {
                tracing::warn!("{disk}");
                events.extend(announcements(&disk));
            }
            filling.extend(Some(disk).filter(|_| pressure != Pressure::Low));
        }
        if !events.is_empty() {
            self.apply(Input::Announce(events)).await?;
        }
        lock(&self.disks.filling).clone_from(&filling);
        Ok(filling)
    }
}

/// The fewest users who together have half of the results on a disk. One who has less than a hundredth of
/// the disk is never among them, since deleting that would not help.
fn largest(mut users: Vec<(Caller, u64)>, space: DiskSpace) -> Vec<DiskHolder> {
    users.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    let mut lacking = users.iter().map(|(_, bytes)| bytes).sum::<u64>() / 2 + 1;
    let mut holders = Vec::new();
    for (Caller { project, user }, bytes) in users {
        if lacking == 0 || bytes < space.size_bytes / 100 {
            break;
        }
        lacking = lacking.saturating_sub(bytes);
        holders.push(DiskHolder { project, user, bytes });
    }
    holders
}

/// What has to change about a disk for that to be announced.
fn gist(disk: &ResultsDisk) -> impl PartialEq {
    (disk.pressure, BTreeSet::from_iter(disk.holders.iter().map(|it| (&it.project, &it.user))))
}

/// One event for the admins, and one for each project that has a holder, which names only its own.
fn announcements(disk: &ResultsDisk) -> Vec<Draft> {
    let what = match disk.pressure {
        Pressure::Low => "eased",
        Pressure::Filling => "filling",
        Pressure::NearlyFull => "nearly_full",
    };
    let id = disk.host.as_ref().map_or("_store", HostName::as_str);
    let projects =
        disk.holders.iter().map(|holder| holder.project.clone()).chain([ProjectName::admin()]);
    let announce = |project: ProjectName| {
        let mut disk = disk.clone();
        disk.holders.retain(|holder| holder.project == project || project == ProjectName::admin());
        Draft::new(project, ("storage", id, what), accelbus_bus::now(), &disk)
    };
    BTreeSet::from_iter(projects).into_iter().map(announce).collect()
}

/// For each holder, the warning about their fullest disk.
fn warnings(disks: &[ResultsDisk]) -> HashMap<Caller, DiskWarning> {
    let mut disks: Vec<_> = disks.iter().collect();
    disks.sort_by_key(|disk| disk.pressure);
    let mut warnings = HashMap::new();
    for disk in disks {
        for DiskHolder { project, user, .. } in disk.holders.iter().cloned() {
            let warning = DiskWarning {
                disk: disk.describe_space(),
                is_nearly_full: disk.pressure == Pressure::NearlyFull,
            };
            warnings.insert(Caller { project, user }, warning);
        }
    }
    warnings
}
