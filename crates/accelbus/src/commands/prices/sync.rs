//! `accelbus catalog sync`

use std::{collections::BTreeSet, time::Duration};

use accelbus_deployment::note;
use accelbus_prices::providers_to_sync;
use accelbus_protocol::{
    Empty, Error,
    api::mapper::catalog::{ListCatalogs, SyncOutcome, SyncRequest, SyncResult},
    offer::ProviderName,
};
use futures_util::future::try_join_all;
use indicatif::{ProgressBar, ProgressStyle};

use super::{age, desk::Desk};
use crate::{
    exit::{DONE, REFUSED, Status},
    print::{self, Format, or_dash, plain},
    typed,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only these [default: the usual ones, and all that were synced before]
    providers: Vec<ProviderName>,
    /// How often a broker downloads them again; 0 for never [default: as before, or 7h]
    #[arg(long, value_name = "DURATION", value_parser = typed::duration, allow_hyphen_values = true)]
    every: Option<Duration>,
    #[command(flatten)]
    download: Flags,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Flags {
    /// Download URL/<provider>/vms.csv [default: the last URL that worked, or SkyPilot's]
    #[arg(long, env = "ACCELBUS_CATALOG_URL", hide_env_values = true)]
    url: Option<String>,
    /// Try this URL when the first fails
    #[arg(long, env = "ACCELBUS_CATALOG_MIRROR", value_name = "URL", hide_env_values = true)]
    mirror: Option<String>,
    /// Give up on a download after this long, 5m at most
    #[arg(long, value_name = "DURATION", default_value = "2m", allow_hyphen_values = true)]
    #[arg(value_parser = typed::duration)]
    timeout: Duration,
}

pub async fn run(args: Args, desk: &Desk) -> Status {
    let results = download(desk, &args.providers, &args.download, args.every).await?;
    let row = |SyncResult { provider, outcome, catalog, .. }: &SyncResult| {
        let held = catalog.as_ref().filter(|info| info.as_of.is_some());
        [
            provider.to_string(),
            format!("{outcome:?}").to_lowercase(),
            or_dash(held.map(|info| info.rows)),
            or_dash(held.map(|info| info.skipped)),
            or_dash(held.map(|info| info.offers)),
        ]
    };
    if args.format.json {
        print::json(&results)?;
    } else {
        let header = ["PROVIDER", "OUTCOME", "ROWS", "SKIPPED", "OFFERS"];
        print::headed(header, results.iter().map(row))?;
    }
    Ok(if report(&results, !args.providers.is_empty()) { DONE } else { REFUSED })
}

/// One request for each provider, so that the bar can follow a broker's downloads too.
pub async fn download(
    desk: &Desk,
    providers: &[ProviderName],
    flags: &Flags,
    every: Option<Duration>,
) -> anyhow::Result<Vec<SyncResult>> {
    let providers: BTreeSet<_> = match providers {
        [] => providers_to_sync(&desk.ask::<ListCatalogs>(Empty {}).await?.catalogs),
        named => named.iter().cloned().collect(),
    };
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} catalogs, {elapsed}")?;
    let bar = ProgressBar::new(providers.len() as u64).with_style(style);
    bar.enable_steady_tick(Duration::from_millis(200));
    let one = async |provider| {
        let request = SyncRequest {
            providers: vec![provider],
            url: flags.url.clone(),
            mirror: flags.mirror.clone(),
            refresh_ms: every.map(|every| every.as_millis() as u64),
            timeout_ms: Some(flags.timeout.as_millis() as u64),
        };
        let results = desk.sync(request).await?.results;
        bar.inc(1);
        Ok::<_, Error>(results)
    };
    let results = try_join_all(providers.into_iter().map(one)).await;
    bar.finish_and_clear();
    Ok(results?.concat())
}

/// Says what failed, and whether all is well. A site need not have every provider that was not named.
pub fn report(results: &[SyncResult], were_named: bool) -> bool {
    let is_absent = |result: &SyncResult| result.outcome == SyncOutcome::Absent;
    let absence_fails = were_named || results.iter().all(is_absent);
    let mut is_well = true;
    for result in results.iter().filter(|result| absence_fails || !is_absent(result)) {
        let SyncResult { provider, error: Some(error), catalog, .. } = result else { continue };
        let kept = catalog.as_ref().and_then(|info| info.as_of);
        let kept = kept.map(|as_of| format!(". The catalog from {} ago is kept", age(as_of)));
        note!("error: {provider}: {}{}", plain(error), kept.unwrap_or_default());
        is_well = false;
    }
    is_well
}
