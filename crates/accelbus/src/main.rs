//! The one binary: the command line, a local deployment (`up`), and each part alone.

// Some of what is shared has only the agent's commands for users.
#![cfg_attr(not(agent), allow(dead_code, unused_imports))]

mod bar;
mod broker;
mod commands;
mod exit;
mod job;
mod log_reader;
mod print;
mod project_flag;
mod selection;
mod session;
mod signals;
mod transfer_bar;
mod upload;
mod words;

use std::{process::ExitCode, time::Duration};

use accelbus_deployment::logging;
use accelbus_input::{spreadsheet, typed};

use crate::commands::Cli;

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    tune_allocator();
    #[cfg(agent)]
    if let Some(status) = accelbus_agent::keeper::main_if_keeper()
        .or_else(accelbus_agent::card_test::main_if_asked)
        .or_else(accelbus_session::server::main_if_asked)
    {
        return status;
    }
    let cli = Cli::read(commands::slurm::arguments());
    logging::start(cli.log_flags());

    let runs_a_command = cli.runs_a_command();
    // One thread serves even `up`: waking another costs more than most handlers do.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // Tokio panics if it has no thread for blocking work and cannot start one, as on a host that is out
    // of processes. So the threads that it has are kept.
    let runtime =
        builder.enable_all().thread_keep_alive(Duration::from_secs(u32::MAX.into())).build();
    let status = runtime.map_err(Into::into).and_then(|runtime| {
        let status = runtime.block_on(cli.run());
        runtime.shutdown_background();
        status
    });
    ExitCode::from(status.unwrap_or_else(|error| exit::report(&error, runs_a_command)))
}

/// By default glibc keeps freed blocks of a transfer in each thread's own heap, which doubles its memory. It also
/// merges all of its fast bins whenever a message's buffer is allocated, which costs more than those bins save.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "these settings have no safe interface")]
fn tune_allocator() {
    // SAFETY: `mallopt` takes no pointers, and no other thread has been started.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_MXFAST, 0);
    }
}
