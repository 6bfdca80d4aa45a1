//! Folds the rows of one machine's zones into its lowest prices. The result does not depend on the
//! order of the rows.

use std::{collections::hash_map::Entry, sync::Arc};

use accelbus_protocol::{Error, gpu::Model, money::MicroDollars, offer::Cards};
use foldhash::HashMap;

use super::{Card, Catalog, Group, Listing, Machine, Name, Tally};

/// The GPUs of a catalog row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpus {
    pub model: Name,
    pub size_gb: Option<u32>,
    pub count: Cards,
}

/// The prices of one row.
#[derive(Clone, Copy)]
pub struct Price {
    pub on_demand: Option<MicroDollars>,
    pub spot: Option<MicroDollars>,
    pub zone: Name,
}

/// On demand and spot, each with its zone.
type Lowest = [Option<(MicroDollars, Name)>; 2];

/// A catalog under construction. Until it is finished, names are numbered in the order of the rows.
#[derive(Default)]
pub struct Fold {
    names: Vec<Arc<str>>,
    places: HashMap<Arc<str>, Name>,
    models: HashMap<Name, Model>,
    groups: HashMap<Option<Gpus>, HashMap<Machine, Lowest>>,
}

impl Fold {
    pub fn name(&mut self, text: &str) -> Name {
        if let Some(&name) = self.places.get(text) {
            return name;
        }
        let (name, text) = (Name(self.names.len() as u32), Arc::<str>::from(text));
        self.names.push(text.clone());
        self.places.insert(text, name);
        name
    }

    pub fn text(&self, Name(place): Name) -> &str {
        &self.names[place as usize]
    }

    pub fn model(&mut self, name: Name) -> Result<&Model, Error> {
        Ok(match self.models.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.names[name.0 as usize].parse()?),
        })
    }

    /// Says whether that was an offer: an empty price is none, nor is a total of zero.
    pub fn add(&mut self, gpus: Option<Gpus>, machine: Machine, price: Price) -> bool {
        let costs = [price.on_demand, price.spot].map(|cost| cost.filter(|cost| cost.0 > 0));
        if costs == [None, None] {
            return false;
        }
        let lowest = self.groups.entry(gpus).or_default().entry(machine).or_default();
        let rank = |(cost, Name(zone))| (cost, &self.names[zone as usize]);
        for (lowest, cost) in lowest.iter_mut().zip(costs) {
            if let Some(offered) = cost.map(|cost| (cost, price.zone))
                && lowest.is_none_or(|kept| rank(offered) < rank(kept))
            {
                *lowest = Some(offered);
            }
        }
        true
    }

    pub fn finish(self, tally: Tally) -> Catalog {
        let mut names = self.names.clone();
        names.sort_unstable();
        let mut places = vec![Name(0); names.len()];
        for (place, text) in names.iter().enumerate() {
            places[self.places[text].0 as usize] = Name(place as u32);
        }
        let sorted = |Name(met)| places[met as usize];

        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|(gpus, _)| gpus.map(|gpus| Gpus { model: sorted(gpus.model), ..gpus }));
        let groups: Vec<_> = groups
            .into_iter()
            .map(|(gpus, machines)| self.group(*gpus, machines, sorted))
            .collect();

        let mut is_region = vec![false; names.len()];
        for listing in groups.iter().flat_map(|group| &group.spot_allowed) {
            is_region[listing.machine.region.0 as usize] = true;
        }
        let regions = (0..).zip(is_region).filter_map(|(at, is)| is.then_some(Name(at))).collect();
        Catalog { groups, names, regions, tally }
    }

    fn group(
        &self,
        gpus: Option<Gpus>,
        machines: &HashMap<Machine, Lowest>,
        sorted: impl Fn(Name) -> Name,
    ) -> Group {
        let room = || Vec::with_capacity(machines.len());
        let (mut on_demand, mut spot_allowed) = (room(), room());
        for (&machine, lowest) in machines {
            let (instance_type, region) = (sorted(machine.instance_type), sorted(machine.region));
            let machine = Machine { instance_type, region, ..machine };
            let listings = [false, true].map(|spot| {
                let (cost, zone) = lowest[usize::from(spot)]?;
                Some(Listing { cost, spot, machine, zone: sorted(zone) })
            });
            on_demand.extend(listings[0]);
            spot_allowed.extend(listings.into_iter().flatten().min());
        }
        on_demand.sort_unstable();
        spot_allowed.sort_unstable();
        let card = gpus.map(|Gpus { model, size_gb, .. }| {
            let (name, model) = (self.names[model.0 as usize].clone(), self.models[&model].clone());
            Card {
                name,
                generation: model.spec().map(|spec| spec.generation.into()),
                model,
                size_gb,
            }
        });
        Group { card, count: gpus.map_or(Cards(0), |gpus| gpus.count), on_demand, spot_allowed }
    }
}
