//! Keeps the `SLURM_*` variables of a rerun true to its changed resources.

use accelbus_protocol::{Error, api::tracker::SubmitRequest};

/// A Slurm script is told what it has asked for, and `srun` divides the job by that. So those variables must follow a change.
pub fn fit(before: &SubmitRequest, request: &mut SubmitRequest) -> Result<(), Error> {
    let (old, new) = (&before.resources, request.resources.clone().for_job()?);
    let has = |prefix: &str| before.env.keys().any(|name| name.starts_with(prefix));
    let counts_cards =
        ["SLURM_GPUS", "SLURM_CPUS_PER_GPU", "SLURM_MEM_PER_GPU", "SLURM_NTASKS_PER_GPU"];
    for (is_stale, field) in [
        (
            request.nodes.unwrap_or(1) != before.nodes.unwrap_or(1)
                && (has("SLURM_NTASKS") || has("SLURM_GPUS")),
            "nodes",
        ),
        (
            new.gpu_count != old.gpu_count && counts_cards.into_iter().any(has),
            "resources.gpu_count",
        ),
    ] {
        if is_stale {
            return Err(Error::field(
                field,
                "cannot change in a rerun, because the script's task layout depends on it; submit the script again",
            ));
        }
    }
    if new.memory_gb != old.memory_gb {
        request.env.retain(|name, _| !name.starts_with("SLURM_MEM_PER_"));
    }
    if let Some(cores) = new.cpu.filter(|_| new.cpu != old.cpu) {
        request.env.remove("SLURM_CPUS_PER_GPU");
        let tasks =
            before.env.get("SLURM_NTASKS_PER_NODE").and_then(|tasks| tasks.parse::<u32>().ok());
        if let Some(each) = request.env.get_mut("SLURM_CPUS_PER_TASK") {
            *each = (cores.ceil() as u32 / tasks.unwrap_or(1).max(1)).max(1).to_string();
        }
    }
    request.keep_env.retain(|name| request.env.contains_key(name));
    Ok(())
}
