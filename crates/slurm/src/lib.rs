//! Slurm's commands, for the scripts and tools that were written for it.
//!
//! They take the options and print the formats of Slurm 22.05, since programs parse what they print. The commands
//! that ask about jobs and change them are here, and so is the [`step`] that `srun` runs inside a job. Those that make
//! a new job are in the binary, beside its own `submit` and `run`.

pub mod checks;
mod commands;
mod fields;
mod ids;
mod layout;
mod listing;
mod state;
pub mod step;
mod users;

use accelbus_bus::user::Client;
use accelbus_protocol::{Error, hardware::Host};
pub use commands::{
    sacct::sacct, sacctmgr::sacctmgr, scancel::scancel, scontrol::scontrol, sinfo::sinfo,
    squeue::squeue,
};
pub use ids::JobRef;

/// What `--version` prints. Tools choose their options by it.
pub const VERSION: &str = "slurm 22.05.8";

/// The broker, which a command connects to only if it needs to.
pub trait Cluster {
    fn client(&self) -> impl Future<Output = Result<Client, Error>>;
    fn nodes(&self) -> impl Future<Output = Result<Vec<Node>, Error>>;
}

/// A host, with how it stands.
pub struct Node {
    pub host: Host,
    pub is_online: bool,
    /// Why it takes no new work, if it does not.
    pub trouble: Option<String>,
    pub gpus: usize,
    pub gpus_held: usize,
    /// Set if all of its GPUs are of one model.
    pub gpu_model: Option<String>,
}

/// What a command has to say.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// For its standard output.
    pub lines: Vec<String>,
    /// With any of these, its status is 1.
    pub errors: Vec<String>,
}

impl Report {
    fn of(lines: impl IntoIterator<Item = String>) -> Self {
        Self { lines: lines.into_iter().collect(), errors: Vec::new() }
    }
}
