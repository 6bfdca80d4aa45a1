//! One price list in SkyPilot's format, read into the shape in which it is searched. No I/O.
//!
//! Machines with the same cards form a group, and each group lists its prices in order. A search
//! therefore tests a few groups, and then reads only the head of each.

mod card;
#[cfg(any(test, feature = "checks"))]
pub mod checks;
mod fold;
mod gcp;
#[cfg(test)]
mod properties;
mod rows;
#[cfg(test)]
pub mod tests;

use std::sync::Arc;

use accelbus_protocol::{
    Error, ErrorCode,
    amount::{Mebibytes, Millicores},
    api::mapper::catalog::{CATALOG_BYTES, SkippedRow},
    money::MicroDollars,
    offer::{Cards, Offer},
    resources::Resources,
};
pub use card::Card;
use fold::{Fold, Gpus, Price};

/// One provider's price list, indexed for search.
#[derive(Debug, Default)]
pub struct Catalog {
    pub groups: Vec<Group>,
    /// Instance types, regions and zones, sorted, so that their places compare as they do.
    names: Vec<Arc<str>>,
    /// Each region once.
    pub regions: Vec<Name>,
    pub tally: Tally,
}

/// Which machines are read. Most rows have no GPU, and a command that asks for one need not wait for
/// them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Gpus,
}

impl Scope {
    /// `resources` has been through [`Resources::for_offer`].
    pub fn of(resources: &Resources) -> Self {
        let wants_part = resources.gpu_fraction.or(resources.gpu_slice_gb).is_some();
        if wants_part || resources.gpu_count > Some(0) { Self::Gpus } else { Self::All }
    }
}

/// An index into a catalog's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u32);

/// The machines of a catalog that have the same cards.
#[derive(Debug)]
pub struct Group {
    pub card: Option<Card>,
    pub count: Cards,
    on_demand: Vec<Listing>,
    /// Each machine at the lower of its two prices.
    spot_allowed: Vec<Listing>,
}

/// One machine in one region, at its cheapest zone. The order of the fields is that of a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    pub cost: MicroDollars,
    pub spot: bool,
    pub machine: Machine,
    pub zone: Name,
}

/// An instance type in one region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Machine {
    pub instance_type: Name,
    pub region: Name,
    pub cpu: Millicores,
    pub memory: Mebibytes,
}

/// What became of a file's rows.
#[derive(Debug, Default)]
pub struct Tally {
    pub rows: u64,
    pub skipped: u64,
    /// Skipped because they could not be read, rather than because they offer nothing.
    pub faulty: u64,
    pub first_fault: Option<SkippedRow>,
    /// By line, up to [`Tally::MOST_LISTED`].
    pub listed: Vec<SkippedRow>,
}

enum Skip {
    NoOffer(String),
    Fault(String),
}

impl Tally {
    const MOST_LISTED: usize = 50_000;

    fn skip(&mut self, line: u64, skip: Skip) {
        self.skipped += 1;
        if let Skip::Fault(reason) = &skip {
            self.faulty += 1;
            self.first_fault.get_or_insert_with(|| SkippedRow { line, reason: reason.clone() });
        }
        let (Skip::NoOffer(reason) | Skip::Fault(reason)) = skip;
        if self.listed.len() < Self::MOST_LISTED {
            self.listed.push(SkippedRow { line, reason });
        }
    }
}

impl Catalog {
    /// Bad rows are skipped. A file that gives no offer at all is refused.
    pub fn read(csv: &[u8], scope: Scope) -> Result<Self, Error> {
        check_size(csv.len() as u64)?;
        let catalog = rows::read(csv, scope)?;
        match catalog.tally.first_fault.as_ref().or(catalog.tally.listed.first()) {
            _ if !catalog.groups.is_empty() => Ok(catalog),
            _ if scope == Scope::Gpus => Self::read(csv, Scope::All),
            Some(SkippedRow { line, reason }) => {
                Err(Error::invalid(format!("no row gives an offer; on line {line}, {reason}")))
            }
            None => Err(Error::invalid("there is a header, but no rows")),
        }
    }

    /// For offers that come from no file.
    pub fn of<'a>(offers: impl Iterator<Item = &'a Offer>) -> Self {
        let mut fold = Fold::default();
        for offer in offers {
            let model = offer.gpu_model.as_ref().map(|model| fold.name(model));
            if model.is_some_and(|model| fold.model(model).is_err()) {
                continue;
            }
            let gpus = model.map(|model| Gpus {
                model,
                size_gb: offer.gpu_memory_gb,
                count: offer.gpu_count,
            });
            let machine = Machine {
                instance_type: fold.name(&offer.instance_type),
                region: fold.name(&offer.region),
                cpu: Millicores::from_cores(offer.cpu),
                memory: Mebibytes::from_gb(offer.memory_gb),
            };
            let cost = Some(offer.hourly_cost);
            let (on_demand, spot) = if offer.spot { (None, cost) } else { (cost, None) };
            let zone = fold.name(offer.zone.as_deref().unwrap_or_default());
            fold.add(gpus, machine, Price { on_demand, spot, zone });
        }
        fold.finish(Tally::default())
    }

    pub fn name(&self, Name(place): Name) -> &Arc<str> {
        &self.names[place as usize]
    }

    pub fn offers(&self) -> u64 {
        self.groups.iter().map(|group| group.spot_allowed.len() as u64).sum()
    }
}

impl Group {
    /// Cheapest first.
    pub fn listings(&self, allow_spot: bool) -> &[Listing] {
        if allow_spot { &self.spot_allowed } else { &self.on_demand }
    }
}

/// Refuses a file that is too large, before it is read.
pub fn check_size(bytes: u64) -> Result<(), Error> {
    if bytes > CATALOG_BYTES as u64 {
        let message = format!("a catalog takes at most {} MB", CATALOG_BYTES >> 20);
        return Err(Error::new(ErrorCode::TooLarge, message));
    }
    Ok(())
}
