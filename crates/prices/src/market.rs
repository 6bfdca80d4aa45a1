//! The catalogs that are held, and what is known of each. No I/O.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use accelbus_protocol::{
    Error, ErrorCode, Timestamp,
    api::{
        mapper::{
            Found, OffersRequest,
            catalog::{CatalogId, CatalogInfo, Origin, SkippedPage, SkippedRequest, SkippedRow},
        },
        renter::Stock,
    },
    limits, millis,
    phrase::{counted, listed, span},
};
use serde::{Deserialize, Serialize};

use super::{
    MOST_HELD,
    catalog::Catalog,
    download::{CatalogSite, Version},
    search::{PriceList, search},
};

/// Synced prices that are older than this are warned of.
const STALE: Duration = Duration::from_secs(7 * 24 * 3600);

/// All catalogs that are loaded.
#[derive(Default)]
pub struct Market(BTreeMap<CatalogId, LoadedCatalog>);

/// A catalog in memory, with its metadata.
#[derive(Clone)]
pub struct LoadedCatalog {
    pub label: Label,
    /// None until a download has succeeded, and where the stored file is damaged.
    pub list: Option<PriceList>,
}

/// A catalog's metadata, which is stored with its text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Label {
    pub source: Option<String>,
    pub as_of: Option<Timestamp>,
    pub error: Option<String>,
    pub version: Option<Version>,
    pub schedule: Option<Schedule>,
}

/// Where and when a synced catalog is downloaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub site: CatalogSite,
    /// How often the catalog is downloaded again. Zero means never.
    #[serde(rename = "refresh_ms", with = "millis")]
    pub refresh: Duration,
    pub tried_at: Timestamp,
}

impl LoadedCatalog {
    pub fn new(id: &CatalogId, label: Label, catalog: Option<Arc<Catalog>>) -> Self {
        let list = catalog.map(|catalog| PriceList {
            provider: id.provider.clone(),
            source: label.source.as_deref().unwrap_or_default().into(),
            as_of: label.as_of.unwrap_or_default(),
            is_live: false,
            catalog,
        });
        Self { label, list }
    }

    pub fn info(&self, id: &CatalogId) -> CatalogInfo {
        let count =
            |of: fn(&Catalog) -> u64| self.list.as_ref().map_or(0, |list| of(&list.catalog));
        CatalogInfo {
            provider: id.provider.clone(),
            origin: id.origin,
            source: self.label.source.clone(),
            as_of: self.label.as_of,
            rows: count(|catalog| catalog.tally.rows),
            offers: count(Catalog::offers),
            skipped: count(|catalog| catalog.tally.skipped),
            faulty: count(|catalog| catalog.tally.faulty),
            error: self.label.error.clone(),
        }
    }
}

impl Market {
    pub fn iter(&self) -> impl Iterator<Item = (&CatalogId, &LoadedCatalog)> {
        self.0.iter()
    }

    pub fn get(&self, id: &CatalogId) -> Result<&LoadedCatalog, Error> {
        let CatalogId { provider, origin } = id;
        self.0.get(id).ok_or_else(|| {
            Error::not_found(format!(
                "{provider} has no {origin} catalog; see `accelbus catalog list`"
            ))
        })
    }

    pub fn check_room(&self, id: &CatalogId) -> Result<(), Error> {
        if self.0.len() >= MOST_HELD && !self.0.contains_key(id) {
            let message = format!("{MOST_HELD} catalogs are held, which is the limit; delete one");
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        Ok(())
    }

    pub fn insert(&mut self, id: CatalogId, held: LoadedCatalog) {
        self.0.insert(id, held);
    }

    pub fn remove(&mut self, id: &CatalogId) {
        self.0.remove(id);
    }

    pub fn infos(&self) -> Vec<CatalogInfo> {
        self.iter().map(|(id, held)| held.info(id)).collect()
    }

    pub fn skipped(&self, request: SkippedRequest) -> Result<SkippedPage, Error> {
        let SkippedRequest { provider, origin, limit, marker } = request;
        let list = &self.get(&CatalogId { provider, origin })?.list;
        let rows = list.iter().flat_map(|list| &list.catalog.tally.listed);
        let rows = rows.skip_while(|row| Some(row.line) <= marker).cloned();
        let (rows, more) = limits::fill_page(rows, limits::page_length(limit)?);
        Ok(SkippedPage { next_marker: rows.last().filter(|_| more).map(|row| row.line), rows })
    }

    /// At the same price, what is in `stock` comes first.
    pub fn offers(
        &self,
        request: OffersRequest,
        stock: Stock,
        now: Timestamp,
    ) -> Result<Found, Error> {
        let live = stock.providers.iter().map(|(provider, source)| {
            let offers = || stock.offers.iter().filter(|offer| offer.provider == *provider);
            PriceList {
                provider: provider.clone(),
                source: source.as_str().into(),
                as_of: offers().next().map_or(now, |offer| offer.as_of),
                is_live: true,
                catalog: Catalog::of(offers()).into(),
            }
        });
        let live: Vec<_> = live.collect();
        let held = self.0.values().filter_map(|held| held.list.as_ref());
        let lists: Vec<_> = live.iter().chain(held).collect();
        let providers = request.resources.providers.clone();
        let mut found = match lists.is_empty() {
            false => search(&lists, request)?,
            true => {
                let reason = "There is no catalog. An admin gets some with `accelbus catalog sync` or `accelbus catalog import`.";
                Found { reasons: vec![reason.into()], ..Found::default() }
            }
        };
        self.warn(&providers, now, &mut found.warnings);
        found.warnings.extend(stock.warnings);
        Ok(found)
    }

    /// Warns of whatever may hide a cheaper offer, or show a price that no longer holds.
    fn warn(&self, only: &[String], now: Timestamp, warnings: &mut Vec<String>) {
        let (mut failed, mut stale, mut oldest) = (Vec::new(), Vec::new(), Duration::ZERO);
        for (CatalogId { provider, origin }, LoadedCatalog { label, list }) in self.iter() {
            if !only.is_empty()
                && !only.iter().any(|name| name.trim().eq_ignore_ascii_case(provider.as_str()))
            {
                continue;
            }
            failed.extend(label.error.as_ref().map(|_| provider));
            let Some(PriceList { catalog, as_of, source, .. }) = list else { continue };
            if let Some(SkippedRow { line, reason }) = &catalog.tally.first_fault {
                let rows = counted(catalog.tally.faulty, "row");
                warnings.push(format!(
                    "{rows} of {source} could not be read; on line {line}, {reason}"
                ));
            }
            let age = now.duration_since(*as_of).try_into().unwrap_or_default();
            if *origin == Origin::Synced && age > STALE {
                stale.push(provider);
                oldest = oldest.max(age);
            }
        }
        if !failed.is_empty() {
            let failed = listed(failed, "and");
            warnings.push(format!(
                "the prices of {failed} may be old or missing; `accelbus catalog list` says why"
            ));
        }
        if !stale.is_empty() {
            let (stale, age) = (listed(stale, "and"), span(oldest));
            warnings.push(format!(
                "the prices of {stale} are up to {age} old; run `accelbus catalog sync`"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::tests::catalog;

    #[test]
    fn synced_prices_are_warned_of_after_a_week_and_imported_ones_never() {
        let mut market = Market::default();
        for (provider, origin) in [("far", Origin::Synced), ("ours", Origin::Imported)] {
            let id = CatalogId { provider: provider.parse().unwrap(), origin };
            let label = Label { as_of: Some(Timestamp::UNIX_EPOCH), ..Label::default() };
            let held =
                LoadedCatalog::new(&id, label, Some(catalog("small,,,2,4,,0.1,,west,").into()));
            market.insert(id, held);
        }
        let warnings = |days: i64| {
            let now = Timestamp::from_second(days * 86_400).unwrap();
            market.offers(OffersRequest::default(), Stock::default(), now).unwrap().warnings
        };
        assert_eq!(warnings(7), [""; 0]);
        assert_eq!(
            warnings(8),
            ["the prices of far are up to 8d old; run `accelbus catalog sync`"]
        );
    }
}
