//! A job's standard input, which its submitter's `run` feeds through a session.
//!
//! The keeper holds the pipe or the terminal, and counts what it has written there. So a session that breaks
//! does not end the input, and the next one goes on at the right byte. Only once `run` has gone for good is the pipe
//! closed. The job cannot tell that from the true end of its data, so if it reads that far, it fails.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::fchown,
    },
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use accelbus_protocol::job::Stdin;
use accelbus_session::{
    input::{Frame, Frames},
    terminal::Terminal,
};
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf, pipe::Sender},
    },
    sync::watch,
    task::JoinSet,
    time::{self, Instant, Interval},
};

use super::{session_listener::SessionConnection, wire::Launch};
use crate::logs::{Bookmark, Log};

/// How often the keeper looks whether the job's `run` is still there.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The input of a job that was submitted with `stdin`.
pub struct Input {
    kind: Stdin,
    shared: Arc<SharedInput>,
    /// The session that feeds it, if there is one.
    feeder: JoinSet<()>,
    /// The agent deletes it once `run` has been silent for too long.
    bookmark: Option<Bookmark>,
    checks: Interval,
    /// The pipe's reading end, once the data has been cut short. It shows whether the job has read all that came.
    truncated_pipe: Option<File>,
    /// Its `run` has gone, and it is not closed for that.
    is_left_open: bool,
}

/// What the keeper shares with the feeding session.
struct SharedInput {
    /// `None` once the input is closed.
    pipe: Mutex<Option<Arc<Sender>>>,
    terminal: Option<Terminal>,
    /// How many bytes have been written to the pipe. Its receivers are also woken by any other news for `run`.
    taken: watch::Sender<u64>,
    /// The log of the job's standard output, which has all that it prints on its terminal.
    log: Log,
}

impl Input {
    /// Gives the job's input if it has any, with the end of it that the command gets.
    pub fn open(launch: &Launch) -> io::Result<Option<(Self, OwnedFd)>> {
        let Some(kind) = launch.process.stdin else { return Ok(None) };
        let (terminal, pipe, commands_end) = match launch.process.terminal {
            Some(size) => {
                let (terminal, commands_end) = Terminal::open(size)?;
                let pipe = terminal.input()?;
                (Some(terminal), pipe, commands_end)
            }
            None => {
                let (reader, writer) = io::pipe()?;
                (None, Sender::from_owned_fd(writer.into())?, reader.into())
            }
        };
        if let Some(account) = &launch.account {
            // Otherwise the job could not open /dev/stdin.
            fchown(&commands_end, Some(account.uid), None)?;
        }
        let (pipe, log) = (Mutex::new(Some(pipe.into())), launch.stdout.log.clone());
        let input = Self {
            kind,
            shared: Arc::new(SharedInput { pipe, terminal, taken: watch::Sender::new(0), log }),
            feeder: JoinSet::new(),
            bookmark: launch.stdout.reader.as_ref().map(|reader| reader.bookmark.clone()),
            checks: time::interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL),
            truncated_pipe: None,
            is_left_open: false,
        };
        Ok(Some((input, commands_end)))
    }

    pub fn terminal(&self) -> Option<&Terminal> {
        self.shared.terminal.as_ref()
    }

    pub fn has_had_data(&self) -> bool {
        *self.shared.taken.borrow() > 0
    }

    /// Lets this session take the place of any earlier one, which may not have been noticed yet to be broken.
    pub fn feed_from(
        &mut self,
        SessionConnection(connection): SessionConnection,
        output_offset: u64,
    ) {
        self.feeder = JoinSet::new();
        let Ok(connection) = UnixStream::from_std(connection) else { return };
        let (shared, (reader, writer)) = (self.shared.clone(), connection.into_split());
        self.feeder.spawn(async move {
            // Either half ends once the session is over or garbled.
            tokio::select! {
                biased;
                _ = shared.report(writer, output_offset) => {}
                _ = shared.apply_frames(reader) => {}
            }
        });
    }

    /// More of the job's standard output is in its log.
    pub fn on_output(&self) {
        if self.shared.terminal.is_some() {
            self.shared.wake_feeder();
        }
    }

    /// Resolves once `run` has gone, with a line for the job's log that says what has become of its input.
    /// A terminal stays open. Safe to cancel.
    pub async fn close_when_abandoned(input: Option<&mut Self>) -> Option<String> {
        let has_open_pipe = |input: &&mut Self| {
            input.terminal().is_none() && input.shared.pipe().is_some() && !input.is_left_open
        };
        let Some(input) = input.filter(has_open_pipe) else { return std::future::pending().await };
        loop {
            input.checks.tick().await;
            input.feeder.try_join_next();
            if input.feeder.is_empty() && input.bookmark.as_ref().and_then(Bookmark::read).is_none()
            {
                break;
            }
        }
        let taken = *input.shared.taken.borrow();
        // A person may have typed all that the job wants, and a pipe that never had data may merely be inherited.
        // If such a job does read, it waits, and gets no false end.
        let may_want_none = input.kind == Stdin::EmptyPipe && taken == 0;
        if input.kind == Stdin::Typed || may_want_none {
            input.is_left_open = true;
            return Some("its `run` has gone. If it reads its standard input, it waits for that `run` to come back".into());
        }
        let pipe = input.shared.pipe().take()?;
        input.truncated_pipe = File::open(format!("/proc/self/fd/{}", pipe.as_raw_fd())).ok();
        Some(format!("its `run` has gone, so its standard input is closed after {taken} bytes"))
    }

    /// Why the job must fail, if its data was cut short and none of it is left unread.
    pub fn failure(&self) -> Option<String> {
        let unread = rustix::io::ioctl_fionread(self.truncated_pipe.as_ref()?).unwrap_or(0);
        let taken = *self.shared.taken.borrow();
        (unread == 0).then(|| {
            format!(
                "its standard input was cut short after {taken} bytes, since its `run` had gone. \
                 For a job that needs no input, use `run -n`"
            )
        })
    }
}

impl SharedInput {
    fn pipe(&self) -> MutexGuard<'_, Option<Arc<Sender>>> {
        self.pipe.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake_feeder(&self) {
        self.taken.send_modify(|_| {});
    }

    /// Carries out what the session sends.
    async fn apply_frames(&self, reader: OwnedReadHalf) -> io::Result<()> {
        let mut frames = Frames::new(reader);
        while let Some(frame) = frames.next().await? {
            let Some(pipe) = self.pipe().clone() else { continue };
            let is_open = match (frame, &self.terminal) {
                (Frame::Data(data), _) => self.write(&pipe, &data, true).await.is_ok(),
                (Frame::End, Some(terminal)) => {
                    self.write(&pipe, &terminal.end_of_input(), false).await.is_ok()
                }
                (Frame::End, None) => false,
                (Frame::Resize(size), Some(terminal)) => {
                    terminal.resize(size);
                    true
                }
                _ => true,
            };
            if !is_open {
                *self.pipe() = None;
                self.wake_feeder();
            }
        }
        Ok(())
    }

    /// It fails if the job has closed its input. Each write is counted at once, since the session may end at any wait.
    async fn write(&self, pipe: &Sender, mut data: &[u8], is_counted: bool) -> io::Result<()> {
        while !data.is_empty() {
            pipe.writable().await?;
            match pipe.try_write(data) {
                Ok(count) => {
                    data = &data[count..];
                    if is_counted {
                        self.taken.send_modify(|taken| *taken += count as u64);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Tells the session how much has been taken, whether the input is closed, and what the terminal shows.
    async fn report(&self, mut writer: OwnedWriteHalf, mut offset: u64) -> io::Result<()> {
        let (mut news, mut told) = (self.taken.subscribe(), None);
        loop {
            let taken = *news.borrow_and_update();
            let mut frames = Vec::new();
            if told.replace(taken) != Some(taken) {
                frames.extend(Frame::Taken(taken).encode());
            }
            if self.terminal.is_some() {
                let part = self.log.read(offset)?;
                let start = offset + part.skipped;
                offset = start + part.data.len() as u64;
                if !part.data.is_empty() {
                    frames.extend(Frame::Output { offset: start, data: part.data.into() }.encode());
                    news.mark_changed();
                }
            } else if self.pipe().is_none() {
                frames.extend(Frame::Closed.encode());
            }
            writer.write_all(&frames).await?;
            news.changed().await.map_err(io::Error::other)?;
        }
    }
}
