//! The commands that show the cards and their use.

use crate::{
    broker::Target,
    commands::{gpus, inventory, usage, web},
    exit::{DONE, Status},
    print::Format,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the cards, and who is using them
    #[command(after_help = include_str!("../help/gpus.txt"))]
    Gpus(gpus::Args),
    /// List the hosts, and what is in use on each
    #[command(after_help = "Example: accelbus hosts")]
    Hosts(Format),
    /// Sum up GPU-hours by day, project, user and model
    #[command(after_help = include_str!("../help/usage.txt"))]
    Usage(usage::Args),
    /// Print a link that signs you in to the dashboard
    #[command(after_help = include_str!("../help/web.txt"))]
    Web(Format),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Gpus(args) => gpus::run(args, &target.connect().await?).await,
            Self::Hosts(format) => inventory::hosts::run(format, &target.connect().await?).await,
            Self::Usage(args) => usage::run(args, &target.connect().await?).await,
            Self::Web(format) => web::run(format, &target.connect().await?).await,
        }?;
        Ok(DONE)
    }
}
