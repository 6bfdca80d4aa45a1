//! Reads the command line, and lays out `accelbus --help`.

use std::{ffi::OsString, fmt::Write, slice};

use accelbus_deployment::logging::LogFlags;
use clap::{Args, FromArgMatches};

use super::groups::{Command, GROUPS, Group, deploying, interactive, starting};
use crate::{
    broker::Target,
    exit::Status,
    project_flag::{self, ProjectChoice},
};

const ABOUT: &str =
    "Accelbus shares a team's GPUs: it queues jobs, and runs each on the right cards";
const AFTER_HELP: &str = "\
To try it, run `accelbus demo`. For one command, see `accelbus COMMAND --help`.

Example: accelbus run --gpu 1 -- nvidia-smi";

/// A command line that has been read.
pub struct Cli {
    command: Command,
    target: Target,
}

/// The parser of the commands in these groups.
fn parser_of(groups: &[Group]) -> clap::Command {
    let mut parser = clap::Command::new(env!("CARGO_PKG_NAME"));
    for group in groups {
        parser = (group.add_commands)(parser);
    }
    Target::augment_args(parser)
        .about(ABOUT)
        .long_about(None)
        .after_help(AFTER_HELP)
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .arg(project_flag::argument())
        .mut_subcommands(project_flag::add_to)
}

/// The template of the main help. Clap itself would list all commands under one heading.
fn help_template(parser: &clap::Command) -> String {
    let (header, literal) = (parser.get_styles().get_header(), parser.get_styles().get_literal());
    let shown = || parser.get_subcommands().filter(|command| !command.is_hide_set());
    let width = shown().map(|command| command.get_name().len()).max().unwrap_or_default();
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for Group { heading, has_command, .. } in GROUPS {
        let _ = writeln!(template, "\n{header}{heading}:{header:#}");
        for command in shown().filter(|command| has_command(command.get_name())) {
            let (name, about) =
                (command.get_name(), command.get_about().cloned().unwrap_or_default());
            let _ = writeln!(template, "  {literal}{name:width$}{literal:#}  {about}");
        }
    }
    template + &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}")
}

impl Cli {
    /// The parser of all commands.
    pub fn command() -> clap::Command {
        let parser = parser_of(GROUPS);
        let template = help_template(&parser);
        parser.help_template(template)
    }

    /// Exits with a message if the arguments are wrong, or ask for help.
    pub fn read(arguments: Vec<OsString>) -> Self {
        Self::try_read(arguments).unwrap_or_else(|error| error.exit())
    }

    pub fn try_read(arguments: Vec<OsString>) -> Result<Self, clap::Error> {
        // To build the parser of all commands takes longer than most of them take to run.
        let name = arguments.get(1).and_then(|word| word.to_str()).unwrap_or_default();
        let group = GROUPS.iter().find(|group| (group.has_command)(name));
        let mut parser = group.map_or_else(Self::command, |it| parser_of(slice::from_ref(it)));
        let mut matches = parser.try_get_matches_from_mut(arguments)?;
        let project = ProjectChoice::find(&matches);
        let mut read = || {
            let command = Command::from_arg_matches_mut(&mut matches)?;
            Ok(Self { command, target: Target::from_arg_matches_mut(&mut matches)? })
        };
        let mut cli = read().map_err(|error: clap::Error| error.format(&mut parser))?;
        cli.target.project = project;
        Ok(cli)
    }

    /// Whether its exit status is that of a command in a job.
    pub fn runs_a_command(&self) -> bool {
        use interactive::Command::{Exec, RemoteShell};
        matches!(
            self.command,
            Command::Starting(starting::Command::Run(_))
                | Command::Interactive(Exec(_) | RemoteShell(_))
        )
    }

    pub fn log_flags(&self) -> Option<&LogFlags> {
        match &self.command {
            Command::Deploying(deploying::Command::Up(args)) => Some(&args.monitor.log),
            Command::Deploying(deploying::Command::Serve(args)) => Some(&args.monitor.log),
            #[cfg(agent)]
            Command::Deploying(deploying::Command::Agent(args)) => Some(&args.monitor.log),
            _ => None,
        }
    }

    pub async fn run(self) -> Status {
        self.command.run(&self.target).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_lists_each_command_once_under_its_heading_and_fits_a_terminal() {
        let mut parser = Cli::command().term_width(80);
        let names = parser.get_subcommands().filter(|command| !command.is_hide_set());
        let names = Vec::from_iter(names.map(|command| format!("\n  {} ", command.get_name())));
        let help = parser.render_long_help().to_string();

        assert!(
            names.len() > 50 && names.iter().all(|name| help.matches(name).count() == 1),
            "{help}"
        );
        assert!(help.contains("\nStart jobs:\n  run ") && help.contains("--server"), "{help}");
        assert!(help.lines().all(|line| line.len() <= 80), "{help}");
    }
}
