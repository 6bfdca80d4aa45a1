//! Turns the kept bytes into lines of plain text, in the order in which the lines were completed.

use std::time::Duration;

use accelbus_protocol::job::Stream;

use crate::log_end::{LogEnd, ends_line};
use crate::prefix::{self, MildLevel};

/// Only the last lines are read, which bounds the work on a log of very short lines.
const MAX_LINES: usize = 8192;
/// A longer line keeps this many bytes, half from its start and half from its end.
const MAX_LINE_BYTES: usize = 4096;

/// A line that is not blank.
pub struct Line {
    /// Its position among all lines.
    pub number: usize,
    pub stream: Stream,
    pub at: Duration,
    /// The prefixes that name the process that wrote it, such as `[rank1]:`. Most lines have none.
    pub source: String,
    /// The level that a logger gave it, if that is a warning or something milder.
    pub mild_level: Option<MildLevel>,
    /// The text after the prefixes, with its indentation and without control characters.
    pub text: String,
}

impl Line {
    pub fn is_indented(&self) -> bool {
        self.text.starts_with(' ')
    }

    /// Whether both lines come from one process and stream, as far as their prefixes show.
    pub fn has_writer_of(&self, other: &Line) -> bool {
        self.stream == other.stream && self.source == other.source
    }

    /// How much later than `earlier` this line arrived.
    pub fn since(&self, earlier: &Line) -> Duration {
        self.at.saturating_sub(earlier.at)
    }
}

struct RawLine {
    /// The position of its last byte in the log.
    end: usize,
    stream: Stream,
    at: Duration,
    bytes: Vec<u8>,
}

pub fn read(log: &LogEnd) -> Vec<Line> {
    let mut raw_lines = split(log, Stream::Stdout);
    raw_lines.extend(split(log, Stream::Stderr));
    raw_lines.sort_by_key(|line| line.end);

    let mut lines = Vec::new();
    for raw in &raw_lines[raw_lines.len().saturating_sub(MAX_LINES)..] {
        let text = plain_text(&raw.bytes);
        for part in split_after_progress_bar(&text) {
            let (prefixes, text) = prefix::split(part.trim_end());
            if !text.is_empty() {
                lines.push(Line {
                    number: lines.len(),
                    stream: raw.stream,
                    at: raw.at,
                    source: prefixes.source,
                    mild_level: prefixes.mild_level,
                    text: text.into(),
                });
            }
        }
    }
    lines
}

/// Returns the lines of one stream. A line whose start was dropped is left out, as its start may have said "warning".
fn split(log: &LogEnd, stream: Stream) -> Vec<RawLine> {
    let mut lines: Vec<RawLine> = Vec::new();
    let mut is_cut = log.starts_mid_line[stream as usize];
    let mut is_open = false;
    let mut start = 0;
    for run in &log.runs {
        let range = start..start + run.len;
        start = range.end;
        if run.stream != stream {
            continue;
        }
        for (end, &byte) in range.clone().zip(log.bytes.range(range)) {
            if ends_line(byte) {
                is_cut = false;
                is_open = false;
            } else if is_open && let Some(line) = lines.last_mut() {
                line.bytes.push(byte);
                line.end = end;
                line.at = run.at;
            } else if !is_cut {
                lines.push(RawLine { end, stream, at: run.at, bytes: vec![byte] });
                is_open = true;
            }
        }
    }
    lines
}

fn plain_text(bytes: &[u8]) -> String {
    let mut text: String = anstream::adapter::strip_str(&String::from_utf8_lossy(bytes))
        .flat_map(str::chars)
        .map(|char| if char.is_control() { ' ' } else { char })
        .collect();
    if text.len() > MAX_LINE_BYTES {
        let head_end = text.floor_char_boundary(MAX_LINE_BYTES / 2);
        let tail_start = text.ceil_char_boundary(text.len() - MAX_LINE_BYTES / 2);
        text.replace_range(head_end..tail_start, "…");
    }
    text
}

/// A tqdm bar does not end its line, so the next message is written right behind its closing bracket.
fn split_after_progress_bar(text: &str) -> [&str; 2] {
    if text.contains("%|")
        && let Some(rate) = text.find("it/s").or_else(|| text.find("s/it"))
        && let Some(bracket) = text[rate..].find(']')
    {
        return text.split_at(rate + bracket + 1).into();
    }
    [text, ""]
}
