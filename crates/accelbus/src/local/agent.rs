//! Starts an agent, under `up` or alone.

use std::{path::PathBuf, time::Duration};

use accelbus_agent::{
    Agent, Config, Folder,
    discovery::{Discovery, Offer, Simulation},
};
use accelbus_bus::{
    Access, Bus,
    credentials::{Credentials, Role},
};
use accelbus_protocol::{
    Caller, HostName,
    amount::{Mebibytes, Millicores},
    api::inventory::{ByName, IssueHostCredential},
    hardware::Device,
    phrase::{counted, listed},
};
use anyhow::{Context, bail};

use crate::{home, home::Home, print::note, typed};

/// Where a host's cards come from.
#[derive(Default, clap::Args)]
pub struct CardFlags {
    /// Read the cards from saved output of `nvidia-smi -q -x`
    #[arg(long, env = "ACCELBUS_GPUS_FROM", value_name = "FILE", conflicts_with = "simulate_gpus")]
    pub gpus_from: Option<PathBuf>,
    /// Pretend to have these cards, such as H100:8 or A100:2,T4:1
    #[arg(long, env = "ACCELBUS_SIMULATE_GPUS", value_name = "MODEL:COUNT")]
    pub simulate_gpus: Option<Simulation>,
}

impl CardFlags {
    pub fn discovery(&self, host: &HostName) -> Discovery {
        match (&self.gpus_from, &self.simulate_gpus) {
            (Some(file), _) => Discovery::from_file(file.clone()),
            (None, Some(simulation)) => Discovery::simulated(simulation, host),
            (None, None) => Discovery::of_this_machine(),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RunAs {
    /// The account that runs the agent
    #[value(name = "self")]
    Agent,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Agent")]
pub struct AgentFlags {
    /// The host's name [default: this machine's, up to the first dot]
    #[arg(long, env = "ACCELBUS_NAME", value_name = "HOST")]
    pub name: Option<HostName>,
    /// The cores to offer [default: all]
    #[arg(long, env = "ACCELBUS_CPUS", value_name = "N", value_parser = typed::amount, allow_negative_numbers = true)]
    pub cpus: Option<f64>,
    /// The RAM to offer, such as 64G [default: all]
    #[arg(long, env = "ACCELBUS_MEMORY", value_name = "SIZE", value_parser = typed::size)]
    pub memory: Option<Mebibytes>,
    /// RAM to keep back for the system
    #[arg(long, env = "ACCELBUS_RESERVE_MEMORY", value_name = "SIZE", value_parser = typed::size)]
    pub reserve_memory: Option<Mebibytes>,
    #[command(flatten)]
    pub cards: CardFlags,
    /// The account under which jobs run
    #[arg(long, env = "ACCELBUS_RUN_AS", value_name = "WHO")]
    pub run_as: Option<RunAs>,
    /// Take orders from a server that asks for no credentials
    #[arg(long, env = "ACCELBUS_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    pub insecure: bool,
    /// Make no cgroups, even where that is allowed
    #[arg(long, env = "ACCELBUS_NO_CGROUPS", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_cgroups: bool,
}

impl AgentFlags {
    pub fn host(&self) -> anyhow::Result<HostName> {
        let machine = || home::machine().context("give this host a name with --name");
        self.name.clone().map_or_else(machine, Ok)
    }

    fn offer(&self) -> anyhow::Result<Offer> {
        let machine =
            Offer::of_this_machine().context("cannot find this machine's cores and RAM")?;
        let (memory, reserve) =
            (self.memory.unwrap_or(machine.memory), self.reserve_memory.unwrap_or_default());
        if reserve > memory {
            bail!("--reserve-memory is {reserve}, and the host has only {memory}");
        }
        Ok(Offer { cpu: self.cpus.unwrap_or(machine.cpu), memory: Mebibytes(memory.0 - reserve.0) })
    }

    /// Refuses, before anything is started, what the user typed wrong. A failing `nvidia-smi` is the
    /// machine's trouble, and the agent keeps trying it.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.offer()?;
        let host = self.host()?;
        if self.cards.gpus_from.is_some() {
            self.cards.discovery(&host).search().await?;
        }
        Ok(())
    }
}

pub struct Started {
    pub agent: Agent,
    /// "gpu-1 has 4 x H100, 16 cores and 64 GB of RAM"
    pub description: String,
}

/// With an admin's credential in `access`, the agent first gets its own from the inventory.
pub async fn start(flags: &AgentFlags, home: &Home, access: &Access) -> anyhow::Result<Started> {
    let role = access.credentials.as_ref().and_then(Credentials::role);
    let host = match (&role, &flags.name) {
        (Some(Role::Agent(host)), Some(name)) if name != host => {
            bail!("this credential is for host {host}, not {name}")
        }
        (Some(Role::Agent(host)), _) => host.clone(),
        _ => flags.host()?,
    };
    let folder = Folder::open(&home.agent(&host))?;
    let bus = match role {
        Some(Role::User(caller)) => enrol(access, caller, &host, &folder, flags.insecure).await?,
        _ => Bus::connect_patiently(access, &Role::Agent(host.clone())).await?,
    };

    let offer = flags.offer()?;
    let discovery = flags.cards.discovery(&host);
    let (insecure, use_cgroups) = (flags.insecure, !flags.no_cgroups);
    let agent = accelbus_agent::start(
        bus,
        Config { host: host.clone(), folder, discovery, offer, insecure, use_cgroups },
    )
    .await?;
    if rustix::process::geteuid().is_root() && flags.run_as.is_none() {
        note!(
            "warning: jobs will run as root; start Accelbus as an ordinary user, or accept this with --run-as self"
        );
    }
    let (cards, cores) = (describe(&agent.cards()), Millicores::from_cores(offer.cpu));
    Ok(Started {
        agent,
        description: format!("{host} has {cards}, {cores} and {} of RAM", offer.memory),
    })
}

/// The host's credential is saved, so that the agent can start while the inventory is away.
async fn enrol(
    access: &Access,
    caller: Caller,
    host: &HostName,
    folder: &Folder,
    insecure: bool,
) -> anyhow::Result<Bus> {
    let (path, role) = (folder.path().join("host.creds"), Role::Agent(host.clone()));
    let with =
        |credentials| Access { server: access.server.clone(), credentials: Some(credentials) };
    if let Ok(saved) = Credentials::read(&path)
        && let Ok(bus) = Bus::connect_patiently(&with(saved), &role).await
    {
        return Ok(bus);
    }
    let admin = Bus::connect_patiently(access, &Role::User(caller.clone())).await?;
    if !admin.server_authenticates() {
        anyhow::ensure!(insecure, accelbus_agent::Error::Insecure);
        return Ok(Bus::connect(access, &role).await?);
    }
    let mut said = false;
    let credentials = loop {
        match admin.call::<IssueHostCredential>(&caller, &ByName { name: host.clone() }).await {
            Err(error) if error.is_passing() => {
                if !std::mem::replace(&mut said, true) {
                    note!("the agent waits to enrol: {error}");
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            issued => {
                break Credentials::from_text(issued.context("cannot enrol this host")?.creds);
            }
        }
    };
    credentials.write(&path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Bus::connect_patiently(&with(credentials), &role).await?)
}

fn describe(cards: &[Device]) -> String {
    let kinds = cards.chunk_by(|a, b| a.product_id == b.product_id);
    match cards {
        [] => "no GPUs".into(),
        _ => listed(kinds.map(|kind| format!("{} x {}", kind.len(), kind[0].label())), "and"),
    }
}

/// What a stopping agent leaves behind.
pub fn farewell(running: Option<usize>, command: &str) -> String {
    match running {
        Some(0) => "stopped; no job was running".into(),
        Some(1) => {
            format!("stopped; 1 running job goes on, and the next `accelbus {command}` adopts it")
        }
        Some(jobs) => format!(
            "stopped; {} go on, and the next `accelbus {command}` adopts them",
            counted(jobs, "running job")
        ),
        None => "stopped; running jobs go on".into(),
    }
}
