//! The renter's process, which runs the product's ledger, commit loop, follower and tasks.

use std::{rc::Rc, sync::Arc, time::Duration};

use accelbus_protocol::{
    Error, Operation, Timestamp,
    api::{
        renter::{NewBudget, RenterFeed},
        tracker::TrackerFeed,
    },
    event::{Feed, Sealed},
    operation::Internal,
    rental::Period,
};
use accelbus_renter::deciding::{
    self, Account, BrokerAddress, Changes, Input, Outside, Provider, RentalLedger, Renter,
};
use accelbus_service::Runtime;
use accelbus_store::commit::{Machine, Step, Writer};
use sea_orm::DbErr;
use serde_json::json;
use tokio::sync::watch;
use uuid::Uuid;

use super::{
    database::{Database, Writes},
    tables::read_back,
};
use crate::{
    cloud,
    users::RENTERS,
    world::{Process, Server, ms, note},
};

pub type Service = Renter<Pretend>;

/// The renter's [`Outside`] in the simulation.
pub struct Pretend {
    process: Process,
    writer: Writer<Stored, Database>,
    ledger: watch::Receiver<Arc<RentalLedger>>,
}

impl Server for Service {
    fn process(&self) -> &Process {
        &self.outside.process
    }
}

pub async fn run(process: Process) {
    let (committed, ledger) = watch::channel(Arc::default());
    let stored = Stored { ledger: RentalLedger::default(), committed };
    let database = Database { process: process.clone(), outbox: |world| &world.services.rentals };
    let Some(writer) = database.open(RenterFeed::SERVICE, stored).await else { return };
    let outside = Pretend { process: process.clone(), writer, ledger: ledger.clone() };
    let renter =
        Rc::new(Renter::new(outside, BrokerAddress::default(), "accelbus-00000000-".into()));
    while set_up(&renter).await.is_err() {
        process.sleep(ms(200)).await;
    }
    let jobs = process.world.services.work.follow::<TrackerFeed>(&process);
    process.world.services.renter.fill(&renter);
    deciding::run(process, &renter, ledger, jobs).await;
}

/// What an admin does once.
async fn set_up(renter: &Service) -> Result<(), Error> {
    let cloud = &renter.process().world.cloud;
    if let Some(amount) = cloud.budget.filter(|_| renter.ledger().budgets.is_empty()) {
        let provider = json!({"name": "sky", "command": "/sky", "broker_url": "tls://broker.invalid:4222",
            "boot_timeout_ms": 40_000, "idle_ms": cloud.idle_ms, "billing_step_ms": cloud.billing_step_ms});
        let provider = serde_json::from_value(provider).map_err(Error::internal)?;
        renter.apply(Input::PutAccount(Account::new(provider, None)?.into())).await?;
        let (project, per) = (RENTERS.parse()?, Period::Month);
        renter
            .apply(Input::SetBudget(NewBudget { project, amount, per, max_machines: Some(3) }))
            .await?;
    }
    Ok(())
}

impl Outside for Pretend {
    /// The renter is not told of steps here, so its promises are checked as for one that it missed while down.
    fn clock_step(&self) -> Option<accelbus_protocol::SignedDuration> {
        None
    }

    fn now(&self) -> Timestamp {
        self.process.now()
    }

    fn random(&self) -> Uuid {
        self.process.world.dice.uuid()
    }

    fn ledger(&self) -> Arc<RentalLedger> {
        self.ledger.borrow().clone()
    }

    async fn apply(&self, input: Input) -> Result<(), Error> {
        self.writer.apply(input).await?
    }

    async fn call<O: Operation<Route = Internal>>(
        &self,
        request: O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        self.process.call_within::<O>(&(), &request, timeout).await
    }

    fn open(&self, account: &Arc<Account>) -> Result<Arc<dyn Provider>, Error> {
        Ok(cloud::connect(&self.process, account.clone()))
    }
}

struct Stored {
    ledger: RentalLedger,
    committed: watch::Sender<Arc<RentalLedger>>,
}

impl Machine<Database> for Stored {
    type Input = Input;
    type Output = Result<(), Error>;
    /// What has changed, if anything has, and the ledger as it then is.
    type Changes = Option<(Rc<Changes>, Arc<RentalLedger>)>;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        database.check()?;
        self.ledger = database.process.world.services.ledger.borrow().clone();
        self.ledger.rentals.values_mut().for_each(|record| *record = read_back(record));
        self.committed.send_replace(self.ledger.clone().into());
        Ok(())
    }

    async fn decide(
        &mut self,
        database: &Database,
        inputs: &[Input],
    ) -> Result<Step<Self, Database>, DbErr> {
        let now = database.process.now();
        let outputs = inputs.iter().map(|input| self.ledger.apply(input, now)).collect();
        let mut changes = self.ledger.take_changes();
        let events = std::mem::take(&mut changes.events);
        let is_any = changes.accounts.len() + changes.budgets.len() + changes.rentals.len() > 0;
        let changes = is_any.then(|| (changes.into(), self.ledger.clone().into()));
        Ok(Step { outputs, events, changes })
    }

    /// Writes only the rows that are named as changed.
    fn write(writes: &mut Writes, changes: &Self::Changes) -> Result<(), DbErr> {
        let Some((changes, ledger)) = changes.clone() else { return Ok(()) };
        *writes = Some(Box::new(move |world| {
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
        }));
        Ok(())
    }

    async fn committed(&mut self, changes: Self::Changes, _: Vec<Sealed>) {
        if let Some((_, ledger)) = changes {
            self.committed.send_replace(ledger);
        }
    }
}
