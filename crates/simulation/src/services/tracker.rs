//! The tracker's state machine in its loop, with its ticks, its copy of the inventory and its orders.

use std::{cell::Cell, future::ready, rc::Rc, time::Duration};

use accelbus_process_tracker::deciding::{Changes, Dispatch, Input, Output, Tracker};
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::{
        agent::{Action, Claimant},
        tracker::{TrackerFeed, Work},
    },
    event::{Draft, Event, Feed},
};
use uuid::Uuid;

use super::{
    commits::{Answer, Machine, Writer},
    feed::Source,
    inventory::HARDWARE,
};
use crate::{
    host::{Agent, Host},
    truth,
    world::{Process, Server, ms, note, seconds},
};

const TICK: Duration = ms(500);

pub const WORK: Source<Work> = Source {
    feed: |world| &world.services.work,
    snapshot: |world| world.services.tables.borrow().snapshot(),
};

pub struct Service {
    writer: Writer<Stored>,
    /// How far into the inventory's feed its copy is.
    pub copied: Cell<u64>,
}

impl Server for Service {
    fn process(&self) -> &Process {
        &self.writer.process
    }
}

pub async fn run(process: Process) {
    let mut stored = Stored { process: process.clone(), tracker: Tracker::new(Default::default()) };
    stored.reload();
    let service = Rc::new(Service { writer: Writer::new(process.clone()), copied: Cell::new(0) });
    let (committing, copying, ticking) = (service.clone(), service.clone(), service.clone());
    process.spawn(async move { committing.writer.run(stored).await });
    process.spawn(HARDWARE.follow(process.clone(), async move |update| {
        let input = || Input::Inventory { records: update.records.clone(), whole: update.whole };
        while copying.writer.apply(input()).await.is_err() {
            copying.process().sleep(TICK).await;
        }
        copying.copied.set(update.cursor.sequence);
    }));
    process.spawn(async move {
        let process = ticking.process();
        loop {
            let listened = if process.is_connected() { TICK } else { Duration::ZERO };
            let next = process.since_boot() + TICK;
            let _ = ticking.writer.apply(Input::Tick { listened }).await;
            process.sleep(next.saturating_sub(process.since_boot())).await;
        }
    });
    process.world.services.tracker.fill(&service);
    process.world.services.work.serve(process.clone()).await;
}

/// `input` is made anew for each copy of the request.
pub async fn ask<T: Clone + 'static>(
    caller: &Process,
    what: &'static str,
    patience: Duration,
    input: impl Fn() -> Input + 'static,
    read: fn(Output) -> Option<T>,
) -> Result<T, Error> {
    let serve = move |service: Rc<Service>| {
        let input = input();
        async move { Ok(read(service.writer.apply(input).await?).expect("the answer is of its kind")) }
    };
    caller.call(caller.world.services.tracker.get(), what, patience, serve).await
}

impl Service {
    pub async fn claim(self: Rc<Self>, host: Rc<Host>, claimant: Claimant) -> Result<Uuid, Error> {
        let process = self.process();
        let ping = |agent: Rc<Agent>| ready(Ok(agent.claimant.clone()));
        let holder = process.call(host.agent.get(), "a ping", seconds(2), ping).await;
        if holder.is_ok_and(|holder| holder != claimant) {
            return Err(Error::new(ErrorCode::Conflict, "the host has another agent"));
        }
        let token = process.world.dice.uuid();
        self.writer.apply(Input::Claim { host: host.name.clone(), claimant, token }).await?;
        Ok(token)
    }

    /// It is read beside the loop.
    pub fn has_jobs_on(&self, host: &HostName) -> bool {
        let tables = self.process().world.services.tables.borrow();
        let mut jobs = tables.unfinished().filter_map(|id| tables.job(id));
        jobs.any(|job| job.host.as_ref() == Some(host))
    }
}

struct Stored {
    process: Process,
    tracker: Tracker,
}

impl Machine for Stored {
    type Input = Input;
    type Output = Output;
    type Changes = Changes;

    fn reload(&mut self) {
        let services = &self.process.world.services;
        self.tracker = Tracker::new(services.tables.borrow().load());
        services.work.reload();
    }

    fn decide(&mut self, inputs: &[Input]) -> (Vec<Answer<Self>>, Option<Changes>) {
        let mut lookups = self.process.world.services.tables.borrow().lookups(inputs);
        let now = self.process.now();
        let outputs = inputs.iter().map(|input| self.tracker.apply(input, &mut lookups, now));
        let (outputs, changes) = (outputs.collect(), self.tracker.take_changes());
        let Changes { jobs, standings, hosts, inventory, texts, events, orders, .. } = &changes;
        let rows = jobs.len() + standings.len() + hosts.len() + inventory.len() + texts.len();
        let is_any = rows + events.len() + orders.len() > 0 || changes.replaces_inventory;
        (outputs, is_any.then_some(changes))
    }

    fn write(&self, changes: &Changes) {
        let world = &self.process.world;
        for draft in &changes.events {
            let record = record_of(draft);
            note!(
                world,
                "tracker commits {} {} {}{}",
                draft.kind,
                draft.id,
                draft.what,
                gist(draft)
            );
            world.services.work.append(record);
        }
        truth::on_commit(world, changes);
        world.services.tables.borrow_mut().write(changes);
    }

    fn committed(&self, changes: Changes) {
        let world = &self.process.world;
        for Dispatch { host, order, texts } in changes.orders {
            let is_stored = |digest| world.services.tables.borrow().texts.contains_key(digest);
            // The job has completed in the same commit.
            if matches!(order.action, Action::Start(_)) && !texts.environment.iter().all(is_stored)
            {
                continue;
            }
            if let Some(host) = Host::named(world, &host) {
                let site = host.site.clone();
                self.process.send(&site, "an order", move || host.hear(order.clone()));
            }
        }
        world.services.work.announce(&self.process);
    }
}

/// As a follower reads it. The rest of the envelope plays no part in that.
fn record_of(draft: &Draft) -> Option<Work> {
    let (specversion, id, source, subject, sequence) = Default::default();
    let event_type = ["accelbus", draft.kind, draft.what].join(".");
    let (time, data) = (draft.time, draft.data.clone());
    let event = Event { specversion, id, source, event_type, subject, time, sequence, data };
    TrackerFeed::record(&event).map(|record| record.expect("an event can be read"))
}

/// For the trace.
fn gist(draft: &Draft) -> String {
    let data: serde_json::Value = serde_json::from_str(draft.data.get()).unwrap_or_default();
    let fields = ["attempt", "host", "waits_for", "outcome", "message", "online", "sick"];
    let shown = fields.into_iter().filter(|field| !data[field].is_null());
    let withheld = data["withheld"].as_array().into_iter().flatten();
    let withheld = withheld.map(|lost| format!(" withheld={}", lost["attempt"]["job"]));
    shown.map(|field| format!(" {field}={}", data[field])).chain(withheld).collect()
}
