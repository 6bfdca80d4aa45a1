//! `accelbus manual`

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::{Arg, Command};
use clap_mangen::Man;

use super::Cli;

/// The sections of the main page that no flag's help gives.
const REFERENCE: &str = include_str!("manual.roff");

#[derive(clap::Args)]
pub struct Args {
    /// Write a page for each command into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(Args { out }: Args) -> anyhow::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    match out {
        None => io::stdout().write_all(&page(&command)?.1)?,
        Some(folder) => fs::create_dir_all(&folder)
            .and_then(|()| write_pages(&command, &folder))
            .with_context(|| format!("cannot write into {}", folder.display()))?,
    }
    Ok(())
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let (name, text) = page(command)?;
    fs::write(folder.join(name), text)?;
    let mut shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    shown.try_for_each(|inner| write_pages(inner, folder))
}

/// Its file's name, and its text.
fn page(command: &Command) -> io::Result<(String, Vec<u8>)> {
    let source = concat!("Accelbus ", env!("CARGO_PKG_VERSION"));
    let page =
        Man::new(command.clone().mut_args(name_variable)).source(source).manual("Accelbus Manual");
    let mut text = Vec::new();
    page.render(&mut text)?;
    let is_main = command.get_name() == env!("CARGO_PKG_NAME");
    text.extend(if is_main { REFERENCE } else { ".SH SEE ALSO\n.BR accelbus (1)\n" }.bytes());
    Ok((page.get_filename(), text))
}

/// Adds a flag's variable to its help, as `--help` does, but never the value that it has here.
fn name_variable(flag: Arg) -> Arg {
    let (Some(variable), Some(help)) = (flag.get_env(), flag.get_long_help().or(flag.get_help()))
    else {
        return flag;
    };
    let help = format!("{help} [env: {}]", variable.display());
    flag.long_help(help)
}
