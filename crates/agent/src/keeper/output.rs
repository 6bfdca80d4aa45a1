//! Copies one of a job's streams from its pipe to its log.
//!
//! The job gets a pipe and not the file, because `echo x > /dev/stderr` would truncate a file.

use std::{
    fs::File,
    io::{self, PipeWriter, Write},
};

use accelbus_protocol::{api::agent::Tail, limits::LOG_TAIL_BYTES};
use tokio::net::unix::pipe::Receiver;

use super::wire::LogPlan;
use crate::logs::Writer;

const BUFFER_BYTES: usize = 64 * 1024;
/// More than the largest pipe holds. Past it, the writer is some process outside the job.
const MOST_LAST_READS: usize = 32;

pub struct Output {
    /// `None` once every writer has closed it.
    pipe: Option<Receiver>,
    /// Each is given up at its first failure.
    log: Option<Writer>,
    pub copy: Option<File>,
    tail: Tail,
    error: Option<io::Error>,
}

impl Output {
    pub fn new(plan: &LogPlan) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let output = Self {
            pipe: Some(Receiver::from_owned_fd(reader.into())?),
            log: Some(Writer::new(plan.log.clone(), plan.offset, plan.most_bytes)),
            copy: None,
            tail: Tail { length: plan.offset, data: Vec::new() },
            error: None,
        };
        Ok((output, writer))
    }

    /// Safe to cancel.
    pub async fn drain(&mut self) {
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
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.write(data)) {
            (self.log, self.error) = (None, Some(error));
        }
        if let Some(Err(error)) = self.copy.as_mut().map(|copy| copy.write_all(data)) {
            (self.copy, self.error) = (None, Some(error));
        }
        self.tail.length += data.len() as u64;
        self.tail.data.extend_from_slice(&data[data.len().saturating_sub(LOG_TAIL_BYTES)..]);
        self.tail.data.drain(..self.tail.data.len().saturating_sub(LOG_TAIL_BYTES));
    }
}
