//! `accelbus slurm`, and this binary under the names of Slurm's commands.

mod cluster;
mod install;
mod sbatch;
mod srun;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
};

use accelbus_input::job::slurm::{COMMAND_LINE, Findings};
use accelbus_protocol::slurm::COMMANDS;
use accelbus_slurm::{Report, VERSION};
use anyhow::bail;

use self::cluster::Deployment;
use crate::{
    broker::Target,
    exit::{self, DONE, REFUSED, Status},
    print::plain,
    signals::outlast_stop_of_own_job,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put sbatch, srun, squeue and Slurm's other commands in a folder, as links to this program
    #[command(after_help = "Example: accelbus slurm install ~/.local/bin")]
    Install {
        /// A folder that is on your PATH
        dir: PathBuf,
    },
    #[command(external_subcommand)]
    Other(Vec<String>),
}

/// This process's arguments. If it was started as `sbatch ...`, they are those of `accelbus slurm sbatch ...`.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let name = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    if let Some(name) = COMMANDS.into_iter().find(|command| Some(*command) == name) {
        arguments.splice(..1, ["accelbus", "slurm", name].map(Into::into));
    }
    arguments
}

pub async fn run(command: Command, target: &Target) -> Status {
    let mut words = match command {
        Command::Install { dir } => return install::run(&dir).map(|()| DONE),
        Command::Other(words) => words,
    };
    let name = words.remove(0);
    // Slurm's commands have one status for all of their own errors.
    Ok(run_named(&name, words, target).await.unwrap_or_else(|error| {
        if exit::io_kind(&error) != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("{name}: error: {}", plain(&format!("{error:#}")));
        }
        REFUSED
    }))
}

async fn run_named(name: &str, words: Vec<String>, target: &Target) -> Status {
    let cluster = &Deployment::new(target);
    if ["scontrol", "scancel"].contains(&name) {
        outlast_stop_of_own_job()?;
    }
    let report = match (name, words.first().map(String::as_str)) {
        _ if !COMMANDS.contains(&name) => {
            bail!("write `install`, or one of {}", COMMANDS.join(", "))
        }
        (_, Some("-V" | "--version")) => Report { lines: vec![VERSION.into()], errors: Vec::new() },
        (_, Some("--help" | "--usage")) => {
            let help = format!(
                "Usage: {name} [OPTIONS...]\n\nThis is Accelbus. It takes the options of Slurm's {name}, and the manual's page \"Coming from Slurm\" lists what differs."
            );
            Report { lines: vec![help], errors: Vec::new() }
        }
        ("sbatch", _) => return sbatch::run(words, target).await,
        ("srun", _) => return srun::srun(words, target).await,
        ("salloc", _) => return srun::salloc(words, target).await,
        ("squeue", _) => accelbus_slurm::squeue(words, cluster).await?,
        ("sacct", _) => accelbus_slurm::sacct(words, cluster).await?,
        ("scancel", _) => accelbus_slurm::scancel(words, cluster).await?,
        ("scontrol", _) => accelbus_slurm::scontrol(words, cluster).await?,
        ("sinfo", _) => accelbus_slurm::sinfo(words, cluster).await?,
        _ => accelbus_slurm::sacctmgr(words, cluster).await?,
    };
    let text: String = report.lines.iter().flat_map(|line| [line, "\n"]).collect();
    io::stdout().write_all(text.as_bytes())?;
    for error in &report.errors {
        eprintln!("{name}: error: {}", plain(error));
    }
    Ok(if report.errors.is_empty() { DONE } else { REFUSED })
}

/// Prints the warnings about a job's options, and fails on any refusal. `script` names the one that had directives.
fn heed(
    Findings { warnings, refusals }: Findings,
    script: &str,
    is_quiet: bool,
) -> anyhow::Result<()> {
    let place = |(line, cause): (u64, String)| {
        if line == COMMAND_LINE { cause } else { format!("{script}, line {line}: {cause}") }
    };
    if !is_quiet {
        crate::print::warn(&Vec::from_iter(warnings.into_iter().map(place)));
    }
    if !refusals.is_empty() {
        bail!("{}", Vec::from_iter(refusals.into_iter().map(place).take(10)).join(". Also "));
    }
    Ok(())
}
