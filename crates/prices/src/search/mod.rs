//! Finds the cheapest offers that meet a request. No I/O.

mod filter;
mod miss;
#[cfg(test)]
mod scan;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    sync::Arc,
};

use accelbus_protocol::{
    Error, Timestamp,
    api::mapper::{Found, OffersRequest},
    limits,
    offer::{Offer, ProviderName},
};
use filter::OfferFilter;

use super::catalog::{Catalog, Group, Listing};

/// A catalog, and where it came from.
#[derive(Clone, Debug)]
pub struct PriceList {
    pub provider: ProviderName,
    pub source: Arc<str>,
    pub as_of: Timestamp,
    /// It is what a provider has in stock.
    pub is_live: bool,
    pub catalog: Arc<Catalog>,
}

/// Equal prices go to on-demand before spot, then by the order of `lists`, instance type and region.
pub fn search(lists: &[&PriceList], request: OffersRequest) -> Result<Found, Error> {
    let limit = limits::page_length(request.limit)?;
    let narrow =
        request.resources.gpu_models.iter().filter_map(|model| Some((model, model.wider()?)));
    let warn = |(model, family)| {
        format!(
            "only rows that name the {model} are taken, and catalogs often say just {family}; try that too"
        )
    };
    let warnings = narrow.map(warn).collect();
    let filter = OfferFilter::new(request.resources, request.exact, lists)?;
    let mut found = Found { offers: cheapest(lists, &filter, limit), warnings, ..Found::default() };
    if found.offers.is_empty() {
        (found.reasons, found.nearest) = miss::explain(lists, &filter);
    }
    if filter.names_storage {
        let warning = "no catalog states disk sizes: `storage_gb` is neither checked nor priced";
        found.warnings.push(warning.into());
    }
    Ok(found)
}

/// Merges the groups that fit, each of which is in order.
fn cheapest(lists: &[&PriceList], filter: &OfferFilter, limit: usize) -> Vec<Offer> {
    let mut queues = Vec::new();
    for (place, &list) in lists.iter().enumerate() {
        if filter.takes_from(place) {
            for group in list.catalog.groups.iter().filter(|group| filter.takes_cards(group)) {
                let affordable = group.listings(filter.allow_spot).iter();
                let affordable = affordable.take_while(|listing| filter.affords(listing));
                let fitting = affordable.filter(move |listing| filter.takes(place, listing));
                queues.push((place, group, fitting));
            }
        }
    }
    let rank = |queue: usize, place: usize, &listing: &Listing| {
        Reverse((listing.cost, listing.spot, place, listing, queue))
    };
    let heads = queues.iter_mut().enumerate();
    let mut heads: BinaryHeap<_> = heads
        .filter_map(|(queue, (place, _, fitting))| Some(rank(queue, *place, fitting.next()?)))
        .collect();

    let mut offers = Vec::new();
    while offers.len() < limit
        && let Some(mut head) = heads.peek_mut()
    {
        let Reverse((.., listing, queue)) = *head;
        let (place, group, fitting) = &mut queues[queue];
        offers.push(lists[*place].offer(group, &listing));
        match fitting.next() {
            Some(next) => *head = rank(queue, *place, next),
            None => drop(PeekMut::pop(head)),
        }
    }
    offers
}

impl PriceList {
    fn offer(&self, group: &Group, listing: &Listing) -> Offer {
        let (card, machine) = (group.card.as_ref(), listing.machine);
        let spec = card.and_then(|card| card.model.spec());
        Offer {
            provider: self.provider.clone(),
            region: self.catalog.name(machine.region).clone(),
            zone: Some(self.catalog.name(listing.zone)).filter(|zone| !zone.is_empty()).cloned(),
            instance_type: self.catalog.name(machine.instance_type).clone(),
            gpu_model: card.map(|card| card.name.clone()),
            gpu_count: group.count,
            gpu_memory_gb: card.and_then(|card| card.size_gb),
            gpu_vendor: spec.map(|spec| spec.vendor),
            gpu_generation: card.and_then(|card| card.generation.clone()),
            gpu_capability: spec.and_then(|spec| spec.capability),
            cpu: machine.cpu.0 as f64 / 1000.0,
            // Mebibytes would turn a catalog's 1.7 into 1.7001953125.
            memory_gb: (machine.memory.as_gb() * 1000.0).round() / 1000.0,
            spot: listing.spot,
            hourly_cost: listing.cost,
            source: self.source.clone(),
            as_of: self.as_of,
            in_stock: self.is_live,
        }
    }
}
