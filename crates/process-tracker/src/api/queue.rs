//! Turns the durable submits in users' queues, and those in a restored backup, into jobs.
//!
//! A message is acknowledged, and so leaves its queue, only once its job or its refusal is committed. It may
//! be delivered any number of times before that, so it always has a `request_id`.

use std::{sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error,
    api::tracker::SubmitRequest,
    decode,
    event::Cursor,
    jetstream::{QUEUE_DELIVERY, QUEUE_SUBMIT},
};
use accelbus_service::jetstream::JetStream;
use accelbus_store::unavailable;
use async_nats::jetstream::{self, AckKind};
use futures_util::StreamExt;
use tokio::time;

use super::Api;
use crate::{
    db,
    queued::{QueuedSubmit, Receipt},
    state::Input,
    submission::Arrival,
};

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
        let restored = async {
            while self.take_restored().await.is_err() {
                time::sleep(RETRY_DELAY).await;
            }
        };
        tokio::join!(restored, self.take_deliveries(&jetstream));
    }

    async fn take_deliveries(&self, jetstream: &JetStream) {
        let bus = loop {
            match jetstream.bus().await {
                Ok(bus) => break bus,
                Err(_) => time::sleep(CONNECT_RETRY_INTERVAL).await,
            }
        };
        let context = jetstream::new(bus.client().clone());
        if let Ok(messages) = bus.client().subscribe(QUEUE_DELIVERY).await {
            messages
                .map(|message| jetstream::Message { message, context: context.clone() })
                .for_each_concurrent(MOST_AT_ONCE, |message| self.take(bus, message))
                .await;
        }
    }

    async fn take(&self, bus: &Bus, message: jetstream::Message) {
        // An echo may have been aimed at this subject, or at a queue. The second kind has to be acknowledged.
        let Some(receipt) = Receipt::of(&message) else { return };
        let submit = QueuedSubmit::new(
            &receipt,
            &message.subject,
            message.headers.as_ref(),
            &message.payload,
        );
        // A consumer's status, such as "no messages", is an echo too.
        let outcome = match submit.filter(|_| message.status.is_none()) {
            Some(submit) => {
                self.submit_or_refuse(submit, Arrival::Queued { stored_at: receipt.stored_at })
                    .await
            }
            None => Ok(()),
        };
        let answer = if outcome.is_ok() { AckKind::Ack } else { AckKind::Nak(Some(RETRY_DELAY)) };
        // If this is lost, the message comes again.
        if bus.is_connected() {
            let _ = message.ack_with(answer).await;
        }
    }

    /// Takes the submits that a restore has brought, in order. An error means that some are left.
    async fn take_restored(&self) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (position, submit) in self.read(db::backed_up_submits::all).await? {
            match self.submit_or_refuse(submit, Arrival::Restored).await {
                Ok(()) => db::backed_up_submits::delete(&self.database, position)
                    .await
                    .map_err(unavailable)?,
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// An error means that nothing has been decided yet.
    async fn submit_or_refuse(&self, submit: QueuedSubmit, arrival: Arrival) -> Result<(), Error> {
        let QueuedSubmit { caller, body, headers, fallback_request_id } = submit;
        let has_id = headers.message_id.is_some();
        let submitted = async {
            if body.is_empty() {
                return Err(Error::invalid("the message is empty; its body must be a submit"));
            }
            let mut request: SubmitRequest = decode::request(&body)?;
            if !has_id {
                request.request_id.get_or_insert(fallback_request_id);
            }
            self.submit_on_arrival(arrival, caller.clone(), request, headers.clone()).await
        };
        match submitted.await {
            Err(error) if !error.is_transient() => {
                let mut event = headers.refusal(&caller, QUEUE_SUBMIT, &body, error);
                // One kind of echo looks exactly like an empty publish, so its sender is not known.
                if body.is_empty() && !has_id {
                    event.actor = None;
                }
                self.apply(Input::Announce(vec![event])).await
            }
            outcome => outcome.map(drop),
        }
    }
}
