//! The promise of a search, checked against a plain scan of the rows: an offer meets every stated
//! requirement, and no known offer that does is cheaper.

use std::collections::BTreeMap;

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::json;

use super::tests::{ask, list};

const PROVIDERS: [&str; 2] = ["north", "south"];
const REGIONS: [&str; 3] = ["east", "Oslo, NO", "west"];
/// A catalog's name, the requests that take it, its GB, its vendor and its capability.
type Card = (&'static str, &'static [&'static str], u32, &'static str, u32);
const CARDS: [Card; 6] = [
    ("", &[], 0, "", 0),
    ("T4", &["T4"], 16, "nvidia", 75),
    ("A100", &["A100"], 40, "nvidia", 80),
    ("A100-80GB", &["A100", "A100-80GB"], 80, "nvidia", 80),
    ("H100-SXM", &["H100", "H100-SXM"], 80, "nvidia", 90),
    ("MI300X", &["MI300X"], 192, "amd", 0),
];

#[derive(Clone, Debug)]
struct Row {
    provider: &'static str,
    name: u8,
    card: Card,
    count: f64,
    cpu: u32,
    memory: u32,
    /// On demand and spot, in cents.
    prices: [Option<u32>; 2],
    region: &'static str,
    zone: u8,
}

#[derive(Clone, Debug)]
struct Request {
    count: Option<u32>,
    models: Vec<&'static str>,
    vendor: Option<&'static str>,
    sizes: [Option<u32>; 2],
    capability: Option<u32>,
    cpu: Option<u32>,
    memory: Option<u32>,
    provider: Option<&'static str>,
    regions: Vec<&'static str>,
    cap: Option<u32>,
    spot: bool,
    exact: bool,
    limit: usize,
}

prop_compose! {
    /// Few values of each kind, so that rows often tie and fold.
    fn row()(
        provider in select(&PROVIDERS[..]), name in 0..2u8, card in select(&CARDS[..]),
        count in select(&[0.5, 1.0, 2.0, 8.0][..]), cpu in select(&[4, 32][..]),
        memory in select(&[16, 256][..]),
        prices in [option::weighted(0.9, 0..12u32), option::of(0..12u32)],
        region in select(&REGIONS[..]), zone in 0..3u8,
    ) -> Row {
        let count = if card.0.is_empty() { 0.0 } else { count };
        Row { provider, name, card, count, cpu, memory, prices, region, zone }
    }
}

fn rarely<S: Strategy>(strategy: S) -> option::OptionStrategy<S> {
    option::weighted(0.25, strategy)
}

prop_compose! {
    fn request()(
        count in option::of(1..4u32),
        models in rarely(vec(select(&["T4", "A100", "A100-80GB", "H100", "L4"][..]), 1..3)),
        vendor in rarely(select(&["nvidia", "amd"][..])),
        sizes in [rarely(select(&[16, 17, 80][..])), rarely(select(&[80, 191][..]))],
        capability in rarely(select(&[75, 80, 86][..])),
        (cpu, memory) in (rarely(3..6u32), rarely(15..18u32)),
        provider in rarely(select(&PROVIDERS[..])), regions in vec(select(&REGIONS[..]), 0..3),
        cap in rarely(0..12u32), (spot, exact) in any::<(bool, bool)>(), limit in 1..60usize,
    ) -> Request {
        let models = models.unwrap_or_default();
        Request {
            count, models, vendor, sizes, capability, cpu, memory, provider, regions, cap, spot, exact,
            limit,
        }
    }
}

fn dollars(cents: u32) -> f64 {
    f64::from(cents) / 100.0
}

impl Row {
    fn line(&self) -> String {
        let Self { name, card: (card, ..), count, cpu, memory, region, zone, .. } = self;
        let [price, spot] =
            self.prices.map(|cents| cents.map_or(String::new(), |c| dollars(c).to_string()));
        format!("m{name},{card},{count},{cpu},{memory},,{price},{spot},\"{region}\",z{zone}\n")
    }

    fn fits(&self, wanted: &Request) -> bool {
        let (_, names, gb, vendor, capability) = self.card;
        let describes_a_card = !wanted.models.is_empty()
            || wanted.vendor.is_some()
            || wanted.sizes != [None, None]
            || wanted.capability.is_some();
        let count = f64::from(wanted.count.unwrap_or(describes_a_card.into()));
        (if wanted.exact { self.count == count } else { self.count >= count })
            && (wanted.models.is_empty() || wanted.models.iter().any(|name| names.contains(name)))
            && wanted.vendor.is_none_or(|wanted| wanted == vendor)
            && wanted.sizes[0].is_none_or(|least| gb >= least)
            && wanted.sizes[1].is_none_or(|most| gb <= most)
            && wanted.capability.is_none_or(|least| capability >= least)
            && wanted.cpu.is_none_or(|least| self.cpu >= least)
            && wanted.memory.is_none_or(|least| self.memory >= least)
            && wanted.provider.is_none_or(|provider| provider == self.provider)
            && (wanted.regions.is_empty() || wanted.regions.contains(&self.region))
    }
}

fn scan(rows: &[Row], wanted: &Request) -> Vec<String> {
    let mut lowest = BTreeMap::new();
    for row in rows.iter().filter(|row| row.fits(wanted)) {
        for (price, spot) in row.prices.into_iter().zip([false, true]) {
            let is_allowed = |&cents: &u32| cents > 0 && cents <= wanted.cap.unwrap_or(cents);
            if let Some(cents) = price.filter(is_allowed).filter(|_| wanted.spot || !spot) {
                let Row { provider, name, region, cpu, memory, .. } = *row;
                let machine = (provider, name, region.to_owned(), cpu, memory);
                let kept = lowest.entry((machine, row.card.0, row.count.to_string()));
                let kept = kept.or_insert((cents, spot, row.zone));
                *kept = (cents, spot, row.zone).min(*kept);
            }
        }
    }
    let offers = lowest.into_iter().map(|((machine, card, count), (cents, spot, zone))| {
        (cents, spot, machine, zone, card, count)
    });
    let mut offers: Vec<_> = offers.collect();
    offers.sort();
    let show = |(cents, spot, (provider, name, region, cpu, memory), zone, card, count)| {
        format!(
            "{} {spot} {provider} m{name} {region} z{zone} {count}x{card} {cpu} {memory}",
            dollars(cents)
        )
    };
    offers.into_iter().take(wanted.limit).map(show).collect()
}

proptest! {
    #[test]
    fn the_index_gives_what_a_plain_scan_gives_in_the_same_order(
        mut rows in vec(row(), 0..200),
        requests in vec(request(), 8),
    ) {
        // A catalog with no offer at all would be refused.
        rows.extend(PROVIDERS.map(|provider| Row {
            provider, name: 9, card: CARDS[0], count: 0.0, cpu: 1, memory: 1,
            prices: [Some(99), None], region: "moon", zone: 0,
        }));
        let lists = PROVIDERS.map(|provider| {
            let own = rows.iter().filter(|row| row.provider == provider);
            list(provider, &own.map(Row::line).collect::<String>())
        });
        for wanted in requests {
            let resources = json!({
                "gpu_count": wanted.count, "gpu_models": wanted.models, "gpu_vendor": wanted.vendor,
                "gpu_memory_gb": wanted.sizes[0], "gpu_memory_max_gb": wanted.sizes[1],
                "gpu_min_capability": wanted.capability.map(|tenths| format!("sm{tenths}")),
                "cpu": wanted.cpu, "memory_gb": wanted.memory,
                "providers": Vec::from_iter(wanted.provider), "regions": wanted.regions,
                "max_hourly_cost": wanted.cap.map(dollars), "allow_spot": wanted.spot,
            });
            let request = json!({"resources": resources, "exact": wanted.exact, "limit": wanted.limit});
            let found = ask(&lists, request).unwrap();
            let offers: Vec<_> = found.offers.iter().map(|offer| format!(
                "{} {} {} {} {} {} {}x{} {} {}",
                f64::from(offer.hourly_cost), offer.spot, offer.provider, offer.instance_type,
                offer.region, offer.zone.as_deref().unwrap(), offer.gpu_count,
                offer.gpu_model.as_deref().unwrap_or_default(), offer.cpu, offer.memory_gb,
            )).collect();
            prop_assert_eq!(offers, scan(&rows, &wanted), "{:?}", wanted);
            prop_assert_eq!(found.nearest.is_some(), found.offers.is_empty());
        }
    }
}
