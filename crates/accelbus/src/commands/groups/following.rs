//! The commands that show, wait for and change jobs.

use crate::{
    broker::Target,
    commands::{cancel, jobs, logs, progress, property, requeue, show, update, wait, why},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the queued and running jobs
    #[command(
        after_help = "An array is one line, but with --json each of its jobs is listed.\n\nExample: accelbus jobs --array 3 --outcome failed"
    )]
    Jobs(jobs::Args),
    /// Show one job in detail
    #[command(after_help = include_str!("../help/show.txt"))]
    #[command(alias = "status")]
    Show(show::Args),
    /// Explain why a job waits or has failed
    #[command(after_help = include_str!("../help/why.txt"))]
    Why(why::Args),
    /// Print a job's standard output and error
    #[command(after_help = include_str!("../help/logs.txt"))]
    Logs(logs::Args),
    /// Wait for jobs to complete, and fail if any of them did
    #[command(after_help = "Example: accelbus wait 7-12 --timeout 1h")]
    Wait(wait::Args),
    /// Change the time limit or priority of jobs, or hold them
    #[command(after_help = "Example: accelbus update 7 --time-limit +2h")]
    Update(update::Args),
    /// Stop jobs, or take them out of the queue
    #[command(after_help = "Example: accelbus cancel last")]
    Cancel(cancel::Args),
    /// Stop running jobs and queue them again, with their results
    #[command(after_help = "Example: accelbus requeue 7")]
    Requeue(requeue::RequeueArgs),
    /// Send a signal to running jobs
    #[command(after_help = "Example: accelbus signal 7 USR1")]
    Signal(requeue::SignalArgs),
    /// Report progress, from inside a job
    #[command(after_help = include_str!("../help/progress.txt"))]
    Progress(progress::Args),
    /// Set, read and wait for named values on a job
    #[command(subcommand, after_help = include_str!("../help/property.txt"))]
    Property(property::Command),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Jobs(args) => jobs::run(args, &target.connect_even_inside().await?).await,
            Self::Show(args) => show::run(args, &target.connect_even_inside().await?).await,
            Self::Why(args) => why::run(args, &target.connect().await?).await,
            Self::Logs(args) => logs::run(args, &target.connect_even_inside().await?).await,
            Self::Wait(args) => return wait::run(args, &target.connect_even_inside().await?).await,
            Self::Update(args) => update::run(args, &target.connect_even_inside().await?).await,
            Self::Cancel(args) => cancel::run(args, &target.connect_even_inside().await?).await,
            Self::Requeue(args) => {
                requeue::requeue(args, &target.connect_even_inside().await?).await
            }
            Self::Signal(args) => requeue::signal(args, &target.connect_even_inside().await?).await,
            Self::Progress(args) => progress::run(args, target).await,
            Self::Property(command) => {
                property::run(command, &target.connect_even_inside().await?).await
            }
        }?;
        Ok(DONE)
    }
}
