//! Downloads catalogs when asked, and again on a timer. The timer knows only of catalogs that an admin
//! has synced, so until then nothing touches the network.

use std::{collections::BTreeSet, time::Duration};

use accelbus_protocol::{
    Error, Timestamp,
    api::mapper::catalog::{
        CatalogId, CatalogInfo, Origin, SyncOutcome, SyncReport, SyncRequest, SyncResult,
    },
    limits,
    offer::ProviderName,
};
use futures_util::future::join_all;
use tokio::time;

use super::{
    MOST_HELD, Prices,
    download::{CatalogSite, Downloader, Failure, Fetched},
    market::{Label, LoadedCatalog, Market, Schedule},
};

const USUAL_PROVIDERS: [&str; 16] = [
    "aws",
    "azure",
    "cudo",
    "do",
    "fluidstack",
    "gcp",
    "ibm",
    "lambda",
    "nebius",
    "oci",
    "paperspace",
    "runpod",
    "scp",
    "shadeform",
    "vast",
    "verda",
];
/// SkyPilot publishes every seven hours.
const USUAL_REFRESH: Duration = Duration::from_hours(7);
const RETRY: Duration = Duration::from_mins(30);
const TIMERS_LIMIT: Duration = Duration::from_secs(300);
/// A sleep does not count the time for which a machine was suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The usual providers, and those that were synced before.
pub fn providers_to_sync(held: &[CatalogInfo]) -> BTreeSet<ProviderName> {
    let synced = held.iter().filter(|info| info.origin == Origin::Synced);
    let usual = USUAL_PROVIDERS.into_iter().flat_map(str::parse);
    usual.chain(synced.map(|info| info.provider.clone())).collect()
}

struct Order {
    id: CatalogId,
    site: CatalogSite,
    refresh: Duration,
    /// When the catalog was last tried, if the timer has made this order.
    follows: Option<Timestamp>,
}

impl Prices {
    pub(super) async fn sync(&self, request: SyncRequest) -> Result<SyncReport, Error> {
        let limit = limits::timeout(request.timeout_ms)?;
        let orders = orders(&self.state().market, &request)?;
        let downloader = Downloader::new(limit)?;
        let results =
            join_all(orders.into_iter().map(|order| self.fill(order, Ok(&downloader)))).await;
        let timed_out = results.iter().any(|&(_, timed_out)| timed_out);
        Ok(SyncReport {
            results: results.into_iter().map(|(result, _)| result).collect(),
            timed_out,
        })
    }

    pub async fn keep_fresh(self) {
        loop {
            let (orders, wait) = due(&self.state().market, accelbus_bus::now());
            if orders.is_empty() {
                let _ = time::timeout(wait, self.0.schedule_changed.notified()).await;
                continue;
            }
            let downloader = Downloader::new(TIMERS_LIMIT);
            let fills = orders.into_iter().map(|order| self.fill(order, downloader.as_ref()));
            for (SyncResult { provider, error, .. }, _) in join_all(fills).await {
                error.inspect(|error| {
                    tracing::warn!("cannot refresh the prices of {provider}: {error}")
                });
            }
        }
    }

    /// Also says whether it ran out of time.
    async fn fill(
        &self,
        order: Order,
        downloader: Result<&Downloader, &Error>,
    ) -> (SyncResult, bool) {
        let id = &order.id;
        let held = || self.state().market.get(id).ok().cloned();
        let version = held().filter(|held| held.list.is_some()).and_then(|held| held.label.version);
        let fetched = match downloader {
            Ok(downloader) => downloader.fetch(&order.site, &id.provider, version.as_ref()).await,
            Err(error) => Err(error.clone().into()),
        };
        let timed_out = fetched.as_ref().is_err_and(|failure| failure.timed_out);

        let _writing = self.0.writing.lock().await;
        let (outcome, error) = match (fetched, held()) {
            // An admin has deleted or synced it while the download ran.
            (_, before)
                if order.follows.is_some()
                    && order.follows != before.as_ref().and_then(tried_at) =>
            {
                (SyncOutcome::Unchanged, None)
            }
            (Err(failure), before)
                if failure.is_absent
                    && before.as_ref().is_none_or(|it| it.label.as_of.is_none()) =>
            {
                // All that may be held of it is the note of an earlier failure.
                let file = id.clone();
                if before.is_some() {
                    self.state().market.remove(id);
                    let _ = self.write(move |storage| storage.remove_catalog(&file)).await;
                }
                (SyncOutcome::Absent, Some(failure.message))
            }
            (fetched, before) => match self.record(&order, fetched, before).await {
                Ok(outcome) => (outcome, None),
                Err(error) => (SyncOutcome::Failed, Some(error)),
            },
        };
        self.0.schedule_changed.notify_one();
        let catalog = held().map(|held| held.info(id));
        (SyncResult { provider: id.provider.clone(), outcome, error, catalog }, timed_out)
    }

    async fn record(
        &self,
        Order { id, site, refresh, .. }: &Order,
        fetched: Result<Fetched, Failure>,
        before: Option<LoadedCatalog>,
    ) -> Result<SyncOutcome, String> {
        self.state().market.check_room(id).map_err(|error| error.message)?;
        let now = accelbus_bus::now();
        let mut schedule = Schedule { site: site.clone(), refresh: *refresh, tried_at: now };
        let outcome = match fetched {
            Ok(Fetched::New { csv, catalog, version }) => {
                let label = Label {
                    source: Some(version.source.clone()),
                    as_of: Some(now),
                    error: None,
                    version: Some(version),
                    schedule: Some(schedule.clone()),
                };
                match self.store(id.clone(), label, csv, catalog).await {
                    Ok(_) => return Ok(SyncOutcome::Updated),
                    Err(error) => Err(error.message),
                }
            }
            Ok(Fetched::Unchanged) => Ok(SyncOutcome::Unchanged),
            Err(failure) => Err(failure.message),
        };

        let (mut label, list) = before.map(|held| (held.label, held.list)).unwrap_or_default();
        match (&outcome, label.schedule.take()) {
            (Ok(_), _) => label.as_of = Some(now),
            // A mistyped URL does not replace one that has worked.
            (Err(_), Some(earlier)) if list.is_some() => schedule.site = earlier.site,
            (Err(_), _) => {}
        }
        (label.error, label.schedule) = (outcome.clone().err(), Some(schedule));
        // Memory changes even if the disk is full, or the timer would try again without a pause.
        let held = LoadedCatalog::new(id, label.clone(), list.map(|list| list.catalog));
        self.state().market.insert(id.clone(), held);
        let id = id.clone();
        let written = self.write(move |storage| storage.put_label(&id, &label)).await;
        outcome.and_then(|outcome| written.map(|()| outcome).map_err(|error| error.message))
    }
}

fn tried_at(held: &LoadedCatalog) -> Option<Timestamp> {
    Some(held.label.schedule.as_ref()?.tried_at)
}

/// What is not given is as it was for that provider. A site falls back on the last one that worked.
fn orders(market: &Market, request: &SyncRequest) -> Result<Vec<Order>, Error> {
    if request.refresh_ms.is_some_and(|ms| ms != 0 && !(1000..=limits::SPAN_MS).contains(&ms)) {
        return Err(Error::field(
            "refresh_ms",
            "must be from a second to ten years, or 0 for never",
        ));
    }
    let providers = match request.providers.len() {
        0 => providers_to_sync(&market.infos()),
        1..=MOST_HELD => request.providers.iter().cloned().collect(),
        _ => return Err(Error::field("providers", format!("names more than {MOST_HELD}"))),
    };
    let order = |provider| {
        let id = CatalogId { provider, origin: Origin::Synced };
        let worked = market.iter().filter(|(_, held)| held.list.is_some());
        let schedules = worked.filter_map(|(other, LoadedCatalog { label, .. })| {
            Some(((*other == id, label.as_of), label.schedule.as_ref()?))
        });
        let known = schedules.max_by_key(|&(rank, _)| rank).map(|(_, schedule)| schedule);
        let site = known.map(|known| known.site.clone()).unwrap_or_default();
        let own = market.get(&id).ok().and_then(|held| held.label.schedule.as_ref());
        let refresh = request.refresh_ms.map(Duration::from_millis).or(own.map(|own| own.refresh));
        Ok(Order {
            id,
            site: site.changed(request.url.as_deref(), request.mirror.as_deref())?,
            refresh: refresh.unwrap_or(USUAL_REFRESH),
            follows: None,
        })
    };
    providers.into_iter().map(order).collect()
}

/// The downloads that are due, and how long it is until the next of the others.
fn due(market: &Market, now: Timestamp) -> (Vec<Order>, Duration) {
    let (mut orders, mut wait) = (Vec::new(), LONGEST_SLEEP);
    for (id, LoadedCatalog { label, .. }) in market.iter() {
        let Some(Schedule { site, refresh, tried_at }) =
            label.schedule.clone().filter(|it| !it.refresh.is_zero())
        else {
            continue;
        };
        let pause = if label.error.is_some() { refresh.min(RETRY) } else { refresh };
        // A clock that was set back makes it due, rather than never.
        let passed = now.duration_since(tried_at).unsigned_abs();
        match pause.saturating_sub(passed) {
            Duration::ZERO => {
                orders.push(Order { id: id.clone(), site, refresh, follows: Some(tried_at) })
            }
            left => wait = wait.min(left),
        }
    }
    (orders, wait)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_is_due_after_its_interval_and_sooner_after_a_failure() {
        let mut market = Market::default();
        for (provider, refresh, error) in [
            ("failed", USUAL_REFRESH, Some("429".into())),
            ("fine", USUAL_REFRESH, None),
            ("never", Duration::ZERO, Some("429".into())),
        ] {
            let id = CatalogId { provider: provider.parse().unwrap(), origin: Origin::Synced };
            let schedule =
                Schedule { site: CatalogSite::default(), refresh, tried_at: Timestamp::UNIX_EPOCH };
            let held = LoadedCatalog::new(
                &id,
                Label { error, schedule: Some(schedule), ..Label::default() },
                None,
            );
            market.insert(id, held);
        }
        let due_after = |minutes: i64| {
            let (orders, _) = due(&market, Timestamp::from_second(minutes * 60).unwrap());
            orders.iter().map(|order| order.id.provider.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(due_after(29), [""; 0]);
        assert_eq!(due_after(30), ["failed"]);
        assert_eq!(due_after(7 * 60), ["failed", "fine"]);
    }
}
