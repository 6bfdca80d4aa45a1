//! Keeps a restart from losing the requests that are published without a reply subject.
//!
//! Their senders get no answer, and so cannot know to send them again. A process that runs both the server
//! and the services therefore holds such requests while a service starts, and finishes those that it has
//! before it stops.

use std::{
    pin::Pin,
    sync::{
        LazyLock, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use accelbus_bus::{Bus, is_echo};
use accelbus_protocol::{
    Error,
    operation::{Members, ROOT, Route},
};
use async_nats::{Message, Subscriber};
use futures_util::{Stream, StreamExt};
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinSet, coop},
    time::{self, Instant},
};
use uuid::Uuid;

use crate::headers::error_reply;

/// The endpoints of this process share this queue group with its [`StartupBuffer`]s, so each request reaches
/// exactly one of the two. Each process has its own, or a paused leader would take half of its successor's
/// requests.
pub(crate) static QUEUE_GROUP: LazyLock<String> = LazyLock::new(|| Uuid::new_v4().to_string());
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
static ENDPOINTS: Mutex<Vec<mpsc::UnboundedSender<Inquiry>>> = Mutex::new(Vec::new());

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

/// An endpoint's requests, which tells [`finish`] when it has none left.
pub(crate) struct Watched<S> {
    requests: S,
    inquiries: mpsc::UnboundedReceiver<Inquiry>,
    unanswered: Vec<Inquiry>,
}

/// An endpoint drops this once it has taken all the requests that its connection has read.
type Inquiry = mpsc::Sender<()>;

impl<S> Watched<S> {
    pub(crate) fn new(requests: S) -> Self {
        let (sender, inquiries) = mpsc::unbounded_channel();
        let mut endpoints = ENDPOINTS.lock().unwrap_or_else(PoisonError::into_inner);
        endpoints.retain(|endpoint| !endpoint.is_closed());
        endpoints.push(sender);
        Self { requests, inquiries, unanswered: Vec::new() }
    }
}

impl<S: Stream + Unpin> Stream for Watched<S> {
    type Item = S::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<S::Item>> {
        while let Poll::Ready(Some(inquiry)) = self.inquiries.poll_recv(context) {
            self.unanswered.push(inquiry);
        }
        let next = self.requests.poll_next_unpin(context);
        // A channel is also pending when its task has used up its turn.
        if next.is_pending() && coop::has_budget_remaining() {
            self.unanswered.clear();
        }
        next
    }
}

/// Resolves once every endpoint of this process has been seen with no request left to take.
async fn endpoints_are_empty() {
    let (inquiry, mut all_dropped) = mpsc::channel(1);
    for endpoint in ENDPOINTS.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        let _ = endpoint.send(inquiry.clone());
    }
    drop(inquiry);
    all_dropped.recv().await;
}

/// Once the server has stopped, waits until the services on these connections have carried out all that it
/// sent them.
pub async fn finish(connections: &[Bus]) {
    let taken = async {
        // A connection ends only after its last message has been read.
        while connections.iter().any(Bus::is_connected) {
            time::sleep(POLL_INTERVAL).await;
        }
        endpoints_are_empty().await;
    };
    let _ = time::timeout(STALL_TIMEOUT, taken).await;
    let (mut unfinished, mut changed_at) = (UNFINISHED.load(Relaxed), Instant::now());
    while unfinished > 0 && changed_at.elapsed() < STALL_TIMEOUT {
        time::sleep(POLL_INTERVAL).await;
        let now = UNFINISHED.load(Relaxed);
        if now != unfinished {
            (unfinished, changed_at) = (now, Instant::now());
        }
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
