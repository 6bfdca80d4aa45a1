//! The latest readings of each host's cards. They are kept in memory only.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use accelbus_placement::Fleet;
use accelbus_protocol::{
    HostName,
    api::mapper::live::{Load, Readings},
    hardware::Accelerator,
};
use foldhash::HashMap;

const LONGEST_LIFE: Duration = Duration::from_secs(3600);

/// Each host's readings by `device_uuid`, with the time at which they expire.
#[derive(Default)]
pub struct Loads(HashMap<HostName, (Instant, BTreeMap<String, Load>)>);

impl Loads {
    pub fn update(&mut self, host: HostName, Readings { cards, lasts }: Readings) {
        let now = Instant::now();
        self.0.retain(|_, (until, _)| now < *until);
        self.0.insert(host, (now + lasts.min(LONGEST_LIFE), cards));
    }

    pub fn of<'a>(
        &'a self,
        host: &HostName,
        fleet: &'a Fleet,
    ) -> impl Iterator<Item = (&'a Accelerator, Load)> + use<'a> {
        let now = Instant::now();
        let readings = self.0.get(host).filter(|(until, _)| now < *until).map(|(_, cards)| cards);
        fleet.gpus(host).filter_map(move |card| {
            Some((card, *readings?.get(card.device.device_uuid.as_ref()?)?))
        })
    }
}
