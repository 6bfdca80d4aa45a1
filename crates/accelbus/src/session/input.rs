//! Feeds this process's standard input to the job of `run`, and shows the job's terminal if it has one.
//!
//! A broken session is followed by another, which goes on from what the job has taken.

use std::time::Duration;

use accelbus_bus::stream::Duplex;
use accelbus_deployment::note;
use accelbus_protocol::{
    ErrorCode,
    api::tracker::{OpenSessionRequest, SessionKind},
    job::{Job, JobId, State, Stdin},
};
use accelbus_session::input::{Frame, Frames};
use tokio::io::AsyncWriteExt;

use super::{
    replay::{KEPT_BYTES, Replay},
    terminal::{self, RawMode, Sizes},
};
use crate::{broker::Broker, log_reader::LogReader};

/// Typed input stays within the stream's first credit. So sending it never waits, and the screen goes on.
const TERMINAL_WINDOW_BYTES: u64 = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How a session has ended.
enum End {
    /// The attempt takes no more input.
    Closed,
    /// The attempt is over, or the session has broken.
    Interrupted,
}

struct Feeder<'a> {
    input: Replay,
    /// The offset in `input` of the present attempt's first byte.
    origin: u64,
    /// Where the job's terminal is shown, if it has one.
    screen: Option<&'a LogReader<'a>>,
}

/// Runs until the job is complete. With a `screen`, the job has a terminal.
pub async fn feed(
    broker: &Broker,
    id: JobId,
    kind: Stdin,
    screen: Option<&LogReader<'_>>,
) -> anyhow::Result<()> {
    let may_run_again = kind != Stdin::Typed
        && may_run_again(&broker.wait_until(id, State::Queued, None).await?.job);
    let mut feeder = Feeder { input: Replay::start(may_run_again)?, origin: 0, screen };
    if screen.is_none() {
        // Most jobs are sent nothing, and then need no session.
        feeder.input.read_at(0).await?;
    }
    let (mut after_attempt, mut last_attempt, mut has_told_of_a_break) = (0, None, false);
    loop {
        let output_offset = screen.map_or(0, LogReader::stdout_offset);
        let request = OpenSessionRequest {
            after_attempt,
            output_offset,
            ..OpenSessionRequest::new(id, 0, SessionKind::Input)
        };
        let (session, stream) = match broker.open_session(&request, true).await {
            Err(error) if error.code == ErrorCode::Conflict => return Ok(()),
            opened => opened?,
        };
        let is_new_attempt =
            last_attempt.replace(session.attempt).is_some_and(|last| last != session.attempt);
        if is_new_attempt && kind == Stdin::Typed {
            // What was typed was meant for the attempt that saw it.
            feeder.origin = feeder.input.length();
        }
        if std::mem::take(&mut has_told_of_a_break) {
            note!("connected to job {id} again");
        }
        let closer = stream.closer();
        let raw_mode = screen.and_then(|_| RawMode::enter());
        let end = tokio::select! {
            end = feeder.converse(stream.into_duplex()) => end?,
            error = broker.revoked() => return Err(error.into()),
        };
        drop(raw_mode);
        if let End::Closed = end {
            after_attempt = session.attempt;
        }
        if let Some(fault) = closer.fault().filter(|_| screen.is_some()) {
            note!(
                "\nthe connection to job {id} broke: {fault}. Connecting again; until then, Ctrl-C cancels the job"
            );
            has_told_of_a_break = true;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn may_run_again(job: &Job) -> bool {
    job.retries > 0
        || job.r#continue > 0
        || job.rerun_when_lost
        || job.preemptible
        || job.rent_after_ms.is_some()
}

impl Feeder<'_> {
    async fn converse(&mut self, stream: Duplex) -> anyhow::Result<End> {
        let (reader, mut writer) = tokio::io::split(stream);
        let (mut frames, mut sizes) = (Frames::new(reader), Sizes::listen()?);
        let Ok(Some(Frame::Taken(mut taken))) = frames.next().await else {
            return Ok(End::Interrupted);
        };
        let window = if self.screen.is_some() { TERMINAL_WINDOW_BYTES } else { KEPT_BYTES };
        let (mut sent, mut has_sent_all) = (taken, false);
        let mut to_send = self.screen.map(|_| Frame::Resize(terminal::size()));
        loop {
            if let Some(frame) = to_send.take()
                && writer.write_all(&frame.encode()).await.is_err()
            {
                return Ok(End::Interrupted);
            }
            tokio::select! {
                frame = frames.next() => match (frame, self.screen) {
                    (Ok(Some(Frame::Taken(count))), _) => taken = count,
                    (Ok(Some(Frame::Output { offset, data })), Some(screen)) => screen.show(offset, &data).await?,
                    (Ok(Some(Frame::Closed)), _) => return Ok(End::Closed),
                    _ => return Ok(End::Interrupted),
                },
                data = self.input.read_at(self.origin + sent), if !has_sent_all && sent < taken + window => {
                    let data = data?;
                    has_sent_all = data.is_none();
                    sent += data.as_ref().map_or(0, |data| data.len() as u64);
                    to_send = Some(data.map_or(Frame::End, Frame::Data));
                }
                size = sizes.next(), if self.screen.is_some() => to_send = Some(Frame::Resize(size)),
            }
        }
    }
}
