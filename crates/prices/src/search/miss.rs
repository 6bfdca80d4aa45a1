//! Why nothing fits: the requirement that ruled out the last candidates, and the nearest miss.

use std::cmp::Reverse;

use accelbus_protocol::{offer::Offer, phrase::counted};

use super::{
    PriceList, cheapest,
    filter::{OF_CARDS, OF_LISTING, OfferFilter, Requirement},
};
use crate::catalog::{Group, Listing};

/// By how much a machine misses a request. One that fails later, less often and by less sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Miss {
    first: Reverse<Requirement>,
    failures: usize,
    gap: u64,
}

fn miss(gaps: impl Iterator<Item = (Requirement, u64)>) -> Option<Miss> {
    let mut failures = gaps.filter(|&(_, gap)| gap > 0);
    let (first, gap) = failures.next()?;
    Some(Miss { first: Reverse(first), failures: 1 + failures.count(), gap })
}

/// Explains an empty result. Call it only if no machine passes `filter`.
pub fn explain(lists: &[&PriceList], filter: &OfferFilter) -> (Vec<String>, Option<Offer>) {
    let mut reasons = Vec::new();
    let nearest = nearest(lists, filter).map(|(requirement, candidates, offer)| {
        let (wanted, last) = (filter.describe(requirement), counted(candidates, "candidate"));
        reasons.push(format!("Nothing fits: asking for {wanted} ruled out the last {last}."));
        reasons.push(format!("The nearest miss is {offer}."));
        offer
    });
    if nearest.is_none() {
        reasons.push(match lists.iter().all(|list| list.catalog.groups.is_empty()) {
            true => "Nothing fits: no provider has anything in stock.".into(),
            false => "Nothing fits: the catalogs hold spot prices only.".into(),
        });
    }
    if !filter.allow_spot {
        let mut with_spot = filter.clone();
        with_spot.allow_spot = true;
        let spot = cheapest(lists, &with_spot, 1);
        reasons.extend(
            spot.iter().map(|offer| format!("If spot were allowed, this would fit: {offer}.")),
        );
    }
    (reasons, nearest)
}

/// With the requirement that the last candidates failed, and their number.
fn nearest(lists: &[&PriceList], filter: &OfferFilter) -> Option<(Requirement, usize, Offer)> {
    let mut groups: Vec<(Option<Miss>, usize, &Group)> = Vec::new();
    for (place, list) in lists.iter().enumerate() {
        let provider = (Requirement::Provider, u64::from(!filter.takes_from(place)));
        for group in &list.catalog.groups {
            if !group.listings(filter.allow_spot).is_empty() {
                let gaps = OF_CARDS.map(|wanted| (wanted, filter.cards_gap(wanted, group)));
                groups.push((miss(gaps.into_iter().chain([provider])), place, group));
            }
        }
    }
    // `None` is the least: a group whose cards and provider will do.
    let best = groups.iter().map(|&(miss, ..)| miss).min()?;
    let listings = || {
        groups.iter().filter(|(miss, ..)| *miss == best).flat_map(|&(_, place, group)| {
            group.listings(filter.allow_spot).iter().map(move |listing: &Listing| {
                let gap = |wanted| (wanted, filter.listing_gap(wanted, place, listing));
                (miss(OF_LISTING.into_iter().map(gap)), place, group, listing)
            })
        })
    };
    let (own, place, group, listing) =
        listings().min_by_key(|&(miss, place, _, listing)| (miss, listing.cost, place))?;

    let first = best.or(own)?.first;
    let fails_there = |miss: &Option<Miss>| miss.is_some_and(|miss| miss.first == first);
    let candidates = match best {
        None => listings().filter(|(miss, ..)| fails_there(miss)).count(),
        Some(_) => {
            let last = groups.iter().filter(|(miss, ..)| fails_there(miss));
            last.map(|(.., group)| group.listings(filter.allow_spot).len()).sum()
        }
    };
    Some((first.0, candidates, lists[place].offer(group, listing)))
}
