//! The `SLURM_*` variables that describe what a job was given, as Slurm sets them for a batch script.
//!
//! The command line adds those that repeat the script's options, and the keeper adds those that only
//! the host knows.

use std::collections::BTreeMap;

use accelbus_protocol::{
    indices::Indices,
    job::{EndCause, Job},
};

use crate::launching::name;

/// A job is one task on one host, so these are the same for all.
const FIXED: [(&str, &str); 10] = [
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

/// `indices` are those of the job's array.
pub fn variables(job: &Job, indices: Option<&Indices>) -> Vec<(&'static str, String)> {
    let mut all = Vec::from(FIXED.map(|(name, value)| (name, value.to_owned())));
    let mut set = |names: &[&'static str], value: &dyn ToString| {
        all.extend(names.iter().map(|&name| (name, value.to_string())));
    };
    set(&["SLURM_JOB_ID", "SLURM_JOBID"], &job.id);
    set(&["SLURM_JOB_NAME"], &name(job));
    set(&["SLURM_JOB_USER"], &job.user);
    if let Some(machine) = &job.submit_host {
        set(&["SLURM_SUBMIT_HOST"], machine);
    }
    if let Some(host) = &job.host {
        set(&["SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"], host);
        // The keeper replaces these with a name that resolves.
        set(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"], host);
    }
    if let restarts @ 1.. = restarts(job) {
        set(&["SLURM_RESTART_COUNT"], &restarts);
    }

    let cores = job.resources.cpu.map(|cores| cores.ceil().max(1.0));
    set(&["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"], &cores.unwrap_or(1.0));
    // A job without cards is given one core even if it names none. If it named one, the command line says so.
    if let Some(cores) = cores.filter(|&cores| cores > 1.0 || job.resources.gpu_count > Some(0)) {
        set(&["SLURM_CPUS_PER_TASK"], &cores);
    }
    if let Some(gb) = job.resources.memory_gb {
        set(&["SLURM_MEM_PER_NODE"], &(gb * 1024.0).round());
    }
    let gpus = job.accelerators.iter().take(job.resources.gpu_count.unwrap_or(0) as usize);
    let gpus: Vec<_> = gpus.filter_map(|card| Some(card.index?.to_string())).collect();
    if !gpus.is_empty() {
        set(&["SLURM_GPUS_ON_NODE"], &gpus.len());
        set(&["SLURM_JOB_GPUS"], &gpus.join(","));
    }

    if let Some((array, indices)) = job.array.zip(indices) {
        set(&["SLURM_ARRAY_JOB_ID"], &array.id);
        set(&["SLURM_ARRAY_TASK_ID"], &array.index);
        set(&["SLURM_ARRAY_TASK_COUNT"], &array.count);
        set(&["SLURM_ARRAY_TASK_MIN"], &indices.least());
        set(&["SLURM_ARRAY_TASK_MAX"], &indices.greatest());
        set(&["SLURM_ARRAY_TASK_STEP"], &indices.step());
    }
    all
}

/// Scripts take a restart as a sign that there is a checkpoint, so an attempt that its host could not
/// start does not count. Preemptions have a counter, since only the latest are listed.
fn restarts(job: &Job) -> u32 {
    let causes = job.earlier_attempts.iter().map(|earlier| earlier.end_cause);
    let others = causes.filter(|cause| !matches!(cause, EndCause::HostFault | EndCause::Preempted));
    others.count() as u32 + job.preemptions
}

/// Settles the variables that depend on how the script worded its request. `env` holds both the job's
/// own variables and those of [`variables`].
pub fn reconcile(env: &mut BTreeMap<String, String>) {
    if env.contains_key("SLURM_CPUS_PER_GPU") {
        env.remove("SLURM_CPUS_PER_TASK");
    }
    if env.contains_key("SLURM_MEM_PER_CPU") || env.contains_key("SLURM_MEM_PER_GPU") {
        env.remove("SLURM_MEM_PER_NODE");
    }
    // Where a script says nothing about tasks, Slurm counts one for each core.
    let is_one_task = env.contains_key("SLURM_NTASKS") || env.contains_key("SLURM_CPUS_PER_TASK");
    let tasks = env.get("SLURM_CPUS_ON_NODE").filter(|_| !is_one_task).cloned();
    env.entry("SLURM_TASKS_PER_NODE".into()).or_insert(tasks.unwrap_or("1".into()));
    env.entry("SLURM_JOB_PARTITION".into()).or_insert("accelbus".into());
}
