//! Standard input that can be read again from an earlier offset.
//!
//! A new session goes on from what the job has taken, and a later attempt starts from the first byte. The latest
//! bytes are in memory. The earlier ones are read again from standard input if that is a file. Otherwise they are
//! spooled to a temporary file, but only for a job that may run more than once.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Seek, Write},
    os::unix::fs::FileExt,
};

use anyhow::Context;
use bytes::Bytes;

use super::stdio::{self, CHUNK_BYTES, Chunks};

/// How many of the latest bytes stay in memory. The sender must never be further ahead of the job than this.
pub const KEPT_BYTES: u64 = 4 << 20;

/// Where the bytes are that have left memory.
enum Earlier {
    /// Standard input is this file, from this position.
    File(File, u64),
    Spool(File),
    /// They are gone, for this reason.
    Gone(String),
}

pub struct Replay {
    chunks: Chunks,
    /// The latest chunks, each with its offset.
    kept: VecDeque<(u64, Bytes)>,
    /// How many bytes have been read.
    length: u64,
    earlier: Earlier,
}

impl Replay {
    pub fn start(may_run_again: bool) -> io::Result<Self> {
        let mut stdin = stdio::stdin_file()?;
        let earlier = if stdin.metadata()?.is_file() {
            let position = stdin.stream_position()?;
            Earlier::File(stdin, position)
        } else if may_run_again {
            tempfile::tempfile().map_or_else(cannot_spool, Earlier::Spool)
        } else {
            Earlier::Gone("it came from a pipe".into())
        };
        Ok(Self { chunks: stdio::read_stdin()?, kept: VecDeque::new(), length: 0, earlier })
    }

    /// Gives the next bytes at `offset`, or `None` at the end of the input. Safe to cancel.
    pub async fn read_at(&mut self, offset: u64) -> anyhow::Result<Option<Bytes>> {
        while offset >= self.length {
            let Some(chunk) = self.chunks.next().await else { return Ok(None) };
            self.keep(chunk.context("cannot read standard input")?);
        }
        if let Some((start, chunk)) = self.kept.iter().rfind(|(start, _)| *start <= offset) {
            return Ok(Some(chunk.slice((offset - start) as usize..)));
        }
        let mut data = vec![0; (self.kept[0].0 - offset).min(CHUNK_BYTES as u64) as usize];
        let read = match &self.earlier {
            Earlier::File(file, position) => file.read_exact_at(&mut data, position + offset),
            Earlier::Spool(file) => file.read_exact_at(&mut data, offset),
            Earlier::Gone(cause) => Err(io::Error::other(cause.clone())),
        };
        read.context("the job has started again, and its standard input cannot be repeated")?;
        Ok(Some(data.into()))
    }

    /// The offset of the first byte that has not been read yet.
    pub fn length(&self) -> u64 {
        self.length
    }

    fn keep(&mut self, chunk: Bytes) {
        let start = self.length;
        self.length += chunk.len() as u64;
        // A short read would otherwise keep its whole buffer.
        let is_short = chunk.len() < CHUNK_BYTES / 2;
        self.kept.push_back((start, if is_short { Bytes::copy_from_slice(&chunk) } else { chunk }));
        while let Some((_, oldest)) =
            self.kept.pop_front_if(|(at, chunk)| *at + chunk.len() as u64 + KEPT_BYTES < start)
        {
            if let Earlier::Spool(file) = &mut self.earlier
                && let Err(error) = file.write_all(&oldest)
            {
                self.earlier = cannot_spool(error);
            }
        }
    }
}

/// The job may well need no second attempt, so this is no error yet.
fn cannot_spool(error: io::Error) -> Earlier {
    Earlier::Gone(format!("it could not be kept in {}: {error}", std::env::temp_dir().display()))
}
