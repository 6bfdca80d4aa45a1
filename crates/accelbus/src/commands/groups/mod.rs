//! The commands, in the groups under which `--help` lists them. Each group declares its commands and runs them.
//!
//! A group's `run` returns [`DONE`](crate::exit::DONE), unless the command chooses its own exit status.

pub mod deploying;
pub mod events;
pub mod files;
pub mod fleet;
pub mod following;
pub mod interactive;
pub mod managing;
pub mod prices;
pub mod setup;
pub mod starting;

use clap::Subcommand;

use crate::{broker::Target, exit::Status};

/// One group of commands.
pub struct Group {
    pub heading: &'static str,
    pub has_command: fn(&str) -> bool,
    pub add_commands: fn(clap::Command) -> clap::Command,
}

macro_rules! groups {
    ($($variant:ident($module:ident): $heading:literal,)*) => {
        #[derive(Subcommand)]
        #[allow(clippy::large_enum_variant, reason = "a process has only one")]
        pub enum Command {
            $(#[command(flatten)] $variant($module::Command),)*
        }

        pub const GROUPS: &[Group] = &[$(Group {
            heading: $heading,
            has_command: $module::Command::has_subcommand,
            add_commands: $module::Command::augment_subcommands,
        },)*];

        impl Command {
            pub async fn run(self, target: &Target) -> Status {
                match self {
                    $(Self::$variant(command) => Box::pin(command.run(target)).await,)*
                }
            }
        }
    };
}

groups! {
    Starting(starting): "Start jobs",
    Following(following): "Follow and control jobs",
    Files(files): "Results and files",
    Interactive(interactive): "Work inside a job",
    Fleet(fleet): "See the cards",
    Prices(prices): "Prices and renting",
    Events(events): "Events",
    Setup(setup): "Set up this machine",
    Managing(managing): "Manage users and hardware",
    Deploying(deploying): "Run a deployment",
}
