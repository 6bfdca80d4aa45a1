//! Turns the durable submits in users' queues into jobs.
//!
//! A message is acknowledged, and so leaves its queue, only once its job or its refusal is committed. It may
//! be delivered any number of times before that, so it always has a `request_id`.

use std::{sync::Arc, time::Duration};

use accelbus_bus::{Bus, is_stored_echo};
use accelbus_protocol::{
    Caller, Error, Timestamp,
    api::tracker::SubmitRequest,
    decode,
    digest::Digest,
    event::Cursor,
    jetstream::{ACK_PREFIX, QUEUE_DELIVERY, QUEUE_STREAM_PREFIX, QUEUE_SUBMIT, owner_of_queue},
};
use accelbus_service::{headers::RequestHeaders, jetstream::JetStream};
use async_nats::{
    Message,
    jetstream::{self, AckKind},
};
use futures_util::StreamExt;
use tokio::time;

use super::Api;
use crate::state::Input;

const CONNECT_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A submit that may succeed later, such as one past its user's limit of unfinished jobs, waits this long.
const RETRY_DELAY: Duration = Duration::from_secs(2);
const MOST_AT_ONCE: usize = 10_000;

impl Api {
    /// Runs for as long as the tracker does.
    pub async fn take_queued_submits(self: Arc<Self>, jetstream: JetStream) {
        // A submit that has waited must be checked against the users, policies and profiles as they are now.
        let _ =
            self.inventory_copied.clone().wait_for(|at| *at != Cursor::default()).await.map(drop);
        let bus = loop {
            match jetstream.bus().await {
                Ok(bus) => break bus,
                Err(_) => time::sleep(CONNECT_RETRY_INTERVAL).await,
            }
        };
        if let Ok(messages) = bus.client().subscribe(QUEUE_DELIVERY).await {
            messages
                .for_each_concurrent(MOST_AT_ONCE, |message| self.clone().take(bus, message))
                .await;
        }
    }

    async fn take(self: Arc<Self>, bus: &Bus, message: Message) {
        let message = jetstream::Message { message, context: jetstream::new(bus.client().clone()) };
        // An echo may have been aimed at this subject, or at a queue. The second kind has to be acknowledged.
        let Some(receipt) = Receipt::of(&message) else { return };
        let headers = RequestHeaders::read(message.headers.as_ref());
        let is_echo = headers.message_id.is_none() && is_stored_echo(&message.payload);
        let outcome = match owner_of_queue(&message.subject).filter(|_| !is_echo) {
            Some(caller) => self.submit_or_refuse(caller, &message.payload, headers, receipt).await,
            None => Ok(()),
        };
        let answer = if outcome.is_ok() { AckKind::Ack } else { AckKind::Nak(Some(RETRY_DELAY)) };
        // If this is lost, the message comes again.
        if bus.is_connected() {
            let _ = message.ack_with(answer).await;
        }
    }

    /// An error means that nothing has been decided yet.
    async fn submit_or_refuse(
        self: Arc<Self>,
        caller: Caller,
        body: &[u8],
        headers: RequestHeaders,
        Receipt { fallback_request_id, stored_at }: Receipt,
    ) -> Result<(), Error> {
        let submitted = async {
            let mut request: SubmitRequest = decode::request(body)?;
            if headers.message_id.is_none() {
                request.request_id.get_or_insert(fallback_request_id);
            }
            self.submit_published_at(Some(stored_at), caller.clone(), request, headers.clone())
                .await
        };
        match submitted.await {
            Err(error) if !error.is_transient() => {
                let event = headers.refusal(&caller, QUEUE_SUBMIT, body, error);
                self.apply(Input::Announce(vec![event])).await
            }
            outcome => outcome.map(drop),
        }
    }
}

/// What JetStream says of a message in a queue.
struct Receipt {
    /// It is the same for every delivery of the message, and for no other message.
    fallback_request_id: String,
    stored_at: Timestamp,
}

impl Receipt {
    /// `None` unless the message is from a queue.
    fn of(message: &jetstream::Message) -> Option<Self> {
        message.reply.as_ref().filter(|reply| reply.starts_with(ACK_PREFIX))?;
        let about = message.info().ok().filter(|it| it.stream.starts_with(QUEUE_STREAM_PREFIX))?;
        let stored_at = Timestamp::from_nanosecond(about.published.unix_timestamp_nanos()).ok()?;
        // A stream that has lost its last writes gives their numbers out again, though at other times.
        let digest = Digest::of(format!("{} {} {stored_at}", about.stream, about.stream_sequence));
        Some(Self { fallback_request_id: format!("queued-{:.32}", digest.as_str()), stored_at })
    }
}
