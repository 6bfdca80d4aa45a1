//! Keeps a restart from losing the requests that are published without a reply subject.
//!
//! Their senders get no answer, and so cannot know to send them again. A process that runs both the server
//! and the services therefore holds such requests while a service starts, and finishes those that it has
//! before it stops.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use accelbus_bus::{Bus, is_echo};
use accelbus_protocol::{
    Error,
    operation::{Members, ROOT, Route},
};
use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{self, Instant},
};
use uuid::Uuid;

use crate::headers::error_reply;

/// The endpoints of this process share this queue group with its [`StartupBuffer`]s, so each request reaches
/// exactly one of the two. Each process has its own, or a paused leader would take half of its successor's
/// requests.
pub(crate) static QUEUE_GROUP: LazyLock<String> = LazyLock::new(|| Uuid::new_v4().to_string());
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

const MOST_HELD_BYTES: usize = 256 << 20;
/// How many requests may be on their way to a buffer at the moment when it hands over.
const MOST_IN_TRANSIT: u64 = 200;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// It runs out only if the server has stopped again.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(20);
/// A published `wait` may never finish, so a stop goes ahead once no request has finished for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Counts one published request as unfinished, until it is dropped.
pub(crate) struct Unfinished(());

impl Unfinished {
    pub(crate) fn new() -> Self {
        UNFINISHED.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        UNFINISHED.fetch_sub(1, Relaxed);
    }
}

/// Once the server has stopped, waits until the services on these connections have carried out all that it
/// sent them.
pub async fn finish(connections: &[Bus]) {
    let (mut last, mut changed_at) = (None, Instant::now());
    while changed_at.elapsed() < STALL_TIMEOUT {
        // A connection ends only after its last message has been read.
        let now = Some((connections.iter().any(Bus::is_connected), UNFINISHED.load(Relaxed)));
        if now != last {
            (last, changed_at) = (now, Instant::now());
        } else if now == Some((false, 0)) {
            return;
        }
        time::sleep(POLL_INTERVAL).await;
    }
}

/// Stands in for a service that is starting. It holds what is published to the service, and answers
/// requests that want a reply with `unavailable`.
pub struct StartupBuffer {
    started: oneshot::Sender<bool>,
    task: JoinSet<()>,
}

impl StartupBuffer {
    /// `bus` must have an admin's rights.
    pub async fn start(bus: &Bus, service: &'static str) -> Result<Self, Error> {
        let subject = format!("{}.{service}.>", Members::PATTERN);
        let requests = bus.client().queue_subscribe(subject, QUEUE_GROUP.clone()).await;
        let (started, is_started) = oneshot::channel();
        let mut task = JoinSet::new();
        task.spawn(hold(bus.clone(), service, requests.map_err(Error::internal)?, is_started));
        Ok(Self { started, task })
    }

    /// Passes on what it holds, if the service `leads`. Otherwise the leader has heard it already.
    pub async fn hand_over(mut self, leads: bool) {
        let _ = self.started.send(leads);
        let _ = time::timeout(HAND_OVER_TIMEOUT, self.task.join_next()).await;
    }
}

async fn hold(
    bus: Bus,
    service: &str,
    mut requests: Subscriber,
    mut started: oneshot::Receiver<bool>,
) {
    let (mut held, mut held_bytes, mut received) = (Vec::new(), 0, 0);
    let leads = loop {
        let message = tokio::select! {
            biased;
            leads = &mut started => break leads == Ok(true),
            Some(message) = requests.next() => message,
        };
        received += 1;
        if message.reply.is_some() {
            refuse(&bus, service, message).await;
        } else if held_bytes < MOST_HELD_BYTES {
            held_bytes += message.length;
            held.push(message);
        } else {
            tracing::warn!(subject = %message.subject, "dropped a published request, since too many wait for the {service} to start");
        }
    };
    if !leads {
        return;
    }
    // To unsubscribe would drop the requests that are in transit. So the server is told to end the
    // subscription after some more messages, and is sent that many fillers, on a subject that only this
    // subscription matches.
    let _ = requests.unsubscribe_after(received + MOST_IN_TRANSIT).await;
    for _ in 0..MOST_IN_TRANSIT {
        bus.publish(format!("{ROOT}.api._._.{service}._"), Default::default()).await;
    }
    held.extend(requests.collect::<Vec<_>>().await);
    for Message { subject, reply, headers, payload, .. } in
        held.into_iter().filter(|it| !is_echo(it))
    {
        let (client, headers) = (bus.client(), headers.unwrap_or_default());
        let _ = match reply {
            Some(reply) => {
                client.publish_with_reply_and_headers(subject, reply, headers, payload).await
            }
            None => client.publish_with_headers(subject, headers, payload).await,
        };
    }
    bus.wait_for_server().await;
}

async fn refuse(bus: &Bus, service: &str, Message { subject, reply, .. }: Message) {
    let Ok(caller) = Members::party(subject.split('.').skip(3)) else { return };
    if let Some(reply) = reply.filter(|reply| Members::may_reply(&caller, reply)) {
        let (headers, body) = error_reply(Error::unavailable(format!("the {service} is starting")));
        let _ = bus.client().publish_with_headers(reply, headers, body).await;
    }
}
