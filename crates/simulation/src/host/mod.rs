//! A machine with cards: its agent, its disk, its keepers and its jobs' processes.

mod agent;
mod gathering;
mod journal;
mod keeper;
mod run;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use accelbus_agent::deciding::{Event, KeeperId};
use accelbus_protocol::{HostName, api::agent::Order};
pub use agent::Agent;
use journal::Journal;
use keeper::Keeper;
pub use run::{End, Run};
use uuid::Uuid;

use crate::world::{Node, Slot, World, keep_up, seconds};

/// A simulated machine with cards.
pub struct Host {
    pub name: HostName,
    pub node: Rc<Node>,
    pub cards: Vec<Uuid>,
    /// The running agent, once it has claimed the host.
    pub agent: Slot<Agent>,
    pub journal: RefCell<Journal>,
    boots: Cell<u32>,
    /// The keepers that have a file in the agent's folder, dead or alive.
    keepers: RefCell<BTreeMap<KeeperId, Rc<Keeper>>>,
    /// The keepers of the agent's earlier folders.
    abandoned: RefCell<Vec<Rc<Keeper>>>,
    /// The commands that run on it.
    pub runs: RefCell<Vec<Rc<Run>>>,
    /// The true time at which the last report that was answered had left.
    pub heard_at: Cell<Duration>,
    /// When it last lost its power, a keeper or its journal.
    pub shaken_at: Cell<Option<Duration>>,
    pub is_removed: Cell<bool>,
    pub is_revoked: Cell<bool>,
}

impl Host {
    pub fn new(world: &World, name: HostName, cards: u32) -> Rc<Self> {
        let host = Rc::new(Self {
            node: Node::new(world, name.as_str()),
            name,
            cards: (0..cards).map(|_| world.dice.uuid()).collect(),
            agent: Slot::default(),
            journal: RefCell::default(),
            boots: Cell::new(1),
            keepers: RefCell::default(),
            abandoned: RefCell::default(),
            runs: RefCell::default(),
            heard_at: Cell::default(),
            shaken_at: Cell::default(),
            is_removed: Cell::default(),
            is_revoked: Cell::default(),
        });
        world.hosts.borrow_mut().push(host.clone());
        host
    }

    pub fn named(world: &World, name: &HostName) -> Option<Rc<Self>> {
        world.hosts.borrow().iter().find(|host| host.name == *name).cloned()
    }

    pub fn is_on(&self, world: &World) -> bool {
        self.node.down_until.get() <= world.now()
    }

    pub fn start_agent(self: &Rc<Self>, world: &Rc<World>) {
        let host = self.clone();
        keep_up(world, self.node.clone(), move |process| agent::run(process, host.clone()));
    }

    pub fn stop_agent(&self) {
        self.agent.get().inspect(|agent| agent.notify(Event::Leave));
    }

    pub fn hear(&self, order: Order) {
        self.agent.get().inspect(|agent| agent.take_order(order));
    }

    /// Its agent never gets through again.
    pub fn revoke(&self, world: &Rc<World>) {
        self.is_revoked.set(true);
        self.node.down_until.set(seconds(1_000_000));
        self.node.resident.borrow().end();
        self.runs.borrow().iter().for_each(|run| run.end_in_the_end(world));
    }

    pub fn power_off(&self, world: &World) {
        self.shaken_at.set(Some(world.now()));
        self.node.resident.borrow().end();
        let (keepers, abandoned) = (self.keepers.borrow(), self.abandoned.take());
        keepers.values().chain(&abandoned).for_each(|keeper| keeper.lose_power(&world.dice));
        self.journal.borrow_mut().lose_power(&world.dice);
        self.runs.take().iter().for_each(|run| run.end(world, End::PowerOff));
    }

    pub fn reboot(&self, world: &World, back_at: Duration) {
        self.power_off(world);
        self.boots.update(|boots| boots + 1);
        self.node.booted_at.set(back_at);
        self.node.down_until.set(back_at);
    }

    pub fn kill_a_keeper(&self, world: &Rc<World>) {
        let (keepers, abandoned) = (self.keepers.borrow(), self.abandoned.borrow());
        let mut alive: Vec<_> =
            keepers.values().chain(&*abandoned).filter(|it| !it.life.is_over()).collect();
        // Most keepers are spares, whose death shows little.
        if alive.iter().any(|keeper| keeper.is_busy()) && world.dice.chance(0.75) {
            alive.retain(|keeper| keeper.is_busy());
        }
        if !alive.is_empty() {
            self.shaken_at.set(Some(world.now()));
            world.dice.pick(&alive).kill(world);
        }
    }

    /// The next agent finds no journal, and with `whole_folder` no trace of the keepers either.
    pub fn wipe(&self, world: &Rc<World>, whole_folder: bool) {
        self.shaken_at.set(Some(world.now()));
        self.node.resident.borrow().end();
        self.journal.borrow_mut().delete();
        self.keepers.borrow().values().for_each(|keeper| keeper.is_disowned.set(true));
        if whole_folder {
            self.abandoned.borrow_mut().extend(self.keepers.take().into_values());
        }
        self.runs.borrow().iter().for_each(|run| run.disown(world));
    }
}
