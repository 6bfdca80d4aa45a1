//! The agent's attempts and reports in its loop: it takes all events, and then journals, launches and
//! reports once for the lot.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use accelbus_agent::deciding::{Answer, Attempts, Effect, KeeperId, Lease, Leftovers, Reports};
use accelbus_protocol::{
    api::agent::{Action, Claimant, Ending, Order, Progress, Report, Start},
    job::AttemptId,
};

use super::{
    Host,
    keeper::{Heard, Keeper},
};
use crate::{
    Promise,
    world::{Inbox, Process, Server, ms, note, seconds},
};

pub enum Event {
    Order(Order),
    Said(KeeperId, Option<Progress>),
    Gone(Rc<Keeper>),
    Answer(Report, Answer),
    /// No process of this lost attempt is left.
    Idle(AttemptId),
    /// The host's check of itself has passed.
    Well,
    Leave,
}

pub struct Agent {
    pub process: Process,
    pub host: Rc<Host>,
    pub claimant: Claimant,
    pub events: Inbox<Event>,
    pub attempts: RefCell<Attempts>,
}

impl Server for Agent {
    fn process(&self) -> &Process {
        &self.process
    }
}

struct Supervisor {
    agent: Rc<Agent>,
    reports: Reports,
    starting: Vec<KeeperId>,
    ready: Vec<KeeperId>,
    dead: Vec<KeeperId>,
    /// Whether each lingering attempt is to be stopped.
    strays: BTreeMap<AttemptId, Rc<Cell<bool>>>,
}

pub async fn run(process: Process, host: Rc<Host>) {
    let (world, life) = (process.world.clone(), process.life.clone());
    let entries = host.journal.borrow_mut().open(world.now());
    let claimant = Claimant {
        lineage: format!("{}/{}", host.journal.borrow().identity, host.boots.get()),
        boot: host.boots.get().to_string(),
        description: format!("the agent of {:.3?}", world.now()),
    };
    let (events, attempts) = (Inbox::default(), Attempts::new(entries).into());
    let agent = Rc::new(Agent { process, host, claimant, events, attempts });
    if let Ok(token) = agent.claim().await {
        agent.host.agent.fill(&agent);
        let (starting, ready, dead, strays) = Default::default();
        Supervisor { agent, reports: Reports::new(token), starting, ready, dead, strays }
            .run()
            .await;
    }
    life.end();
}

impl Supervisor {
    async fn run(mut self) {
        let agent = self.agent.clone();
        let (process, host) = (&agent.process, &agent.host);
        for id in agent.attempts.borrow().entries().values().filter_map(|entry| entry.keeper) {
            host.keepers.borrow_mut().entry(id).or_insert_with(|| Keeper::without_a_trace(id));
        }
        host.keepers.borrow().values().for_each(|keeper| keeper.adopt(&agent));
        let (mut last_tick, mut leave_by) = (process.since_boot(), None);
        loop {
            if !self.reports.leaving {
                self.launch_waiting().await;
                self.mind_fault();
            }
            self.report_if_due();
            let tick = last_tick + agent.attempts.borrow().list_every();
            let patience = leave_by.unwrap_or(tick).saturating_sub(process.since_boot());
            for event in process.receive(&agent.events, Some(patience)).await {
                self.on_event(event);
            }
            let now = process.since_boot();
            if self.reports.leaving {
                if self.reports.has_left() || *leave_by.get_or_insert(now + seconds(2)) <= now {
                    self.write_journal(true).await;
                    return;
                }
            } else if now >= tick && process.act() {
                last_tick = now;
                self.reports.list();
                host.journal.borrow_mut().sync();
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        let agent = self.agent.clone();
        let (process, boot) = (&agent.process, &agent.claimant.boot);
        let attempts = &mut *agent.attempts.borrow_mut();
        match event {
            Event::Order(order) => {
                note!(process.world, "{process} is told to {}", gist(&order.action));
                match attempts.on_order(order, &mut self.reports) {
                    Some(Effect::Tell(keeper, request)) => {
                        self.tell(keeper, Heard::Request(request))
                    }
                    Some(Effect::StopStrays(id)) => self.strays[&id].set(true),
                    None => {}
                }
            }
            Event::Said(keeper, said) => {
                if attempts.on_status(keeper, said, boot).is_none() && !self.ready.contains(&keeper)
                {
                    self.starting.retain(|id| *id != keeper);
                    self.ready.push(keeper);
                }
            }
            Event::Gone(keeper) => {
                self.starting.retain(|id| *id != keeper.id);
                self.ready.retain(|id| *id != keeper.id);
                self.dead.push(keeper.id);
                let remains =
                    attempts.on_death(keeper.id, keeper.record(), boot, &mut self.reports);
                if let Some(Leftovers::Strays(id)) = remains {
                    let (stop, grace) =
                        (Rc::new(Cell::new(false)), attempts.entries()[&id].grace_ms);
                    self.strays.insert(id, stop.clone());
                    process.spawn(outlast(agent.clone(), id, ms(grace), stop));
                }
            }
            Event::Answer(report, answer) => {
                match self.reports.on_answer(attempts, &report, answer) {
                    Ok(requests) => {
                        requests.into_iter().for_each(|(to, it)| self.tell(to, Heard::Request(it)));
                    }
                    Err(error) => {
                        note!(process.world, "{process} gives up: {error}");
                        process.life.end();
                    }
                }
            }
            Event::Idle(id) => attempts.on_idle(id),
            Event::Well => self.reports.set_sick(None),
            Event::Leave => self.reports.leaving = true,
        }
    }

    fn tell(&self, keeper: KeeperId, heard: Heard) {
        let keeper = self.agent.host.keepers.borrow().get(&keeper).cloned();
        keeper.filter(|_| self.agent.process.act()).inspect(|keeper| keeper.inbox.put(heard));
    }

    async fn launch_waiting(&mut self) {
        let (agent, mut launches) = (self.agent.clone(), Vec::new());
        let is_ready = |_: &Start, lease: Option<Lease>| {
            lease.is_none_or(|lease| lease.is_worth_a_start(agent.process.since_boot()))
        };
        while let Some(&keeper) = self.ready.last() {
            let attempts = &mut *agent.attempts.borrow_mut();
            let Some((start, lease)) = attempts.next_waiting(is_ready) else { break };
            self.ready.pop();
            attempts.hand_over(start.id, keeper, &agent.claimant.boot, None);
            launches.push((keeper, start, lease));
        }
        let is_written = self.write_journal(!launches.is_empty()).await;
        for (keeper, start, lease) in launches {
            if is_written {
                self.tell(keeper, Heard::Run(start.into(), lease));
            } else {
                let ending = Ending::bad_host("cannot write the journal");
                agent.attempts.borrow_mut().end(start.id, ending);
                self.ready.push(keeper);
            }
        }
        let waiting = agent.attempts.borrow().waiting();
        while self.ready.len() + self.starting.len() < waiting && agent.process.act() {
            self.starting.push(Keeper::start(&agent));
        }
    }

    /// Says whether that worked.
    async fn write_journal(&mut self, sync: bool) -> bool {
        let Agent { process, host, attempts, .. } = &*self.agent;
        let (changed, now) = (attempts.borrow_mut().take_unwritten(), process.world.now());
        let lives = if changed.is_empty() { !process.life.is_over() } else { process.act() };
        if !lives || !host.journal.borrow_mut().write(&changed, attempts.borrow().entries(), now) {
            return false;
        }
        if sync {
            process.sleep(process.world.dice.span(&[2, 2, 200])).await;
            if !process.act() {
                return false;
            }
            host.journal.borrow_mut().sync();
        }
        for id in self.dead.extract_if(.., |id| attempts.borrow().kept_by(*id).is_none()) {
            host.keepers.borrow_mut().remove(&id);
        }
        true
    }

    fn mind_fault(&mut self) {
        let Some(fault) = self.agent.attempts.borrow_mut().take_fault() else { return };
        let (agent, process) = (self.agent.clone(), &self.agent.process);
        if fault.message.contains("is held by") && agent.host.journal.borrow().identity == 0 {
            let story =
                format!("only the second guard of {process} has kept a job off: {}", fault.message);
            process.world.fail(Promise::NoOverCommit, story);
        }
        self.reports.set_sick(Some(fault.message));
        process.spawn(async move {
            let left =
                agent.host.journal.borrow().full_until.saturating_sub(agent.process.world.now());
            agent.process.sleep(left + ms(500)).await;
            agent.events.put(Event::Well);
        });
    }

    fn report_if_due(&mut self) {
        let Some(report) = self.reports.due(&mut self.agent.attempts.borrow_mut()) else { return };
        let agent = self.agent.clone();
        self.agent.process.spawn(async move {
            let answer = agent.send(&report).await;
            agent.events.put(Event::Answer(report, answer));
        });
    }
}

/// Watches what is left of an attempt whose keeper was killed, and ends it once `stop` is set.
async fn outlast(agent: Rc<Agent>, id: AttemptId, grace: Duration, stop: Rc<Cell<bool>>) {
    let (process, mut kill_at) = (&agent.process, None);
    let find = || agent.host.runs.borrow().iter().find(|run| run.id == id).cloned();
    while let Some(run) = find() {
        match kill_at {
            None if stop.get() => {
                run.terminate(&process.world);
                kill_at = Some(process.since_boot() + grace);
            }
            Some(at) if at <= process.since_boot() => run.end(&process.world, super::End::Signal),
            _ => {}
        }
        process.sleep(seconds(1)).await;
    }
    agent.events.put(Event::Idle(id));
}

/// For the trace.
fn gist(action: &Action) -> String {
    let (verb, id) = match action {
        Action::Start(start) => ("start", start.id),
        Action::Stop(id) => ("stop", *id),
        Action::Account(id) => ("account for", *id),
        Action::Tell(id, _) => ("tell", *id),
        Action::Limit(id, _) => ("limit", *id),
        Action::List => return "list".into(),
    };
    format!("{verb} {}.{}", id.job, id.attempt)
}
