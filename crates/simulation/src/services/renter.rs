//! The renter's books, planner, schedule and tasks, with a pretend outside.

use std::{cell::RefCell, future::ready, rc::Rc, sync::Arc, time::Duration};

use accelbus_mapper::deciding::outlooks;
use accelbus_process_tracker::deciding::Input as ToTracker;
use accelbus_protocol::{
    Error, HostName, Operation, Timestamp,
    api::{
        inventory::{ByName, EnrolRented, IssueToken, RemoveRented, RentedHost},
        mapper::Foresee,
        renter::NewBudget,
        tracker::{CheckRented, CloseRented, Closure, Occupancy, PlaceRented, Placement},
    },
    operation::Internal,
    rental::Period,
};
use accelbus_renter::deciding::{
    Account, BrokerAddress, Changes, Input, Outside, Provider, RentalLedger, Renter, Schedule, Task,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    RETRY,
    commits::{Answer, Machine, Writer},
    inventory, mapper,
    tables::read_back,
    tracker::{self, WORK},
};
use crate::{
    cloud,
    users::RENTERS,
    world::{Inbox, Process, Server, note},
};

pub type Service = Renter<Pretend>;

enum News {
    Done(Task, Result<(), Error>),
    /// The books or the queue have changed.
    Hurry,
}

/// What the commit loop shares with the tasks.
#[derive(Default)]
struct Desk {
    ledger: RefCell<Arc<RentalLedger>>,
    news: Inbox<News>,
}

pub struct Pretend {
    writer: Writer<Stored>,
    desk: Rc<Desk>,
}

impl Server for Service {
    fn process(&self) -> &Process {
        &self.outside.writer.process
    }
}

pub async fn run(process: Process) {
    let desk = Rc::new(Desk::default());
    let mut stored =
        Stored { process: process.clone(), ledger: RentalLedger::default(), desk: desk.clone() };
    stored.reload();
    let outside = Pretend { writer: Writer::new(process.clone()), desk: desk.clone() };
    let renter =
        Rc::new(Renter::new(outside, BrokerAddress::default(), "accelbus-00000000-".into()));
    let (committing, following) = (renter.clone(), renter.clone());
    process.spawn(async move { committing.outside.writer.run(stored).await });
    while set_up(&renter).await.is_err() {
        process.sleep(RETRY).await;
    }
    process.spawn(WORK.follow(process.clone(), async move |update| {
        if following.observed().queue.update(update) {
            following.outside.desk.news.put(News::Hurry);
        }
    }));
    process.world.services.renter.fill(&renter);

    let mut schedule = Schedule::default();
    loop {
        let (ledger, now) = (renter.ledger(), process.instant());
        for task in schedule.due(&ledger, now) {
            let (renter, creating) = (renter.clone(), schedule.creating());
            process.spawn(async move {
                let done = renter.carry_out(&task, creating).await;
                renter.outside.desk.news.put(News::Done(task, done));
            });
        }
        for news in process.receive(&desk.news, Some(schedule.next_wake(&ledger, now) - now)).await
        {
            match news {
                News::Done(task, done) => {
                    schedule.finish(task, done, &renter.ledger(), process.instant());
                }
                News::Hurry => schedule.hurry(process.instant()),
            }
        }
    }
}

/// What an admin does once.
async fn set_up(renter: &Service) -> Result<(), Error> {
    let cloud = &renter.process().world.cloud;
    if let Some(amount) = cloud.budget.filter(|_| renter.ledger().budgets.is_empty()) {
        let provider = json!({"name": "sky", "command": "/sky", "broker_url": "tls://broker.invalid:4222",
            "boot_timeout_ms": 40_000, "idle_ms": cloud.idle_ms, "billing_step_ms": cloud.billing_step_ms});
        renter.apply(Input::PutAccount(Account::new(read(provider), None)?.into())).await?;
        let (project, per) = (RENTERS.parse()?, Period::Month);
        renter
            .apply(Input::SetBudget(NewBudget { project, amount, per, max_machines: Some(3) }))
            .await?;
    }
    Ok(())
}

fn read<T: DeserializeOwned>(message: Value) -> T {
    serde_json::from_value(message).expect("it is of the operation's type")
}

impl Outside for Pretend {
    /// The renter is not told of steps here, so its promises are checked as for one that it missed while down.
    fn clock_step(&self) -> Option<accelbus_protocol::SignedDuration> {
        None
    }

    fn now(&self) -> Timestamp {
        self.writer.process.now()
    }

    fn random(&self) -> Uuid {
        self.writer.process.world.dice.uuid()
    }

    fn ledger(&self) -> Arc<RentalLedger> {
        self.desk.ledger.borrow().clone()
    }

    async fn apply(&self, input: Input) -> Result<(), Error> {
        self.writer.apply(input).await
    }

    async fn call<O: Operation<Route = Internal>>(
        &self,
        request: O::Request,
        patience: Duration,
    ) -> Result<O::Reply, Error> {
        route(&self.writer.process, O::NAME, json!(request), patience).await.map(read)
    }

    fn open(&self, account: &Arc<Account>) -> Result<Arc<dyn Provider>, Error> {
        Ok(cloud::connect(&self.writer.process, account.clone()))
    }
}

/// Takes a call to the service that has the operation.
async fn route(
    renter: &Process,
    name: &'static str,
    request: Value,
    patience: Duration,
) -> Result<Value, Error> {
    let services = &renter.world.services;
    let (inventory, done) = (services.hardware.owner.get(), |_| Some(json!({})));
    let credential = || ready(Ok(json!({"creds": "pretend"})));
    match name {
        PlaceRented::NAME => {
            let placement: Placement = read(request);
            let input = move || ToTracker::PlaceRented(placement.clone());
            tracker::ask(renter, name, patience, input, done).await
        }
        CloseRented::NAME => {
            let closure: Closure = read(request);
            let input = move || ToTracker::CloseRented(closure.clone());
            tracker::ask(renter, name, patience, input, done).await
        }
        CheckRented::NAME => {
            let ByName { name: host }: ByName<HostName> = read(request);
            let serve = move |tracker: Rc<tracker::Service>| {
                ready(Ok(json!(Occupancy {
                    has_jobs: tracker.has_jobs_on(&host),
                    has_unsaved: false
                })))
            };
            renter.call(services.tracker.get(), name, patience, serve).await
        }
        Foresee::NAME => {
            let jobs: Vec<_> = read(request);
            let serve = move |mapper: Rc<mapper::Service>| {
                let view = mapper.whole_view();
                ready(view.map(|view| json!(outlooks(view, &jobs, &Default::default()))))
            };
            renter.call(services.mapper.get(), name, patience, serve).await
        }
        IssueToken::NAME => renter.call(inventory, name, patience, move |_| credential()).await,
        EnrolRented::NAME => {
            let RentedHost { name: host, rented } = read(request);
            let serve = move |inventory: Rc<Process>| {
                let (host, rented) = (host.clone(), rented.clone());
                async move {
                    inventory::enrol(&inventory.world, host, rented);
                    credential().await
                }
            };
            renter.call(inventory, name, patience, serve).await
        }
        RemoveRented::NAME => {
            let ByName { name: host }: ByName<HostName> = read(request);
            let serve = move |inventory| inventory::remove(inventory, host.clone());
            renter.call(inventory, name, patience, serve).await.map(|()| json!({}))
        }
        _ => unreachable!("the simulation does not serve {name}"),
    }
}

struct Stored {
    process: Process,
    ledger: RentalLedger,
    desk: Rc<Desk>,
}

impl Stored {
    fn share(&self) {
        self.desk.ledger.replace(self.ledger.clone().into());
        self.desk.news.put(News::Hurry);
    }
}

impl Machine for Stored {
    type Input = Input;
    type Output = ();
    type Changes = Changes;

    fn reload(&mut self) {
        self.ledger = self.process.world.services.ledger.borrow().clone();
        self.ledger.rentals.values_mut().for_each(|record| *record = read_back(record));
        self.share();
    }

    fn decide(&mut self, inputs: &[Input]) -> (Vec<Answer<Self>>, Option<Changes>) {
        let now = self.process.now();
        let outputs = inputs.iter().map(|input| self.ledger.apply(input, now)).collect();
        let changes = self.ledger.take_changes();
        let Changes { accounts, budgets, rentals, events } = &changes;
        let is_any = accounts.len() + budgets.len() + rentals.len() + events.len() > 0;
        (outputs, is_any.then_some(changes))
    }

    /// Only the rows that are named as changed.
    fn write(&self, changes: &Changes) {
        let (world, ledger) = (&self.process.world, &self.ledger);
        let mut stored = world.services.ledger.borrow_mut();
        for name in &changes.accounts {
            stored.accounts.insert(name.clone(), ledger.accounts[name].clone());
        }
        for project in &changes.budgets {
            stored.budgets.insert(project.clone(), ledger.budgets[project].clone());
        }
        for name in &changes.rentals {
            let record = ledger.rentals[name].clone();
            let (state, cause) = (record.rental.state, record.rental.end_cause);
            note!(world, "renter commits {name} {state} {cause:?} {:?}", record.rental.message);
            stored.last_number = stored.last_number.max(record.number);
            stored.rentals.insert(name.clone(), record);
        }
    }

    fn committed(&self, _: Changes) {
        self.share();
    }
}
