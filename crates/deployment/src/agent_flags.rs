//! The flags of an agent, which `up` and `agent` share.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use accelbus_agent::{
    AllowedMount, EngineChoice, RunAs,
    discovery::{Discovery, Offer, Simulation},
};
use accelbus_input::typed;
use accelbus_protocol::{HostName, amount::Mebibytes};
use anyhow::{Context, bail};

/// Where a host's cards come from.
#[derive(Default, clap::Args)]
pub struct CardFlags {
    /// Read NVIDIA cards from saved output of `nvidia-smi`: of -q -x, --query-gpu or -L; may be repeated
    #[arg(long, env = "ACCELBUS_GPUS_FROM", value_name = "FILE", conflicts_with = "simulate_gpus")]
    pub gpus_from: Vec<PathBuf>,
    /// Pretend to have these cards, such as H100:8 or A100:2,T4:1
    #[arg(long, env = "ACCELBUS_SIMULATE_GPUS", value_name = "MODEL:COUNT")]
    pub simulate_gpus: Option<Simulation>,
    /// Find AMD and PCI devices here [default: /sys, unless the cards are read or pretended]
    #[arg(long, env = "ACCELBUS_SYSFS", value_name = "DIR", value_parser = sysfs)]
    pub sysfs: Option<PathBuf>,
}

fn sysfs(typed: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(typed)).filter(|path| path.is_dir()).ok_or("it is no folder")
}

impl CardFlags {
    pub fn discovery(&self, host: &HostName) -> Discovery {
        let gpus = match (self.gpus_from.as_slice(), &self.simulate_gpus) {
            ([], None) => Discovery::of_this_machine(),
            ([], Some(simulation)) => Discovery::simulated(simulation, host),
            (files, _) => Discovery::from_files(files.into()),
        };
        self.sysfs.clone().into_iter().fold(gpus, Discovery::with_sysfs)
    }
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Agent")]
pub struct AgentFlags {
    /// The host's name [remembered; default: this machine's, up to the first dot]
    #[arg(long, env = "ACCELBUS_NAME", value_name = "HOST")]
    pub name: Option<HostName>,
    /// The address at which the other hosts of a job reach this one [remembered; default: chosen for each job, as `auto` does]
    #[arg(long, env = "ACCELBUS_ADDRESS", value_name = "IP", value_parser = address)]
    pub address: Option<AddressChoice>,
    /// The cores to offer [default: all]
    #[arg(long, env = "ACCELBUS_CPUS", value_name = "N", value_parser = typed::amount, allow_negative_numbers = true)]
    pub cpus: Option<f64>,
    /// The cores that are kept for each free GPU, with a matching part of the RAM [remembered; default: 4, and at most half of the host in all]
    #[arg(long, env = "ACCELBUS_CORES_PER_GPU", value_name = "N", value_parser = cores, allow_negative_numbers = true)]
    pub cores_per_gpu: Option<f64>,
    /// The RAM to offer, such as 64G [default: all]
    #[arg(long, env = "ACCELBUS_MEMORY", value_name = "SIZE", value_parser = typed::size)]
    pub memory: Option<Mebibytes>,
    /// RAM to keep back for the system
    #[arg(long, env = "ACCELBUS_RESERVE_MEMORY", value_name = "SIZE", value_parser = typed::size)]
    pub reserve_memory: Option<Mebibytes>,
    #[command(flatten)]
    pub cards: CardFlags,
    /// How often to look for cards again [default: 10s]
    #[arg(long, env = "ACCELBUS_DISCOVER_EVERY", value_name = "DURATION", value_parser = typed::duration)]
    pub discover_every: Option<Duration>,
    /// Look for the driver's reports of errors in this file [default: /dev/kmsg, unless the cards are read or pretended]
    #[arg(long, env = "ACCELBUS_KERNEL_LOG", value_name = "FILE")]
    pub kernel_log: Option<PathBuf>,
    /// The agent's own variables that a job gets unless it has them, such as PATH; not for containers
    #[arg(long, env = "ACCELBUS_PASS_ENV", value_name = "NAMES", value_delimiter = ',')]
    pub pass_env: Vec<String>,
    /// Under which Unix account jobs run: auto, submitter, self, or an account's name; the last two let users read each other's files [remembered; default: auto]
    #[arg(long, env = "ACCELBUS_RUN_AS", value_name = "WHO")]
    pub run_as: Option<RunAs>,
    /// Where jobs' output folders go [remembered; default: agents/_outputs in ACCELBUS_HOME or, for other accounts, /var/lib/accelbus/outputs/_all]
    #[arg(long, env = "ACCELBUS_OUTPUTS", value_name = "DIR")]
    pub outputs: Option<PathBuf>,
    /// What runs jobs that have an image: docker, podman or none [default: the first that answers]
    #[arg(long, env = "ACCELBUS_CONTAINER_ENGINE", value_name = "ENGINE", value_parser = engine)]
    pub container_engine: Option<EngineChoice>,
    /// A folder under which containers may mount, with :ro only for reading; may be repeated
    #[arg(long, env = "ACCELBUS_ALLOW_MOUNT", value_name = "DIR[:ro]", value_delimiter = ',', value_parser = allowed_mount)]
    pub allow_mount: Vec<AllowedMount>,
    /// The most that is kept of each of a job's two logs: its beginning and its end [remembered; default: 256M]
    #[arg(long, env = "ACCELBUS_LOG_LIMIT", value_name = "SIZE", value_parser = typed::size)]
    pub log_limit: Option<Mebibytes>,
    /// How long a `run` may be silent before its job stops waiting for it to read [default: 30s]
    #[arg(long, env = "ACCELBUS_READER_TIMEOUT", value_name = "DURATION", value_parser = reader_timeout)]
    pub reader_timeout: Option<Duration>,
    /// The most that finished jobs' logs, uploads and spare copies of results may take here [remembered; default: a tenth of the disk]
    #[arg(long, env = "ACCELBUS_DISK_LIMIT", value_name = "SIZE", value_parser = typed::size)]
    pub disk_limit: Option<Mebibytes>,
    /// Take orders from a server that asks for no credentials
    #[arg(long, env = "ACCELBUS_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    pub insecure: bool,
    /// Make no cgroups, even where that is allowed; jobs then have no fence
    #[arg(long, env = "ACCELBUS_NO_CGROUPS", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_cgroups: bool,
}

/// What `--address` says. `None` leaves the choice to each job's start.
#[derive(Clone, Copy)]
pub struct AddressChoice(pub Option<IpAddr>);

fn address(typed: &str) -> Result<AddressChoice, &'static str> {
    match typed.parse::<IpAddr>() {
        Ok(address) if !address.is_unspecified() && !address.is_multicast() => {
            Ok(AddressChoice(Some(address)))
        }
        _ if typed.eq_ignore_ascii_case("auto") => Ok(AddressChoice(None)),
        _ => Err("write one of this host's IP addresses, such as 10.0.0.5, or auto"),
    }
}

fn cores(typed: &str) -> Result<f64, &'static str> {
    let cores = typed.trim().parse().ok().filter(|cores| (0.0..=1e6).contains(cores));
    cores.ok_or("write a number of cores, such as 4 or 0.5, or 0 to keep none")
}

fn engine(typed: &str) -> Result<EngineChoice, &'static str> {
    match typed.to_lowercase().as_str() {
        "docker" => Ok(EngineChoice::Docker),
        "podman" => Ok(EngineChoice::Podman),
        "none" => Ok(EngineChoice::None),
        _ => Err("write docker, podman or none"),
    }
}

fn reader_timeout(text: &str) -> Result<Duration, String> {
    match typed::duration(text)? {
        timeout if timeout >= Duration::from_secs(3) => Ok(timeout),
        _ => Err("must be 3s or more, since `run` reports once a second".into()),
    }
}

fn allowed_mount(typed: &str) -> Result<AllowedMount, &'static str> {
    let (folder, read_only) =
        typed.strip_suffix(":ro").map_or((typed, false), |folder| (folder, true));
    let source = std::path::absolute(folder).ok().filter(|folder| folder.is_dir());
    let folder = source.filter(|folder| folder.to_str().is_some()).ok_or("it is no folder")?;
    Ok(AllowedMount { folder, read_only })
}

impl AgentFlags {
    pub fn offer(&self) -> anyhow::Result<Offer> {
        let machine =
            Offer::of_this_machine().context("cannot find this machine's cores and RAM")?;
        let (memory, reserve) =
            (self.memory.unwrap_or(machine.memory), self.reserve_memory.unwrap_or_default());
        if reserve > memory {
            bail!("--reserve-memory is {reserve}, and the host has only {memory}");
        }
        Ok(Offer {
            cpu: self.cpus.unwrap_or(machine.cpu),
            memory: Mebibytes(memory.0 - reserve.0),
            cores_per_gpu: self.cores_per_gpu,
        })
    }

    /// Refuses, before anything is started, what the user typed wrong. A failing `nvidia-smi` is the
    /// machine's trouble, and the agent keeps trying it.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.offer()?;
        if matches!(self.run_as, Some(RunAs::Submitter | RunAs::Account(_))) && !is_root() {
            bail!("only root can run jobs under another account; leave --run-as out");
        }
        if self.log_limit == Some(Mebibytes(0)) {
            bail!("--log-limit must be 1M or more");
        }
        if self.discover_every.is_some_and(|pause| pause.is_zero()) {
            bail!("--discover-every must be more than 0");
        }
        if let Some(log) = &self.kernel_log {
            let about = log
                .metadata()
                .with_context(|| format!("cannot use --kernel-log {}", log.display()))?;
            if about.is_dir() {
                bail!("--kernel-log {} is a folder; name the file in it", log.display());
            }
        }
        if !self.cards.gpus_from.is_empty() {
            let found = Discovery::from_files(self.cards.gpus_from.clone()).search().await;
            found.error().map_or(Ok(()), |error| Err(anyhow::anyhow!(error)))?;
        }
        Ok(())
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
