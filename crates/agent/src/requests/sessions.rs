//! Joins the stream of each session to the keeper of its job, and bounds the number of sessions.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use accelbus_bus::{
    Bus,
    stream::{Closer, Duplex},
};
use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::agent::{EnterRequest, Purpose, SessionStart},
    job::AttemptId,
    limits::{SESSIONS_PER_HOST, SESSIONS_PER_USER},
    stream::SessionSubjects,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    sync::{mpsc, oneshot},
};

use crate::{
    config::Config,
    event::Event,
    folder::Folder,
    keeper::wire::{self, SessionRequest},
};

/// The size of a stream's frame.
const BUFFER_BYTES: usize = 64 << 10;

/// The handler of the tracker's requests for sessions.
pub struct Sessions {
    bus: Bus,
    host: HostName,
    folder: Folder,
    insecure: bool,
    events: mpsc::UnboundedSender<Event>,
    open: Mutex<Open>,
}

/// The sessions that are open. Those that are over are dropped from here before each count.
#[derive(Default)]
struct Open {
    of_users: Vec<(Caller, Closer)>,
    /// These do not count for their users, since a job must not wait for its input behind other sessions.
    /// Each attempt has one at most.
    inputs: BTreeMap<AttemptId, Closer>,
}

impl Sessions {
    pub fn new(bus: &Bus, config: &Config, events: &mpsc::UnboundedSender<Event>) -> Arc<Self> {
        Arc::new(Self {
            bus: bus.clone(),
            host: config.host.clone(),
            folder: config.folder.clone(),
            insecure: config.insecure,
            events: events.clone(),
            open: Mutex::default(),
        })
    }

    pub async fn enter(
        self: Arc<Self>,
        EnterRequest { attempt, caller, stream, purpose }: EnterRequest,
    ) -> Result<SessionStart, Error> {
        let is_routed = self.bus.server_authenticates();
        if !is_routed && !self.insecure {
            return Err(Error::new(ErrorCode::Forbidden, "the server asks for no credential"));
        }
        let is_input = matches!(purpose, Purpose::Input { .. });
        if !is_input && !matches!(purpose, Purpose::Signal(_) | Purpose::History {}) {
            self.check_room(&self.open(), &caller)?;
        }
        let (ask, keeper) = oneshot::channel();
        let _ = self.events.send(Event::FindKeeper(attempt, ask));
        let Ok(Some(keeper)) = keeper.await else { return Ok(SessionStart::NotRunning) };

        let keepers = self.folder.keepers_short_path();
        let mut connection = match UnixStream::connect(
            keepers.join(wire::sessions_socket_name(keeper)),
        )
        .await
        {
            Ok(connection) => connection,
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && keepers.join(wire::socket_name(keeper)).exists() =>
            {
                let message = format!(
                    "job {} was started by an earlier version of Accelbus, which has neither sessions nor signals",
                    attempt.job
                );
                return Err(Error::invalid(message));
            }
            Err(_) => return Ok(SessionStart::NotRunning),
        };
        // If the keeper has gone, no answer comes.
        let _ = connection.write_all(&wire::line(&SessionRequest { attempt, purpose })).await;
        let answer: Option<Result<_, Error>> = wire::read_line_unbuffered(&mut connection).await;
        let start = answer.unwrap_or(Ok(SessionStart::NotRunning))?;
        if let SessionStart::Open { .. } = start {
            let connection = connection.into_std().map_err(Error::internal)?;
            let subjects = SessionSubjects::new(&caller, &self.host, stream, is_routed).host;
            let stream = self.bus.open_stream(subjects).await?;
            let mut open = self.open();
            if is_input {
                // This closes the stream of an earlier one.
                open.inputs.insert(attempt, stream.closer());
            } else {
                // Others may have come meanwhile.
                self.check_room(&open, &caller)?;
                open.of_users.push((caller, stream.closer()));
            }
            stream.spawn(|stream| async move {
                if let Ok(connection) = UnixStream::from_std(connection) {
                    carry(stream, connection).await;
                }
            });
        }
        Ok(start)
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.of_users.retain(|(_, stream)| !stream.is_over());
        open.inputs.retain(|_, stream| !stream.is_over());
        open
    }

    fn check_room(&self, Open { of_users, .. }: &Open, caller: &Caller) -> Result<(), Error> {
        let own = of_users.iter().filter(|(user, _)| user == caller).count();
        if own < SESSIONS_PER_USER && of_users.len() < SESSIONS_PER_HOST {
            return Ok(());
        }
        let message = format!(
            "too many sessions are open on {}; the limit is {SESSIONS_PER_USER} for each user, and {SESSIONS_PER_HOST} for all",
            self.host
        );
        Err(Error::new(ErrorCode::Busy, message))
    }
}

/// Copies in both directions until the user has left. If the job's side ends first, the user is still to get
/// all that it has sent.
async fn carry(stream: Duplex, mut connection: UnixStream) {
    let ((mut from_user, mut to_user), (from_job, mut to_job)) =
        (tokio::io::split(stream), connection.split());
    let send = async {
        let _ = tokio::io::copy_buf(
            &mut BufReader::with_capacity(BUFFER_BYTES, from_job),
            &mut to_user,
        )
        .await;
        let _ = to_user.shutdown().await;
        std::future::pending().await
    };
    let receive = async {
        let mut data = Vec::with_capacity(BUFFER_BYTES);
        while let Ok(1..) = from_user.read_buf(&mut data).await {
            let _ = to_job.write_all(&data).await;
            data.clear();
        }
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
    }
}
