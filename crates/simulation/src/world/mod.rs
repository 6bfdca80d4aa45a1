//! All that one run consists of. Its only source of chance is the seed, and its only clock the agenda.

mod agenda;
mod dice;
mod network;
mod process;

use std::{
    cell::{Cell, RefCell},
    fmt,
    rc::Rc,
    time::{Duration, Instant},
};

pub use agenda::{Agenda, Inbox, Life};
pub use dice::Dice;
pub use network::{Server, Slot};
pub use process::{Node, Process, keep_up};

use crate::{
    Failure, Fault, Findings, Promise, cloud::Cloud, faults::Weather, host::Host,
    services::Services, truth::Truth,
};

/// Adds a line to the trace, if there is one.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.is_traced {
            $world.note(format_args!($($text)*));
        }
    };
}
pub(crate) use note;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The whole state of one run.
pub struct World {
    pub agenda: Agenda,
    pub dice: Dice,
    pub weather: Weather,
    pub services: Services,
    pub cloud: Cloud,
    pub truth: Truth,
    /// The team's own, and then the rented ones.
    pub hosts: RefCell<Vec<Rc<Host>>>,
    pub nodes: RefCell<Vec<Rc<Node>>>,
    pub findings: RefCell<Findings>,
    pub is_traced: bool,
    pub is_over: Cell<bool>,
    messages: Cell<u64>,
    /// An `Instant` can only be made from another. Nothing but differences from it is used.
    origin: Instant,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Rc<Self> {
        let dice = Dice::new(seed);
        Rc::new(Self {
            agenda: Agenda::default(),
            weather: Weather::draw(&dice),
            services: Services::default(),
            cloud: Cloud::draw(&dice),
            truth: Truth::default(),
            hosts: RefCell::default(),
            nodes: RefCell::default(),
            findings: RefCell::default(),
            is_traced,
            is_over: Cell::new(false),
            messages: Cell::new(0),
            origin: Instant::now(),
            dice,
        })
    }

    /// The true time since the run began, which no part of the product sees.
    pub fn now(&self) -> Duration {
        self.agenda.now()
    }

    pub fn play(&self) {
        // The longest runs take a hundredth of this. More is a loop that lets no time pass.
        const MOST_STEPS: u64 = 20_000_000;
        while !self.is_over.get() && self.agenda.step() {
            let mut findings = self.findings.borrow_mut();
            findings.counts.steps += 1;
            if findings.counts.steps > MOST_STEPS {
                drop(findings);
                self.fail(Promise::WorkEnds, "the parts keep each other busy without end");
            }
        }
    }

    pub fn end(&self) -> Findings {
        // The tasks hold the world, and it holds them.
        self.agenda.clear();
        let mut findings = self.findings.take();
        (findings.counts.seeds, findings.counts.pretend_time) = (1, self.now());
        findings
    }

    pub fn fail(&self, promise: Promise, story: impl ToString) {
        let failure = Failure { promise, at: self.now(), story: story.to_string() };
        self.findings.borrow_mut().failure.get_or_insert(failure);
        self.is_over.set(true);
    }

    pub fn is_stormy(&self) -> bool {
        self.now() < self.weather.calm_from
    }

    /// Whether a fault that has this chance strikes now.
    pub fn strikes(&self, fault: Fault, chance: f64, whom: &dyn fmt::Display) -> bool {
        let strikes = chance > 0.0 && self.is_stormy() && self.dice.chance(chance);
        if strikes {
            self.count(fault, whom);
        }
        strikes
    }

    pub fn count(&self, fault: Fault, whom: &dyn fmt::Display) {
        *self.findings.borrow_mut().counts.faults.entry(fault).or_default() += 1;
        note!(self, "! {fault}: {whom}");
    }

    pub fn note(&self, text: fmt::Arguments) {
        let line = format!("{:9.3} {text}", self.now().as_secs_f64());
        self.findings.borrow_mut().trace.push(line);
    }
}
