//! A client for programs that use Accelbus: jobs, logs, files, events, properties and offers.
//!
//! Requests and replies are the types of [`accelbus_protocol`]. An [`Error`] has a `code` to match
//! on, and names the `field` at fault.
//!
//! While the broker is away, a call tries again for the client's [patience](Client::with_patience)
//! and then fails as `unavailable`. Whatever waits or follows rides out an outage of any length.
//! Dropping a call's future ends the call, and leaves the job alone.
//!
//! ```no_run
#![doc = include_str!("../../examples/run_job.rs")]
//! ```

mod calls;
mod download;
mod download_nodes;
mod events;
mod find;
mod jobs;
mod keeper;
mod logs;
mod properties;
mod sessions;
mod transfers;
mod upload;
mod waits;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

pub use accelbus_files::transfer::Progress;
use accelbus_protocol::{Caller, Error};
pub use calls::{IDS_PER_LIST, PAGE, all_pages};
pub use download::{DownloadOptions, DownloadReport, Listed};
pub use events::{Events, Source};
pub use find::{ADMIN_FILE, DEFAULT_PORT, HOME_VARIABLE, LOGIN_FILE, OTHER_LOGINS_FOLDER, home};
pub use keeper::{ATTACHED_VARIABLE, Keeper, is_a_job, own_job, own_socket};
pub use logs::Log;
pub use upload::Upload;
pub use waits::{WAIT_SLICE, in_slices, within};

use crate::Bus;

const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// One user's connection to the broker. Clones share it.
#[derive(Clone)]
pub struct Client {
    line: Line,
    /// Whose requests these are. It means nothing on a job's socket.
    pub caller: Caller,
    patience: Duration,
    on_outage: fn(&Error),
    /// `on_outage` has been told, and the broker has not answered since.
    is_away: Arc<AtomicBool>,
}

#[derive(Clone)]
enum Line {
    Bus(Bus),
    /// The socket of the job that this process belongs to.
    Job(PathBuf),
}

impl Client {
    /// A client on a connection made with `caller`'s credential. Most programs want [`find`](Self::find).
    pub fn on(bus: Bus, caller: Caller) -> Self {
        Self::new(Line::Bus(bus), caller)
    }

    /// A client on a job's socket. It needs no credential. It can submit jobs, list those of the job's owner, and act
    /// on the job itself and on those that the job has submitted.
    pub fn inside(socket: PathBuf) -> Self {
        // The tracker knows whose job it is, so the caller here is never sent.
        Self::new(Line::Job(socket), Caller::admin())
    }

    fn new(line: Line, caller: Caller) -> Self {
        let on_outage = |error: &Error| tracing::warn!("{error}; still waiting");
        Self { line, caller, patience: RETRY_TIMEOUT, on_outage, is_away: Arc::default() }
    }

    /// How long a call that does not wait tries again. The default is 10 s.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Called once for each outage that outlasts the patience during a wait. The default logs a warning.
    pub fn on_outage(self, on_outage: fn(&Error)) -> Self {
        Self { on_outage, ..self }
    }

    /// The user whose jobs a list is to be narrowed to, for the caller's own. A job's lists have no others anyway.
    pub fn own_user(&self) -> Option<Caller> {
        matches!(self.line, Line::Bus(_)).then(|| self.caller.clone())
    }

    /// The address that was given. A job is told none.
    pub fn server(&self) -> &str {
        match &self.line {
            Line::Bus(bus) => bus.server(),
            Line::Job(_) => "",
        }
    }
}
