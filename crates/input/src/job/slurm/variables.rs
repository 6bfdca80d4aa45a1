//! The `SLURM_*` variables that repeat what a script asked for.
//!
//! Slurm sets each of them only if the script has the matching option, and programs act on their mere
//! presence. Those that describe what the job was given come from the tracker and the keeper.

use std::collections::BTreeMap;

use accelbus_protocol::{
    gpu::shorthand,
    slurm::{spread, write_counts},
};

use crate::job::{Cores, Memory, Spec};

/// The options whose value a job can read back, with the variable that holds it.
const REPEATED: [(&str, &str); 9] = [
    ("distribution", "SLURM_DISTRIBUTION"),
    ("gpu-bind", "SLURM_GPU_BIND"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
    ("dependency", "SLURM_JOB_DEPENDENCY"),
    ("partition", "SLURM_JOB_PARTITION"),
    ("account", "SLURM_JOB_ACCOUNT"),
];

/// What a script has asked for in Slurm's own terms.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requested {
    /// The values of the options that a job can read back, by the name of their variable.
    pub variables: BTreeMap<&'static str, String>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub names_cores_per_task: bool,
    /// Its cards as `--gpu` takes them. If the job has others, a flag has replaced these.
    pub gpu: Option<String>,
}

impl Requested {
    /// `None` if the script says nothing about tasks. The first node has the most.
    pub(super) fn tasks_by_node(&self, nodes: u32) -> Option<Vec<u32>> {
        Some(spread(
            self.tasks.or(self.tasks_per_node.map(|each| each.saturating_mul(nodes)))?,
            nodes,
        ))
    }
}

/// The variable that repeats the value of an option, if there is one.
pub(super) fn repeating(option: &str) -> Option<&'static str> {
    REPEATED.iter().find(|(name, _)| *name == option).map(|(_, variable)| *variable)
}

/// `spec` has the flags and the job file laid over the script already, so its amounts are final.
pub fn requested_variables(spec: &Spec) -> BTreeMap<String, String> {
    let (requested, nodes) = (&spec.slurm, spec.nodes.unwrap_or(1));
    let tasks = requested.tasks_by_node(nodes);
    let most_tasks = tasks.as_ref().map_or(1, |tasks| tasks[0]);
    let mut variables = requested.variables.clone();
    if requested.gpu != spec.gpu {
        let on_a_node =
            spec.gpu.as_deref().and_then(|gpu| shorthand::parse(gpu).ok()?.gpu_count).unwrap_or(1);
        let counts = [
            ("SLURM_GPUS", on_a_node * nodes),
            ("SLURM_GPUS_PER_NODE", on_a_node),
            ("SLURM_GPUS_PER_TASK", on_a_node / most_tasks),
        ];
        for (name, count) in counts {
            variables.entry(name).and_modify(|value| *value = count.to_string());
        }
    }
    if let Some(tasks) = tasks {
        let all = tasks.iter().sum::<u32>().to_string();
        variables.extend(["SLURM_NTASKS", "SLURM_NPROCS"].map(|name| (name, all.clone())));
        variables.insert("SLURM_TASKS_PER_NODE", write_counts(&tasks));
        // Slurm leaves this one out after a bare `--ntasks=1`. PyTorch Lightning then trains one rank on a part of
        // the data and succeeds. With the variable, it reports the mismatch.
        variables.insert(
            "SLURM_NTASKS_PER_NODE",
            requested.tasks_per_node.unwrap_or(most_tasks).to_string(),
        );
    }
    match spec.cpus {
        Some(Cores::InAll(cores)) => {
            let each = (cores.ceil() as u32 / most_tasks).max(1);
            if each > 1 || most_tasks == 1 || requested.names_cores_per_task {
                variables.insert("SLURM_CPUS_PER_TASK", each.to_string());
            }
        }
        Some(Cores::PerCard(cores)) => {
            _ = variables.insert("SLURM_CPUS_PER_GPU", cores.ceil().to_string())
        }
        None => {}
    }
    variables.extend(match spec.memory {
        Some(Memory::PerCore(size)) => Some(("SLURM_MEM_PER_CPU", size.0.to_string())),
        Some(Memory::PerCard(size)) => Some(("SLURM_MEM_PER_GPU", size.0.to_string())),
        Some(Memory::InAll(_)) | None => None,
    });
    if let Some(appends) = spec.append_to_files {
        variables.insert("SLURM_OPEN_MODE", if appends { "a" } else { "t" }.into());
    }
    variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
