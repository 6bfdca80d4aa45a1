//! `srun` inside a job: one *step*, which runs a command as several *tasks* across the job's nodes.
//!
//! Tasks on this node are children of `srun`, and each task on another node has a session with that node's keeper.
//! All that they print comes back here, so their files are on one host even without a shared file system. The broker
//! has no part in a step.
//!
//! | Module | Its job |
//! |---|---|
//! | `shape` | How many tasks there are, and what each needs |
//! | `claim` | Shares the job's cores and cards out among the steps that run side by side |
//! | `plan` | What one task is to be, and how a process becomes that |
//! | `task` | Runs one task, here or on another node |
//! | `output` | Writes what the tasks print |
//! | `supervise` | Runs all tasks, and passes on signals and input |

mod claim;
mod output;
mod plan;
mod shape;
mod supervise;
mod task;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use accelbus_input::job::slurm::CommandLine;
use accelbus_protocol::{
    Error,
    slurm::{ALLOCATION_FILE, Allocation, FOLDER_VARIABLE, REFUSALS_FILE},
};
pub use plan::{TASK_ARGUMENT, become_task};

/// The Slurm folder of the job that this process belongs to, with what the job has.
pub struct JobFolder {
    path: PathBuf,
    allocation: Allocation,
}

impl JobFolder {
    /// `None` outside a job that was submitted as a Slurm script.
    pub fn find() -> Option<Result<Self, Error>> {
        let path = PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?);
        let read =
            || io::Result::Ok(serde_json::from_slice(&fs::read(path.join(ALLOCATION_FILE))?)?);
        let allocation = read().map_err(|error| {
            Error::not_found(format!("cannot read the job's folder {}: {error}", path.display()))
        });
        Some(allocation.map(|allocation| Self { path, allocation }))
    }

    /// The host of the job's node that has this name or address, as `SLURM_JOB_NODELIST` has them.
    pub fn host_of(&self, name: &str) -> Option<String> {
        Some(
            self.allocation.nodes[shape::rank_of(name, &self.allocation)? as usize]
                .host
                .to_string(),
        )
    }

    /// Runs a step, and gives the highest status of its tasks. If the step cannot be run as it was asked for, the job
    /// fails too, since a script that goes on would otherwise succeed with nothing done.
    pub async fn run_step(&self, words: Vec<String>) -> Result<u8, Error> {
        let status = self.try_step(words).await;
        if let Err(error) = &status {
            let refusals = File::options().append(true).open(self.path.join(REFUSALS_FILE));
            // The caller prints the error in any case.
            let _ = refusals
                .and_then(|mut file| file.write_all(format!("srun failed: {error}\n").as_bytes()));
        }
        status
    }

    async fn try_step(&self, words: Vec<String>) -> Result<u8, Error> {
        let line = CommandLine::of_srun(words).map_err(Error::invalid)?;
        let step = line.step(|name| std::env::var(name).ok()).map_err(Error::invalid)?;
        if line.operands.is_empty() {
            return Err(Error::invalid("No command given to execute"));
        }
        if let Some(other) = step.job.as_ref().filter(|id| **id != self.allocation.job.to_string())
        {
            return Err(Error::invalid(format!(
                "a job can start a step only in itself, and not in job {other}"
            )));
        }
        let shape = shape::Shape::of(&step, &self.allocation, |name| std::env::var(name).ok())?;
        let claim = claim::Claim::wait_for(&shape, self).await.map_err(|error| {
            Error::internal(format!("cannot keep a record of the step: {error}"))
        })?;
        let mut plans =
            plan::for_each_task(&step, &line.operands, &claim, &shape.binding, &self.allocation)?;
        if step.has_terminal {
            return match plans.pop() {
                Some(plan) if plans.is_empty() && plan.rank == self.allocation.rank => {
                    Ok(plan.carry_out(self))
                }
                _ => Err(Error::invalid(
                    "--pty is for one task on this node; reach another with `accelbus exec -t ID --node R`",
                )),
            };
        }
        supervise::run(&step, plans, claim.number, self).await
    }
}
