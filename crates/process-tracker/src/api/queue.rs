//! Turns the durable submits in users' queues into jobs.
//!
//! A message is acknowledged, and so leaves its queue, only once its job or its refusal is committed. It may
//! be delivered any number of times before that, so it always has a `request_id`.

use std::{sync::Arc, time::Duration};

use accelbus_bus::{Bus, is_stored_echo};
use accelbus_protocol::{
    Caller, Error,
    api::tracker::SubmitRequest,
    decode,
    digest::Digest,
    event::Refusal,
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
        let Some(identity) = identity(&message) else { return };
        let outcome =
            match owner_of_queue(&message.subject).filter(|_| !is_stored_echo(&message.payload)) {
                Some(caller) => self.submit_or_refuse(caller, &message, identity).await,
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
        message: &Message,
        identity: String,
    ) -> Result<(), Error> {
        let headers = RequestHeaders::read(message.headers.as_ref());
        let submitted = async {
            let mut request: SubmitRequest = decode::request(&message.payload)?;
            if headers.message_id.is_none() {
                request.request_id.get_or_insert(identity);
            }
            self.clone().submit(caller.clone(), request, headers.clone()).await
        };
        match submitted.await {
            Err(error) if !error.is_transient() => {
                let refusal = Refusal::new(
                    QUEUE_SUBMIT,
                    &message.payload,
                    headers.message_id.as_deref(),
                    error,
                );
                let event = refusal.event(&caller, headers.trace, accelbus_bus::now());
                self.apply(Input::Announce(vec![event])).await
            }
            outcome => outcome.map(drop),
        }
    }
}

/// A text that is the same for every delivery of a message, and for no other. `None` unless it is from a queue.
fn identity(message: &jetstream::Message) -> Option<String> {
    message.reply.as_ref().filter(|reply| reply.starts_with(ACK_PREFIX))?;
    let about = message.info().ok().filter(|it| it.stream.starts_with(QUEUE_STREAM_PREFIX))?;
    // A stream that has lost its last writes gives their numbers out again, though at other times.
    let digest = Digest::of(format!(
        "{} {} {}",
        about.stream,
        about.stream_sequence,
        about.published.unix_timestamp_nanos()
    ));
    Some(format!("queued-{:.32}", digest.as_str()))
}
