//! The variables of a job that was written for Slurm, as Slurm sets them for a batch script.
//!
//! The submit already holds those that repeat the script's own options, such as `SLURM_NTASKS`.

use std::{
    net::{SocketAddr, ToSocketAddrs, UdpSocket},
    path::PathBuf,
};

use accelbus_protocol::{
    api::agent::Start,
    job::file_pattern::own_name,
    slurm::{
        AllocatedNode, Allocation, BIN, COMMANDS, DEFAULT_PARTITION, FALLBACK_VARIABLE,
        FOLDER_VARIABLE, OPEN_MPI_ON_ONE_NODE, OWN_BASH_ENV_VARIABLE, write_counts,
    },
};
use itertools::Itertools;

use super::{Environment, HostChoices};

/// These are the same for every script. `srun` changes some of them for its tasks.
const FIXED: [(&str, &str); 9] = [
    ("ENVIRONMENT", "BATCH"),
    ("SLURM_CLUSTER_NAME", "accelbus"),
    ("SLURM_PROCID", "0"),
    ("SLURM_LOCALID", "0"),
    ("SLURM_NODEID", "0"),
    ("SLURM_GTIDS", "0"),
    ("SLURM_PRIO_PROCESS", "0"),
    ("SLURM_NODE_ALIASES", "(null)"),
    ("SLURM_TOPOLOGY_ADDR_PATTERN", "node"),
];

/// Open MPI would bind the first rank of every job to the host's first core, and start its daemons through an `srun`
/// that it takes for Slurm's own. Versions 4 and 5 name the settings differently.
const OPEN_MPI_DEFAULTS: [(&str, &str); 4] = [
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("OMPI_MCA_plm", "^slurm"),
    ("PRTE_MCA_plm", "^slurm"),
];

pub(super) fn add_variables(env: &mut Environment, start: &Start, host: &HostChoices) {
    env.extend(FIXED.map(|(name, value)| (name.into(), value.into())));
    describe_job(env, start, host);
    describe_resources(env, start);
    set(env, &["SLURM_TMPDIR"], &host.scratch);
    point_at_folder(env, &host.slurm_folder);
    let defaults = [("SLURM_JOB_PARTITION", DEFAULT_PARTITION), ("TMPDIR", "/tmp")];
    let on_one_node = OPEN_MPI_ON_ONE_NODE.into_iter().filter(|_| node_count(start) == 1);
    for (name, value) in defaults.into_iter().chain(OPEN_MPI_DEFAULTS).chain(on_one_node) {
        env.entry(name.into()).or_insert(value.into());
    }
}

fn set(env: &mut Environment, names: &[&str], value: impl ToString) {
    env.extend(names.iter().map(|&name| (name.into(), value.to_string())));
}

fn describe_job(env: &mut Environment, Start { id, process, job, .. }: &Start, host: &HostChoices) {
    set(env, &["SLURM_JOB_ID", "SLURM_JOBID"], id.job);
    set(env, &["SLURM_JOB_NAME"], own_name(job.name.as_deref(), &process.command));
    set(env, &["SLURM_JOB_USER"], &job.user.caller.user);
    set(env, &["SLURM_JOB_UID"], host.uid);
    set(env, &["SLURM_JOB_GID"], host.gid);
    set(env, &["SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"], &job.host);
    if let Some(machine) = &job.submit_host {
        set(env, &["SLURM_SUBMIT_HOST"], machine);
    }
    // The command line sends "." if it cannot know the folder, as for the copy of an upload.
    if let Some(cwd) = &host.cwd
        && env.get("SLURM_SUBMIT_DIR").is_some_and(|folder| folder == ".")
    {
        set(env, &["SLURM_SUBMIT_DIR"], cwd);
    }
    if job.restarts > 0 {
        set(env, &["SLURM_RESTART_COUNT"], job.restarts);
    }
    if let Some(array) = job.array {
        set(env, &["SLURM_ARRAY_JOB_ID"], array.membership.id);
        set(env, &["SLURM_ARRAY_TASK_ID"], array.membership.index);
        set(env, &["SLURM_ARRAY_TASK_COUNT"], array.membership.count);
        set(env, &["SLURM_ARRAY_TASK_MIN"], array.least_index);
        set(env, &["SLURM_ARRAY_TASK_MAX"], array.greatest_index);
        set(env, &["SLURM_ARRAY_TASK_STEP"], array.step);
    }
}

/// Some of these depend on how the script worded its request, which shows in the variables that it sent.
fn describe_resources(env: &mut Environment, start: &Start) {
    let (cores, nodes) = (cores_of(start), node_count(start));
    set(env, &["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], nodes);
    set(env, &["SLURM_CPUS_ON_NODE"], cores);
    set(env, &["SLURM_JOB_CPUS_PER_NODE"], write_counts(&vec![cores; nodes]));
    let has_several_tasks = env.get("SLURM_NTASKS_PER_NODE").is_some_and(|tasks| tasks != "1");
    if env.contains_key("SLURM_CPUS_PER_GPU") {
        env.remove("SLURM_CPUS_PER_TASK");
    } else if !has_several_tasks && start.cpu.is_some() && (cores > 1 || !start.gpus.is_empty()) {
        // A job without cards is given one core even if it names none. If it named one, the submit says so.
        set(env, &["SLURM_CPUS_PER_TASK"], cores);
    }
    // Where a script says nothing about tasks, Slurm counts one for each core.
    let is_one_task = env.contains_key("SLURM_NTASKS") || env.contains_key("SLURM_CPUS_PER_TASK");
    let tasks = if is_one_task { 1 } else { cores };
    env.entry("SLURM_TASKS_PER_NODE".into()).or_insert(write_counts(&vec![tasks; nodes]));

    if env.contains_key("SLURM_MEM_PER_CPU") || env.contains_key("SLURM_MEM_PER_GPU") {
        env.remove("SLURM_MEM_PER_NODE");
    } else if let Some(memory) = start.memory {
        set(env, &["SLURM_MEM_PER_NODE"], memory.0);
    }
    let gpus: Vec<_> = start.gpus.iter().filter_map(|card| Some(card.index?.to_string())).collect();
    if !gpus.is_empty() {
        set(env, &["SLURM_GPUS_ON_NODE"], gpus.len());
        set(env, &["SLURM_JOB_GPUS"], gpus.join(","));
    }
}

fn node_count(start: &Start) -> usize {
    start.node.as_ref().map_or(1, |node| node.hosts.len())
}

fn cores_of(start: &Start) -> u32 {
    start.cpu.map_or(1, |cpu| cpu.0.div_ceil(1000) as u32)
}

/// What the job has, for its `srun`. The keeper adds the nodes' addresses.
pub fn allocation(start: &Start, host: &HostChoices, upload: Option<PathBuf>) -> Allocation {
    let Start { id, process, job, node, .. } = start;
    let hosts = node.as_ref().map_or(vec![job.host.clone()], |node| node.hosts.clone());
    Allocation {
        job: id.job,
        array: job.array.map(|array| array.membership),
        name: own_name(job.name.as_deref(), &process.command),
        user: job.user.caller.user.to_string(),
        nodes: hosts
            .into_iter()
            .map(|host| AllocatedNode { address: String::new(), host })
            .collect(),
        rank: start.rank(),
        cores: cores_of(start),
        gpus: start.gpus.len() as u32,
        upload,
        scratch: host.scratch.clone(),
    }
}

/// Whether a login shell on this machine has the `module` command.
pub fn has_modules() -> bool {
    let scripts = std::fs::read_dir("/etc/profile.d").into_iter().flatten().flatten();
    let mut names = scripts.map(|script| script.file_name().to_string_lossy().to_lowercase());
    std::env::var_os("MODULESHOME").is_some()
        || names.any(|name| name.contains("modules") || name.contains("lmod"))
}

/// Sets the variables that point to the files which the job's keeper puts in `folder`.
fn point_at_folder(env: &mut Environment, folder: &str) {
    set(env, &[FOLDER_VARIABLE], folder);
    // With an empty configuration, the commands of a real Slurm on this host find no cluster. They
    // would otherwise act on the job that has the same id there.
    set(env, &["SLURM_CONF"], format!("{folder}/slurm.conf"));
    // An interactive bash reads no BASH_ENV, but it imports this.
    set(env, &[FALLBACK_VARIABLE], fallback_function());
    if let Some(own) = env.insert("BASH_ENV".into(), format!("{folder}/bash_env")) {
        set(env, &[OWN_BASH_ENV_VARIABLE], own);
    }
    if let Some(path) = env.get_mut("PATH") {
        *path = format!("{folder}/{BIN}:{path}");
    }
}

/// The function that bash calls for a command that is not on PATH, without its name. It runs Slurm's commands.
pub fn fallback_function() -> String {
    let names = COMMANDS.join("|");
    format!(
        r#"() {{ case $1 in {names}) exec "${FOLDER_VARIABLE}/{BIN}/$1" "${{@:2}}" ;; esac; echo "$0: $1: command not found" >&2; return 127; }}"#
    )
}

/// Adds a node list that resolves. The keeper calls this, since looking up a name can take seconds.
pub fn add_node_list(env: &mut Environment, nodes: &mut [AllocatedNode], is_contained: bool) {
    if let [only] = nodes {
        // A container has a network of its own, in which the host's name leads elsewhere.
        let name = if is_contained { None } else { resolvable_name() };
        only.address = name.unwrap_or("localhost".into());
    } else {
        let addresses =
            env.get("ACCELBUS_NODE_ADDRESSES").into_iter().flat_map(|all| all.split(','));
        for (node, address) in nodes.iter_mut().zip(addresses) {
            node.address = address.into();
        }
    }
    set(
        env,
        &["SLURM_JOB_NODELIST", "SLURM_NODELIST"],
        nodes.iter().map(|node| &node.address).join(","),
    );
    if !is_contained {
        set(env, &["HOSTNAME"], machine_name());
    }
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The machine's own name, if it resolves to one of the machine's addresses. Only those can be bound.
fn resolvable_name() -> Option<String> {
    let name = machine_name();
    let mut addresses = (name.as_str(), 0).to_socket_addrs().ok()?;
    addresses.any(|address: SocketAddr| UdpSocket::bind(address).is_ok()).then_some(name)
}
