//! The commands with which admins manage users, projects and hardware.

use crate::{
    broker::Target,
    commands::{inventory, replay},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token with which a person or a host can join
    #[command(subcommand, after_help = include_str!("../help/invite.txt"))]
    Invite(inventory::invite::Command),
    /// Add, list, revoke and remove users
    #[command(
        subcommand,
        after_help = "Example: accelbus user add ann --project vision --out ann.creds"
    )]
    User(inventory::user::Command),
    /// Create and delete projects, and set their quotas
    #[command(subcommand, after_help = "Example: accelbus project update vision --quota 8")]
    Project(inventory::project::Command),
    /// Label, drain and remove hosts, and plan maintenance
    #[command(subcommand, after_help = "Example: accelbus host add gpu-2 --out gpu-2.creds")]
    Host(inventory::host::Command),
    /// Read and change the records of cards and other accelerators
    #[command(subcommand, after_help = include_str!("../help/accelerator.txt"))]
    Accelerator(Box<inventory::accelerator::Command>),
    /// Book cards for a project or a user, for a period
    #[command(
        subcommand,
        after_help = "Example: accelbus booking create class --project course --gpu 4 --for 2h"
    )]
    Booking(inventory::booking::Command),
    /// Manage named sets of hardware flags
    #[command(
        subcommand,
        after_help = "Example: accelbus profile create train --gpu A100:2 --cpus 16"
    )]
    Profile(Box<inventory::profile::Command>),
    /// Run the scheduler on a recorded list of jobs
    #[command(after_help = include_str!("../help/replay.txt"))]
    Replay(replay::Args),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Invite(command) => inventory::invite::run(command, target).await,
            Self::User(command) => inventory::user::run(command, target).await,
            Self::Project(command) => {
                inventory::project::run(command, &target.connect().await?).await
            }
            Self::Host(command) => inventory::host::run(command, target).await,
            Self::Accelerator(command) => inventory::accelerator::run(*command, target).await,
            Self::Booking(command) => {
                inventory::booking::run(command, &target.connect().await?).await
            }
            Self::Profile(command) => {
                inventory::profile::run(*command, &target.connect().await?).await
            }
            Self::Replay(args) => replay::run(args),
        }?;
        Ok(DONE)
    }
}
