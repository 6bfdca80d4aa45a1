//! The commands for jobs' results and uploads.

use crate::{
    broker::Target,
    commands::{download, results, upload},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Download a job's results, or list them
    #[command(after_help = include_str!("../help/download.txt"))]
    Download(download::Args),
    /// List the jobs that have results, with sizes and locations
    #[command(after_help = "Example: accelbus results --host gpu-2")]
    Results(results::ListArgs),
    /// Delete the results of completed jobs
    #[command(after_help = "Example: accelbus clean 7-106")]
    Clean(results::CleanArgs),
    /// Upload a folder, for a program that submits jobs
    #[command(after_help = "Example: accelbus upload project")]
    Upload(upload::Args),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Download(args) => download::run(args, &target.connect().await?).await,
            Self::Results(args) => results::list(args, &target.connect().await?).await,
            Self::Clean(args) => results::clean(args, &target.connect().await?).await,
            Self::Upload(args) => upload::run(args, &target.connect().await?).await,
        }?;
        Ok(DONE)
    }
}
