//! Reads one of a job's streams in pieces that end at given offsets, so that two streams can be put in order.

use accelbus_bus::user::Log;
use accelbus_protocol::{api::tracker::LogChunk, job::Stream};

use super::{Position, prefix::RankPrefix};

/// One of a node's streams, while it is being copied.
pub struct StreamCopy<'a> {
    pub position: &'a Position,
    pub stream: Stream,
    pub log: Log<'a>,
    /// How far it has been taken.
    pub offset: u64,
    /// A chunk that has been read, and how much of its data has been taken.
    pub unwritten: Option<(LogChunk, usize)>,
    pub prefix: Option<RankPrefix>,
    /// The attempt that wrote the last chunk.
    pub attempt: Option<u32>,
}

impl StreamCopy<'_> {
    /// The next bytes before the offset `end`, or the gap before them.
    pub async fn take_until(&mut self, end: u64) -> anyhow::Result<Option<LogChunk>> {
        let (mut chunk, taken) = match self.unwritten.take() {
            Some(unwritten) => unwritten,
            None => match self.log.next().await? {
                Some(chunk) => (chunk, 0),
                None => return Ok(None),
            },
        };
        if taken == 0 && chunk.next_offset <= end {
            self.offset = chunk.next_offset;
            return Ok(Some(chunk));
        }
        let left = (chunk.data.len() - taken) as u64;
        let start = chunk.next_offset - left;
        let length = end.saturating_sub(start).min(left);
        self.offset = start + length;
        let data = chunk.data[taken..][..length as usize].into();
        let skipped = std::mem::take(&mut chunk.skipped);
        let part = LogChunk { data, skipped, next_offset: self.offset, ..chunk };
        self.unwritten = (length < left).then_some((chunk, taken + length as usize));
        Ok(Some(part))
    }
}
