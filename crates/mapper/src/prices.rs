//! Serves the operations that [`accelbus_prices::Prices`] answers.

use std::{mem, time::Duration};

use accelbus_bus::Bus;
use accelbus_prices::PriceOperation;
use accelbus_protocol::{
    Caller, Empty, Error, ProjectName,
    api::{
        inventory::RecordChange,
        mapper::{Offers, catalog, tiers},
    },
    audit::{AuditEntry, changed_fields},
    offer::ProviderName,
    operation::Admins,
    resources::Resources,
};
use accelbus_service::Server;
use tokio::time;

use crate::api::Api;

const RECORD_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub async fn mount(server: &mut Server, api: &Api) -> Result<(), Error> {
    serve::<Offers>(server, api).await?;
    serve::<tiers::Map>(server, api).await?;
    serve::<tiers::Estimate>(server, api).await?;
    serve::<tiers::ListTiers>(server, api).await?;
    let of_table = |table: &tiers::Tiers| vec![table.provider.clone()];
    serve_change::<tiers::SetTiers>(server, api, ("tiers", "updated"), of_table).await?;
    serve_change::<tiers::DeleteTiers>(server, api, ("tiers", "deleted"), of_table).await?;
    serve::<catalog::ListCatalogs>(server, api).await?;
    serve::<catalog::ListSkipped>(server, api).await?;
    serve_change::<catalog::SyncCatalogs>(server, api, ("catalog", "synced"), |report| {
        let synced = report.results.iter().filter(|result| result.error.is_none());
        synced.map(|result| result.provider.clone()).collect()
    })
    .await?;
    serve_change::<catalog::ImportCatalog>(server, api, ("catalog", "imported"), |imported| {
        imported.catalog.iter().map(|catalog| catalog.provider.clone()).collect()
    })
    .await?;
    serve_change::<catalog::DeleteCatalog>(server, api, ("catalog", "deleted"), |catalog| {
        vec![catalog.provider.clone()]
    })
    .await
}

/// Serves an operation that changes prices, and has that put in the audit trail. `providers` says from the
/// reply whose prices were changed.
async fn serve_change<O: PriceOperation<Route = Admins>>(
    server: &mut Server,
    api: &Api,
    (kind, what): (&'static str, &'static str),
    providers: fn(&O::Reply) -> Vec<ProviderName>,
) -> Result<(), Error> {
    let answer = move |Api { prices, bus, .. }: Api, caller: Caller, request| async move {
        let tables = async || {
            prices
                .answer::<tiers::ListTiers>(Empty {})
                .await
                .map(|all| all.providers)
                .unwrap_or_default()
        };
        let before = tables().await;
        let reply = prices.answer::<O>(request).await?;
        let after = tables().await;
        for provider in providers(&reply) {
            let [old, new] =
                [&before, &after].map(|all| all.iter().find(|it| it.provider == provider));
            let subject = (kind, &provider, what);
            let entry = AuditEntry::new(
                (&caller).into(),
                ProjectName::shared(),
                subject,
                accelbus_bus::now(),
            );
            let recording =
                tokio::spawn(record(bus.clone(), entry.with_changes(changed_fields(&old, &new))));
            let _ = time::timeout(RECORD_RETRY_INTERVAL, recording).await;
        }
        Ok(reply)
    };
    server.handle::<O, _, _>(api, answer).await
}

/// The inventory keeps the entry, since the mapper has no database. This waits for one that is away.
async fn record(bus: Bus, entry: AuditEntry) {
    while bus.call::<RecordChange>(&(), &entry).await.is_err_and(|error| error.is_transient()) {
        time::sleep(RECORD_RETRY_INTERVAL).await;
    }
}

/// Fills in the request's profile first, since only the mapper knows those that an admin has added.
async fn serve<O: PriceOperation>(server: &mut Server, api: &Api) -> Result<(), Error> {
    let answer = |Api { prices, view, .. }: Api, _caller, mut request| async move {
        if let Some(resources) = O::resources(&mut request) {
            let filled = mem::take(resources).with_profile(view.lock().await.fleet.profiles())?;
            *resources = Resources { profile: None, ..filled };
        }
        prices.answer::<O>(request).await
    };
    server.handle::<O, _, _>(api, answer).await
}
