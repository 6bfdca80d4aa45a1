//! Copies one of a job's streams from its pipe to its log.
//!
//! The job gets a pipe and not the file, because `echo x > /dev/stderr` would truncate a file.

use std::{
    fs::{self, File},
    io::{self, PipeWriter, Write},
    path::PathBuf,
};

use accelbus_protocol::{api::agent::Tail, limits::LOG_TAIL_BYTES};
use tokio::net::unix::pipe::Receiver;

const BUFFER_BYTES: usize = 64 * 1024;
/// More than the largest pipe holds. Past it, the writer is some process outside the job.
const MOST_LAST_READS: usize = 32;

pub struct Output {
    /// `None` once every writer has closed it.
    pipe: Option<Receiver>,
    path: PathBuf,
    /// Made with the first byte, so that a silent job leaves no file.
    file: Option<File>,
    tail: Tail,
    error: Option<io::Error>,
}

impl Output {
    pub fn new(path: PathBuf) -> io::Result<(Self, PipeWriter)> {
        // A log under this id can only be from a deployment whose database was thrown away.
        let _ = fs::remove_file(&path);
        let (reader, writer) = io::pipe()?;
        let pipe = Some(Receiver::from_owned_fd(reader.into())?);
        Ok((Self { pipe, path, file: None, tail: Tail::default(), error: None }, writer))
    }

    /// Safe to cancel.
    pub async fn copy(&mut self) {
        let Some(pipe) = &self.pipe else { return std::future::pending().await };
        let _ = pipe.readable().await;
        let mut data = Vec::with_capacity(BUFFER_BYTES);
        match pipe.try_read_buf(&mut data) {
            Ok(1..) => self.keep(&data),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
        // A job that prints without pause must not keep the keeper from hearing a cancel.
        tokio::task::yield_now().await;
    }

    /// Takes what is left in the pipe.
    pub fn finish(&mut self) -> Tail {
        if let Some(pipe) = self.pipe.take() {
            let mut data = Vec::with_capacity(BUFFER_BYTES);
            for _ in 0..MOST_LAST_READS {
                // Past tokio, which may not have heard yet that there is data.
                let Ok(1..) = rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut data))
                else {
                    break;
                };
                self.keep(&data);
                data.clear();
            }
        }
        std::mem::take(&mut self.tail)
    }

    pub fn error(&self) -> Option<String> {
        self.error.as_ref().map(ToString::to_string)
    }

    /// After a failed write the job goes on, and only the tail is kept.
    pub fn keep(&mut self, data: &[u8]) {
        if self.error.is_none() {
            self.error = self.write(data).err();
        }
        self.tail.length += data.len() as u64;
        self.tail.data.extend_from_slice(&data[data.len().saturating_sub(LOG_TAIL_BYTES)..]);
        self.tail.data.drain(..self.tail.data.len().saturating_sub(LOG_TAIL_BYTES));
    }

    fn write(&mut self, data: &[u8]) -> io::Result<()> {
        match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create(&self.path)?),
        }
        .write_all(data)
    }
}
