//! The commands that prepare and check the machine on which they run.

#[cfg(agent)]
use crate::commands::{demo, discover, doctor, pretend_cloud};
use crate::{
    broker::Target,
    commands::{completions, inventory, join, manual},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a tour on a temporary deployment
    #[command(after_help = "Example: accelbus demo")]
    #[cfg(agent)]
    Demo,
    /// Log in, or become a host, with an invitation token
    #[command(after_help = include_str!("../help/join.txt"))]
    Join(join::Args),
    /// Log in with a credential file, or show who you are
    #[command(after_help = "Example: accelbus login ann.creds")]
    Login(inventory::login::Args),
    /// Forget the saved logins
    #[command(after_help = "Example: accelbus logout")]
    Logout,
    /// Check the broker, and this machine's cards and limits
    #[command(after_help = include_str!("../help/doctor.txt"))]
    #[cfg(agent)]
    Doctor(doctor::Args),
    /// List this machine's GPUs and other accelerators
    #[command(after_help = include_str!("../help/discover.txt"))]
    #[cfg(agent)]
    Discover(discover::Args),
    /// Print a completion script for your shell
    #[command(after_help = "Example: source <(accelbus completions bash)")]
    Completions(completions::Args),
    /// Print or write the man pages
    #[command(after_help = "Example: accelbus manual --out ~/.local/share/man/man1")]
    Manual(manual::Args),
    /// The demo's provider
    #[command(hide = true)]
    #[cfg(agent)]
    PretendCloud(pretend_cloud::Args),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            #[cfg(agent)]
            Self::Demo => demo::run().await,
            Self::Join(args) => join::run(args, target).await,
            Self::Login(args) => inventory::login::login(args, target).await,
            Self::Logout => inventory::login::logout(),
            #[cfg(agent)]
            Self::Doctor(args) => return doctor::run(args, target).await,
            #[cfg(agent)]
            Self::Discover(args) => discover::run(args).await,
            Self::Completions(args) => completions::run(args),
            Self::Manual(args) => manual::run(args),
            #[cfg(agent)]
            Self::PretendCloud(args) => pretend_cloud::run(args),
        }?;
        Ok(DONE)
    }
}
