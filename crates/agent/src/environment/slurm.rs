//! The variables of a job that was written for Slurm, as Slurm sets them for a batch script.
//!
//! The submit already holds those that repeat the script's own options, such as `SLURM_NTASKS`.

use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};

use accelbus_protocol::{api::agent::Start, job::file_pattern::own_name};

use super::{Environment, HostChoices};

/// The path of `srun` in the job's Slurm folder.
pub const SRUN: &str = "bin/srun";

/// A Slurm script is one task on one host, so these are the same for all.
const FIXED: [(&str, &str); 11] = [
    ("ENVIRONMENT", "BATCH"),
    ("SLURM_CLUSTER_NAME", "accelbus"),
    ("SLURM_JOB_NUM_NODES", "1"),
    ("SLURM_NNODES", "1"),
    ("SLURM_PROCID", "0"),
    ("SLURM_LOCALID", "0"),
    ("SLURM_NODEID", "0"),
    ("SLURM_GTIDS", "0"),
    ("SLURM_PRIO_PROCESS", "0"),
    ("SLURM_NODE_ALIASES", "(null)"),
    ("SLURM_TOPOLOGY_ADDR_PATTERN", "node"),
];

/// Open MPI would allow one rank for each Slurm task, and a job cannot ask for more than one task. It
/// would also bind the first rank of every job to the host's first core. Versions 4 and 5 name the
/// settings differently.
const OPEN_MPI_DEFAULTS: [(&str, &str); 4] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];

pub(super) fn add_variables(env: &mut Environment, start: &Start, host: &HostChoices) {
    env.extend(FIXED.map(|(name, value)| (name.into(), value.into())));
    describe_job(env, start, host);
    describe_resources(env, start);
    point_at_folder(env, &host.slurm_folder);
    let defaults = [("SLURM_JOB_PARTITION", "accelbus"), ("TMPDIR", "/tmp")];
    for (name, value) in defaults.into_iter().chain(OPEN_MPI_DEFAULTS) {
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
    let cores = start.cpu.map(|cpu| cpu.0.div_ceil(1000));
    set(env, &["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"], cores.unwrap_or(1));
    if env.contains_key("SLURM_CPUS_PER_GPU") {
        env.remove("SLURM_CPUS_PER_TASK");
    } else if let Some(cores) = cores.filter(|&cores| cores > 1 || !start.gpus.is_empty()) {
        // A job without cards is given one core even if it names none. If it named one, the submit says so.
        set(env, &["SLURM_CPUS_PER_TASK"], cores);
    }
    // Where a script says nothing about tasks, Slurm counts one for each core.
    let is_one_task = env.contains_key("SLURM_NTASKS") || env.contains_key("SLURM_CPUS_PER_TASK");
    let tasks = cores.filter(|_| !is_one_task).unwrap_or(1);
    env.entry("SLURM_TASKS_PER_NODE".into()).or_insert(tasks.to_string());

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

/// Sets the variables that point to the files which the job's keeper puts in `folder`.
fn point_at_folder(env: &mut Environment, folder: &str) {
    set(env, &["ACCELBUS_SLURM_FOLDER"], folder);
    set(env, &["SLURM_TMPDIR"], format!("{folder}/tmp"));
    // With an empty configuration, the commands of a real Slurm on this host find no cluster. They
    // would otherwise act on the job that has the same id there.
    set(env, &["SLURM_CONF"], format!("{folder}/slurm.conf"));
    // Bash imports this function, which still works after a login shell or a module resets PATH.
    set(env, &["BASH_FUNC_srun%%"], format!("() {{ \"$ACCELBUS_SLURM_FOLDER/{SRUN}\" \"$@\"; }}"));
    if let Some(own) = env.insert("BASH_ENV".into(), format!("{folder}/bash_env")) {
        set(env, &["ACCELBUS_BASH_ENV"], own);
    }
    if let Some(path) = env.get_mut("PATH") {
        *path = format!("{folder}/bin:{path}");
    }
}

/// Adds a node list that resolves. The keeper calls this, since looking up a name can take seconds.
pub fn add_node_list(env: &mut Environment, is_contained: bool) {
    // A container has a network of its own, in which the host's name leads elsewhere.
    let node = if is_contained { None } else { resolvable_name() };
    set(env, &["SLURM_JOB_NODELIST", "SLURM_NODELIST"], node.as_deref().unwrap_or("localhost"));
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
