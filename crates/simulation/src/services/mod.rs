//! The services, each on a machine of its own: the product's loops, on models of their databases.

mod database;
pub mod inventory;
pub mod mapper;
mod outbox;
pub mod renter;
pub mod routes;
pub mod tables;
pub mod tracker;

use std::{cell::RefCell, rc::Rc};

use accelbus_renter::deciding::RentalLedger;
use outbox::Outbox;

use crate::{
    host::Host,
    world::{Node, Slot, World, keep_up},
};

/// The services that are running, and what they have stored.
#[derive(Default)]
pub struct Services {
    pub tracker: Slot<tracker::Service>,
    pub mapper: Slot<mapper::Service>,
    pub renter: Slot<renter::Service>,
    /// The events of the tracker, the inventory and the renter.
    pub work: Outbox,
    pub hardware: Outbox,
    pub rentals: Outbox,
    /// What the tracker, the inventory and the renter have committed.
    pub tables: RefCell<tables::Tables>,
    pub items: RefCell<inventory::Items>,
    pub ledger: RefCell<RentalLedger>,
}

pub fn start(world: &Rc<World>) {
    let node = |name| Node::new(world, name);
    keep_up(world, node("inventory"), inventory::run);
    keep_up(world, node("tracker"), tracker::run);
    keep_up(world, node("mapper"), mapper::run);
    if world.cloud.budget.is_some() {
        keep_up(world, node("renter"), renter::run);
    }
    for number in 1..=world.dice.pick(&[1, 2, 2, 3, 3, 4]) {
        let name = format!("gpu-{number}").parse().expect("it is a name");
        let cards = if number == 1 { 2 } else { world.dice.pick(&[1, 2, 4]) };
        let host = Host::new(world, name, cards);
        inventory::register(world, &host, None);
        host.start_agent(world);
    }
}
