//! The `SLURM_*` variables that repeat what a script asked for.
//!
//! Slurm sets each of them only if the script has the matching option, and programs act on their mere
//! presence. Those that describe what the job was given come from the tracker and the keeper.

use std::collections::BTreeMap;

use accelbus_protocol::gpu::shorthand;

use super::values::Cards;
use crate::job::{Cores, Memory, Spec};

/// The options whose value a job can read back, with the variable that holds it.
const REPEATED: [(&str, &str); 8] = [
    ("ntasks", "SLURM_NTASKS"),
    ("ntasks-per-node", "SLURM_NTASKS"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
    ("dependency", "SLURM_JOB_DEPENDENCY"),
    ("partition", "SLURM_JOB_PARTITION"),
    ("account", "SLURM_JOB_ACCOUNT"),
];

/// The variable that repeats the value of an option, if there is one.
pub(super) fn repeating(option: &str) -> Option<&'static str> {
    REPEATED.iter().find(|(name, _)| *name == option).map(|(_, variable)| *variable)
}

/// `spec` has the flags and the job file laid over the script already, so its amounts are final.
pub fn requested_variables(spec: &Spec) -> BTreeMap<String, String> {
    let mut variables = spec.slurm_variables.clone();
    for (name, value) in &mut variables {
        let is_overridden = || Cards::read(value).ok().map(|cards| cards.shorthand()) != spec.gpu;
        if name.starts_with("SLURM_GPUS") && is_overridden() {
            let count = spec.gpu.as_deref().and_then(|gpu| shorthand::parse(gpu).ok()?.gpu_count);
            *value = count.unwrap_or(1).to_string();
        }
    }
    if variables.contains_key("SLURM_NTASKS") {
        // Slurm leaves out the last one after a bare `--ntasks=1`. PyTorch Lightning then trains one
        // rank on a part of the data and succeeds. With the variable, it reports the mismatch.
        for name in ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"] {
            variables.insert(name, "1".into());
        }
    }
    variables.extend(spec.cpus.map(|cores| match cores {
        Cores::InAll(cores) => ("SLURM_CPUS_PER_TASK", cores.ceil().max(1.0).to_string()),
        Cores::PerCard(cores) => ("SLURM_CPUS_PER_GPU", cores.ceil().to_string()),
    }));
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
