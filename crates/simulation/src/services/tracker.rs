//! The tracker's process, which runs the product's state machine, commit loop, ticks and follower.

use std::{future::ready, rc::Rc, time::Duration};

use accelbus_process_tracker::{
    copy_inventory,
    deciding::{Changes, Dispatch, Input, Output, Tracker},
    tick,
};
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::{
        agent::{Action, Claimant, Deployment, Grant, PROTOCOL},
        inventory::InventoryFeed,
        tracker::TrackerFeed,
    },
    event::{Cursor, Draft, Feed, Sealed},
};
use accelbus_service::Runtime;
use accelbus_store::commit::{Machine, Step, Writer};
use sea_orm::DbErr;
use tokio::sync::watch;
use uuid::Uuid;

use super::database::{Database, Writes};
use crate::{
    host::{Agent, Host},
    truth,
    world::{Process, Server, note, seconds},
};

/// A running tracker.
pub struct Service {
    process: Process,
    writer: Writer<Stored, Database>,
    /// How far into the inventory's feed its copy is.
    pub copied: watch::Receiver<Cursor>,
}

impl Server for Service {
    fn process(&self) -> &Process {
        &self.process
    }
}

pub async fn run(process: Process) {
    let stored = Stored { process: process.clone(), tracker: Tracker::new(Default::default()) };
    let database = Database { process: process.clone(), outbox: |world| &world.services.work };
    let Some(writer) = database.open(TrackerFeed::SERVICE, stored).await else { return };
    let updates = process.world.services.hardware.follow::<InventoryFeed>(&process);
    let (copying, copied) = watch::channel(Cursor::default());
    process.spawn(copy_inventory(process.clone(), updates, writer.clone(), copying));
    let service = Rc::new(Service { process: process.clone(), writer: writer.clone(), copied });
    process.world.services.tracker.fill(&service);
    tick(process, writer).await;
}

/// Has the tracker apply an input. `input` makes it anew for each copy of the request.
pub async fn ask<T: Clone + 'static>(
    caller: &Process,
    what: &'static str,
    timeout: Duration,
    input: impl Fn() -> Input + 'static,
    read: fn(Output) -> Option<T>,
) -> Result<T, Error> {
    let serve = move |service: Rc<Service>| {
        let input = input();
        async move { Ok(read(service.writer.apply(input).await??).expect("the answer is of its kind")) }
    };
    caller.request(caller.world.services.tracker.get(), what, timeout, serve).await
}

impl Service {
    pub async fn claim(self: Rc<Self>, host: HostName, claimant: Claimant) -> Result<Grant, Error> {
        let process = self.process();
        let ping = |agent: Rc<Agent>| ready(Ok(agent.claimant.clone()));
        let agent = Host::named(&process.world, &host).and_then(|host| host.agent.get());
        let holder = process.request(agent, "a ping", seconds(2), ping).await;
        if holder.is_ok_and(|holder| holder != claimant) {
            return Err(Error::new(ErrorCode::Conflict, "the host has another agent"));
        }
        let token = process.world.dice.uuid();
        self.writer.apply(Input::Claim { host, claimant, token }).await??;
        Ok(Grant {
            token,
            protocol: PROTOCOL,
            deployment: Some(Deployment { id: Uuid::nil(), is_upgraded: false }),
        })
    }

    /// Reads the tables beside the commit loop, as the product does.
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

impl Machine<Database> for Stored {
    type Input = Input;
    type Output = Result<Output, Error>;
    type Changes = Rc<Changes>;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        database.check()?;
        self.tracker = Tracker::new(self.process.world.services.tables.borrow().load());
        Ok(())
    }

    async fn decide(
        &mut self,
        _: &Database,
        inputs: &[Input],
    ) -> Result<Step<Self, Database>, DbErr> {
        let mut lookups = self.process.world.services.tables.borrow().lookups(inputs);
        let now = self.process.now();
        let outputs = inputs.iter().map(|input| self.tracker.apply(input, &mut lookups, now));
        let (outputs, changes) = (outputs.collect(), self.tracker.take_changes());
        Ok(Step { outputs, events: changes.events.clone(), changes: changes.into() })
    }

    fn write(writes: &mut Writes, changes: &Rc<Changes>) -> Result<(), DbErr> {
        let Changes { jobs, array_statuses, hosts, inventory, texts, events, .. } = &**changes;
        let rows = jobs.len() + array_statuses.len() + hosts.len() + inventory.len() + texts.len();
        if rows + events.len() > 0 || changes.replaces_inventory {
            let changes = changes.clone();
            *writes = Some(Box::new(move |world| {
                for draft @ Draft { kind, id, what, .. } in &changes.events {
                    note!(world, "tracker commits {kind} {id} {what}{}", gist(draft));
                }
                truth::on_commit(world, &changes);
                world.services.tables.borrow_mut().write(&changes);
            }));
        }
        Ok(())
    }

    async fn committed(&mut self, changes: Rc<Changes>, events: Vec<Sealed>) {
        let world = &self.process.world;
        for Dispatch { host, order, texts } in &changes.orders {
            let is_stored = |digest| world.services.tables.borrow().texts.contains_key(digest);
            // The job has completed in the same commit.
            if matches!(order.action, Action::Start(_)) && !texts.environment.iter().all(is_stored)
            {
                continue;
            }
            if let Some(host) = Host::named(world, host) {
                let (node, order) = (host.node.clone(), order.clone());
                self.process.send(&node, "an order", move || host.hear(order.clone()));
            }
        }
        world.services.work.announce(&self.process, &events);
    }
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
