//! The commands that make jobs.

use crate::{
    broker::Target,
    commands::{rerun, run, slurm, submit},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a job, show its output and wait for it to end
    #[command(after_help = include_str!("../help/run.txt"))]
    Run(run::Args),
    /// Queue a job and print its id
    #[command(after_help = include_str!("../help/submit.txt"))]
    Submit(submit::Args),
    /// Submit completed jobs again, with changed flags if you like
    #[command(after_help = include_str!("../help/rerun.txt"))]
    Rerun(rerun::Args),
    /// Install Slurm's commands, such as sbatch and squeue
    #[command(subcommand, after_help = "Example: accelbus slurm install ~/.local/bin")]
    Slurm(slurm::Command),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Run(args) => return run::run(args, target).await,
            Self::Submit(args) => return submit::run(args, target).await,
            Self::Rerun(args) => rerun::run(args, &target.connect().await?).await,
            Self::Slurm(command) => return slurm::run(command, target).await,
        }?;
        Ok(DONE)
    }
}
