//! What a keeper and the Slurm commands inside its job agree on.

use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{HostName, array::Membership, job::JobId};

/// The commands that this binary acts as, when it is called by one of their names.
pub const COMMANDS: [&str; 9] =
    ["sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr"];
/// The partition of a job that names none.
pub const DEFAULT_PARTITION: &str = "accelbus";

/// Holds the path of a job's Slurm folder, which has the files below.
pub const FOLDER_VARIABLE: &str = "ACCELBUS_SLURM_FOLDER";
/// Holds the `BASH_ENV` that the job was submitted with, since the job is given another.
pub const OWN_BASH_ENV_VARIABLE: &str = "ACCELBUS_BASH_ENV";
/// Through this, bash imports the function that finds the commands after PATH has been reset.
pub const FALLBACK_VARIABLE: &str = "BASH_FUNC_command_not_found_handle%%";
/// The folder of the commands. Its name must not end in `bin`, where the job's bash ignores programs of these names.
pub const BIN: &str = "commands";
/// An [`Allocation`], as JSON.
pub const ALLOCATION_FILE: &str = "allocation.json";
/// Here `srun` adds a line for each command that it could not run. The job then fails.
pub const REFUSALS_FILE: &str = "refusals";
/// The keeper puts a byte in here before it sends TERM to all processes of the job.
pub const STOPPING_FILE: &str = "stopping";
/// In that folder. It holds the name of the signal with which the keeper has warned the job of its time limit.
pub const WARNING_FILE: &str = "warning";

/// The variables that repeat what a script has asked for. They hold no secret, so they stay on record for a rerun.
pub const REQUESTED_VARIABLES: [&str; 19] = [
    "SLURM_CPUS_PER_GPU",
    "SLURM_CPUS_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_DEPENDENCY",
    "SLURM_JOB_PARTITION",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_OPEN_MODE",
    "SLURM_SUBMIT_DIR",
    "SLURM_TASKS_PER_NODE",
];

/// Lets `mpirun -np 4` work within one task. On several nodes, Open MPI 5 would then put all ranks on the first.
/// The two versions name the setting differently.
pub const OPEN_MPI_ON_ONE_NODE: [(&str, &str); 2] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];
/// No task can reach another through MPI, since `srun` has no PMI server. Without one, each would take itself for the
/// only rank, do all of the work, and succeed. With these, `MPI_Init` fails, and Open MPI 5 prints the advice.
pub const MPI_GUARDS: [(&str, &str); 2] = [("OMPI_MCA_pml", MPI_ADVICE), ("PMI_PORT", MPI_ADVICE)];
const MPI_ADVICE: &str = "start-MPI-programs-with-mpirun-in-place-of-srun";

/// What a job has. Scripts remove and change their `SLURM_*` variables, so `srun` does not learn it from those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub job: JobId,
    pub array: Option<Membership>,
    pub name: String,
    pub user: String,
    /// By rank.
    pub nodes: Vec<AllocatedNode>,
    /// The rank of the node whose file this is.
    pub rank: u32,
    /// On each node.
    pub cores: u32,
    /// On each node.
    pub gpus: u32,
    /// This node's copy of the upload, if the job has one.
    pub upload: Option<PathBuf>,
    /// This node's scratch folder.
    pub scratch: String,
}

/// One node of an [`Allocation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocatedNode {
    /// As `SLURM_JOB_NODELIST` has it. Programs connect to it, so it is an address or a name that resolves.
    pub address: String,
    pub host: HostName,
}

/// How many of `tasks` each of `nodes` gets. The first nodes get one more.
pub fn spread(tasks: u32, nodes: u32) -> Vec<u32> {
    (0..nodes).map(|rank| tasks / nodes + u32::from(rank < tasks % nodes)).collect()
}

/// A number for each node, as Slurm writes them: `3,2(x4)`.
pub fn write_counts(counts: &[u32]) -> String {
    let run =
        |(times, count)| if times == 1 { format!("{count}") } else { format!("{count}(x{times})") };
    counts.iter().dedup_with_count().map(run).join(",")
}

/// The opposite of [`write_counts`].
pub fn read_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for run in text.split(',') {
        let (count, times) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        counts.extend(std::iter::repeat_n(
            count.parse::<u32>().ok()?,
            times.parse::<u8>().ok()?.into(),
        ));
    }
    Some(counts)
}
