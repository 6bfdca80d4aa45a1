//! The commands for events and the audit trail.

use crate::{
    broker::Target,
    commands::{audit, events, subscription, webhook},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the latest events, and follow new ones
    #[command(after_help = "Example: accelbus events --type job.completed --json")]
    Events(events::Args),
    /// Post events to Slack, ntfy or a URL of your own
    #[command(
        subcommand,
        after_help = "Example: accelbus webhook add ci --project vision --url https://ci.example/gpus"
    )]
    Webhook(webhook::Command),
    /// Deliver events to your own workers, through JetStream
    #[command(
        subcommand,
        after_help = "Example: accelbus subscription create evaluate --type job.completed"
    )]
    Subscription(subscription::Command),
    /// List who changed what
    #[command(after_help = audit::help())]
    Audit(audit::Args),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Events(args) => events::run(args, &target.connect().await?).await,
            Self::Webhook(command) => {
                return webhook::run(command, &target.connect().await?).await;
            }
            Self::Subscription(command) => subscription::run(command, target).await,
            Self::Audit(args) => audit::run(args, &target.connect().await?).await,
        }?;
        Ok(DONE)
    }
}
