//! Joins the stream of each session to the keeper of its job, and bounds the number of sessions.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use accelbus_bus::{Bus, stream::Duplex};
use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName,
    api::agent::{EnterRequest, Purpose, SessionStart},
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
    /// Each of a user's sessions holds one reference to the same [`Slot`].
    slots: Mutex<HashMap<Caller, Weak<()>>>,
}

/// A session's place among its user's.
type Slot = Arc<()>;

impl Sessions {
    pub fn new(bus: &Bus, config: &Config, events: &mpsc::UnboundedSender<Event>) -> Arc<Self> {
        Arc::new(Self {
            bus: bus.clone(),
            host: config.host.clone(),
            folder: config.folder.clone(),
            insecure: config.insecure,
            events: events.clone(),
            slots: Mutex::default(),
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
        // A job's input has one session at a time, and a job must not wait for its input behind others.
        let slot = match purpose {
            Purpose::Input { .. } => None,
            _ => Some(self.take_slot(&caller)?),
        };
        let (ask, keeper) = oneshot::channel();
        let _ = self.events.send(Event::FindKeeper(attempt, ask));
        let Ok(Some(keeper)) = keeper.await else { return Ok(SessionStart::NotRunning) };

        let keepers = self.folder.keepers_short_path();
        let mut connection = match UnixStream::connect(keepers.join(wire::entrance_name(keeper)))
            .await
        {
            Ok(connection) => connection,
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && keepers.join(wire::socket_name(keeper)).exists() =>
            {
                let message = format!(
                    "job {} was started by an earlier version of Accelbus, which has no sessions",
                    attempt.job
                );
                return Err(Error::invalid(message));
            }
            Err(_) => return Ok(SessionStart::NotRunning),
        };
        // If the keeper has gone, no answer comes.
        let _ = connection.write_all(&wire::line(&SessionRequest { attempt, purpose })).await;
        let answer: Option<Result<_, Error>> = wire::read_only_line(&mut connection).await;
        let start = answer.unwrap_or(Ok(SessionStart::NotRunning))?;
        if start != SessionStart::NotRunning {
            let connection = connection.into_std().map_err(Error::internal)?;
            let subjects = SessionSubjects::new(&caller, &self.host, stream, is_routed).host;
            self.bus.open_stream(subjects).await?.spawn(|stream| async move {
                if let Ok(connection) = UnixStream::from_std(connection) {
                    carry(stream, connection, slot).await;
                }
            });
        }
        Ok(start)
    }

    fn take_slot(&self, caller: &Caller) -> Result<Slot, Error> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.retain(|_, slot| slot.strong_count() > 0);
        let total: usize = slots.values().map(Weak::strong_count).sum();
        let slot = slots.get(caller).and_then(Weak::upgrade).unwrap_or_default();
        if total >= SESSIONS_PER_HOST || Arc::strong_count(&slot) > SESSIONS_PER_USER {
            let message = format!(
                "too many sessions are open on {}; the limit is {SESSIONS_PER_USER} for each user, and {SESSIONS_PER_HOST} for all",
                self.host
            );
            return Err(Error::new(ErrorCode::Busy, message));
        }
        slots.insert(caller.clone(), Arc::downgrade(&slot));
        Ok(slot)
    }
}

/// Copies in both directions until the user has left. If the job's side ends first, the user is still to get
/// all that it has sent.
async fn carry(stream: Duplex, mut connection: UnixStream, _slot: Option<Slot>) {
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
