//! Chooses the root cause among the reports that the job did not survive.

use std::time::Duration;

use accelbus_protocol::diagnosis::{DiagnosisCode, LogClue};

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
    }
}

fn shortened(text: &str, max_chars: usize) -> String {
    let text = text.trim();
    if text.chars().count() <= max_chars {
        return text.into();
    }
    text.chars().take(max_chars - 1).chain(['…']).collect()
}
