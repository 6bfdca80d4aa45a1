//! Keeps the end of a command's output, with the stream and the time of each part.

use std::collections::VecDeque;
use std::time::Duration;

use accelbus_protocol::diagnosis::LogClue;
use accelbus_protocol::job::Stream;

use crate::{lines, reports, verdict};

/// The most bytes of output that are kept.
pub(crate) const MAX_BYTES: usize = 256 * 1024;
/// The most runs that are kept. Only output that trickles in, a few bytes at a time, reaches this before `MAX_BYTES`.
pub(crate) const MAX_RUNS: usize = 8192;
/// Chunks of one stream that arrive within this time share a run.
const RUN_TIME: Duration = Duration::from_millis(20);

/// The last 256 KiB or so of a command's output: both streams, in order of arrival.
#[derive(Default)]
pub struct LogEnd {
    pub(crate) bytes: VecDeque<u8>,
    /// The runs divide `bytes` among them, in order and without gaps.
    pub(crate) runs: VecDeque<Run>,
    /// For each stream, whether the start of its first kept line has been dropped.
    pub(crate) starts_mid_line: [bool; 2],
}

/// Consecutive bytes of one stream that arrived at about the same time.
pub(crate) struct Run {
    pub stream: Stream,
    pub at: Duration,
    pub len: usize,
}

impl LogEnd {
    /// Adds a chunk of output. `at` is the time since the command started.
    ///
    /// This only copies bytes, as every job's whole output passes through it.
    pub fn push(&mut self, stream: Stream, at: Duration, data: &[u8]) {
        if data.is_empty() {
            return;
        }
        let (dropped, data) = data.split_at(data.len().saturating_sub(MAX_BYTES));
        self.drop_oldest((self.bytes.len() + data.len()).saturating_sub(MAX_BYTES));
        if let Some(&last) = dropped.last() {
            self.starts_mid_line[stream as usize] = !ends_line(last);
        }

        match self.runs.back_mut() {
            Some(run) if run.stream == stream && at.saturating_sub(run.at) < RUN_TIME => {
                run.len += data.len();
            }
            _ => {
                if self.runs.len() == MAX_RUNS {
                    self.drop_oldest(self.runs[0].len);
                }
                self.runs.push_back(Run { stream, at, len: data.len() });
            }
        }
        // Growing by powers of two ends at exactly `MAX_BYTES`.
        let capacity = (self.bytes.len() + data.len()).next_power_of_two();
        self.bytes.reserve_exact(capacity - self.bytes.len());
        self.bytes.extend(data);
    }

    /// Says why the command failed, or `None` if its output shows no cause.
    ///
    /// Call it only for a command that has failed. `ended_at` is the time from its start to its end.
    pub fn diagnose(&self, ended_at: Duration) -> Option<LogClue> {
        root_cause(&lines::read(self), ended_at)
    }

    /// The cause, if it agrees with the command's exit `status`. Otherwise it is the last line, under the code `exit`.
    pub fn explain_exit(&self, ended_at: Duration, status: Option<i32>) -> Option<LogClue> {
        let lines = lines::read(self);
        let last_words = verdict::last_words(&lines);
        let fits = |clue: &LogClue| {
            status.is_none_or(|it| verdict::fits_status(clue, last_words.as_ref(), it))
        };
        root_cause(&lines, ended_at).filter(fits).or(last_words)
    }

    fn drop_oldest(&mut self, mut count: usize) {
        while count > 0
            && let Some(run) = self.runs.front_mut()
        {
            let len = count.min(run.len);
            self.starts_mid_line[run.stream as usize] = !ends_line(self.bytes[len - 1]);
            self.bytes.drain(..len);
            count -= len;
            run.len -= len;
            if run.len == 0 {
                self.runs.pop_front();
            }
        }
    }
}

/// A carriage return ends a line too, so that each redraw of a progress bar is a line.
pub(crate) fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn root_cause(lines: &[lines::Line], ended_at: Duration) -> Option<LogClue> {
    let (reports, other_lines) = reports::find(lines);
    verdict::root_cause(&reports, &other_lines, ended_at)
}
