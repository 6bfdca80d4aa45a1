//! The agent's settings.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, time::Duration};

use accelbus_protocol::{HostName, amount::Mebibytes};

use crate::{
    discovery::{Discovery, Offer},
    folder::Folder,
    keeper::mounts::AllowedMount,
    system::{engine::EngineChoice, run_as::AccountRule},
};

/// The settings with which an agent starts.
pub struct Config {
    pub host: HostName,
    pub folder: Folder,
    pub discovery: Discovery,
    /// `None` leaves it to the kind of discovery.
    pub discover_every: Option<Duration>,
    /// Where the kernel's messages are. `None` is `/dev/kmsg` if the cards are this machine's own.
    pub kernel_log: Option<PathBuf>,
    pub offer: Offer,
    /// The address at which other hosts reach this one, if an admin has named it.
    pub address: Option<IpAddr>,
    /// The agent's own variables that a job gets unless it has them.
    pub default_env: BTreeMap<String, String>,
    pub accounts: AccountRule,
    /// Whether to take orders from a server that lets anyone give them.
    pub insecure: bool,
    pub use_cgroups: bool,
    pub engine: EngineChoice,
    pub allowed_mounts: Vec<AllowedMount>,
    /// For each of a job's two streams.
    pub log_limit: Mebibytes,
    /// How long the reader of a job's logs may be silent before it counts as gone.
    pub reader_timeout: Duration,
    /// The cap on the logs, uploads and spare results of finished jobs. `None` is a tenth of the disk.
    pub disk_limit: Option<Mebibytes>,
}
