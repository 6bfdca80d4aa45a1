//! The agent's process, which runs the product's supervisor on a simulated host.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    io,
    rc::Rc,
    time::Duration,
};

use accelbus_agent::deciding::{
    CardRequest, Effect, Event, KeeperId, Lease, Link, Outside, Refusal, Supervisor,
};
use accelbus_protocol::{
    api::agent::{Action, Claimant, Ending, Order, Start, Suspect},
    job::AttemptId,
};
use accelbus_service::Runtime;
use tokio::sync::{mpsc, oneshot};

use super::{
    Host,
    journal::Entries,
    keeper::{Heard, Keeper},
};
use crate::{
    Promise,
    world::{Process, Server, ms, note, seconds},
};

/// A running agent, as the rest of the simulation sees it.
pub struct Agent {
    pub process: Process,
    pub host: Rc<Host>,
    pub claimant: Claimant,
    events: mpsc::UnboundedSender<Event>,
    pub has_attempts: Cell<bool>,
}

impl Server for Agent {
    fn process(&self) -> &Process {
        &self.process
    }
}

impl Agent {
    pub fn notify(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub fn take_order(&self, order: Order) {
        note!(self.process.world, "{} is told to {}", self.process, gist(&order.action));
        self.notify(Event::Order(order));
    }
}

pub async fn run(process: Process, host: Rc<Host>) {
    let entries = host.journal.borrow_mut().open(process.world.now());
    let claimant = Claimant {
        protocol: accelbus_protocol::api::agent::PROTOCOL,
        lineage: format!("{}/{}", host.journal.borrow().identity, host.boots.get()),
        boot: host.boots.get().to_string(),
        description: format!("the agent of {:.3?}", process.world.now()),
    };
    let link = Rc::new(Link {
        runtime: process.clone(),
        host: host.name.clone(),
        claimant: claimant.clone(),
        on_granted: Box::new(|_| Ok(())),
        is_away: Default::default(),
        other_protocol: Default::default(),
    });
    if let Ok(token) = link.claim().await {
        let (events, inbox) = mpsc::unbounded_channel();
        let has_attempts = Cell::new(!entries.is_empty());
        let agent =
            Rc::new(Agent { process: process.clone(), host, claimant, events, has_attempts });
        agent.host.agent.fill(&agent);
        let adopted = adopt_keepers(&agent, &entries);
        let outside = Pretend { agent, link, strays: BTreeMap::new() };
        let supervisor = Supervisor::new(process.clone(), outside, token, entries, adopted);
        if let Err(error) = supervisor.run(inbox, oneshot::channel().0).await {
            note!(process.world, "{process} gives up: {error}");
        }
    }
    process.life.end();
}

/// Takes up the keepers that the journal names, and any others that have a file.
fn adopt_keepers(agent: &Rc<Agent>, entries: &Entries) -> BTreeSet<KeeperId> {
    let mut keepers = agent.host.keepers.borrow_mut();
    for id in entries.values().filter(|entry| !entry.is_over()).filter_map(|entry| entry.keeper) {
        keepers.entry(id).or_insert_with(|| Keeper::without_a_trace(id));
    }
    keepers.values().for_each(|keeper| keeper.adopt(agent));
    keepers.keys().copied().collect()
}

/// The supervisor's [`Outside`] in the simulation. The process may die before each effect.
struct Pretend {
    agent: Rc<Agent>,
    link: Rc<Link<Process>>,
    /// For each attempt whose strays are watched, whether they are to be stopped.
    strays: BTreeMap<AttemptId, Rc<Cell<bool>>>,
}

impl Pretend {
    fn act(&self) -> io::Result<()> {
        if self.agent.process.act() { Ok(()) } else { Err(io::Error::other("the agent is dead")) }
    }

    fn tell(&self, keeper: KeeperId, heard: Heard) {
        if let Some(keeper) = self.agent.host.keepers.borrow().get(&keeper)
            && self.act().is_ok()
        {
            keeper.inbox.put(heard);
        }
    }

    /// The check passes once the disk has room.
    fn check_health(&self, refusal: &Refusal) {
        let (agent, process) = (self.agent.clone(), &self.agent.process);
        // The tracker can overlook a holder only if a journal was lost.
        if matches!(refusal, Refusal::CardHeld { .. }) && agent.host.journal.borrow().identity == 0
        {
            let story = format!("only the second guard of {process} has kept a job off: {refusal}");
            process.world.fail(Promise::NoOverCommit, story);
        }
        let full_for = agent.host.journal.borrow().full_until.saturating_sub(process.world.now());
        process.spawn(async move {
            agent.process.sleep(full_for + ms(500)).await;
            agent.notify(Event::HealthChecked(None));
        });
    }
}

impl Outside for Pretend {
    type Launch = Heard;

    fn boot(&self) -> &str {
        &self.agent.claimant.boot
    }

    fn write_journal(&mut self, changed: &[AttemptId], entries: &Entries) -> io::Result<()> {
        let Agent { process, host, has_attempts, .. } = &*self.agent;
        has_attempts.set(!entries.is_empty());
        if !changed.is_empty() || process.life.is_over() {
            self.act()?;
        }
        host.journal.borrow_mut().write(changed, entries, process.world.now())
    }

    async fn sync_journal(&mut self) -> io::Result<()> {
        let Agent { process, host, .. } = &*self.agent;
        if !host.journal.borrow().is_synced() {
            process.sleep(process.world.dice.span(&[2, 2, 200])).await;
            self.act()?;
            host.journal.borrow_mut().sync();
        }
        Ok(())
    }

    fn is_usable(&self, _: &str) -> bool {
        true
    }

    fn stage(&mut self, _: &Start) -> bool {
        true
    }

    fn prepare(
        &mut self,
        start: Start,
        lease: Option<Lease>,
        _: Option<String>,
    ) -> Result<(Heard, Option<String>), Ending> {
        Ok((Heard::Run(start.into(), lease), None))
    }

    fn start_keeper(&mut self) -> io::Result<KeeperId> {
        self.act().map(|()| Keeper::start(&self.agent))
    }

    fn launch(&mut self, keeper: KeeperId, launch: Heard) {
        self.tell(keeper, launch);
    }

    fn perform(&mut self, effect: Effect) {
        let (agent, process) = (self.agent.clone(), &self.agent.process);
        match effect {
            Effect::Report(report) => {
                let link = self.link.clone();
                process.spawn(async move {
                    let answer = link.send(&report).await;
                    agent.notify(Event::Answer(report, answer));
                });
            }
            Effect::Tell(keeper, request) => self.tell(keeper, Heard::Request(request)),
            Effect::Dismiss(keeper) => self.tell(keeper, Heard::HangUp),
            Effect::RemoveKeeper(keeper) => {
                if process.act() {
                    agent.host.keepers.borrow_mut().remove(&keeper);
                }
            }
            Effect::WatchStrays { id, entry, .. } => {
                let stop = Rc::new(Cell::new(false));
                self.strays.insert(id, stop.clone());
                process.spawn(watch_strays(agent, id, entry.grace, stop));
            }
            Effect::StopStrays(id) => self.strays[&id].set(true),
            Effect::CheckHealth(refusal) => self.check_health(&refusal),
            Effect::Cards(CardRequest::Rest(Suspect::Host, _)) => {
                self.check_health(&Refusal::KeeperDied { is_shortage: false })
            }
            // Its cards have no readings, and no inventory hears of their health.
            Effect::Cards(_) => {}
            // A simulated job has no container, and leaves no files.
            Effect::RemoveContainer(_) | Effect::StopStaging(_) | Effect::Clean => {}
        }
    }

    fn has_spare_descriptors(&self) -> bool {
        true
    }

    fn has_headroom(&self) -> bool {
        true
    }

    fn change_deployment(&mut self, _: bool) -> Result<(), String> {
        Ok(())
    }
}

/// Watches what is left of an attempt whose keeper was killed, and ends it once `stop` is set.
async fn watch_strays(agent: Rc<Agent>, id: AttemptId, grace: Duration, stop: Rc<Cell<bool>>) {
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
    agent.notify(Event::StraysGone(id));
}

/// Describes an order for the trace.
fn gist(action: &Action) -> String {
    let (verb, id) = match action {
        Action::Start(start) if start.follows.is_some() => ("hold a permit for", start.id),
        Action::Start(start) => ("start", start.id),
        Action::Connect(id, _) => ("connect", *id),
        Action::Go(id) => ("go", *id),
        Action::Stop(id) => ("stop", *id),
        Action::Revoke(id) => ("return the permit for", *id),
        Action::Account(id) => ("account for", *id),
        Action::Tell(id, _) => ("tell", *id),
        Action::Limit(id, _) => ("limit", *id),
        Action::List => return "list".into(),
        Action::Rest(suspect, _) => return format!("rest {suspect:?}"),
        Action::EndRest(suspect) => return format!("end the rest of {suspect:?}"),
    };
    format!("{verb} {}.{}", id.job, id.attempt)
}
