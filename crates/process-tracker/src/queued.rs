//! A durable submit that waits in its user's queue, as the tracker takes it and as a backup holds it.

use accelbus_bus::{Bus, is_answer_of_the_server};
use accelbus_protocol::{
    Caller, Error, Timestamp,
    digest::Digest,
    jetstream::{ACK_PREFIX, QUEUE_STREAM_PREFIX, owner_of_queue, queue_pattern},
};
use accelbus_service::{
    headers::RequestHeaders,
    jetstream::{JetStream, failure},
};
use async_nats::{
    HeaderMap,
    header::NATS_EXPECTED_LAST_SEQUENCE,
    jetstream::{self, stream::LastRawMessageErrorKind},
};

/// A message in a submit queue. Its body has not been checked.
#[derive(Clone, Debug)]
pub struct QueuedSubmit {
    pub caller: Caller,
    pub body: Vec<u8>,
    pub headers: RequestHeaders,
    /// It is the same each time that the message is read, and differs from that of any other message.
    pub fallback_request_id: String,
}

/// Where and when JetStream has stored a message.
pub struct Receipt<'a> {
    stream: &'a str,
    sequence: u64,
    pub stored_at: Timestamp,
}

impl<'a> Receipt<'a> {
    /// `None` unless the message was delivered from a queue.
    pub fn of(message: &'a jetstream::Message) -> Option<Self> {
        message.reply.as_ref().filter(|reply| reply.starts_with(ACK_PREFIX))?;
        let about = message.info().ok().filter(|it| it.stream.starts_with(QUEUE_STREAM_PREFIX))?;
        let stored_at = Timestamp::from_nanosecond(about.published.unix_timestamp_nanos()).ok()?;
        Some(Self { stream: about.stream, sequence: about.stream_sequence, stored_at })
    }
}

impl QueuedSubmit {
    /// `None` for an echo that a member has aimed at a queue.
    pub fn new(
        receipt: &Receipt,
        subject: &str,
        headers: Option<&HeaderMap>,
        body: &[u8],
    ) -> Option<Self> {
        let caller = owner_of_queue(subject)?;
        let is_from_a_subscription = headers
            .is_some_and(|headers| headers.get(NATS_EXPECTED_LAST_SEQUENCE).is_some())
            && body.starts_with(br#"{"specversion":"#);
        let headers = RequestHeaders::read(headers);
        if headers.message_id.is_none() && (is_from_a_subscription || is_answer_of_the_server(body))
        {
            return None;
        }
        // A stream that has lost its last writes gives their numbers out again, though at other times.
        let Receipt { stream, sequence, stored_at } = receipt;
        let digest = Digest::of(format!("{stream} {sequence} {stored_at}"));
        let fallback_request_id = format!("queued-{:.32}", digest.as_str());
        Some(Self { caller, body: body.into(), headers, fallback_request_id })
    }
}

/// Reads all submits that wait in the queues, and leaves them there. `bus` must have an admin's rights.
pub async fn read_queues(bus: &Bus) -> Result<Vec<QueuedSubmit>, Error> {
    let (api, context) = (JetStream::new(bus), jetstream::new(bus.client().clone()));
    let mut submits = Vec::new();
    if !api.is_enabled() {
        return Ok(submits);
    }
    for name in api.stream_names(&queue_pattern()).await? {
        let stream = context.get_stream(&name).await.map_err(failure)?;
        let state = &stream.cached_info().state;
        let mut next = state.first_sequence.max(1);
        while next <= state.last_sequence {
            let message = match stream.get_first_raw_message_by_subject(">", next).await {
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => break,
                found => found.map_err(failure)?,
            };
            let stored_at = Timestamp::from_nanosecond(message.time.unix_timestamp_nanos())
                .map_err(Error::internal)?;
            let receipt = Receipt { stream: &name, sequence: message.sequence, stored_at };
            let headers = Some(&message.headers);
            submits.extend(QueuedSubmit::new(
                &receipt,
                &message.subject,
                headers,
                &message.payload,
            ));
            next = message.sequence + 1;
        }
    }
    Ok(submits)
}
