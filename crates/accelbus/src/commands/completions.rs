//! `accelbus completions`

use std::io::{self, Write};

use clap_complete::Shell;

use super::Cli;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that is to read it
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "accelbus", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
