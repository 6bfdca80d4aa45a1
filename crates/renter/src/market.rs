//! What the providers have in stock, and which of it serves a request. No I/O.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, Timestamp,
    amount::Mebibytes,
    gpu::{Model, Vendor},
    hardware::Device,
    money::MicroDollars,
    offer::{Cards, Offer, ProviderName},
    resources::Resources,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{account::Account, platform::Platform};

/// Nothing is rented at a price that is older than this.
const FRESH: Duration = Duration::from_secs(600);
/// The least disk size, for machines whose disk is sized by the request.
pub const LEAST_DISK_GB: f64 = 100.0;

/// One machine that a provider has in stock.
#[derive(Clone, Debug)]
pub struct Listing {
    pub offer: Offer,
    /// The provider's own identifier of the offer.
    pub handle: Value,
    /// The most that it has or can be given, if that is known.
    pub disk_gb: Option<f64>,
    pub growth: Option<Growth>,
    pub runs_containers: bool,
    pub platform: Platform,
    /// Each of the machine's cards, as an agent would report it.
    card: Option<Device>,
}

/// How far a machine can be enlarged for a request, and the hourly rates for that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    pub most_cpu: f64,
    pub most_memory_gb: f64,
    pub per_core: f64,
    pub per_gb_of_memory: f64,
    pub per_gb_of_disk: f64,
}

/// All that a provider needs to be told of a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub handle: Value,
    pub disk_gb: Option<f64>,
    pub runs_containers: bool,
}

/// What a provider says of a machine, in its own words.
pub struct RawOffer<'a> {
    pub instance_type: &'a str,
    pub region: &'a str,
    pub gpu_model: Option<&'a str>,
    pub gpu_count: u32,
    pub gpu_memory_gb: Option<u32>,
    pub cpu: f64,
    pub memory_gb: f64,
    pub spot: bool,
    pub hourly_cost: f64,
}

impl Listing {
    /// Checks and normalises a provider's offer. The error says what is wrong with it.
    pub fn new(
        account: &Account,
        raw: RawOffer,
        handle: Value,
        now: Timestamp,
    ) -> Result<Self, String> {
        let RawOffer { instance_type, region, gpu_count, cpu, memory_gb, spot, .. } = raw;
        let is_name =
            |text: &str| (1..=100).contains(&text.len()) && !text.contains(char::is_control);
        if !is_name(instance_type) || !is_name(region) {
            return Err("`instance_type` and `region` are each one line of up to 100 bytes".into());
        }
        if ![cpu, memory_gb].iter().all(|amount| (0.0..=1e6).contains(amount)) {
            return Err("`cpu` and `memory_gb` are from 0 to a million".into());
        }
        let hourly_cost = MicroDollars::try_from(raw.hourly_cost).map_err(|it| it.message)?;
        if hourly_cost.0 == 0 {
            return Err("`hourly_cost` must be above 0".into());
        }
        let model = (gpu_count > 0).then(|| raw.gpu_model.unwrap_or_default().parse::<Model>());
        let model = model.transpose().map_err(|error| error.message)?;
        let spec = model.as_ref().and_then(Model::spec);
        let name = raw
            .gpu_model
            .map(|name| spec.and(model.as_ref()).map_or(name.into(), Model::to_string));
        let offer = Offer {
            provider: account.name.clone(),
            region: region.into(),
            zone: None,
            instance_type: instance_type.into(),
            gpu_model: model.as_ref().and(name).map(Into::into),
            gpu_count: Cards::from(f64::from(gpu_count)),
            gpu_memory_gb: model
                .as_ref()
                .and_then(|model| raw.gpu_memory_gb.or(model.usual_size_gb())),
            gpu_vendor: spec.map(|spec| spec.vendor),
            gpu_generation: spec.map(|spec| spec.generation.into()),
            gpu_capability: spec.and_then(|spec| spec.capability),
            cpu,
            memory_gb,
            spot,
            hourly_cost,
            source: account.source().into(),
            as_of: now,
            in_stock: true,
        };
        Ok(Self {
            card: card_of(&offer),
            offer,
            handle,
            disk_gb: None,
            growth: None,
            runs_containers: true,
            platform: Platform::default(),
        })
    }

    /// The offer, enlarged towards `resources` as far as it can be.
    pub fn sized(&self, resources: &Resources) -> Offer {
        let mut offer = self.offer.clone();
        if let Some(growth) = self.growth {
            let grown = |has: f64, wanted: Option<f64>, most: f64| {
                wanted.unwrap_or(0.0).ceil().min(most).max(has)
            };
            offer.cpu = grown(offer.cpu, resources.cpu, growth.most_cpu);
            offer.memory_gb = grown(offer.memory_gb, resources.memory_gb, growth.most_memory_gb);
            let more = (offer.cpu - self.offer.cpu) * growth.per_core
                + (offer.memory_gb - self.offer.memory_gb) * growth.per_gb_of_memory
                + (disk_for(resources) - LEAST_DISK_GB) * growth.per_gb_of_disk;
            offer.hourly_cost =
                offer.hourly_cost + more.try_into().unwrap_or(MicroDollars(u64::MAX));
        }
        offer
    }

    pub fn shape(&self, resources: &Resources) -> Shape {
        let disk_gb = if self.growth.is_some() { Some(disk_for(resources)) } else { self.disk_gb };
        Shape { handle: self.handle.clone(), disk_gb, runs_containers: self.runs_containers }
    }

    /// The offer, if it passes `filter`.
    pub fn meeting(&self, filter: &OfferFilter) -> Option<Offer> {
        let could = filter.takes_card(self.card.as_ref())
            && filter.takes_rest(self.disk_gb, self.runs_containers);
        could.then(|| self.sized(filter.resources)).filter(|offer| filter.takes_offer(offer))
    }
}

fn disk_for(resources: &Resources) -> f64 {
    resources.storage_gb.unwrap_or(0.0).ceil().max(LEAST_DISK_GB)
}

fn card_of(offer: &Offer) -> Option<Device> {
    let (name, vendor) = (offer.gpu_model.as_ref()?, offer.gpu_vendor);
    let memory = offer.gpu_memory_gb.map(|gb| Mebibytes::from_gb(gb.into()));
    let card = Device::gpu(vendor.unwrap_or(Vendor::Nvidia), name, memory, String::new(), 0);
    Some(Device { vendor_id: vendor.map(Vendor::id).unwrap_or_default().into(), ..card })
}

/// Tests offers against a request, by the rules that the tracker will apply to the machine.
pub struct OfferFilter<'a> {
    pub resources: &'a Resources,
    pub has_image: bool,
    demand: Demand,
}

impl<'a> OfferFilter<'a> {
    pub fn new(resources: &'a Resources, has_image: bool) -> Self {
        Self { resources, has_image, demand: Demand::new(resources, None, Caller::admin().owner()) }
    }

    /// How much of this machine's cards it takes.
    pub fn cards(&self, offer: &Offer) -> Cards {
        match (self.resources.gpu_fraction, self.resources.gpu_slice_gb) {
            (Some(share), _) => share.into(),
            (_, Some(gb)) => (gb / f64::from(offer.gpu_memory_gb.unwrap_or(1).max(1))).into(),
            _ => f64::from(self.resources.gpu_count.unwrap_or(0)).into(),
        }
    }

    /// Whether a machine that is rented already would do, if it were idle.
    pub fn takes(&self, offer: &Offer, shape: &Shape) -> bool {
        self.takes_offer(offer)
            && self.takes_rest(shape.disk_gb, shape.runs_containers)
            && self.takes_card(card_of(offer).as_ref())
    }

    fn takes_card(&self, card: Option<&Device>) -> bool {
        let Resources { gpu_count, gpu_fraction, gpu_slice_gb, .. } = *self.resources;
        let wants_one = gpu_count > Some(0) || gpu_fraction.or(gpu_slice_gb).is_some();
        let holds_slice = |card: &Device| gpu_slice_gb <= card.gpu_memory_gb.map(f64::from);
        !wants_one || card.is_some_and(|card| self.demand.accepts(card) && holds_slice(card))
    }

    fn takes_rest(&self, disk_gb: Option<f64>, runs_containers: bool) -> bool {
        (runs_containers || !self.has_image)
            && disk_gb.is_none_or(|gb| self.resources.storage_gb <= Some(gb))
    }

    fn takes_offer(&self, offer: &Offer) -> bool {
        let Resources { providers, regions, allow_spot, max_hourly_cost, .. } = self.resources;
        let is_among = |names: &[String], own: &str| {
            names.is_empty() || names.iter().any(|name| name.trim().eq_ignore_ascii_case(own))
        };
        self.cards(offer) <= offer.gpu_count
            && self.resources.cpu <= Some(offer.cpu)
            && self.resources.memory_gb <= Some(offer.memory_gb)
            && (!offer.spot || *allow_spot == Some(true))
            && max_hourly_cost.is_none_or(|most| f64::from(offer.hourly_cost) <= most)
            && is_among(providers, offer.provider.as_str())
            && is_among(regions, &offer.region)
    }
}

/// One provider's offers, as they were last fetched.
#[derive(Clone, Debug, Default)]
pub struct ProviderStock {
    pub listings: Arc<[Listing]>,
    pub as_of: Option<Timestamp>,
    /// Why the last fetch failed.
    pub error: Option<String>,
}

/// The stock of each provider.
#[derive(Default)]
pub struct Market(pub BTreeMap<ProviderName, ProviderStock>);

impl Market {
    /// `None` unless the provider has answered lately.
    pub fn stock(&self, provider: &ProviderName, now: Timestamp) -> Option<&[Listing]> {
        let stock = self.0.get(provider)?;
        (stock.as_of? + FRESH > now).then_some(&stock.listings)
    }

    pub fn error(&self, provider: &ProviderName) -> Option<&str> {
        self.0.get(provider)?.error.as_deref()
    }
}
