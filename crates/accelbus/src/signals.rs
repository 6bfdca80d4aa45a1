//! The signals that ask a command to stop.

use std::io::{self, IsTerminal};

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// From its making on, these signals are heard here and no longer end the process.
pub struct Stop(Vec<Signal>);

impl Stop {
    pub fn listen() -> io::Result<Self> {
        // A hang-up means something only on a terminal. Catching it elsewhere would undo `nohup`.
        let hangup = io::stderr().is_terminal().then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<io::Result<_>>().map(Self)
    }

    pub async fn requested(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Inside a job, keeps this process alive through the TERM that its own request may bring on. Otherwise its caller
/// would take the request for failed, as submitit does with `scontrol requeue`.
pub fn outlast_stop_of_own_job() -> io::Result<()> {
    if accelbus_bus::user::is_a_job() {
        // The handler stays once this is dropped.
        drop(signal(SignalKind::terminate())?);
    }
    Ok(())
}
