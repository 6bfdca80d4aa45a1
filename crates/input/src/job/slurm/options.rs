//! The options of sbatch, salloc and srun, and what becomes of each.
//!
//! One that cannot be honoured is ignored with a warning if the job computes the same without it,
//! and is refused otherwise.

use Treatment::{ForStep, Honoured, Ignored, Refused};

use super::getopt::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Honoured,
    /// It says how `srun` runs its tasks, and asks nothing of the job.
    ForStep,
    /// With the cause, or the way out.
    Ignored(&'static str),
    Refused(&'static str),
}

pub const SBATCH: Table<Treatment> = Table { rows: &[OF_A_JOB], aliases: ALIASES };
pub const SALLOC: Table<Treatment> = Table { rows: &[OF_SALLOC, OF_A_JOB], aliases: ALIASES };
pub const SRUN: Table<Treatment> =
    Table { rows: &[OF_SRUN, OF_SALLOC, OF_A_JOB], aliases: ALIASES };

const OF_A_JOB: &[(Treatment, &str)] = &[
    (
        Honoured,
        "job-name/J= gres= gpus/G= gpus-per-node= gpus-per-task= cpus-per-task/c= cpus-per-gpu= \
         mem= mem-per-cpu= mem-per-gpu= time/t= array/a= dependency/d= chdir/D= open-mode= output/o= error/e= \
         nodelist/w= exclude/x= export= nodes/N= ntasks/n= ntasks-per-node= ntasks-per-gpu= input/i= \
         no-requeue requeue signal= begin/b= hold/H partition/p= constraint/C= mincpus= tres-per-task= \
         wait/W parsable quiet/Q wrap= gpu-bind= tres-bind= distribution/m=",
    ),
    (
        Ignored("there is one cluster, and bookings apply by themselves"),
        "clusters/M= cluster-constraint= reservation=",
    ),
    (Ignored("ask for a kind of card or host with --constraint"), "prefer= batch="),
    (Ignored("a job belongs to your credential's project"), "account/A= wckey= mcs-label="),
    (Ignored("the queue goes by --priority"), "qos/q= nice priority="),
    (Ignored("no mail is sent; use `accelbus wait` or `accelbus events`"), "mail-type= mail-user="),
    (
        Ignored("a job has the cards and cores that it asks for to itself, and no others"),
        "exclusive",
    ),
    (Ignored("a job whose dependency fails is always skipped"), "kill-on-invalid-dep="),
    (Ignored("a job starts with the submitter's variables"), "get-user-env"),
    (Ignored("disk space is not reserved"), "tmp="),
    (
        Ignored("jobs are not bound to cores or sockets"),
        "hint= threads-per-core= cores-per-socket= sockets-per-node= \
         ntasks-per-core= ntasks-per-socket= extra-node-info/B= mem-bind= \
         gres-flags= core-spec/S= thread-spec=",
    ),
    (
        Ignored("Accelbus has nothing like it"),
        "comment= extra= licenses/L= time-min= oversubscribe/s share overcommit/O \
         contiguous switches= spread-job use-min-nodes wait-all-nodes= no-kill/k network= cpu-freq= \
         gpu-freq= power= profile= acctg-freq= propagate reboot delay-boot= oom-kill-step \
         ignore-pbs verbose/v",
    ),
    (Refused("write it as --gres=gpu:N"), "gpus-per-socket="),
    (Refused("the job might run too late; use --queue-timeout"), "deadline="),
    (Refused("name the hosts that it may use with --nodelist"), "nodefile/F="),
    (Refused("the job would run; use `accelbus submit --dry-run`"), "test-only"),
    (Refused("use --env-file"), "export-file="),
    (
        Refused("use --image and --mount"),
        "container= container-id= container-image= container-mounts=",
    ),
    (Refused("a job runs as the account of its user"), "uid= gid="),
    (Refused("no files are staged; use --upload"), "bb= bbf="),
];

const OF_SALLOC: &[(Treatment, &str)] = &[
    (Honoured, "immediate/I"),
    (Ignored("Accelbus has nothing like it"), "x11 bell no-bell"),
    (Refused("use `accelbus hold`"), "no-shell"),
    (Refused("only sbatch has it"), "array/a= wrap= wait parsable"),
];

const OF_SRUN: &[(Treatment, &str)] = &[
    (
        ForStep,
        "output/o= error/e= input/i= open-mode= chdir/D= label/l unbuffered/u kill-on-bad-exit/K wait/W= \
         overlap overcommit/O exact exclusive whole relative/r= mpi= pty jobid= \
         cpu-bind= accel-bind= preserve-env/E disable-status/X quit-on-interrupt verbose/v slurmd-debug= \
         resv-ports msg-timeout= threads/T=",
    ),
    (Refused("start each program with an srun of its own"), "multi-prog het-group="),
    (Refused("call it from the task"), "prolog= epilog= task-prolog= task-epilog="),
    (Refused("no files are staged; use --upload"), "bcast"),
];

/// Older names that scripts still have.
const ALIASES: &[(&str, &str)] = &[
    ("workdir", "chdir"),
    ("tasks", "ntasks"),
    ("tasks-per-node", "ntasks-per-node"),
    ("cluster", "clusters"),
];

/// The variables that sbatch takes options from, without their `SBATCH_`, each with its option.
pub const VARIABLES: [(&str, &str); 26] = [
    ("ACCOUNT", "account"),
    ("ARRAY_INX", "array"),
    ("CONSTRAINT", "constraint"),
    ("CPUS_PER_GPU", "cpus-per-gpu"),
    ("ERROR", "error"),
    ("EXCLUSIVE", "exclusive"),
    ("EXPORT", "export"),
    ("GPUS", "gpus"),
    ("GPUS_PER_NODE", "gpus-per-node"),
    ("GPUS_PER_TASK", "gpus-per-task"),
    ("GRES", "gres"),
    ("INPUT", "input"),
    ("JOB_NAME", "job-name"),
    ("MEM_PER_CPU", "mem-per-cpu"),
    ("MEM_PER_GPU", "mem-per-gpu"),
    ("MEM_PER_NODE", "mem"),
    ("NO_REQUEUE", "no-requeue"),
    ("OPEN_MODE", "open-mode"),
    ("OUTPUT", "output"),
    ("PARTITION", "partition"),
    ("QOS", "qos"),
    ("REQUEUE", "requeue"),
    ("RESERVATION", "reservation"),
    ("SIGNAL", "signal"),
    ("TIMELIMIT", "time"),
    ("WAIT", "wait"),
];

/// The variables that `srun` takes options from inside a job, each with its option. Those that count tasks and cards
/// also describe the job, and are read with the job's shape.
pub const STEP_VARIABLES: [(&str, &str); 11] = [
    ("SLURM_DISTRIBUTION", "distribution"),
    ("SLURM_GPU_BIND", "gpu-bind"),
    ("SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"),
    ("SLURM_LABELIO", "label"),
    ("SLURM_MPI_TYPE", "mpi"),
    ("SLURM_OVERCOMMIT", "overcommit"),
    ("SLURM_OVERLAP", "overlap"),
    ("SLURM_UNBUFFEREDIO", "unbuffered"),
    ("SLURM_WAIT", "wait"),
    ("SRUN_CPUS_PER_TASK", "cpus-per-task"),
    ("SRUN_EXPORT_ENV", "export"),
];

/// Whether one option takes the place of the other, if it comes from a source that takes precedence.
pub fn are_alternatives(one: &str, other: &str) -> bool {
    let groups: [&[&str]; 3] = [
        &["mem", "mem-per-cpu", "mem-per-gpu"],
        &["cpus-per-task", "cpus-per-gpu"],
        &["requeue", "no-requeue"],
    ];
    one == other || groups.iter().any(|group| group.contains(&one) && group.contains(&other))
}
