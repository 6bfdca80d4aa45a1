//! The log on standard error: for people, or as JSON for a collector.

use std::{
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use tracing_subscriber::EnvFilter;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct LogFlags {
    /// `json` makes each line on standard error an object, and logs every step of every job
    #[arg(long, env = "ACCELBUS_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// A command that is no service has no `flags`.
pub fn start(flags: Option<&LogFlags>) {
    let is_json = flags.is_some_and(|flags| flags.log_format == LogFormat::Json);
    IS_JSON.store(is_json, Ordering::Relaxed);
    let usual = if is_json { "warn,async_nats=off,accelbus=info" } else { "warn,async_nats=off" };
    let filter = EnvFilter::try_from_env("ACCELBUS_LOG").unwrap_or_else(|_| usual.into());
    let logs = tracing_subscriber::fmt().with_writer(io::stderr);
    if is_json {
        // These lines pass whatever the filter, since scripts wait for the one that says `ready`.
        let filter = concat!(module_path!(), "=info")
            .parse()
            .into_iter()
            .fold(filter, EnvFilter::add_directive);
        logs.json().flatten_event(true).with_env_filter(filter).init();
    } else {
        let logs = logs.with_env_filter(filter).with_target(false);
        logs.with_ansi(io::stderr().is_terminal()).init();
    }
}

/// Writes a line on standard error.
#[macro_export]
macro_rules! note {
    ($($text:tt)*) => {
        $crate::logging::say(format!($($text)*))
    };
}

/// What `note!` does. Unlike `eprintln!`, it does not panic once the terminal is gone.
pub fn say(line: String) {
    if !IS_JSON.load(Ordering::Relaxed) {
        // A terminal that a session has put in raw mode does not go back to the margin by itself.
        let is_raw = rustix::termios::tcgetattr(io::stderr()).is_ok_and(|settings| {
            !settings.output_modes.contains(rustix::termios::OutputModes::OPOST)
        });
        let _ = io::stderr().write_all((line + if is_raw { "\r\n" } else { "\n" }).as_bytes());
    } else if let Some(error) = line.strip_prefix("error: ") {
        tracing::error!("{error}");
    } else if let Some(warning) = line.strip_prefix("warning: ") {
        tracing::warn!("{warning}");
    } else {
        tracing::info!("{line}");
    }
}
