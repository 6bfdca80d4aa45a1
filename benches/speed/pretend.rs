//! Hosts that speak the agent's protocol and run nothing, so that one machine can play 1,000.
//!
//! `true` succeeds and `false` fails at once, and any other command runs until it is stopped.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use accelbus_bus::{
    Access, Bus,
    credentials::{Credentials, Role},
    now,
};
use accelbus_protocol::{
    Empty, HostName,
    amount::Mebibytes,
    api::{
        agent::*,
        gathering::{Listening, Readiness},
        inventory::{HardwareReport, ReportHardware},
        mapper::live::{Load, Readings, ReportLoad},
        tracker::Outsider,
    },
    hardware::{Abilities, Device, HostFacts, Sighting},
    job::AttemptId,
};
use accelbus_service::serve_host;
use futures_util::{StreamExt, stream};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{self, Instant},
};

use crate::lab::Lab;

const CARDS: u32 = 8;
/// A line that makes a pretend command fail.
const FAIL: &str = "fail";
/// How long `false` pretends to have run. Jobs that fail at once make the broker avoid their cards.
const FAILURE_TAKES: Duration = Duration::from_secs(120);
/// As a real agent does.
const LIST_EVERY: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_secs(10);
const MODELS: [(&str, u32); 4] = [("H100", 80), ("H100", 80), ("A100", 80), ("L40S", 48)];

struct Host {
    number: u32,
    running: BTreeMap<AttemptId, Start>,
    moments: Arc<Mutex<BTreeMap<u64, Moments>>>,
}

/// When the commands of one job have started and ended, by the number of their host.
#[derive(Clone, Default)]
pub struct Moments {
    pub starts: BTreeMap<u32, Instant>,
    pub ends: BTreeMap<u32, Instant>,
}

/// They go on until this is dropped.
#[derive(Default)]
pub struct Hosts {
    tasks: Mutex<JoinSet<()>>,
    /// When each last had a whole list taken by the tracker.
    listed: Arc<Mutex<BTreeMap<u32, Instant>>>,
    moments: Arc<Mutex<BTreeMap<u64, Moments>>>,
    inboxes: Mutex<BTreeMap<u32, mpsc::UnboundedSender<Action>>>,
}

impl Hosts {
    pub fn all_since(&self, time: Instant) -> bool {
        self.listed.lock().unwrap().values().all(|listed| *listed > time)
    }

    pub fn moments_of(&self, job: u64) -> Moments {
        self.moments.lock().unwrap().get(&job).cloned().unwrap_or_default()
    }

    /// Has the command of a job's first attempt fail on one host.
    pub fn fail(&self, host: u32, job: u64) {
        let id = AttemptId { job: job.try_into().unwrap(), attempt: 1 };
        self.inboxes.lock().unwrap()[&host].send(Action::Tell(id, FAIL.into())).unwrap();
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().unwrap().spawn(task);
    }
}

/// They join as `gpu-1` and so on, each over a connection of its own.
pub async fn hosts(lab: &Lab, count: u32) -> Hosts {
    let credentials = Credentials::read(&lab.path("state/admin.creds")).ok();
    let (access, hosts) = (Access { server: lab.url(), credentials }, Hosts::default());
    stream::iter(1..=count).for_each_concurrent(8, |number| join(&hosts, &access, number)).await;
    hosts
}

async fn join(hosts: &Hosts, access: &Access, number: u32) {
    let name: HostName = format!("gpu-{number}").parse().unwrap();
    let bus = Bus::connect(access, &Role::Agent(name.clone())).await.unwrap();
    let (orders, mut inbox) = mpsc::unbounded_channel();
    hosts.inboxes.lock().unwrap().insert(number, orders.clone());
    let take = move |order: Order| {
        std::future::ready(Ok(orders.send(order.action).map_or(Empty {}, |()| Empty {})))
    };
    hosts.spawn(serve_host::<SendOrder, _, _>(&bus, &name, take).await.unwrap());
    let no_log = |_| std::future::ready(Ok(LogBytes { data: Vec::new(), skipped: 0 }));
    hosts.spawn(serve_host::<ReadLog, _, _>(&bus, &name, no_log).await.unwrap());

    let mut host = Host { number, running: BTreeMap::new(), moments: hosts.moments.clone() };
    bus.call::<ReportHardware>(&name, &host.hardware()).await.unwrap();
    let claimant = Claimant {
        lineage: name.to_string(),
        boot: "0".into(),
        description: "pretend".into(),
        protocol: PROTOCOL,
    };
    let token = bus.call::<Claim>(&name, &claimant).await.unwrap().token;
    let listed = hosts.listed.clone();
    listed.lock().unwrap().insert(number, Instant::now());
    hosts.spawn(async move {
        let (mut lists, mut looks) = (time::interval(LIST_EVERY), time::interval(LOOK_EVERY));
        lists.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
        let (mut attempts, mut reconnections) = (Vec::new(), bus.reconnections());
        for number in 1.. {
            let mut actions = Vec::new();
            tokio::select! {
                _ = inbox.recv_many(&mut actions, 100) => {}
                _ = lists.tick() => actions.push(Action::List),
                _ = reconnections.changed() => actions.push(Action::List),
                _ = looks.tick() => {
                    bus.tell::<ReportLoad>(&name, &host.readings(number)).await;
                    continue;
                }
            }
            let is_list = actions.contains(&Action::List);
            attempts.extend(actions.into_iter().filter_map(|action| host.obey(action)));
            let holding = is_list.then(|| {
                host.running.keys().copied().chain(attempts.iter().map(|it| it.id)).collect()
            });
            let report = Report {
                token,
                number,
                attempts: attempts.clone(),
                holding,
                watch: host.watch(),
                sick: None,
                leaving: false,
                returned: Vec::new(),
            };
            if bus.call::<SendReport>(&name, &report).await.is_ok() {
                attempts.clear();
                is_list.then(|| listed.lock().unwrap().insert(host.number, Instant::now()));
            }
        }
    });
}

impl Host {
    fn card(&self, index: u32) -> Device {
        let (model, gb) = MODELS[(self.number as usize - 1) / 50 % MODELS.len()];
        Device {
            name: format!("NVIDIA {model}"),
            device_type: "GPU".into(),
            acc_type: "Compute".into(),
            acc_capability: "CUDA".into(),
            vendor_id: "NVIDIA".into(),
            product_id: model.into(),
            device_uuid: Some(format!("GPU-{}-{index}", self.number)),
            index: Some(index),
            memory_mib: Some(Mebibytes::from_gb(gb.into())),
            gpu_memory_gb: Some(gb),
            ..Default::default()
        }
    }

    fn hardware(&self) -> HardwareReport {
        let abilities = Some(Abilities::default());
        let facts = HostFacts {
            cpu: 128.0,
            memory_mib: Mebibytes::from_gb(1024.0),
            abilities,
            ..Default::default()
        };
        let devices = (0..CARDS).map(|index| Sighting::available(self.card(index)));
        HardwareReport { facts, devices: devices.collect(), unsure: Vec::new() }
    }

    fn obey(&mut self, action: Action) -> Option<Progress> {
        let exit = |code, stopped| {
            let (signal, tails, log_error, out_of_memory, usage, output) = Default::default();
            Some(Ending::Exited(
                Exit {
                    command_ended_at: None,
                    at: now(),
                    code: Some(code),
                    signal,
                    stopped,
                    tails,
                    log_error,
                    out_of_memory,
                    usage,
                    output,
                    results: None,
                    failure: None,
                    card_fault: None,
                    clue: None,
                    history: None,
                    had_input: false,
                }
                .into(),
            ))
        };
        let waiting =
            |id, readiness| Some(Progress { readiness: Some(readiness), ..Progress::new(id) });
        let ran_for = match &action {
            Action::Start(start) if start.process.command == ["false"] => FAILURE_TAKES,
            _ => Duration::ZERO,
        };
        let (id, ending) = match action {
            Action::Start(start) if start.node.is_some() => {
                let id = self.running.entry(start.id).or_insert(*start).id;
                return waiting(id, Readiness::Prepared(self.listening().into()));
            }
            Action::Connect(id, _) => return waiting(id, Readiness::Connected),
            Action::Go(id) => (id, None),
            Action::Tell(id, text) if text == FAIL => {
                (id, self.running.remove(&id).and(exit(1, None)))
            }
            Action::Start(start) if start.process.command == ["true"] => (start.id, exit(0, None)),
            Action::Start(start) if start.process.command == ["false"] => (start.id, exit(1, None)),
            Action::Start(start) => (self.running.entry(start.id).or_insert(*start).id, None),
            Action::Stop(id) => (
                id,
                self.running
                    .remove(&id)
                    .and(exit(143, Some(StopCause::Ordered)))
                    .or(Some(Ending::Absent)),
            ),
            _ => return None,
        };
        let mut moments = self.moments.lock().unwrap();
        let of_job = moments.entry(id.job.get()).or_default();
        let times = if ending.is_some() { &mut of_job.ends } else { &mut of_job.starts };
        // The tracker may repeat an order.
        times.entry(self.number).or_insert_with(Instant::now);
        Some(Progress { started_at: Some(now() - ran_for), ending, ..Progress::new(id) })
    }

    fn listening(&self) -> Listening {
        let [.., high, low] = self.number.to_be_bytes();
        Listening {
            addresses: vec![format!("10.0.{high}.{low}/16").parse().unwrap()],
            has_known_address: true,
            network: self.number.to_string(),
            port: 1,
            master_port: 2,
            key: Default::default(),
        }
    }

    /// A few hosts have an outsider on their last card.
    fn watch(&self) -> Watch {
        let outsider = |device_uuid| Outsider {
            device_uuid,
            pid: 4242,
            account: Some("guest".into()),
            program: "python".into(),
        };
        let outsiders =
            self.card(CARDS - 1).device_uuid.filter(|_| self.number % 37 == 5).map(outsider);
        let activity = |(&id, start)| Activity {
            unattended_ms: None,
            id,
            idle_ms: is_idle(start).then_some(3_600_000),
            memory: Mebibytes(0),
        };
        Watch {
            outsiders: outsiders.into_iter().collect(),
            attempts: self.running.iter().map(activity).collect(),
        }
    }

    /// They differ from one `look` to the next, as real ones do.
    fn readings(&self, look: u64) -> Readings {
        let reading = |card: Device| {
            let holder = self
                .running
                .values()
                .find(|it| it.accelerators().any(|given| given.index == card.index));
            let (busy, used) = holder.map_or((0, 0), |start| {
                let seed = start.id.job.get() * 7919;
                let busy =
                    96 - seed % 67 * (seed % 3) / 2 + (look + u64::from(card.index.unwrap())) % 5;
                (
                    if is_idle(start) { 0 } else { busy },
                    card.memory_mib.unwrap().0 * (30 + seed % 65) / 100,
                )
            });
            (
                card.device_uuid.unwrap(),
                Load { busy_percent: Some(busy as u8), used_memory_mib: Some(Mebibytes(used)) },
            )
        };
        Readings {
            cards: (0..CARDS).map(|index| reading(self.card(index))).collect(),
            lasts: Duration::from_secs(60),
        }
    }
}

fn is_idle(start: &Start) -> bool {
    start.process.command[0] == "jupyter"
}
