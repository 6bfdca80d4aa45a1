//! What renting would cost: an offer search, with a plot of price against memory.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use accelbus_bus::user::PAGE;
use accelbus_protocol::{
    Empty, Error, ErrorCode, Timestamp,
    api::mapper::{Found, Offers, OffersRequest, catalog::ListCatalogs},
    offer::Offer,
    phrase::{plain, quoted},
    resources::Resources,
};
use askama::Template;
use serde::Deserialize;

use super::{
    Page, Visit, filled,
    plot::{Legend, Logarithmic, Tick},
    words::{Moment, amount, dollars, sentence},
};

const LASTS: Duration = Duration::from_secs(20);
const MOST_ROWS: usize = 50;
/// The cheapest offers are all of small cards. So for the plot it also asks for some with each of these, in GB.
const LARGER_CARDS: [f64; 3] = [32.0, 64.0, 100.0];
const OFFERS_OF_EACH: Option<u32> = Some(150);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    /// Left out, it is one card of any kind. Left empty, it is none.
    gpu: Option<String>,
    cpus: String,
    memory: String,
    provider: String,
    region: String,
    max_price: String,
    spot: String,
}

#[derive(Template)]
#[template(path = "prices.html")]
struct Prices {
    query: Query,
    has_prices: bool,
    /// Why there are no offers.
    reasons: Vec<String>,
    warnings: Vec<String>,
    machines: Vec<Machine>,
    memory_label: &'static str,
    across: Vec<Tick>,
    up: Vec<Tick>,
    legend: Legend,
}

/// Offers that differ only in their region, at the lowest of their prices.
struct Machine {
    offer: Offer,
    /// How many have that price.
    regions: usize,
    seen: Moment,
    /// Its place in the plot.
    point: Option<(f64, f64)>,
}

impl Query {
    fn gpu(&self) -> &str {
        self.gpu.as_deref().unwrap_or("1").trim()
    }

    fn resources(&self) -> Result<Resources, Error> {
        let figure = |label: &str, text: &str| {
            filled(text.trim().trim_start_matches('$')).map_err(|_| {
                Error::invalid(format!("{label} must be a number, not {}", quoted(text)))
            })
        };
        let names = self.provider.split(',').map(str::trim).filter(|name| !name.is_empty());
        let region = self.region.trim();
        Ok(Resources {
            gpu: Some(self.gpu().to_owned()).filter(|gpu| !gpu.is_empty()),
            cpu: figure("cores", &self.cpus)?,
            memory_gb: figure("RAM", &self.memory)?,
            max_hourly_cost: figure("the highest price", &self.max_price)?,
            providers: names.map(Into::into).collect(),
            regions: if region.is_empty() { Vec::new() } else { vec![region.into()] },
            allow_spot: (!self.spot.is_empty()).then_some(true),
            ..Default::default()
        })
    }
}

impl Machine {
    fn cards(&self) -> String {
        let Offer { gpu_count, gpu_model, .. } = &self.offer;
        gpu_model
            .as_ref()
            .map_or("no GPU".into(), |model| format!("{gpu_count} × {}", plain(model)))
    }

    fn price(&self) -> String {
        let price = f64::from(self.offer.hourly_cost);
        if price < 0.1 { format!("${price:.3}") } else { dollars(price) }
    }

    fn gpu_memory(&self) -> Option<f64> {
        self.offer.gpu_memory_gb.map(|each| f64::from(each) * f64::from(self.offer.gpu_count))
    }

    fn gpu_memory_text(&self) -> String {
        self.gpu_memory().map_or("–".into(), |gb| format!("{} GB", amount(gb)))
    }
}

pub async fn prices(visit: Visit) -> Result<Page, Error> {
    let query: Query = visit.query()?;
    let search = async { search(&visit, query.resources()?, PAGE).await };
    let Found { mut offers, reasons, warnings, .. } = match search.await {
        // Beside the form, where it can be put right.
        Err(error) if error.code == ErrorCode::Invalid => {
            Found { reasons: vec![error.message], ..Default::default() }
        }
        found => found?,
    };
    let has_prices = !offers.is_empty()
        || visit.ask::<ListCatalogs>(&Empty {}).await?.catalogs.iter().any(|it| it.offers > 0);

    let has_cards = !query.gpu().is_empty();
    if has_cards && Some(offers.len() as u32) == PAGE {
        let larger = with_larger_cards(&visit, query.resources()?.spelt_out()?).await;
        let known = offers.last().map(|last| last.hourly_cost);
        offers.extend(larger.into_iter().filter(|offer| Some(offer.hourly_cost) > known));
    }
    let mut machines = fold(offers, accelbus_bus::now());
    let figures = |it: &Machine| {
        let memory = if has_cards { it.gpu_memory()? } else { it.offer.memory_gb };
        Some((memory, f64::from(it.offer.hourly_cost)))
    };
    let across = Logarithmic::around(machines.iter().filter_map(figures).map(|(memory, _)| memory));
    let up = Logarithmic::around(machines.iter().filter_map(figures).map(|(_, price)| price));
    // One point for a provider's machines with the same cards: the cheapest.
    let mut plotted = HashSet::new();
    for machine in &mut machines {
        let kind = (machine.offer.provider.clone(), machine.cards());
        let figures =
            figures(machine).filter(|(memory, _)| plotted.insert((kind, memory.to_bits())));
        machine.point = figures.map(|(memory, price)| (across.place(memory), up.place(price)));
    }
    let sentences = |lines: Vec<String>| lines.iter().map(|line| sentence(line)).collect();
    let page = Prices {
        has_prices,
        reasons: sentences(reasons),
        warnings: sentences(warnings),
        memory_label: if has_cards { "GPU memory of the whole machine" } else { "RAM" },
        across: across.ticks(|gb| format!("{} GB", amount(gb))),
        up: up.ticks(|price| if price < 0.01 { format!("${price:.3}") } else { dollars(price) }),
        legend: Legend::of(machines.iter().map(|it| (it.offer.provider.as_str(), 1.0))),
        machines,
        query,
    };
    Page::new("Prices", LASTS, &page)
}

async fn search(visit: &Visit, resources: Resources, limit: Option<u32>) -> Result<Found, Error> {
    visit.ask::<Offers>(&OffersRequest { resources, exact: false, limit }).await
}

/// A search that contradicts the reader's own, or fails, adds nothing.
async fn with_larger_cards(visit: &Visit, wanted: Resources) -> Vec<Offer> {
    let (mut offers, least) = (Vec::<Offer>::new(), wanted.gpu_memory_gb.unwrap_or(0.0));
    for size in LARGER_CARDS.into_iter().filter(|&size| size > least) {
        let resources = Resources { gpu_memory_gb: Some(size), ..wanted.clone() };
        let found = search(visit, resources, OFFERS_OF_EACH).await;
        let known = offers.last().map(|last| last.hourly_cost);
        offers.extend(
            found.unwrap_or_default().offers.into_iter().filter(|it| Some(it.hourly_cost) > known),
        );
    }
    offers
}

/// `offers` are cheapest first.
fn fold(offers: Vec<Offer>, now: Timestamp) -> Vec<Machine> {
    let (mut machines, mut places) = (Vec::new(), HashMap::new());
    for offer in offers {
        let (price, Offer { provider, instance_type, gpu_model, gpu_count, spot, .. }) =
            (offer.hourly_cost, offer.clone());
        let kind = (provider, instance_type, gpu_model, gpu_count, spot);
        let place = *places.entry(kind).or_insert_with(|| {
            let seen = Moment::past(offer.as_of, now);
            machines.push(Machine { seen, offer, regions: 0, point: None });
            machines.len() - 1
        });
        machines[place].regions += usize::from(machines[place].offer.hourly_cost == price);
    }
    machines
}
