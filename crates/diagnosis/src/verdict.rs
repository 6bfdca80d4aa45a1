//! Chooses the root cause among the reports that the job did not survive.

use std::time::Duration;

use accelbus_protocol::{
    diagnosis::{DiagnosisCode, LogClue},
    phrase,
};

use crate::lines::Line;
use crate::reports::{Report, Severity};
use crate::survival::{self, Evidence};

/// Only the last reports are weighed, as each is compared with all the output after it.
const MAX_REPORTS: usize = 1024;

pub fn root_cause(
    reports: &[Report],
    other_lines: &[&Line],
    ended_at: Duration,
) -> Option<LogClue> {
    let evidence: Vec<_> = other_lines.iter().map(|line| Evidence::of(line)).collect();
    let mut cause: Option<&Report> = None;
    let mut next = None;
    // A process's last error is the one that ended it, so its earlier ones are passed over.
    let mut settled_sources = Vec::new();
    for report in reports.iter().rev().take(MAX_REPORTS) {
        if survival::went_on(report, next, &evidence, ended_at) {
            continue;
        }
        next = Some(report);
        let source = &report.line.source;
        if settled_sources.contains(&source) {
            continue;
        }
        if cause.is_none_or(|later| explains(report, later)) {
            cause = Some(report);
        }
        if weight(report) == Weight::Own {
            settled_sources.push(source);
        }
    }
    cause.map(clue)
}

/// How much a report says of the cause, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Wrapper,
    Aftermath,
    /// An error that an earlier crash may have caused: a timeout, a thread's end, or a script that finds no results.
    Secondary,
    Own,
}

fn weight(report: &Report) -> Weight {
    let code = report.known.as_ref().map(|known| known.code);
    if report.is_wrapper() {
        return Weight::Wrapper;
    }
    if report.is_aftermath() {
        return Weight::Aftermath;
    }
    match (report.severity, code) {
        (_, Some(DiagnosisCode::CollectiveTimeout))
        | (Severity::Thread, _)
        | (Severity::Message, None | Some(DiagnosisCode::MissingFile)) => Weight::Secondary,
        _ => Weight::Own,
    }
}

/// Whether `earlier` is a better cause than `later`.
fn explains(earlier: &Report, later: &Report) -> bool {
    let is_fatal = earlier.severity == Severity::Fatal;
    // A rank that times out aborts its communicator, which breaks the other ranks in many ways.
    let broke_its_peer = earlier.has_code(DiagnosisCode::CollectiveTimeout)
        && later.known.is_none()
        && earlier.line.source != later.line.source;
    match weight(later) {
        Weight::Wrapper | Weight::Aftermath => weight(earlier) >= weight(later),
        // Of several processes that crashed, the first one is the cause.
        Weight::Secondary | Weight::Own => {
            is_fatal && (weight(earlier) >= weight(later) || broke_its_peer)
        }
    }
}

fn clue(report: &Report) -> LogClue {
    let (code, line, subject) = match &report.known {
        Some(known) => (known.code, known.line, known.subject),
        None => {
            let subject = report.headline.trim_end_matches(':');
            (DiagnosisCode::Exception, report.line.text.as_str(), Some(subject))
        }
    };
    LogClue {
        code,
        line: shortened(line, LogClue::LINE_CHARS),
        subject: subject.map(|subject| shortened(subject, LogClue::SUBJECT_CHARS)),
        is_secondary: weight(report) < Weight::Own,
    }
}

/// For a failure that nothing explains, the last line is still what a person would look at first.
pub fn last_words(lines: &[Line]) -> Option<LogClue> {
    let line = shortened(
        &lines.iter().rfind(|line| !line.text.trim().is_empty())?.text,
        LogClue::LINE_CHARS,
    );
    Some(LogClue { code: DiagnosisCode::Exit, line, subject: None, is_secondary: true })
}

/// Whether a command that has exited with `status` can have ended of this cause.
pub fn fits_status(clue: &LogClue, last_words: Option<&LogClue>, status: i32) -> bool {
    const NOT_FOUND: i32 = 127;
    const RUST_PANIC: i32 = 101;
    // Interpreters and tools fail with 1 or 2. A script that chose another status, and said more, has gone on by itself.
    let is_own_choice = (3..=125).contains(&status) && status != RUST_PANIC;
    let is_from_a_shell =
        clue.code == DiagnosisCode::MissingProgram && clue.line.ends_with("not found");
    last_words.is_some_and(|last| last.line == clue.line)
        || !(is_own_choice || (is_from_a_shell && status != NOT_FOUND))
}

fn shortened(text: &str, max_chars: usize) -> String {
    phrase::shortened(text.trim(), max_chars - "...".len())
}
