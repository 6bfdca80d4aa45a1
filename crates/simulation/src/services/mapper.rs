//! The mapper's process, which runs the product's followers and its loop.

use std::{rc::Rc, sync::Arc};

use accelbus_mapper::deciding::{self, View};
use accelbus_protocol::{
    Error,
    api::{
        inventory::InventoryFeed,
        tracker::{Assignments, NodePlace, TrackerFeed},
    },
};
use accelbus_service::Runtime;
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    Fault,
    host::Host,
    world::{Process, Server, World},
};

/// A running mapper.
pub struct Service {
    process: Process,
    view: Arc<Mutex<View>>,
}

impl Server for Service {
    fn process(&self) -> &Process {
        &self.process
    }
}

pub async fn run(process: Process) {
    let services = &process.world.services;
    let service = Rc::new(Service { process: process.clone(), view: Arc::default() });
    services.mapper.fill(&service);
    let hardware = services.hardware.follow::<InventoryFeed>(&process);
    let work = services.work.follow::<TrackerFeed>(&process);
    deciding::run(process.clone(), service.view.clone(), hardware, work).await;
}

/// Spoils some assignments: with other cards, a node too few, or one host twice. The tracker must not rely on
/// the mapper, whose real mistakes are too rare to show that.
pub fn make_mistakes(world: &World, mut proposal: Assignments) -> Assignments {
    for assignment in &mut proposal.assignments {
        if world.strikes(Fault::WrongCards, world.weather.proposal, &assignment.attempt.job) {
            let places = &mut assignment.places;
            match world.dice.number(0..=if places.len() > 1 { 2 } else { 0 }) {
                0 => move_to_next_cards(world, places.last_mut().expect("it has a node")),
                1 => drop(places.pop()),
                _ => places[1] = places[0].clone(),
            }
        }
    }
    proposal
}

fn move_to_next_cards(world: &World, NodePlace { host, accelerators }: &mut NodePlace) {
    let host = Host::named(world, host).expect("jobs go to hosts that exist");
    for card in accelerators {
        let place = host.cards.iter().position(|own| own == card).unwrap_or_default();
        *card = host.cards[(place + 1) % host.cards.len()];
    }
}

impl Service {
    pub fn view(&self) -> MutexGuard<'_, View> {
        self.view.try_lock().expect("the mapper's loop does not wait while it holds its view")
    }

    /// A settled copy of the view, from which questions are answered.
    pub fn whole_view(&self) -> Result<View, Error> {
        let mut view = self.view().clone();
        view.settle(self.process.now());
        view.has_snapshots()
            .then_some(view)
            .ok_or_else(|| Error::unavailable("the mapper is starting"))
    }
}
