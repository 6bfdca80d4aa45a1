//! A provider that bills for what it runs, whatever it has managed to tell the renter.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use accelbus_bus::CALL_TIMEOUT;
use accelbus_protocol::{HostName, money::MicroDollars, rental::billed};
use accelbus_renter::deciding::{
    self as renter, Account, Created, FaultKind, Listing, Order, Provider, RawOffer, Status,
};
use accelbus_service::Runtime;
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Fault,
    host::Host,
    services::{self, inventory},
    truth,
    world::{Dice, Process, World, ms, note, seconds},
};

/// For each card: a cent a second.
const HOURLY_COST: f64 = 36.0;

pub struct Machine {
    pub host: Rc<Host>,
    pub price: MicroDollars,
    pub born: Duration,
    pub died: Option<Duration>,
    /// The list lacks it before then.
    listed_from: Duration,
    /// It was made so long after its request that the renter had given up on it.
    pub is_late: bool,
}

pub struct Cloud {
    /// `None` in a run that rents nothing.
    pub budget: Option<MicroDollars>,
    pub billing_step_ms: u64,
    pub idle_ms: u64,
    /// Each one's id is its place here.
    pub machines: RefCell<Vec<Machine>>,
    /// How many it has been asked for, and has yet to make.
    pub backlog: Cell<u32>,
}

impl Cloud {
    pub fn draw(dice: &Dice) -> Self {
        let dollars = dice.chance(0.35).then(|| dice.pick(&[2, 3, 5, 100]));
        Self {
            budget: dollars.map(|dollars| MicroDollars(dollars * 1_000_000)),
            billing_step_ms: dice.pick(&[1000, 1000, 60_000]),
            idle_ms: dice.pick(&[0, 2000, 10_000]),
            machines: RefCell::default(),
            backlog: 0.into(),
        }
    }

    pub fn bill(&self, machine: &Machine, span: Duration) -> MicroDollars {
        machine.price.over(billed(span, Duration::from_millis(self.billing_step_ms)))
    }

    pub fn take_one_away(&self, world: &Rc<World>) {
        let running = self.machines.borrow().iter().position(|machine| machine.died.is_none());
        if let Some(id) = running {
            world.count(Fault::TakenAway, &self.machines.borrow()[id].host.name);
            self.destroy(world, id);
        }
    }

    fn destroy(&self, world: &Rc<World>, id: usize) {
        let machine = &mut self.machines.borrow_mut()[id];
        machine.died.get_or_insert(world.now());
        machine.host.revoke(world);
        machine.host.power_off(world);
    }
}

fn make(
    world: &Rc<World>,
    name: HostName,
    cards: u32,
    price: MicroDollars,
    is_late: bool,
) -> usize {
    note!(world, "provider makes {name} at {price} an hour");
    let (host, born) = (Host::new(world, name, cards), world.now());
    let listed_from = born + world.dice.span(&[1, 4000]);
    let machine = Machine { host: host.clone(), price, born, died: None, listed_from, is_late };
    world.cloud.machines.borrow_mut().push(machine);
    world.findings.borrow_mut().counts.machines += 1;
    if !world.strikes(Fault::Dud, world.weather.machine, &host.name) {
        let script = Process::sturdy(world, &host.node);
        script.clone().spawn(join(script, host));
    }
    // Few machines live while faults last, so an incident at a random time would seldom meet one.
    if world.now() < world.weather.calm_from && world.dice.chance(0.4) {
        let (agenda, world) = (&world.agenda, world.clone());
        let span = world.dice.span(&[40_000]).min(world.weather.calm_from - world.now());
        agenda.after(span, move || world.cloud.take_one_away(&world));
    }
    world.cloud.machines.borrow().len() - 1
}

/// As its start script does.
async fn join(script: Process, host: Rc<Host>) {
    let (world, claim) = (&script.world, script.world.dice.uuid());
    script.sleep(world.dice.span(&[3000, 25_000])).await;
    while !host.is_revoked.get() {
        let name = host.name.clone();
        let serve = move |renter: Rc<services::renter::Service>| {
            let name = name.clone();
            async move { renter.join(name, claim).await.map(drop) }
        };
        match script.request(world.services.renter.get(), "a join", CALL_TIMEOUT, serve).await {
            Ok(()) => {
                inventory::register_rented(world, &host);
                return host.start_agent(world);
            }
            Err(error) if error.is_transient() => script.sleep(ms(500)).await,
            Err(_) => return,
        }
    }
}

type Reply<T> = oneshot::Sender<Result<T, renter::Fault>>;

enum Request {
    Offers(Reply<Vec<Listing>>),
    Create(HostName, u32, MicroDollars, Reply<Created>),
    List(Reply<Vec<renter::Machine>>),
    Delete(usize, Reply<()>),
}

/// A provider must be `Send`, and the world is not. So this only passes requests on.
struct Line(mpsc::UnboundedSender<Request>);

/// It serves for as long as it is held.
pub fn connect(renter: &Process, account: Arc<Account>) -> Arc<dyn Provider> {
    let (line, mut requests) = mpsc::unbounded_channel();
    let (agenda, renter) = (&renter.world.agenda, renter.clone());
    // What has left the renter is carried out even if the renter dies.
    agenda.spawn(Rc::default(), async move {
        while let Some(request) = requests.recv().await {
            if !renter.act() {
                return;
            }
            renter.world.agenda.sleep(renter.world.dice.span(&[20, 500])).await;
            serve(&renter, &account, request).await;
        }
    });
    Arc::new(Line(line))
}

async fn serve(renter: &Process, account: &Account, request: Request) {
    let (world, cloud) = (&renter.world, &renter.world.cloud);
    match request {
        Request::Offers(reply) => {
            let listing = |(instance_type, gpu_count)| {
                let advert = RawOffer {
                    instance_type,
                    region: "any",
                    gpu_model: Some("T4"),
                    gpu_count,
                    gpu_memory_gb: None,
                    cpu: 8.0,
                    memory_gb: 64.0,
                    spot: false,
                    hourly_cost: HOURLY_COST * f64::from(gpu_count),
                };
                Listing::new(account, advert, Default::default(), renter.now())
                    .expect("it is sound")
            };
            answer(world, reply, || Ok([("one", 1), ("three", 3)].map(listing).into())).await;
        }
        Request::Create(name, cards, price, reply) => {
            truth::on_create(world, &name, price);
            answer(world, reply, || create(world, name, cards, price)).await;
        }
        Request::List(reply) => {
            let listed = |(id, machine): (usize, &Machine)| {
                let is_listed = machine.died.is_none() && machine.listed_from <= world.now();
                let name = machine.host.name.to_string();
                is_listed.then(|| renter::Machine { id: id.to_string(), name, status: Status::Up })
            };
            let list =
                || Ok(cloud.machines.borrow().iter().enumerate().filter_map(listed).collect());
            answer(world, reply, list).await;
        }
        Request::Delete(id, reply) => {
            let delete = || {
                let host = cloud.machines.borrow()[id].host.clone();
                note!(world, "provider deletes {}", host.name);
                truth::on_delete(world, &host);
                cloud.destroy(world, id);
                Ok(())
            };
            answer(world, reply, delete).await;
        }
    }
}

fn fault(kind: FaultKind, message: &str) -> renter::Fault {
    renter::Fault { kind, message: message.into() }
}

/// The request, or its answer, may be lost on the way.
async fn answer<T>(
    world: &World,
    reply: Reply<T>,
    action: impl FnOnce() -> Result<T, renter::Fault>,
) {
    let (chance, silence) = (world.weather.provider / 2.0, fault(FaultKind::Unsure, "no answer"));
    let mut result = Err(silence.clone());
    if !world.strikes(Fault::ProviderFails, chance, &"before it did anything") {
        result = action();
        if world.strikes(Fault::ProviderUnsure, chance, &"after it did the work") {
            result = Err(silence);
        }
    }
    world.agenda.sleep(world.dice.span(&[20, 2000])).await;
    let _ = reply.send(result);
}

fn create(
    world: &Rc<World>,
    name: HostName,
    cards: u32,
    price: MicroDollars,
) -> Result<Created, renter::Fault> {
    let chance = world.weather.provider / 2.0;
    if world.strikes(Fault::ProviderFails, chance, &"it has no capacity") {
        return Err(fault(FaultKind::Declined, "no capacity"));
    }
    if world.strikes(Fault::ProviderLate, world.weather.machine, &name) {
        let (agenda, world) = (&world.agenda, world.clone());
        world.cloud.backlog.update(|count| count + 1);
        agenda.after(seconds(world.dice.number(2..=40)), move || {
            world.cloud.backlog.update(|count| count - 1);
            make(&world, name, cards, price, true);
        });
        return Err(fault(FaultKind::Unsure, "timed out"));
    }
    let is_dearer = world.strikes(Fault::ProviderDearer, world.weather.machine, &name);
    let price = if is_dearer { price * 2 } else { price };
    let id = make(world, name, cards, price, false).to_string();
    Ok(Created { id, hourly_cost: Some(price) })
}

impl Line {
    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, renter::Fault> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(request(reply));
        answer.await.unwrap_or_else(|_| Err(fault(FaultKind::Unsure, "the renter has died")))
    }
}

#[async_trait]
impl Provider for Line {
    async fn offers(&self) -> Result<Vec<Listing>, renter::Fault> {
        self.ask(Request::Offers).await
    }

    async fn create(&self, Order { name, offer, .. }: &Order) -> Result<Created, renter::Fault> {
        let cards = f64::from(offer.gpu_count) as u32;
        self.ask(|reply| Request::Create(name.clone(), cards, offer.hourly_cost, reply)).await
    }

    async fn list(&self) -> Result<Vec<renter::Machine>, renter::Fault> {
        self.ask(Request::List).await
    }

    async fn delete(&self, id: &str) -> Result<(), renter::Fault> {
        let id = id.parse().expect("the renter names an id that it was given");
        self.ask(|reply| Request::Delete(id, reply)).await
    }
}
