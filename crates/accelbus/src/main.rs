//! The one binary: the command line, a local deployment (`up`), and each part alone.

// Some of what is shared has only the agent's commands for users.
#![cfg_attr(not(agent), allow(dead_code, unused_imports))]

mod bar;
mod broker;
mod commands;
mod exit;
mod home;
mod job;
mod local;
mod print;
mod selection;
mod signals;
mod spreadsheet;
mod typed;
mod upload;

use std::{io::IsTerminal, process::ExitCode};

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::commands::Cli;

fn main() -> ExitCode {
    #[cfg(agent)]
    if let Some(status) = accelbus_agent::keeper::main_if_keeper() {
        return status;
    }
    let cli = Cli::parse();
    let filter =
        EnvFilter::try_from_env("ACCELBUS_LOG").unwrap_or_else(|_| "warn,async_nats=off".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();

    let is_run = cli.is_run();
    // One thread serves even `up`: waking another costs more than most handlers do.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let status = runtime.map_err(Into::into).and_then(|runtime| {
        let status = runtime.block_on(cli.run());
        runtime.shutdown_background();
        status
    });
    ExitCode::from(status.unwrap_or_else(|error| exit::report(&error, is_run)))
}
