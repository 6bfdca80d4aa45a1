//! The connections that streams run on.
//!
//! A stream has a NATS connection and a thread to itself, so its bytes never queue in front of a heartbeat
//! or a small request. A finished stream leaves both for the next one to use.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use accelbus_files::transfer::lower_thread_priority;
use accelbus_protocol::Error;
use tokio::{runtime::Handle, sync::oneshot, time::Instant};

use crate::{Bus, ConnectError};

const MOST_IDLE: usize = 2;
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// A connection, and the thread that drives it until this is dropped.
pub(super) struct Connection {
    pub bus: Bus,
    pub runtime: Handle,
    _stop_runtime: oneshot::Sender<()>,
}

/// The connections of one [`Bus`] that no stream is using, each with the time since when.
#[derive(Clone, Default)]
pub(crate) struct IdleConnections(Arc<Mutex<Vec<(Connection, Instant)>>>);

impl IdleConnections {
    fn lock(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps a connection for a while, unless enough are kept.
    pub(super) fn keep(self, connection: Connection) {
        let runtime = connection.runtime.clone();
        if self.lock().len() < MOST_IDLE {
            self.lock().push((connection, Instant::now()));
            runtime.spawn(async move {
                tokio::time::sleep(IDLE_TIMEOUT).await;
                self.lock().retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
            });
        }
    }
}

impl Connection {
    /// Gives an idle connection of `bus`, or else connects anew with its credential.
    pub async fn for_stream(bus: &Bus) -> Result<Self, Error> {
        let idle = bus.idle_connections.lock().pop();
        if let Some((connection, _)) = idle.filter(|(connection, _)| connection.bus.is_connected())
        {
            return Ok(connection);
        }
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("cannot open a stream: {cause}"))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|it| failed(&it))?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("stream".into());
        thread
            .spawn(move || {
                lower_thread_priority();
                runtime.block_on(stopped)
            })
            .map_err(|it| failed(&it))?;

        let bus = bus.clone();
        let connected = handle.spawn(async move { bus.connect_again().await });
        let connected: Result<_, ConnectError> = connected.await.map_err(|it| failed(&it))?;
        Ok(Self { bus: connected.map_err(|it| failed(&it))?, runtime: handle, _stop_runtime: stop })
    }
}
