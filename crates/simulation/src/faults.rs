//! What goes wrong. Each seed has only some of the kinds, since one that is always there hides others.

use std::{fmt, rc::Rc, time::Duration};

use crate::{
    host::Host,
    services::inventory,
    world::{Dice, Node, World, seconds},
};

macro_rules! faults {
    ($($fault:ident: $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault {$($fault,)*}

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$fault,)*];
        }

        impl fmt::Display for Fault {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {$(Self::$fault => $name,)*})
            }
        }
    };
}

faults! {
    Loss: "message lost",
    Repeat: "message repeated",
    Delay: "message delayed",
    Reorder: "message overtaken",
    Crash: "crash between two effects",
    Kill: "process killed",
    KillAll: "all services and agents killed",
    Freeze: "process frozen",
    Upgrade: "agent stopped in good order",
    CommitFails: "commit failed before it applied",
    CommitFailsLate: "commit failed after it applied",
    CommitStalls: "commit stalled",
    WrongCards: "mapper proposed the wrong cards",
    DatabaseDown: "database down",
    Split: "network split",
    Cut: "machine cut off, one way or both",
    CutWhenPrepared: "host cut off as its node was prepared",
    CutWhenConnected: "host cut off as its node was connected",
    CutAtGo: "host cut off as its node was told to go",
    CrashBeforeGo: "tracker, agent, keeper or host killed between prepare and go",
    ClockSet: "wall clock set",
    Reboot: "host rebooted",
    KeeperKilled: "keeper killed",
    DiskFull: "host's disk full",
    JournalLost: "agent's journal deleted",
    FolderLost: "agent given a new folder",
    HostRemoved: "host removed by force",
    ProviderFails: "provider failed a request",
    ProviderUnsure: "provider's answer lost",
    ProviderLate: "provider made a machine long after",
    ProviderDearer: "provider raised its price",
    Dud: "machine never joined",
    TakenAway: "machine taken away",
}

/// Those that need no message, commit or request to happen.
const INCIDENTS: [Fault; 15] = {
    use Fault::*;
    [
        Kill,
        KillAll,
        Freeze,
        Upgrade,
        DatabaseDown,
        Split,
        Cut,
        ClockSet,
        Reboot,
        KeeperKilled,
        DiskFull,
        JournalLost,
        FolderLost,
        HostRemoved,
        TakenAway,
    ]
};

/// The faults of one run. The chances are for each message, effect, commit, assignment or request.
#[derive(Debug, Default)]
pub struct Weather {
    /// No fault begins after this.
    pub calm_from: Duration,
    pub loss: f64,
    pub repeat: f64,
    pub delay: f64,
    pub crash: f64,
    pub commit: f64,
    pub proposal: f64,
    pub provider: f64,
    /// For each step of the start of each node of a job on several hosts.
    pub gathering: f64,
    /// The chance of each fault of a new machine. It is high, since few are rented while faults last.
    pub machine: f64,
    incidents: Vec<Fault>,
}

impl Weather {
    pub fn draw(dice: &Dice) -> Self {
        if dice.chance(0.05) {
            return Self::default();
        }
        let rate = |most: f64| most * dice.pick(&[0.0, 0.0, 0.1, 0.3, 1.0]);
        let kinds: Vec<_> = INCIDENTS.into_iter().filter(|_| dice.chance(0.35)).collect();
        let count = if kinds.is_empty() { 0 } else { dice.number(1..=12) };
        let weather = Self {
            calm_from: seconds(dice.number(20..=120)),
            loss: rate(0.25),
            repeat: rate(0.25),
            delay: rate(0.3),
            crash: rate(0.03),
            commit: rate(0.1),
            proposal: rate(0.3),
            provider: rate(0.3),
            gathering: rate(0.3),
            machine: 0.0,
            incidents: (0..count).map(|_| dice.pick(&kinds)).collect(),
        };
        Self { machine: if weather.provider > 0.0 { 0.3 } else { 0.0 }, ..weather }
    }

    /// Nothing goes wrong in this run, so nothing is an excuse.
    pub fn is_fair(&self) -> bool {
        self.calm_from.is_zero()
    }
}

pub fn start(world: &Rc<World>) {
    let storm_ms = world.weather.calm_from.as_millis() as u64;
    let mut at = Duration::ZERO;
    for &fault in &world.weather.incidents {
        // One fault often meets another that is still being got over.
        at = match world.dice.chance(0.4) {
            true => (at + world.dice.span(&[20, 2000, 40_000])).min(world.weather.calm_from),
            false => world.dice.span(&[storm_ms]),
        };
        let (agenda, world) = (&world.agenda, world.clone());
        agenda.after(at, move || strike(&world, fault));
    }
}

fn strike(world: &Rc<World>, fault: Fault) {
    let (dice, nodes) = (&world.dice, world.nodes.borrow().clone());
    let until = world.now() + dice.span(&[2000, 20_000, 60_000, 100_000]);
    let hosts: Vec<_> = world.hosts.borrow().iter().filter(|it| it.is_on(world)).cloned().collect();
    let node: Rc<Node> = dice.pick(&nodes);
    let whom = match fault {
        Fault::Kill => {
            node.resident.borrow().end();
            &node.name
        }
        Fault::KillAll => {
            nodes.iter().for_each(|node| node.resident.borrow().end());
            "everywhere"
        }
        Fault::Freeze => {
            node.resident.borrow().frozen_until.set(until);
            &node.name
        }
        Fault::DatabaseDown => {
            let name = dice.pick(&["tracker", "renter"]);
            let own = nodes.iter().filter(|node| node.name == name);
            own.for_each(|node| node.database_down_until.set(until));
            name
        }
        Fault::Split => {
            let (side, apart) =
                (dice.number(0..=u64::MAX), nodes.iter().filter(|_| dice.chance(0.4)));
            let names = apart.inspect(|node| node.side.set((side, until))).map(|it| &*it.name);
            &names.collect::<Vec<_>>().join(", ")
        }
        Fault::Cut => {
            let ways = [&node.deaf_until, &node.mute_until];
            ways[dice.pick(&[0..1, 1..2, 0..2, 0..2])].iter().for_each(|way| way.set(until));
            &node.name
        }
        Fault::ClockSet => {
            node.skew_ms.update(|skew| skew + dice.pick(&[-60_000, -2000, 2000, 60_000, 600_000]));
            &node.name
        }
        Fault::TakenAway => return world.cloud.take_one_away(world),
        _ if hosts.is_empty() => return,
        _ => return strike_host(world, fault, &dice.pick(&hosts), until),
    };
    world.count(fault, &format_args!("{whom}, until {until:.3?} if it lasts"));
}

/// Perhaps strikes a host at the very moment at which its node takes a step towards its start. `cut` names the step.
pub fn strike_gathering(world: &Rc<World>, host: &Rc<Host>, cut: Fault) {
    let (dice, chance) = (&world.dice, world.weather.gathering);
    let until = world.now() + dice.span(&[2000, 20_000, 60_000, 100_000]);
    if world.strikes(cut, chance / 2.0, &host.name) {
        let ways = [&host.node.deaf_until, &host.node.mute_until];
        ways[dice.pick(&[0..1, 1..2, 0..2, 0..2])].iter().for_each(|way| way.set(until));
    } else if cut != Fault::CutAtGo && world.strikes(Fault::CrashBeforeGo, chance / 2.0, &host.name)
    {
        let (victim, host, later) = (dice.number(0..=3), host.clone(), world.clone());
        world.agenda.after(dice.span(&[1, 20]), move || match victim {
            0 => host.node.resident.borrow().end(),
            1 => host.kill_a_keeper(&later),
            2 if host.is_on(&later) => host.reboot(&later, until),
            _ => {
                let nodes = later.nodes.borrow().clone();
                nodes
                    .iter()
                    .filter(|it| it.name == "tracker")
                    .for_each(|it| it.resident.borrow().end());
            }
        });
    }
}

fn strike_host(world: &Rc<World>, fault: Fault, host: &Rc<Host>, until: Duration) {
    // Every job must still fit somewhere.
    if fault == Fault::HostRemoved && Rc::ptr_eq(host, &world.hosts.borrow()[0]) {
        return;
    }
    world.count(fault, &host.name);
    match fault {
        Fault::Upgrade => host.stop_agent(),
        Fault::Reboot => host.reboot(world, until),
        Fault::KeeperKilled => host.kill_a_keeper(world),
        Fault::DiskFull => host.journal.borrow_mut().full_until = until,
        Fault::JournalLost | Fault::FolderLost => host.wipe(world, fault == Fault::FolderLost),
        Fault::HostRemoved => inventory::remove_as_admin(world, host.name.clone()),
        _ => unreachable!("{fault} is no incident of a host"),
    }
}
