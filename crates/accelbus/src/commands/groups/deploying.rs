//! The commands that run, back up and restore a deployment.

#[cfg(agent)]
use crate::commands::agent;
use crate::{
    broker::Target,
    commands::{backup, init, nats_setup, restore, serve, up},
    exit::{DONE, Status},
    print::Format,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the broker and an agent on this machine
    #[command(after_help = include_str!("../help/up.txt"))]
    Up(Box<up::Args>),
    /// Run this host's agent, without a broker
    #[command(after_help = "Example: accelbus agent join gpu-2.creds")]
    #[cfg(agent)]
    Agent(agent::Args),
    /// Run one of the broker's services
    #[command(after_help = include_str!("../help/serve.txt"))]
    Serve(serve::Args),
    /// Create the keys of a deployment in containers
    #[command(after_help = "Example: accelbus init /var/lib/accelbus --agent gpu-1")]
    Init(init::Args),
    /// Prepare a deployment on an existing NATS server
    #[command(
        after_help = "Example: accelbus nats-setup tls://nats.example:4222 --ca ca.pem > accelbus.conf"
    )]
    NatsSetup(nats_setup::Args),
    /// Write the deployment's records and keys to a file
    #[command(after_help = include_str!("../help/backup.txt"))]
    Backup(backup::Args),
    /// Restore a backup, while the broker is stopped
    #[command(after_help = include_str!("../help/restore.txt"))]
    Restore(restore::Args),
    /// Release the jobs that a restore or a revocation has held
    #[command(after_help = "Example: accelbus release")]
    Release(Format),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Up(args) => up::run(*args).await,
            #[cfg(agent)]
            Self::Agent(args) => agent::run(args, target).await,
            Self::Serve(args) => serve::run(args, target).await,
            Self::Init(args) => init::run(args),
            Self::NatsSetup(args) => nats_setup::run(args).await,
            Self::Backup(args) => backup::run(args, target).await,
            Self::Restore(args) => restore::run(args, target).await,
            Self::Release(format) => restore::release(format, &target.connect().await?).await,
        }?;
        Ok(DONE)
    }
}
