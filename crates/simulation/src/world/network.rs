//! Messages and calls, any of which may be lost, repeated, or held up while others pass it.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    time::Duration,
};

use accelbus_protocol::Error;
use accelbus_service::Runtime;

use super::{Inbox, Node, Process};
use crate::Fault;

/// A program that takes requests.
pub trait Server: 'static {
    fn process(&self) -> &Process;
}

/// The server that listens on a subject at present, if there is one.
pub struct Slot<S>(RefCell<Weak<S>>);

impl<S> Default for Slot<S> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<S: Server> Slot<S> {
    pub fn fill(&self, server: &Rc<S>) {
        self.0.replace(Rc::downgrade(server));
    }

    pub fn get(&self) -> Option<Rc<S>> {
        self.0.borrow().upgrade().filter(|server| !server.process().life.is_over())
    }
}

impl Node {
    pub fn reaches(&self, other: &Self, now: Duration) -> bool {
        let side = |node: &Self| Some(node.side.get()).filter(|(_, until)| *until > now);
        self.mute_until.get() <= now && other.deaf_until.get() <= now && side(self) == side(other)
    }
}

impl Process {
    pub fn send(&self, to: &Rc<Node>, what: &str, arrive: impl Fn() + 'static) {
        let (world, weather) = (&self.world, &self.world.weather);
        if !self.act() || !self.node.reaches(to, world.now()) {
            return;
        }
        let message = format_args!("{what} from {self} to {}", to.name);
        if world.strikes(Fault::Loss, weather.loss, &message) {
            return;
        }
        let copies = 1 + u8::from(world.strikes(Fault::Repeat, weather.repeat, &message));
        let (arrive, number) = (Rc::new(arrive), world.messages.get());
        world.messages.set(number + 1);
        for copy in 0..copies {
            let mut way = self.node.latency + to.latency;
            let is_late = copy > 0 || world.strikes(Fault::Delay, weather.delay, &message);
            if is_late {
                way += world.dice.span(&[5, 100, 3000, 40_000]);
            }
            let (agenda, world, to, arrive) =
                (&world.agenda, world.clone(), to.clone(), arrive.clone());
            agenda.after(way, move || {
                if to.newest.replace(to.newest.get().max(number)) > number && is_late {
                    world
                        .count(Fault::Reorder, &format_args!("an old message reaches {}", to.name));
                }
                arrive();
            });
        }
    }

    /// Sends a request and waits for its reply. `serve` runs in the server's process, once for each copy of
    /// the request that reaches it.
    pub async fn request<
        S: Server,
        T: Clone + 'static,
        F: Future<Output = Result<T, Error>> + 'static,
    >(
        &self,
        server: Option<Rc<S>>,
        what: &'static str,
        timeout: Duration,
        serve: impl Fn(Rc<S>) -> F + 'static,
    ) -> Result<T, Error> {
        let Some(server) = server else {
            self.sleep(self.node.latency * 2).await;
            return Err(Error::unavailable(format!("nobody takes {what}")));
        };
        let replies = Rc::new(Inbox::default());
        let (to, from, inbox) = (server.process().node.clone(), self.node.clone(), replies.clone());
        self.send(&to, what, move || {
            let (process, from, inbox) = (server.process().clone(), from.clone(), inbox.clone());
            let served = serve(server.clone());
            server.process().spawn(async move {
                let reply = served.await;
                process.send(&from, "a reply", move || inbox.put(reply.clone()));
            });
        });
        let reply = self.receive(&replies, Some(timeout)).await.into_iter().next();
        reply.unwrap_or_else(|| Err(Error::unavailable(format!("{what} got no answer"))))
    }
}

/// A service that has nothing in memory.
impl Server for Process {
    fn process(&self) -> &Process {
        self
    }
}
