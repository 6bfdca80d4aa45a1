//! The variables that Slurm 22.05 gives a script, for a range of `#SBATCH` headers.
//!
//! `variables` holds Accelbus to this table, and `real_tools` holds the table to a real Slurm.

use std::collections::BTreeMap;

use crate::lab::Lab;

/// Names lack their `SLURM_` prefix. A `*` stands for a value that depends on the job or the machine,
/// and `cards` for the job's `CUDA_VISIBLE_DEVICES`.
pub type Variables = BTreeMap<String, String>;

const ALWAYS: &str = "CLUSTER_NAME=accelbus CONF=* CPUS_ON_NODE=1 GTIDS=0 JOBID=* \
    JOB_CPUS_PER_NODE=1 JOB_GID=* JOB_ID=* JOB_NAME=fit JOB_NODELIST=* JOB_NUM_NODES=1 \
    JOB_PARTITION=accelbus JOB_UID=* JOB_USER=* LOCALID=0 NNODES=1 NODEID=0 NODELIST=* \
    NODE_ALIASES=(null) PRIO_PROCESS=0 PROCID=0 SUBMIT_DIR=* SUBMIT_HOST=* TASKS_PER_NODE=1 \
    TOPOLOGY_ADDR=gpu-1 TOPOLOGY_ADDR_PATTERN=node SLURMD_NODENAME=gpu-1 ENVIRONMENT=BATCH TMPDIR=/tmp";
const ONE_TASK: &str = "NTASKS=1 NPROCS=1";
const TWO_CARDS: &str = "GPUS_ON_NODE=2 JOB_GPUS=cards";
const TWO_CORES: &str = "CPUS_ON_NODE=2 JOB_CPUS_PER_NODE=2";
/// What the task of a plain `srun` gets on top of its script's variables.
const IN_A_STEP: &str = "NTASKS=1 NPROCS=1 TASKS_PER_NODE=1 TASK_PID=* STEP_NODELIST=* \
    STEP_NUM_NODES=1 STEP_NUM_TASKS=1 STEP_TASKS_PER_NODE=1 STEP_ID=0 STEPID=0";

/// Each header, with what it adds to [`ALWAYS`] or changes in it.
pub const HEADERS: &[(&str, &[&str])] = &[
    ("--time=5", &[]),
    ("--nodes=1 --nodelist=gpu-1 --no-requeue", &[]),
    ("--ntasks=1", &[ONE_TASK]),
    ("--ntasks-per-node=1", &[ONE_TASK, "NTASKS_PER_NODE=1"]),
    ("-N 1 -n 1 --ntasks-per-node=1", &[ONE_TASK, "NTASKS_PER_NODE=1"]),
    ("-c 2", &[TWO_CORES, "CPUS_PER_TASK=2"]),
    ("-c 2 -n 1", &[TWO_CORES, ONE_TASK, "CPUS_PER_TASK=2"]),
    ("--gres=gpu:0", &[]),
    ("--gres=gpu:2", &[TWO_CARDS]),
    ("--gres=gpu:a100:2 -c 2", &[TWO_CARDS, TWO_CORES, "CPUS_PER_TASK=2"]),
    ("--gpus=2", &[TWO_CARDS, "GPUS=2"]),
    ("--gpus=a100:2", &[TWO_CARDS, "GPUS=a100:2"]),
    ("--gpus-per-node=a100:2", &[TWO_CARDS, "GPUS_PER_NODE=a100:2"]),
    ("--gpus-per-task=2 -n 1", &[TWO_CARDS, ONE_TASK, "GPUS_PER_TASK=2"]),
    ("--gres=gpu:2 --cpus-per-gpu=1", &[TWO_CARDS, TWO_CORES, "CPUS_PER_GPU=1 TASKS_PER_NODE=2"]),
    ("--gres=gpu:2 --cpus-per-gpu=1 -n 1", &[TWO_CARDS, TWO_CORES, ONE_TASK, "CPUS_PER_GPU=1"]),
    ("--mem=0", &[]),
    ("--mem=1G", &["MEM_PER_NODE=1024"]),
    ("--mem-per-cpu=300 -c 2", &[TWO_CORES, "CPUS_PER_TASK=2 MEM_PER_CPU=300"]),
    ("--mem-per-gpu=300 --gres=gpu:2", &[TWO_CARDS, "MEM_PER_GPU=300"]),
    ("--open-mode=append", &["OPEN_MODE=a"]),
    ("--open-mode=truncate", &["OPEN_MODE=t"]),
    ("--dependency=afterany:2", &["JOB_DEPENDENCY=afterany:2"]),
    ("--partition=short --account=vision", &["JOB_PARTITION=short JOB_ACCOUNT=vision"]),
    ("--export=NONE", &[]),
    (
        "--array=3",
        &[
            "ARRAY_JOB_ID=* ARRAY_TASK_ID=3 ARRAY_TASK_COUNT=1",
            "ARRAY_TASK_MIN=3 ARRAY_TASK_MAX=3 ARRAY_TASK_STEP=1",
        ],
    ),
    (
        "--array=1-9:4",
        &[
            "ARRAY_JOB_ID=* ARRAY_TASK_ID=9 ARRAY_TASK_COUNT=3",
            "ARRAY_TASK_MIN=1 ARRAY_TASK_MAX=9 ARRAY_TASK_STEP=4",
        ],
    ),
];

pub fn parse(text: &str) -> Variables {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// Writes one script for each header, and returns their names. Each saves its own variables, and those
/// of each task of an `srun`. Of an array, only the last job does.
pub fn write_scripts(lab: &Lab) -> Vec<String> {
    let write = |(row, (header, _)): (usize, &(&str, _))| {
        let script = format!(
            "#!/bin/bash\n#SBATCH -J fit {header}\n\
             [ \"$SLURM_ARRAY_TASK_ID\" = \"$SLURM_ARRAY_TASK_MAX\" ] || exit 0\n\
             env >{row}.batch\nsrun /usr/bin/env >{row}.step\n"
        );
        let name = format!("{row:02}.sbatch");
        lab.write(&name, script);
        name
    };
    HEADERS.iter().enumerate().map(write).collect()
}

/// The expected variables of a row's script, and of its `srun` task.
pub fn expected(row: usize) -> [Variables; 2] {
    let batch = parse(&format!("{ALWAYS} {}", HEADERS[row].1.join(" ")));
    let mut step = batch.clone();
    step.extend(parse(IN_A_STEP));
    step.extend(batch.get("JOB_GPUS").map(|cards| ("STEP_GPUS".into(), cards.clone())));
    [batch, step]
}

/// The variables that a row's script and its `srun` task saved, in the form of [`expected`].
pub fn saved(lab: &Lab, row: usize) -> [Variables; 2] {
    let [_, all_expected] = expected(row);
    ["batch", "step"].map(|kind| {
        let lines = lab.lines(&format!("{row}.{kind}"));
        let pairs: Vec<_> = lines.iter().filter_map(|line| line.split_once('=')).collect();
        let tasks = pairs.iter().filter(|(name, _)| *name == "SLURM_PROCID").count();
        assert_eq!(tasks, 1, "the {kind} of {} did not run exactly once", HEADERS[row].0);
        let mut variables = Variables::new();
        for &(full_name, value) in &pairs {
            let name = match full_name {
                "SLURM_TMPDIR" | "SLURMD_NODENAME" | "ENVIRONMENT" | "TMPDIR" => Some(full_name),
                _ => full_name.strip_prefix("SLURM_"),
            };
            let Some(name) = name else { continue };
            let value = match all_expected.get(name).map(String::as_str) {
                Some("*") if !value.is_empty() => "*",
                Some("cards") if pairs.contains(&("CUDA_VISIBLE_DEVICES", value)) => "cards",
                _ => value,
            };
            variables.insert(name.into(), value.into());
        }
        variables
    })
}
