//! `--project`, with which a person who is in several projects picks one.
//!
//! Some commands have a `--project` of their own, which names the project that they list or change. For a member that picks the
//! login too. Every other command that calls the broker is given the flag here.

use accelbus_bus::{
    Access,
    credentials::{Credentials, Role},
};
use accelbus_deployment::{home::Home, logins};
use accelbus_protocol::ProjectName;
use anyhow::bail;
use clap::{Arg, ArgMatches, Command, value_parser};

use crate::broker::Target;

const ID: &str = "login_project";
const OWN_ID: &str = "project";
/// These use no user's login, or one that they name themselves.
const COMMANDS_WITHOUT: [&str; 17] = [
    "agent",
    "backup",
    "completions",
    "demo",
    "discover",
    "init",
    "join",
    "logout",
    "manual",
    "nats-setup",
    "pretend-cloud",
    "remote-shell",
    "replay",
    "restore",
    "serve",
    "slurm",
    "up",
];

/// What `--project` said.
#[derive(Clone)]
pub struct ProjectChoice {
    pub name: ProjectName,
    /// The flag means nothing else to the command, so the command must run in that project or not at all.
    pub is_binding: bool,
}

pub fn argument() -> Arg {
    let help = "Act in this one of your projects [default: that of your last login]";
    let flag =
        Arg::new(ID).long("project").value_name("NAME").value_parser(value_parser!(ProjectName));
    flag.help(help).help_heading("Connection")
}

/// Adds the flag to one of the top commands, or to the commands under it.
pub fn add_to(command: Command) -> Command {
    if COMMANDS_WITHOUT.contains(&command.get_name()) { command } else { add_to_leaves(command) }
}

fn add_to_leaves(command: Command) -> Command {
    if command.has_subcommands() {
        return command.mut_subcommands(add_to_leaves);
    }
    let has_its_own = command.get_arguments().any(|it| it.get_long() == Some("project"));
    if has_its_own { command } else { command.arg(argument()) }
}

impl ProjectChoice {
    pub fn find(matches: &ArgMatches) -> Option<Self> {
        let of = |id, is_binding| {
            let typed = matches.try_get_raw(id).ok()??.next()?;
            Some(Self { name: typed.to_str()?.parse().ok()?, is_binding })
        };
        let below = matches.subcommand().and_then(|(_, matches)| Self::find(matches));
        // An admin's other logins have jobs of their own to cancel.
        let is_for_own_jobs = matches.try_get_one("mine").ok().flatten() == Some(&true);
        of(ID, true).or(below).or(of(OWN_ID, is_for_own_jobs))
    }

    /// The access to use in place of the `usual` one.
    pub fn pick(&self, target: &Target, usual: Access) -> anyhow::Result<Access> {
        let Some(Role::User(user)) = usual.credentials.as_ref().and_then(Credentials::role) else {
            return Ok(usual);
        };
        if user.project == self.name || (user.is_admin() && !self.is_binding) {
            return Ok(usual);
        }
        match logins::of_project(&Home::find()?, &self.name).filter(|_| target.creds.is_none()) {
            Some(file) => target.access(|_| file),
            None if self.is_binding => bail!(
                "you are {} of project {}, and have no login for project {}. An admin invites you with `accelbus invite user {} --project {}`",
                user.user,
                user.project,
                self.name,
                user.user,
                self.name
            ),
            None => Ok(usual),
        }
    }
}
