//! Machines with their own clocks, and the processes on them, which may die between any two effects.

use std::{
    cell::{Cell, RefCell},
    fmt,
    rc::Rc,
    time::{Duration, Instant},
};

use accelbus_protocol::{Error, Operation, Timestamp, operation::Party};
use accelbus_service::Runtime;

use super::{Inbox, Life, World, note};
use crate::{Fault, services::routes};

/// 2026-06-15 at noon, far from the end of a budget's period.
const BEGINNING_MS: i64 = 1_781_524_800_000;

/// A machine, and the one long-lived process that the product has on it.
#[derive(Default)]
pub struct Node {
    pub name: String,
    pub resident: RefCell<Rc<Life>>,
    /// How fast its clocks run. Two differ by up to a part in a thousand.
    rate: f64,
    /// How far its wall clock is ahead.
    pub skew_ms: Cell<i64>,
    pub booted_at: Cell<Duration>,
    /// Its process is not started before then.
    pub down_until: Cell<Duration>,
    pub(super) latency: Duration,
    /// Until then it gets no message, sends none, or talks only to its own side of a split.
    pub deaf_until: Cell<Duration>,
    pub mute_until: Cell<Duration>,
    pub side: Cell<(u64, Duration)>,
    /// Until then its service can neither read nor commit.
    pub database_down_until: Cell<Duration>,
    /// The number of the newest message that has arrived.
    pub(super) newest: Cell<u64>,
}

impl Node {
    pub fn new(world: &World, name: &str) -> Rc<Self> {
        let dice = &world.dice;
        let node = Rc::new(Self {
            name: name.into(),
            rate: dice.pick(&[0.9995, 1.0, 1.0005]),
            skew_ms: Cell::new(dice.pick(&[0, 0, -300, 300, -90_000, 90_000, 7_200_000])),
            latency: dice.span(&[1, 10]),
            booted_at: world.now().into(),
            ..Self::default()
        });
        world.nodes.borrow_mut().push(node.clone());
        node
    }
}

/// One life of a program on a node. It is the [`Runtime`] of the product's loops.
#[derive(Clone)]
pub struct Process {
    pub world: Rc<World>,
    pub node: Rc<Node>,
    pub life: Rc<Life>,
    /// The chance that it dies before any one effect.
    frailty: f64,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.node.name)
    }
}

impl Process {
    /// Makes a process that does not crash by itself.
    pub fn sturdy(world: &Rc<World>, node: &Rc<Node>) -> Self {
        Self { world: world.clone(), node: node.clone(), life: Rc::default(), frailty: 0.0 }
    }

    /// Comes before every effect, and says whether the process lives to have it.
    pub fn act(&self) -> bool {
        if !self.life.is_over() && self.world.strikes(Fault::Crash, self.frailty, self) {
            self.life.end();
        }
        !self.life.is_over()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.world.agenda.spawn(self.life.clone(), task);
    }

    /// How long a span of the node's clock truly takes. It is rounded up, so that the clock gets that far.
    fn true_span(&self, span: Duration) -> Duration {
        span.div_f64(self.node.rate) + Duration::from_micros(1)
    }

    pub async fn receive<T>(&self, inbox: &Inbox<T>, timeout: Option<Duration>) -> Vec<T> {
        self.world.agenda.receive(inbox, timeout.map(|span| self.true_span(span))).await
    }
}

impl Runtime for Process {
    fn now(&self) -> Timestamp {
        let passed = (self.world.now().as_secs_f64() * self.node.rate * 1000.0) as i64;
        Timestamp::from_millisecond(BEGINNING_MS + passed + self.node.skew_ms.get())
            .expect("it is in this century")
    }

    fn instant(&self) -> Instant {
        self.world.origin + self.since_boot()
    }

    fn since_boot(&self) -> Duration {
        self.world.now().saturating_sub(self.node.booted_at.get()).mul_f64(self.node.rate)
    }

    async fn sleep_until(&self, deadline: Instant) {
        self.sleep(deadline.saturating_duration_since(self.instant())).await;
    }

    async fn sleep(&self, span: Duration) {
        self.world.agenda.sleep(self.true_span(span)).await;
    }

    /// Like a real client library, this does not notice a split of the cluster.
    fn is_connected(&self) -> bool {
        self.node.deaf_until.get().min(self.node.mute_until.get()) <= self.world.now()
    }

    async fn call_within<O: Operation>(
        &self,
        party: &Party<O>,
        request: &O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        routes::call::<O>(self, party, request, timeout).await
    }
}

/// Starts the node's process, and starts it again a while after each death, as systemd would.
pub fn keep_up<F: Future<Output = ()> + 'static>(
    world: &Rc<World>,
    node: Rc<Node>,
    main: impl Fn(Process) -> F + 'static,
) {
    let (agenda, world) = (&world.agenda, world.clone());
    agenda.spawn(Rc::default(), async move {
        loop {
            while let Some(left) = node.down_until.get().checked_sub(world.now()) {
                world.agenda.sleep(left + Duration::from_millis(1)).await;
            }
            let process =
                Process { frailty: world.weather.crash, ..Process::sturdy(&world, &node) };
            let life = process.life.clone();
            node.resident.replace(life.clone());
            note!(world, "{} starts", node.name);
            world.agenda.spawn(life.clone(), main(process));
            life.ended().await;
            world.agenda.sleep(world.dice.span(&[20, 300, 300, 3000, 3000, 45_000])).await;
        }
    });
}
