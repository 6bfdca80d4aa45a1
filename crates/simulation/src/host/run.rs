//! The processes of one start of a job's command.

use std::{
    cell::Cell,
    fmt,
    rc::{Rc, Weak},
    time::Duration,
};

use accelbus_protocol::{
    api::agent::{Start, StopCause},
    job::AttemptId,
};
use uuid::Uuid;

use super::{Host, keeper::Heard};
use crate::{
    truth,
    users::{ENDLESS, Workload},
    world::{Inbox, World, note},
};

/// How a job's command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exit(i32),
    Signal,
    PowerOff,
}

/// One start of a job's command.
pub struct Run {
    pub id: AttemptId,
    pub rank: u32,
    pub workload: Rc<Workload>,
    host: Weak<Host>,
    pub cards: Vec<Uuid>,
    pub began: Duration,
    /// If nothing stops it.
    pub lasts: Duration,
    /// It never prints or reports progress.
    pub is_silent: bool,
    pub ended: Cell<Option<End>>,
    pub stopped: Cell<Option<StopCause>>,
    /// Its keeper was killed under it.
    pub is_orphan: Cell<bool>,
    /// The journal that named it is gone.
    pub is_disowned: Cell<bool>,
    keeper: Rc<Inbox<Heard>>,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{} on {}", self.id.job, self.id.attempt, self.host().name)
    }
}

impl Run {
    pub(super) fn start(
        world: &Rc<World>,
        host: &Rc<Host>,
        start: &Start,
        keeper: Rc<Inbox<Heard>>,
    ) -> Rc<Self> {
        let workload = world.truth.workload_of(&start.process.command);
        world.findings.borrow_mut().counts.permitted_starts += u64::from(start.follows.is_some());
        let only_waits = workload.request.head_only && start.rank() > 0;
        let run = Rc::new(Self {
            id: start.id,
            rank: start.rank(),
            is_silent: only_waits || world.dice.chance(0.5),
            host: Rc::downgrade(host),
            cards: start.accelerators().map(|card| card.uuid).collect(),
            began: world.now(),
            lasts: if only_waits {
                2 * ENDLESS
            } else {
                workload.lasts.mul_f64(world.dice.pick(&[0.5, 1.0, 1.0]))
            },
            workload,
            ended: Cell::default(),
            stopped: Cell::default(),
            is_orphan: Cell::default(),
            is_disowned: Cell::default(),
            keeper,
        });
        note!(world, "command {run} starts");
        host.runs.borrow_mut().push(run.clone());
        truth::on_start(world, &run);
        run.end_after(world, run.lasts, End::Exit(world.dice.chance(run.workload.fails).into()));
        run
    }

    pub fn host(&self) -> Rc<Host> {
        self.host.upgrade().expect("the world keeps its hosts")
    }

    pub fn end(&self, world: &World, end: End) {
        if self.ended.get().is_none() {
            note!(world, "command {self} ends: {end:?}");
            self.ended.set(Some(end));
            self.host().runs.borrow_mut().retain(|run| run.ended.get().is_none());
            self.keeper.put(Heard::Exit);
        }
    }

    fn end_after(self: &Rc<Self>, world: &Rc<World>, span: Duration, end: End) {
        let (agenda, world, run) = (&world.agenda, world.clone(), self.clone());
        agenda.after(span, move || run.end(&world, end));
    }

    /// Some commands ignore TERM, and some save their work and exit with 0.
    pub fn terminate(self: &Rc<Self>, world: &Rc<World>) {
        if let Some(end) = world.dice.pick(&[None, Some(End::Signal), Some(End::Exit(0))]) {
            self.end_after(world, world.dice.span(&[5, 2000]), end);
        }
    }

    /// Nothing of the product may be left that could stop it, so someone will have to.
    pub fn end_in_the_end(self: &Rc<Self>, world: &Rc<World>) {
        self.end_after(world, world.dice.span(&[150_000]), End::Signal);
    }

    pub fn orphan(self: &Rc<Self>, world: &Rc<World>) {
        self.is_orphan.set(true);
        self.end_in_the_end(world);
    }

    pub fn disown(self: &Rc<Self>, world: &Rc<World>) {
        self.is_disowned.set(true);
        self.end_in_the_end(world);
    }
}
