//! Builds a job's environment. No other code in the broker or the agent sets a job's variables, though the
//! keeper adds the deadline, and calls `slurm::add_node_list` and `nodes::add_variables` itself.
//!
//! It starts from the submitter's variables. Defaults fill the gaps in those, and the variables that
//! describe the job replace any of the same name.

pub mod nodes;
pub mod slurm;
mod visibility;

use std::{collections::BTreeMap, net::Ipv4Addr};

use accelbus_protocol::{
    api::{agent::Start, socket::SOCKET_VARIABLE},
    gpu::VISIBILITY_VARIABLES,
    hardware::Device,
    job::SCRATCH_VARIABLE,
    people::PRIVATE_UIDS,
    port::PortName,
};
use accelbus_session::terminal::{DEFAULT_LOCALE, LOCALE_VARIABLES};
use itertools::Itertools;
use serde_json::json;
pub use visibility::confine;

use crate::{
    discovery::Found,
    system::processes::{ATTEMPT_VARIABLE, JOB_VARIABLE, OUTPUT_VARIABLE},
};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MISSING_RESULTS_VARIABLE: &str = "ACCELBUS_MISSING_RESULTS";
/// Holds the time at which the attempt reaches its time limit, in seconds since 1970.
pub const DEADLINE_VARIABLE: &str = "ACCELBUS_DEADLINE";

pub type Environment = BTreeMap<String, String>;

/// What a job's host has chosen for it. Paths are as the job sees them, which differs in a container.
pub struct HostChoices<'a> {
    pub user: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    /// `None` if the job starts in its image's own folder.
    pub cwd: Option<String>,
    pub binary: String,
    pub socket: String,
    pub output: String,
    /// The folder of a Slurm script's commands.
    pub slurm_folder: String,
    pub scratch: String,
    /// For `MASTER_PORT`.
    pub port: u16,
    pub named_ports: Vec<(PortName, u16)>,
    /// The job's GPUs that this agent has found itself.
    pub gpus: &'a [&'a Device],
    /// The job can open no card whose device numbers are known, other than these.
    pub is_fenced: bool,
    /// The agent's variables that an admin has it pass on.
    pub default_env: &'a Environment,
    /// Says which of its earlier attempts' results the job does not find.
    pub missing_results: Option<String>,
}

/// The whole environment of the job that `start` orders. Of the agent's own it has only `default_env`.
pub fn build(start: &Start, host: &HostChoices, found: &Found) -> Environment {
    let mut env = start.process.env.clone();
    let is_contained = start.process.image.is_some();
    add_defaults(&mut env, host, is_contained);
    // Otherwise the keeper sets these, once it knows the other nodes.
    if start.node.is_none() {
        nodes::describe(&mut env, 0, &[Ipv4Addr::LOCALHOST.into()]);
        for name in nodes::MASTER_PORT_VARIABLES {
            env.entry(name.into()).or_insert(host.port.to_string());
        }
    }
    if start.process.terminal.is_some()
        && LOCALE_VARIABLES.iter().all(|name| !env.contains_key(*name))
    {
        env.insert("LANG".into(), DEFAULT_LOCALE.into());
    }
    env.remove(MISSING_RESULTS_VARIABLE);
    env.remove(DEADLINE_VARIABLE);
    env.extend(host.missing_results.clone().map(|text| (MISSING_RESULTS_VARIABLE.into(), text)));
    visibility::set_visibility(&mut env, host.gpus, found, host.is_fenced);
    if start.process.traceparent.is_some() {
        env.remove("TRACESTATE");
    }
    env.extend(
        start.process.trace().headers().map(|(name, value)| (name.to_uppercase(), value.into())),
    );

    // JAX refuses to start if this setting is there under both of its names.
    let jax_fraction = match env.contains_key("XLA_CLIENT_MEM_FRACTION") {
        true => "XLA_CLIENT_MEM_FRACTION",
        false => "XLA_PYTHON_CLIENT_MEM_FRACTION",
    };

    let mut set = |name: &str, value: &dyn ToString| _ = env.insert(name.into(), value.to_string());
    set(JOB_VARIABLE, &start.id.job);
    set(ATTEMPT_VARIABLE, &start.id.attempt);
    set(SOCKET_VARIABLE, &host.socket);
    set(OUTPUT_VARIABLE, &host.output);
    set(SCRATCH_VARIABLE, &host.scratch);
    set("ACCELBUS_BIN", &host.binary);
    if let Some(cwd) = host.cwd.as_ref().filter(|_| !is_contained) {
        set("PWD", cwd);
    }
    for (name, number) in &host.named_ports {
        set(&name.variable(), number);
    }
    if let Some(array) = start.job.array {
        set("ACCELBUS_ARRAY_ID", &array.membership.id);
        set("ACCELBUS_ARRAY_INDEX", &array.membership.index);
        set("ACCELBUS_ARRAY_COUNT", &array.membership.count);
    }

    let accelerators: Vec<_> = start.accelerators().collect();
    let uuids: Vec<_> = accelerators.iter().map(|given| given.uuid.to_string()).collect();
    set("ACCELBUS_ACCELERATORS", &uuids.join(","));
    set("ACCELBUS_ACCELERATORS_JSON", &json!(accelerators));
    set("ACCELBUS_GPU_COUNT", &host.gpus.len());
    set("ACCELBUS_GPU_INDICES", &host.gpus.iter().filter_map(|card| card.index).sorted().join(","));
    if host.gpus.iter().any(|card| card.simulated) {
        set("ACCELBUS_GPUS_SIMULATED", &1);
    }
    if let Some(card) = start.gpus.first()
        && let Some(share) = card.share
    {
        set("ACCELBUS_GPU_FRACTION", &f64::from(share));
        set(jax_fraction, &f64::from(share));
        // TensorFlow reads no fraction, but with this it takes only what it needs.
        set("TF_FORCE_GPU_ALLOW_GROWTH", &true);
        if let Some(size) = card.memory_mib {
            set("ACCELBUS_GPU_MEMORY_MIB", &size.0);
        }
    }

    if start.process.slurm {
        slurm::add_variables(&mut env, start, host);
    }
    env
}

fn add_defaults(env: &mut Environment, host: &HostChoices, is_contained: bool) {
    if PRIVATE_UIDS.contains(&host.uid) {
        // A private account can use none of the folders of the login that the variables came from.
        for name in ["HOME", "USER", "LOGNAME"] {
            env.remove(name);
        }
    }
    let mut default = |name: &str, value: &str| _ = env.entry(name.into()).or_insert(value.into());
    // The account's home is not in an image, and the image has its own PATH.
    default("HOME", if is_contained { "/tmp" } else { &host.home });
    if !is_contained {
        for (name, value) in host.default_env {
            default(name, value);
        }
        default("PATH", DEFAULT_PATH);
    }
    default("USER", &host.user);
    default("LOGNAME", &host.user);
    default("PYTHONUNBUFFERED", "1");
}

/// What an attached command gets of a job's variables: its cards, and how to speak as the job.
pub fn for_attached(env: &Environment) -> Environment {
    let is_shared = |name: &str| {
        name.starts_with("ACCELBUS_")
            || VISIBILITY_VARIABLES.contains(&name)
            || name == "CUDA_DEVICE_ORDER"
            || nodes::MASTER_PORT_VARIABLES.contains(&name)
    };
    env.iter()
        .filter(|(name, _)| is_shared(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
