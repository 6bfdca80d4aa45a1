//! What one task is to be, and how a process becomes that.
//!
//! Every task begins as `srun` with a hidden argument, on its own node, and reads its plan from the start of its
//! standard input. Only there is it known which cards and which folders that node has.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::process::CommandExt},
    path::PathBuf,
    process::Command,
};

use accelbus_input::job::slurm::{Binding, Step};
use accelbus_protocol::{
    Error,
    gpu::VISIBILITY_VARIABLES,
    job::NODE_VARIABLES_VARIABLE,
    slurm::{Allocation, BIN, MPI_GUARDS, write_counts},
};
use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    JobFolder,
    claim::{Claim, Share},
};

/// The first argument that makes `srun` a task.
pub const TASK_ARGUMENT: &str = "--accelbus-task";

/// With `--export=NONE`, a task still has the variables that its job has been given in order to work: these, those
/// that have these prefixes, and those that choose its cards and its network.
const KEPT_NAMES: [&str; 8] = [
    "PATH",
    "HOME",
    "USER",
    "TMPDIR",
    "BASH_ENV",
    "MASTER_PORT",
    "PYTHONUNBUFFERED",
    "TF_FORCE_GPU_ALLOW_GROWTH",
];
const KEPT_PREFIXES: [&str; 7] =
    ["SLURM", "ACCELBUS_", "CUDA_", "PET_", "XLA_", "OMPI_MCA_", "PRTE_MCA_"];

/// One task of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// From 0, within the step.
    pub task: u32,
    /// That of its node.
    pub rank: u32,
    command: Vec<String>,
    /// If it is relative, it is inside the node's copy of the upload.
    folder: PathBuf,
    /// On top of the variables that the process starts with. `None` removes one.
    pub env: BTreeMap<String, Option<String>>,
    /// The positions of its cards among those of the job on its node. With `None`, it has all.
    cards: Option<Vec<u32>>,
    /// The job's scratch folder on the node of `srun`.
    callers_scratch: String,
}

pub fn for_each_task(
    step: &Step,
    command: &[String],
    claim: &Claim,
    binding: &Binding,
    job: &Allocation,
) -> Result<Vec<Plan>, Error> {
    let here = std::env::current_dir()
        .map_err(|error| Error::invalid(format!("cannot tell the current folder: {error}")))?;
    let folder = here.join(step.chdir.as_deref().unwrap_or_default());
    let in_upload = job.upload.as_ref().and_then(|upload| folder.strip_prefix(upload).ok());
    let folder = in_upload.map_or(folder.clone(), Into::into);

    let mut env = of_the_step(step, claim, job);
    // Each task's node, and its number on that node.
    let on_node = |(node, share): (usize, &Share)| (0..share.tasks).map(move |local| (node, local));
    let mut places = claim.shares.iter().enumerate().flat_map(on_node).collect_vec();
    if step.is_cyclic {
        places.sort_by_key(|&(node, local)| (local, node));
    }
    let tasks_by_node = places.iter().map(|(node, _)| *node).zip(0_u32..).into_group_map();
    let mut plans = Vec::new();
    for (task, &(node, local)) in (0..).zip(&places) {
        let share = &claim.shares[node];
        set(&mut env, &["SLURM_NODEID"], node);
        set(&mut env, &["SLURM_GTIDS"], tasks_by_node[&node].iter().join(","));
        set(&mut env, &["SLURM_PROCID"], task);
        set(&mut env, &["SLURM_LOCALID"], local);
        plans.push(Plan {
            task,
            rank: share.rank,
            command: command.into(),
            folder: folder.clone(),
            env: env.clone(),
            cards: cards_of_task(local, binding, share, job.gpus),
            callers_scratch: job.scratch.clone(),
        });
    }
    Ok(plans)
}

/// As [`Plan::cards`] has them. `local` is the task's number on its node, where the job has `gpus`.
fn cards_of_task(local: u32, binding: &Binding, share: &Share, gpus: u32) -> Option<Vec<u32>> {
    let (first, count) = match binding {
        Binding::All => return share.cards.clone(),
        Binding::CardsPerTask(each) => (local.saturating_mul(*each), *each),
        Binding::TasksPerCard(each) => (local / each, 1),
        Binding::Listed(positions) => (positions[local as usize % positions.len()], 1),
    };
    let cards = share.cards.clone().unwrap_or_else(|| (0..gpus).collect());
    let round = cards.iter().copied().cycle().skip(first as usize % cards.len().max(1));
    Some(round.take(cards.len().min(count as usize)).collect())
}

/// The variables that are the same for all tasks.
fn of_the_step(step: &Step, claim: &Claim, job: &Allocation) -> BTreeMap<String, Option<String>> {
    let of_this_node = std::env::var(NODE_VARIABLES_VARIABLE).unwrap_or_default();
    let is_kept = |name: &String| {
        of_this_node.split(',').any(|kept| kept == name)
            || KEPT_NAMES.iter().chain(&VISIBILITY_VARIABLES).any(|kept| kept == name)
            || KEPT_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let removed = inherited.filter(|name| step.has_clean_env && !is_kept(name));
    let mut env: BTreeMap<_, _> = removed.map(|name| (name, None)).collect();
    env.extend(step.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
    let counts: Vec<_> = claim.shares.iter().map(|share| share.tasks).collect();
    let tasks: u32 = counts.iter().sum();
    let nodes = claim.shares.iter().map(|share| &job.nodes[share.rank as usize].address).join(",");
    set(&mut env, &["SLURM_STEP_ID", "SLURM_STEPID"], claim.number);
    set(&mut env, &["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"], tasks);
    set(&mut env, &["SLURM_NNODES", "SLURM_STEP_NUM_NODES"], counts.len());
    set(&mut env, &["SLURM_NODELIST", "SLURM_STEP_NODELIST"], nodes);
    set(&mut env, &["SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"], write_counts(&counts));
    // Slurm's own srun may leave this out. PyTorch Lightning then trains one rank on a part of the data and
    // succeeds. With the variable, it reports the mismatch.
    set(&mut env, &["SLURM_NTASKS_PER_NODE"], counts.iter().max().unwrap_or(&1));
    if let Some(cores) = step.cores_per_task {
        set(&mut env, &["SLURM_CPUS_PER_TASK"], cores);
    }
    if tasks > 1 && !step.is_without_mpi {
        env.extend(MPI_GUARDS.map(|(name, value)| (name.into(), Some(value.into()))));
    }
    // Every job is given a free port, and submitit's helper for PyTorch refuses to replace one.
    if std::env::var_os("SUBMITIT_EXECUTOR").is_some() {
        env.insert("MASTER_PORT".into(), None);
    }
    env
}

fn set(env: &mut BTreeMap<String, Option<String>>, names: &[&str], value: impl ToString) {
    env.extend(names.iter().map(|&name| (name.into(), Some(value.to_string()))));
}

/// Turns this process into the task whose plan is on its standard input. It returns only on a failure, with a status.
pub fn become_task(job: &JobFolder) -> Result<u8, Error> {
    // An `srun` that is killed takes its tasks with it.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let read = || {
        // It is unbuffered, since the rest of the input is the task's.
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let mut json = Vec::new();
        input.take(u32::from_be_bytes(length).into()).read_to_end(&mut json)?;
        io::Result::Ok(serde_json::from_slice::<Plan>(&json)?)
    };
    Ok(read()
        .map_err(|error| Error::internal(format!("cannot read the task's plan: {error}")))?
        .carry_out(job))
}

impl Plan {
    /// As [`become_task`] reads it.
    pub fn to_bytes(&self) -> Result<Bytes, Error> {
        let json = serde_json::to_vec(self)
            .map_err(|error| Error::invalid(format!("cannot describe the task: {error}")))?;
        Ok([&(json.len() as u32).to_be_bytes()[..], &json].concat().into())
    }

    /// Replaces this process with the task. It returns only on a failure, with the status that Slurm gives for that.
    pub fn carry_out(mut self, job: &JobFolder) -> u8 {
        self.move_to(&job.allocation.scratch);
        let folder = job.allocation.upload.clone().unwrap_or_default().join(&self.folder);
        let node = &job.allocation.nodes[job.allocation.rank as usize].host;
        // Slurm would go on in /tmp, and what the task wrote there would be lost.
        if let Err(error) = std::env::set_current_dir(&folder) {
            eprintln!("srun: error: cannot enter {} on {node}: {error}", folder.display());
            return 1;
        }
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env("PWD", folder.components().as_path())
            .env("SLURM_TASK_PID", std::process::id().to_string());
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(Some(path)) = self.env.get("PATH") {
            command.env("PATH", format!("{}:{path}", job.path.join(BIN).display()));
        }
        self.narrow_cards(&mut command, job.allocation.gpus);
        let error = command.exec();
        eprintln!("srun: error: cannot run {} on {node}: {error}", self.command[0]);
        error.raw_os_error().map_or(1, |code| code as u8)
    }

    /// Under Slurm, `SLURM_TMPDIR` is one path on all nodes. Here each node has its own, so whatever names the
    /// caller's is made to name `own_scratch`.
    fn move_to(&mut self, own_scratch: &str) {
        let moved = |text: &str| text.replace(&self.callers_scratch, own_scratch);
        for (name, value) in std::env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                && value.contains(&self.callers_scratch)
            {
                self.env.entry(name.into()).or_insert(Some(value.into()));
            }
        }
        for text in self.command.iter_mut().chain(self.env.values_mut().flatten()) {
            *text = moved(text);
        }
        if let Ok(inside) = self.folder.strip_prefix(&self.callers_scratch) {
            self.folder = PathBuf::from(own_scratch).join(inside);
        }
    }

    /// Keeps only the task's own cards in each variable that lists the job's `gpus`.
    fn narrow_cards(&self, command: &mut Command, gpus: u32) {
        let all = (0..gpus).collect_vec();
        let own = self.cards.as_ref().unwrap_or(&all);
        let narrowed = |name| {
            let list = std::env::var(name).ok().filter(|list| !list.is_empty())?;
            let cards = list.split(',').collect_vec();
            (cards.len() == all.len()).then(|| own.iter().map(|&at| cards[at as usize]).join(","))
        };
        command.envs(
            narrowed("SLURM_JOB_GPUS")
                .filter(|list| !list.is_empty())
                .map(|list| ("SLURM_STEP_GPUS", list)),
        );
        if self.cards.is_none() || gpus == 0 {
            return;
        }
        // HIP counts within ROCr's list, which therefore stays as it is.
        command.envs(narrowed("HIP_VISIBLE_DEVICES").map(|list| ("HIP_VISIBLE_DEVICES", list)));
        command.envs(narrowed("ACCELBUS_GPU_INDICES").map(|list| ("ACCELBUS_GPU_INDICES", list)));
        command.env(
            "CUDA_VISIBLE_DEVICES",
            narrowed("CUDA_VISIBLE_DEVICES").unwrap_or_else(|| own.iter().join(",")),
        );
        command.envs(
            ["SLURM_GPUS_ON_NODE", "ACCELBUS_GPU_COUNT"].map(|name| (name, own.len().to_string())),
        );
    }
}
