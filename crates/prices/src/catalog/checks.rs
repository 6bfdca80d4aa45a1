//! What holds for any file that is read as a catalog. The property tests and the fuzzer both call this.

use std::collections::HashSet;

use accelbus_protocol::money::MicroDollars;
use serde_json::json;

use super::{Catalog, Group, Listing, Scope};

/// Each listing of a group in words, which are the same whatever else the catalog holds.
fn described(catalog: &Catalog, group: &Group) -> Vec<String> {
    let card = group.card.as_ref().map(|card| (&card.name, card.size_gb, group.count));
    let describe = |Listing { cost, spot, machine, zone }: &Listing| {
        let names = [machine.instance_type, machine.region, *zone].map(|name| catalog.name(name));
        format!("{card:?} {names:?} {:?} {:?} {cost} {spot}", machine.cpu, machine.memory)
    };
    group.on_demand.iter().chain(&group.spot_allowed).map(describe).collect()
}

pub(super) fn offers(catalog: &Catalog, scope: Scope) -> Vec<String> {
    let groups = catalog.groups.iter().filter(|group| scope == Scope::All || group.card.is_some());
    groups.flat_map(|group| described(catalog, group)).collect()
}

/// Panics if it does not hold.
pub fn catalogs(csv: &[u8]) {
    let (all, gpus) = (Catalog::read(csv, Scope::All), Catalog::read(csv, Scope::Gpus));
    let (Ok(all), Ok(gpus)) = (&all, &gpus) else { return assert_eq!(all.err(), gpus.err()) };
    assert_eq!(offers(gpus, Scope::Gpus), offers(all, Scope::Gpus), "the shortcut changes offers");

    assert!(all.offers() > 0);
    for group in &all.groups {
        // A search reads only the head of each list.
        assert!(group.on_demand.is_sorted() && group.spot_allowed.is_sorted());
        let machines: HashSet<_> = group.spot_allowed.iter().map(|it| it.machine).collect();
        assert_eq!(machines.len(), group.spot_allowed.len(), "a machine is listed twice");
        for listing in &group.on_demand {
            let is_no_dearer =
                |it: &Listing| it.machine == listing.machine && it.cost <= listing.cost;
            assert!(!listing.spot && group.spot_allowed.iter().any(is_no_dearer));
        }
        for Listing { cost, machine, .. } in group.on_demand.iter().chain(&group.spot_allowed) {
            assert!(*cost > MicroDollars(0) && all.regions.contains(&machine.region));
            assert_eq!(serde_json::from_value(json!(cost)).ok(), Some(*cost), "on the wire");
        }
    }

    let tally = &all.tally;
    assert!(tally.faulty <= tally.skipped && tally.skipped < tally.rows, "{tally:?}");
    assert!(tally.listed.is_sorted_by(|a, b| a.line < b.line), "{tally:?}");
    assert_eq!(tally.first_fault.is_some(), tally.faulty > 0);
}
