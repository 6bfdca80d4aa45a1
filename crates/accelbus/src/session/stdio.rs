//! This process's standard streams, each on a thread, since other programs share them and expect them to block.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    thread,
    time::Duration,
};

use accelbus_protocol::job::Stdin;
use bytes::Bytes;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, OFlags},
    io::Errno,
};
use tokio::sync::{mpsc, oneshot};

pub const CHUNK_BYTES: usize = accelbus_session::PACKET_BYTES as usize;
const QUEUED_CHUNKS: usize = 8;
const BACKGROUND_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A terminal that is closed reads as if its input had ended, and that must not reach the job before the hang-up
/// reaches this process. Only a process that outlives its terminal passes that end on, after this long.
const HANG_UP_TIME: Duration = Duration::from_secs(3);

/// Standard input as a file of its own, which has no buffer.
pub fn stdin_file() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// What standard input is. `None` if there is none for a job to get.
pub fn stdin_kind() -> Option<Stdin> {
    let stdin = stdin_file().ok()?;
    let about = stdin.metadata().ok()?;
    if stdin.is_terminal() {
        // The keys are the shell's while this is in the background, and may be a pager's if the output is piped.
        let is_piped = rustix::fs::fstat(io::stdout())
            .is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
        return (!is_in_the_background() && !is_piped).then_some(Stdin::Typed);
    }
    let is_null = about.file_type().is_char_device()
        && std::fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == about.rdev());
    if is_null || rustix::fs::fcntl_getfl(&stdin).ok()?.contains(OFlags::WRONLY) {
        return None;
    }
    let is_ready =
        poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
    Some(if is_ready { Stdin::Data } else { Stdin::EmptyPipe })
}

fn is_in_the_background() -> bool {
    rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Standard input, in chunks.
pub struct Chunks(mpsc::Receiver<io::Result<Bytes>>);

impl Chunks {
    /// `None` at the end of the input, and after an error. Safe to cancel.
    pub async fn next(&mut self) -> Option<io::Result<Bytes>> {
        let chunk = self.0.recv().await;
        if chunk.is_none() {
            // A Ctrl-C ends the program that writes the input too. This process has the signal by now, but the
            // runtime notices signals only when it waits, and the caller must hear of that before this end.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        chunk
    }
}

pub fn read_stdin() -> io::Result<Chunks> {
    let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
    let is_terminal = io::stdin().is_terminal();
    thread::Builder::new().name("stdin".into()).spawn(move || {
        loop {
            let chunk = read_chunk(is_terminal);
            let is_last = chunk.is_err();
            if chunk.as_ref().is_ok_and(Bytes::is_empty)
                || sender.blocking_send(chunk).is_err()
                || is_last
            {
                return;
            }
        }
    })?;
    Ok(Chunks(chunks))
}

fn read_chunk(is_terminal: bool) -> io::Result<Bytes> {
    let (stdin, mut chunk) = (io::stdin(), Vec::with_capacity(CHUNK_BYTES));
    loop {
        if is_terminal {
            // A read from the background would stop this process, and `accelbus run ... &` must go on.
            wait_until_ready(stdin.as_fd(), PollFlags::IN);
            if is_in_the_background() {
                thread::sleep(BACKGROUND_POLL_INTERVAL);
                continue;
            }
        }
        match rustix::io::read(&stdin, rustix::buffer::spare_capacity(&mut chunk)) {
            Err(Errno::AGAIN | Errno::INTR) => wait_until_ready(stdin.as_fd(), PollFlags::IN),
            Ok(0) | Err(Errno::IO) if is_terminal && !stdin.is_terminal() => {
                thread::sleep(HANG_UP_TIME);
                return Ok(Bytes::new());
            }
            Err(error) => return Err(error.into()),
            Ok(_) => return Ok(chunk.into()),
        }
    }
}

/// It also returns for a descriptor that cannot be polled. The next read or write then says what is wrong.
fn wait_until_ready(descriptor: BorrowedFd, event: PollFlags) {
    while poll(&mut [PollFd::new(&descriptor, event)], None) == Err(Errno::INTR) {}
}

/// One of the two streams to which a [`Printer`] writes.
#[derive(Clone, Copy)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

/// Writes to standard output and error, in the order given.
pub struct Printer {
    chunks: mpsc::Sender<(OutputStream, Bytes)>,
    outcome: oneshot::Receiver<io::Result<()>>,
}

impl Printer {
    pub fn start() -> io::Result<Self> {
        let [stdout, stderr] =
            [io::stdout().as_fd(), io::stderr().as_fd()].map(|it| it.try_clone_to_owned());
        let (stdout, stderr) = (File::from(stdout?), File::from(stderr?));
        let ((chunks, mut waiting), (done, outcome)) =
            (mpsc::channel(QUEUED_CHUNKS), oneshot::channel());
        let mut write_all = move || {
            while let Some((target, chunk)) = waiting.blocking_recv() {
                let file = match target {
                    OutputStream::Stdout => &stdout,
                    OutputStream::Stderr => &stderr,
                };
                write_chunk(file, chunk)?;
            }
            Ok(())
        };
        thread::Builder::new().name("stdout".into()).spawn(move || done.send(write_all()))?;
        Ok(Self { chunks, outcome })
    }

    /// Says whether it can go on. If not, [`Self::finish`] gives the cause.
    pub async fn print(&self, target: OutputStream, chunk: Bytes) -> bool {
        self.chunks.send((target, chunk)).await.is_ok()
    }

    /// Waits until everything has been written.
    pub async fn finish(self) -> io::Result<()> {
        drop(self.chunks);
        self.outcome.await.map_err(io::Error::other)?
    }
}

/// OpenSSH and Node.js hand over descriptors that do not block.
fn write_chunk(mut file: &File, mut chunk: Bytes) -> io::Result<()> {
    while !chunk.is_empty() {
        match file.write(&chunk) {
            Ok(count) => chunk = chunk.slice(count..),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                wait_until_ready(file.as_fd(), PollFlags::OUT);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
