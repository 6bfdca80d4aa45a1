//! Copies one of a job's streams from its pipe to its log.
//!
//! The job gets a pipe and not the file, because `echo x > /dev/stderr` would truncate a file.

use std::{
    fs::File,
    io::{self, PipeWriter, Write},
    rc::Rc,
    time::Duration,
};

use accelbus_protocol::{api::agent::Tail, job::Stream, limits::LOG_TAIL_BYTES};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    net::unix::pipe::Receiver,
    sync::{mpsc, oneshot},
};

use super::{transcript::Transcript, wire::LogPlan};
use crate::logs::Writer;

const BUFFER_BYTES: usize = 64 * 1024;
const STALLED_PIPE_TIMEOUT: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };
/// More than the largest pipe holds. Past it, the writer is some process outside the job.
const MOST_LAST_READS: usize = 32;
/// How often a full log is checked for whether its reader has made room.
const READER_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One of a job's two output streams, on its way to its log.
pub struct Output {
    stream: Stream,
    transcript: Rc<Transcript>,
    /// `None` once every writer has closed it.
    pipe: Option<Receiver>,
    /// It is given up at its first failure.
    log: Option<Writer>,
    copy: Option<Copier>,
    tail: Tail,
    error: Option<io::Error>,
    /// Why the job's own file lacks some of the output.
    pub copy_error: Option<io::Error>,
}

/// The job's own file may be on a network, where a write can hang. That must hold up the job, and not
/// its keeper, which has a lease and a time limit to enforce.
struct Copier {
    parts: mpsc::Sender<Vec<u8>>,
    failure: oneshot::Receiver<io::Error>,
}

impl Output {
    /// A file that `is_shared` with other writers gets whole lines, so that none of theirs lands inside one.
    pub fn copy_to(&mut self, file: File, is_shared: bool) -> io::Result<()> {
        let ((parts, mut waiting), (failed, failure)) =
            (mpsc::channel::<Vec<u8>>(4), oneshot::channel());
        self.copy = Some(Copier { parts, failure });
        let mut write_all = move || {
            let mut unwritten = Vec::new();
            while let Some(part) = waiting.blocking_recv() {
                unwritten.extend(part);
                // A progress bar ends its lines with a carriage return.
                let lines = unwritten.iter().rposition(|byte| b"\n\r".contains(byte));
                let length = match lines {
                    Some(last) if is_shared => last + 1,
                    None if is_shared && unwritten.len() < BUFFER_BYTES => 0,
                    _ => unwritten.len(),
                };
                write_patiently(&file, unwritten.drain(..length).as_slice())?;
            }
            write_patiently(&file, &unwritten)
        };
        let copy = move || write_all().map_err(|error| failed.send(error));
        std::thread::Builder::new().spawn(copy).map(drop)
    }

    async fn has_room(&self) {
        if let Some(copy) = &self.copy {
            drop(copy.parts.reserve().await);
        }
    }

    pub fn new(
        stream: Stream,
        plan: &LogPlan,
        transcript: Rc<Transcript>,
    ) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = Some(Receiver::from_owned_fd(reader.into())?);
        let log = Writer::new(plan.log.clone(), plan.offset, plan.most_bytes, plan.reader.clone());
        let tail = Tail { length: plan.offset, data: Vec::new() };
        let output = Self {
            stream,
            transcript,
            pipe,
            log: Some(log),
            copy: None,
            tail,
            error: None,
            copy_error: None,
        };
        Ok((output, writer))
    }

    /// Reads a terminal in place of the pipe.
    pub fn read_from(&mut self, terminal: Receiver) {
        self.pipe = Some(terminal);
    }

    /// Resolves once there is output and room for it, and now and then while the log is full. Safe to cancel.
    pub async fn readable(&mut self) {
        let Some(pipe) = &self.pipe else { return std::future::pending().await };
        // The pipe fills meanwhile, and the job blocks as it would on any slow reader.
        if self.log.as_mut().is_some_and(|log| !log.make_room()) {
            return tokio::time::sleep(READER_POLL_INTERVAL).await;
        }
        self.has_room().await;
        let _ = pipe.readable().await;
    }

    /// Copies some output, if there is any and there is room for it.
    pub fn drain(&mut self) {
        let is_full =
            self.copy.as_ref().is_some_and(|it| it.parts.capacity() == 0 && !it.parts.is_closed())
                || self.log.as_mut().is_some_and(|log| !log.make_room());
        let Some(pipe) = self.pipe.as_ref().filter(|_| !is_full) else { return };
        let mut data = Vec::with_capacity(BUFFER_BYTES);
        match pipe.try_read_buf(&mut data) {
            Ok(1..) => self.keep_printed(&data),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
    }

    /// Takes what is left in the pipe.
    pub async fn finish(&mut self) -> Tail {
        if let Some(pipe) = self.pipe.take() {
            let mut data = Vec::with_capacity(BUFFER_BYTES);
            for _ in 0..MOST_LAST_READS {
                // Past tokio, which may not have heard yet that there is data.
                let Ok(1..) = rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut data))
                else {
                    break;
                };
                self.has_room().await;
                self.keep_printed(&data);
                data.clear();
            }
        }
        if let Some(Copier { parts, failure }) = self.copy.take() {
            drop(parts);
            self.copy_error = failure.await.ok();
        }
        self.tail.clone()
    }

    /// Adds a line of Accelbus's own.
    pub fn tell(&mut self, text: &str) {
        self.keep(format!("accelbus: {text}\n").as_bytes());
    }

    pub fn error(&self) -> Option<String> {
        self.error.as_ref().map(ToString::to_string)
    }

    fn keep_printed(&mut self, data: &[u8]) {
        self.transcript.note_output(self.stream, data);
        self.keep(data);
    }

    /// After a failed write the job goes on, and only the tail is kept.
    fn keep(&mut self, data: &[u8]) {
        self.transcript.note_order(self.stream, data.len());
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.write(data)) {
            (self.log, self.error) = (None, Some(error));
        }
        self.copy.iter().for_each(|copy| _ = copy.parts.try_send(data.into()));
        self.tail.length += data.len() as u64;
        self.tail.data.extend_from_slice(&data[data.len().saturating_sub(LOG_TAIL_BYTES)..]);
        self.tail.data.drain(..self.tail.data.len().saturating_sub(LOG_TAIL_BYTES));
    }
}

/// Writes all of `data`. If the file is a full named pipe, this waits for its reader, but not for ever.
fn write_patiently(mut file: &File, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        match file.write(data) {
            Ok(written) => data = &data[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&STALLED_PIPE_TIMEOUT))? == 0
                {
                    let seconds = STALLED_PIPE_TIMEOUT.tv_sec;
                    return Err(io::Error::other(format!(
                        "its reader took nothing for {seconds} s"
                    )));
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
