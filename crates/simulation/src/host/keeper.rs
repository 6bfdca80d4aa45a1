//! A keeper: it outlives its agent, writes each step to its file before it tells of it, and enforces the
//! time limit and the lease.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::{Rc, Weak},
    time::Duration,
};

use accelbus_agent::deciding::{Event, KeeperId, Lease, Request, Status, VERSION};
use accelbus_protocol::api::agent::{Ending, Exit, Progress, Start, StopCause};
use accelbus_service::Runtime;

use super::{Agent, End, Host, Run};
use crate::{
    truth,
    world::{Dice, Inbox, Life, Process, World, ms},
};

/// What reaches a keeper.
pub enum Heard {
    Run(Box<Start>, Option<Lease>),
    Request(Request),
    /// An agent has connected.
    Caller(Weak<Agent>),
    HangUp,
    /// The last process of its job has ended.
    Exit,
}

/// A keeper's process and its file.
#[derive(Default)]
pub struct Keeper {
    pub id: KeeperId,
    pub life: Rc<Life>,
    pub inbox: Rc<Inbox<Heard>>,
    /// All that its file has held. It is synced only as the keeper exits.
    versions: RefCell<Vec<Option<Progress>>>,
    run: RefCell<Weak<Run>>,
    /// The journal that named it is gone.
    pub is_disowned: Cell<bool>,
}

impl Keeper {
    pub fn start(agent: &Rc<Agent>) -> KeeperId {
        let process = Process::sturdy(&agent.process.world, &agent.host.node);
        let (id, life) = (process.world.dice.uuid(), process.life.clone());
        let keeper = Rc::new(Self { id, life, ..Self::default() });
        agent.host.keepers.borrow_mut().insert(id, keeper.clone());
        keeper.watch(agent);
        let (host, agent, unread) =
            (agent.host.clone(), Some(Rc::downgrade(agent)), VecDeque::new());
        process.clone().spawn(Keeping { keeper, process, host, agent, unread }.run());
        id
    }

    /// Makes a keeper that is dead, and has no file.
    pub fn without_a_trace(id: KeeperId) -> Rc<Self> {
        let keeper = Rc::new(Self { id, ..Self::default() });
        keeper.life.end();
        keeper
    }

    pub fn adopt(self: &Rc<Self>, agent: &Rc<Agent>) {
        self.inbox.put(Heard::Caller(Rc::downgrade(agent)));
        self.watch(agent);
    }

    /// Has the keeper and the agent each learn of the other's end, as they would from their socket.
    fn watch(self: &Rc<Self>, agent: &Rc<Agent>) {
        let (keeper, watcher) = (self.clone(), agent.clone());
        agent.process.spawn(async move {
            keeper.life.ended().await;
            watcher.notify(Event::KeeperExited(keeper.id, keeper.status()));
        });
        let (inbox, life) = (self.inbox.clone(), agent.process.life.clone());
        agent.process.world.agenda.spawn(self.life.clone(), async move {
            life.ended().await;
            inbox.put(Heard::HangUp);
        });
    }

    /// What its file says, if it has one.
    fn status(&self) -> Option<Status> {
        let attempt = self.versions.borrow().last()?.clone();
        Some(Status {
            version: VERSION,
            pid: 0,
            cgroup: None,
            more_cgroups: Vec::new(),
            attempt,
            is_attended: false,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.versions.borrow().last().and_then(Option::as_ref).is_some_and(|it| it.ending.is_none())
    }

    pub fn kill(&self, world: &Rc<World>) {
        self.life.end();
        self.run.borrow().upgrade().inspect(|run| run.orphan(world));
    }

    pub fn lose_power(&self, dice: &Dice) {
        if !self.life.is_over() {
            let mut versions = self.versions.borrow_mut();
            let kept = dice.number(0..=versions.len() as u64);
            versions.truncate(kept as usize);
        }
        self.life.end();
    }
}

pub(super) struct Keeping {
    keeper: Rc<Keeper>,
    pub process: Process,
    pub host: Rc<Host>,
    agent: Option<Weak<Agent>>,
    unread: VecDeque<Heard>,
}

impl Keeping {
    async fn run(mut self) {
        self.process.sleep(self.process.world.dice.span(&[5, 100])).await;
        self.publish(None);
        while self.agent.is_some() {
            match self.next(None).await {
                Some(Heard::Run(start, lease)) => self.keep(*start, lease).await,
                Some(Heard::HangUp) => break,
                _ => {}
            }
        }
        self.keeper.life.end();
    }

    /// Notes by itself when an agent comes or goes.
    pub async fn next(&mut self, timeout: Option<Duration>) -> Option<Heard> {
        if self.unread.is_empty() {
            self.unread = self.process.receive(&self.keeper.inbox, timeout).await.into();
        }
        let heard = self.unread.pop_front();
        match &heard {
            Some(Heard::HangUp) => self.agent = None,
            Some(Heard::Caller(agent)) if self.keeper.is_busy() => {
                self.agent = Some(agent.clone());
                self.tell();
            }
            _ => {}
        }
        heard
    }

    pub fn publish(&self, progress: Option<Progress>) {
        self.keeper.versions.borrow_mut().push(progress);
        self.tell();
    }

    fn tell(&self) {
        if let Some(agent) = self.agent.as_ref().and_then(Weak::upgrade)
            && let Some(status) = self.keeper.status()
        {
            agent.notify(Event::KeeperStatus(self.keeper.id, status));
        }
    }

    async fn keep(&mut self, mut start: Start, mut lease: Option<Lease>) {
        let process = self.process.clone();
        let mut progress = Progress::new(start.id);
        self.keeper.versions.borrow_mut().push(Some(progress.clone()));
        // As while an upload is unpacked.
        process.sleep(process.world.dice.span(&[2, 2, 50, 1500])).await;
        let ending = if let Err(ending) = self.gather(&mut start, &mut lease).await {
            ending
        } else if lease.is_some_and(|it| it.until_kill(process.since_boot()).is_zero()) {
            Ending::bad_host("its lease ran out while it was being set up")
        } else {
            let run = Run::start(&process.world, &self.host, &start, self.keeper.inbox.clone());
            if self.keeper.is_disowned.get() || self.host.is_revoked.get() {
                run.disown(&process.world);
            }
            self.keeper.run.replace(Rc::downgrade(&run));
            progress.started_at = Some(process.now());
            // The start of one that ends at once is told with its end.
            if run.lasts > ms(8) {
                self.publish(Some(progress.clone()));
            }
            self.attend(&run, &start, lease, progress.clone()).await
        };
        self.publish(Some(Progress { ending: Some(ending), ..progress }));
    }

    async fn attend(
        &mut self,
        run: &Rc<Run>,
        start: &Start,
        mut lease: Option<Lease>,
        mut progress: Progress,
    ) -> Ending {
        let (process, grace) = (self.process.clone(), start.grace);
        let (world, began) = (&process.world, process.since_boot());
        let (mut limit, mut kill_at, mut is_ordered) =
            (start.time_limit.map(|it| it.as_millis() as u64), None, false);
        let end = loop {
            if let Some(end) = run.ended.get() {
                break end;
            }
            let now = process.since_boot();
            let limit_at = limit.map(|limit| began + ms(limit));
            let term_at = lease.map(|lease| now + lease.until_term(grace, now));
            let causes = [
                (StopCause::Ordered, is_ordered.then_some(now)),
                (StopCause::TimeLimit, limit_at),
                (StopCause::Lease, term_at),
            ];
            let due = causes.into_iter().find(|(_, at)| at.is_some_and(|at| at <= now));
            if let Some((cause, _)) = due.filter(|_| kill_at.is_none()) {
                truth::on_stop(world, run, cause);
                run.stopped.set(Some(cause));
                run.terminate(world);
                kill_at = Some(now + grace);
            }
            let lease_kill_at = lease.map(|lease| now + lease.until_kill(now));
            kill_at = kill_at.map(|at| lease_kill_at.map_or(at, |sooner| sooner.min(at)));
            if kill_at.is_some_and(|at| at <= now) {
                run.end(world, End::Signal);
                continue;
            }
            let stall_timeout =
                start.process.stall_timeout_ms.filter(|_| run.is_silent && !progress.is_quiet);
            let quiet_at = stall_timeout.map(|timeout| began + ms(timeout));
            if quiet_at.is_some_and(|at| at <= now) {
                progress.is_quiet = true;
                self.publish(Some(progress.clone()));
                continue;
            }
            let look_at = kill_at.or(limit_at.into_iter().chain(term_at).chain(quiet_at).min());
            match self.next(look_at.map(|at| at - now)).await {
                Some(Heard::Request(Request::Stop(id))) if id == run.id => is_ordered = true,
                Some(Heard::Request(Request::Limit(id, new))) if id == run.id => limit = new,
                Some(Heard::Request(Request::Renew(id, sent))) if id == run.id => {
                    lease.iter_mut().for_each(|lease| lease.renew(sent));
                }
                Some(Heard::Run(..)) => unreachable!("a busy keeper was given another job"),
                _ => {}
            }
        };
        let code = if let End::Exit(code) = end { Some(code) } else { None };
        Ending::Exited(Box::new(Exit {
            command_ended_at: None,
            at: process.now(),
            code,
            signal: code.is_none().then_some(9),
            stopped: run.stopped.get(),
            tails: Default::default(),
            log_error: None,
            out_of_memory: false,
            failure: None,
            card_fault: None,
            clue: None,
            history: None,
            had_input: false,
            usage: None,
            output: None,
            results: None,
        }))
    }
}
