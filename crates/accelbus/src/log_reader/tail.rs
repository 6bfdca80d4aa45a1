//! Finds where the last lines of a node's two logs begin, without reading all of them.

use std::{collections::VecDeque, ops::Range};

use accelbus_protocol::{Error, api::tracker::ByNode, job::Stream};

use super::STREAMS;
use crate::broker::Broker;

/// How much of a log's end is read at first, and by what that is multiplied until it holds enough lines.
const FIRST_WINDOW: u64 = 4096;
const WINDOW_GROWTH: u64 = 16;

/// The offsets in both logs from which `count` lines are left in all. The last of the `marks` is where the logs end.
pub async fn start_of_last(
    count: usize,
    node: ByNode,
    marks: &[[u64; 2]],
    broker: &Broker,
) -> Result<[u64; 2], Error> {
    let (mut lines, mut starts) = (Vec::new(), marks.last().copied().unwrap_or_default());
    for (side, stream) in STREAMS.into_iter().enumerate() {
        for line in last_lines(count, node, stream, starts[side], broker).await? {
            // A line counts as written when its end was.
            lines.push((marks.partition_point(|mark| mark[side] < line.end), side, line.start));
        }
    }
    if lines.len() < count {
        // From the very start, the reader is also told of any bytes that are gone.
        return Ok([0, 0]);
    }
    lines.sort_unstable();
    for (_, side, start) in lines.into_iter().rev().take(count) {
        starts[side] = start;
    }
    Ok(starts)
}

/// The offsets of up to `count` lines before `end`.
async fn last_lines(
    count: usize,
    node: ByNode,
    stream: Stream,
    end: u64,
    broker: &Broker,
) -> Result<VecDeque<Range<u64>>, Error> {
    let mut window = FIRST_WINDOW;
    loop {
        let from = end.saturating_sub(window);
        let mut log = broker.logs(node.id, stream, false).of_node(node.node).starting_at(from);
        // The first line of a window may have begun before it.
        let (mut lines, mut start, mut offset) = (VecDeque::new(), (from == 0).then_some(0), from);
        while offset < end
            && let Some(chunk) = log.next().await?
        {
            offset = chunk.next_offset - chunk.data.len() as u64;
            if chunk.skipped > 0 {
                start = None;
            }
            for piece in chunk.data.split_inclusive(|byte| *byte == b'\n') {
                if offset >= end {
                    break;
                }
                offset += piece.len() as u64;
                if piece.ends_with(b"\n") {
                    lines.extend(start.replace(offset).map(|start| start..offset));
                    lines.drain(..lines.len().saturating_sub(count));
                }
            }
        }
        lines.extend(start.filter(|start| *start < offset.min(end)).map(|start| start..offset));
        if lines.len() >= count || from == 0 {
            return Ok(lines);
        }
        window = window.saturating_mul(WINDOW_GROWTH);
    }
}
