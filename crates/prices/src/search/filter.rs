//! A request for offers as a list of requirements, and by how much a machine misses each.

use accelbus_protocol::{
    Error,
    amount::{Mebibytes, Millicores},
    gpu::{Capability, Model, Vendor},
    money::MicroDollars,
    offer::{Cards, ProviderName},
    phrase::{counted, listed, quoted},
    resources::Resources,
};

use super::PriceList;
use crate::catalog::{Group, Listing, Name};

/// A requirement of a request, in the order in which they are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requirement {
    Gpu,
    Model,
    Vendor,
    CardMemory,
    Capability,
    Count,
    Provider,
    Region,
    Cores,
    Memory,
    Price,
}

use Requirement as R;

/// Those that all machines of a group meet or miss alike, and the others.
pub const OF_CARDS: [R; 6] = [R::Gpu, R::Model, R::Vendor, R::CardMemory, R::Capability, R::Count];
pub const OF_LISTING: [R; 4] = [R::Region, R::Cores, R::Memory, R::Price];

/// Tests machines against one request.
#[derive(Clone)]
pub struct OfferFilter {
    models: Vec<Model>,
    vendor: Option<Vendor>,
    least_size: Option<Mebibytes>,
    most_size: Option<Mebibytes>,
    capability: Option<Capability>,
    count: Cards,
    slice: Option<Mebibytes>,
    exact: bool,
    providers: Vec<ProviderName>,
    regions: Vec<String>,
    cpu: Millicores,
    memory: Mebibytes,
    cap: Option<MicroDollars>,
    pub allow_spot: bool,
    pub names_storage: bool,
    /// For each price list: whether its provider will do, and which of its regions.
    places: Vec<(bool, Vec<Name>)>,
}

impl OfferFilter {
    /// `resources` has been through [`Resources::for_offer`].
    pub fn new(resources: Resources, exact: bool, lists: &[&PriceList]) -> Result<Self, Error> {
        for model in &resources.gpu_models {
            let groups = lists.iter().flat_map(|list| &list.catalog.groups);
            let names = groups.filter_map(|group| Some(&*group.card.as_ref()?.name));
            model.check_among(names).map_err(|error| error.at("resources.gpu_models"))?;
        }
        let providers = resources.providers.iter().map(|name| provider(name, lists));
        let providers: Vec<_> = providers.collect::<Result<_, _>>()?;
        let regions: Vec<_> = resources.regions.iter().map(|name| name.trim().to_owned()).collect();
        let place = |PriceList { provider, catalog, .. }: &PriceList| {
            let is_wanted = |&name: &Name| {
                regions.iter().any(|region| region.eq_ignore_ascii_case(catalog.name(name)))
            };
            let wanted = catalog.regions.iter().copied().filter(is_wanted).collect();
            (providers.is_empty() || providers.contains(provider), wanted)
        };
        let count = match (resources.gpu_fraction, resources.gpu_slice_gb) {
            (Some(share), _) if share > 0.0 && share <= 1.0 => Cards::from(share).max(Cards(1)),
            (Some(_), _) => {
                return Err(Error::field("resources.gpu_fraction", "must be above 0, up to 1"));
            }
            // Any part of a card may be large enough.
            (None, Some(_)) => Cards(1),
            (None, None) => f64::from(resources.gpu_count.unwrap_or(0)).into(),
        };
        Ok(Self {
            places: lists.iter().map(|list| place(list)).collect(),
            models: resources.gpu_models,
            vendor: resources.gpu_vendor,
            least_size: resources.gpu_memory_gb.filter(|&gb| gb > 0.0).map(Mebibytes::from_gb),
            most_size: resources.gpu_memory_max_gb.map(Mebibytes::from_gb),
            capability: resources.gpu_min_capability,
            count,
            slice: resources.gpu_slice_gb.map(Mebibytes::from_gb),
            exact,
            providers,
            regions,
            cpu: Millicores::from_cores(resources.cpu.unwrap_or(0.0)),
            memory: Mebibytes::from_gb(resources.memory_gb.unwrap_or(0.0)),
            cap: resources.max_hourly_cost.map(TryInto::try_into).transpose()?,
            allow_spot: resources.allow_spot.unwrap_or(false),
            names_storage: resources.storage_gb.is_some_and(|gb| gb > 0.0),
        })
    }

    pub fn takes_from(&self, place: usize) -> bool {
        self.places[place].0
    }

    pub fn takes_cards(&self, group: &Group) -> bool {
        OF_CARDS.into_iter().all(|requirement| self.cards_gap(requirement, group) == 0)
    }

    pub fn affords(&self, listing: &Listing) -> bool {
        self.cap.is_none_or(|cap| listing.cost <= cap)
    }

    pub fn takes(&self, place: usize, listing: &Listing) -> bool {
        OF_LISTING.into_iter().all(|requirement| self.listing_gap(requirement, place, listing) == 0)
    }

    /// 0 if the requirement is met, and more the further off the cards are. A card whose size or
    /// capability is unknown meets no requirement on it.
    pub fn cards_gap(&self, requirement: Requirement, group: &Group) -> u64 {
        let Some(card) = &group.card else { return self.count.0 };
        let spec = card.model.spec();
        let size = card.size_gb.map(|gb| u64::from(gb) * 1024);
        match requirement {
            R::Model if self.models.iter().any(|model| model.takes(&card.model, card.size_gb)) => 0,
            R::Model => self.models.first().map_or(0, |model| {
                let [wanted, offered] =
                    [model.usual_size_gb(), card.size_gb].map(Option::unwrap_or_default);
                1 + u64::from(wanted.abs_diff(offered))
            }),
            R::Vendor => {
                u64::from(self.vendor.is_some() && spec.map(|spec| spec.vendor) != self.vendor)
            }
            R::CardMemory if self.least_size.is_none() && self.most_size.is_none() => 0,
            R::CardMemory => size.map_or(u64::MAX, |size| {
                self.least_size.map_or(0, |least| least.0.saturating_sub(size))
                    + self.most_size.map_or(0, |most| size.saturating_sub(most.0))
            }),
            R::Capability => match (self.capability, spec.and_then(|spec| spec.capability)) {
                (None, _) => 0,
                (Some(_), None) => u64::MAX,
                (Some(least), Some(capability)) => least.tenths_above(capability).into(),
            },
            R::Count => match self.slice {
                Some(_) if self.exact && group.count > Cards::ONE => u64::MAX,
                Some(slice) => {
                    // A catalog writes a third of a card as 0.333.
                    let share = (group.count.0 + 1).min(Cards::ONE.0);
                    slice.0.saturating_sub(size.unwrap_or(0) * share / Cards::ONE.0)
                }
                None if self.exact => self.count.0.abs_diff(group.count.0),
                None => self.count.0.saturating_sub(group.count.0),
            },
            _ => 0,
        }
    }

    pub fn listing_gap(&self, requirement: Requirement, place: usize, listing: &Listing) -> u64 {
        let machine = &listing.machine;
        match requirement {
            R::Region if self.regions.is_empty() => 0,
            R::Region => u64::from(!self.places[place].1.contains(&machine.region)),
            R::Cores => self.cpu.0.saturating_sub(machine.cpu.0),
            R::Memory => self.memory.0.saturating_sub(machine.memory.0),
            R::Price => self.cap.map_or(0, |cap| listing.cost.0.saturating_sub(cap.0)),
            _ => 0,
        }
    }

    /// "2 cards", "80 GB a card".
    pub fn describe(&self, requirement: Requirement) -> String {
        let text = |value: Option<String>| value.unwrap_or_default();
        match requirement {
            R::Gpu => "a GPU".into(),
            R::Model => format!("the model {}", listed(&self.models, "or")),
            R::Vendor => text(self.vendor.map(|vendor| format!("a card from {vendor}"))),
            R::CardMemory => match (self.least_size, self.most_size) {
                (Some(least), Some(most)) => format!("{least} to {most} of memory a card"),
                (None, Some(most)) => format!("at most {most} of memory a card"),
                (least, None) => text(least.map(|least| format!("{least} of memory a card"))),
            },
            R::Capability => {
                text(self.capability.map(|least| format!("compute capability {least}")))
            }
            R::Count => match self.slice {
                Some(slice) => format!("{slice} of one card"),
                None if self.exact => format!("exactly {}", counted(self.count, "card")),
                None => counted(self.count, "card"),
            },
            R::Provider => format!("the provider {}", listed(&self.providers, "or")),
            R::Region => {
                format!("the region {}", listed(self.regions.iter().map(|r| quoted(r)), "or"))
            }
            R::Cores => self.cpu.to_string(),
            R::Memory => format!("{} of RAM", self.memory),
            R::Price => text(self.cap.map(|cap| format!("a price of at most {cap}/h"))),
        }
    }
}

fn provider(typed: &str, lists: &[&PriceList]) -> Result<ProviderName, Error> {
    let name: ProviderName = typed.parse().map_err(|e: Error| e.at("resources.providers"))?;
    if lists.iter().any(|list| list.provider == name) {
        return Ok(name);
    }
    let mut known: Vec<_> = lists.iter().map(|list| list.provider.as_str()).collect();
    known.sort_unstable();
    known.dedup();
    let message = format!("unknown provider `{name}`; there are catalogs of {}", known.join(", "));
    Err(Error::invalid(message).at("resources.providers"))
}
