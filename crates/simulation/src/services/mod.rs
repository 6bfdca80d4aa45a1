//! The services, each on a machine of its own, with the loops and databases around their deciding code.

mod commits;
mod feed;
pub mod inventory;
pub mod mapper;
pub mod renter;
pub mod tables;
pub mod tracker;

use std::{cell::RefCell, rc::Rc, time::Duration};

use accelbus_protocol::{api::tracker::Work, item::Change};
use accelbus_renter::deciding::RentalLedger;
use feed::Feed;

use crate::{
    host::Host,
    world::{Site, Slot, World, keep_up, ms, seconds},
};

/// For a call that names no other.
pub const PATIENCE: Duration = seconds(10);
/// Before a call that has failed is made again.
pub const RETRY: Duration = ms(200);

#[derive(Default)]
pub struct Services {
    pub tracker: Slot<tracker::Service>,
    pub mapper: Slot<mapper::Service>,
    pub renter: Slot<renter::Service>,
    pub work: Feed<Work>,
    pub hardware: Feed<Change>,
    /// What the tracker, the inventory and the renter have committed.
    pub tables: RefCell<tables::Tables>,
    pub items: RefCell<inventory::Items>,
    pub ledger: RefCell<RentalLedger>,
}

pub fn start(world: &Rc<World>) {
    let site = |name| Site::new(world, name);
    keep_up(world, site("inventory"), inventory::run);
    keep_up(world, site("tracker"), tracker::run);
    keep_up(world, site("mapper"), mapper::run);
    if world.cloud.budget.is_some() {
        keep_up(world, site("renter"), renter::run);
    }
    for number in 1..=world.dice.number(1..=3) {
        let name = format!("gpu-{number}").parse().expect("it is a name");
        let cards = if number == 1 { 2 } else { world.dice.pick(&[1, 2, 4]) };
        let host = Host::new(world, name, cards);
        inventory::register(world, &host, None);
        host.start_agent(world);
    }
}
