//! Decides whether the job went on after a report, from the later output and from the time that passed.
//!
//! The weaker the report, the less it takes. A shell's complaint counts only if the job ends right after it. An uncaught
//! exception counts unless later output clearly shows work, since much is printed while a job shuts down.

use std::time::Duration;

use accelbus_protocol::diagnosis::DiagnosisCode;
use accelbus_protocol::job::Stream;

use crate::lines::Line;
use crate::phrases::{self, contains_any};
use crate::reports::{Report, Severity};

/// How long a command may take to end after each kind of report.
const EXIT_AFTER_MESSAGE: Duration = Duration::from_secs(2);
const EXIT_AFTER_CAUGHT: Duration = Duration::from_secs(5);
const EXIT_AFTER_FATAL: Duration = Duration::from_secs(30);
/// How long a launcher may take to stop the other processes. torchrun waits 30 seconds before it kills them.
const LAUNCHER_TIME: Duration = Duration::from_secs(45);
/// How long a shutdown may take once it has visibly begun, as wandb uploads its files then.
const SHUTDOWN_TIME: Duration = Duration::from_mins(15);
/// How long the other ranks may wait for a dead one. PyTorch's longest default timeout is 30 minutes.
const PEER_TIME: Duration = Duration::from_mins(35);
/// Buffered output is flushed within this time of an uncaught exception.
const FLUSH_TIME: Duration = Duration::from_secs(2);
/// The lines of one flush arrive within this time of each other.
const BURST_TIME: Duration = Duration::from_millis(200);
/// More lines than this, long after an uncaught exception, are more than a script's farewell.
const FAREWELL_LINES: usize = 3;

/// What a line outside all reports says of the job.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    Shutdown,
    Recovery,
    ProgressBar,
    Progress,
    Closing,
    Unknown,
}

/// A line outside all reports.
pub struct Evidence<'a> {
    line: &'a Line,
    sign: Sign,
}

impl<'a> Evidence<'a> {
    pub fn of(line: &'a Line) -> Self {
        let text = line.text.as_str();
        let sign = if contains_any(text, phrases::SHUTDOWN_NOISE) {
            Sign::Shutdown
        } else if phrases::announces_recovery(text) {
            Sign::Recovery
        } else if phrases::is_progress_bar(text) {
            Sign::ProgressBar
        } else if phrases::shows_progress(text) || contains_any(text, phrases::DEATHS) {
            Sign::Progress
        } else if phrases::is_closing(text) {
            Sign::Closing
        } else {
            Sign::Unknown
        };
        Self { line, sign }
    }
}

/// Whether the job went on after `report`. `next` is the first later report that the job did not survive.
pub fn went_on(
    report: &Report,
    next: Option<&Report>,
    evidence: &[Evidence],
    ended_at: Duration,
) -> bool {
    let last_line = report.last_line;
    let end = next.map_or(usize::MAX, |next| next.last_line.number);
    let later = &evidence[evidence.partition_point(|it| it.line.number < last_line.number)..];
    let later = &later[..later.partition_point(|it| it.line.number < end)];

    let lasted = next.map_or(ended_at, |next| next.line.at).saturating_sub(last_line.at);
    if lasted > time_to_end(report, next, later) {
        return true;
    }
    if next.is_none() && has_another_reason(report, later) {
        return true;
    }
    // Nothing shows whether the parent caught this error, or the child that then failed.
    let child_failed = next.is_some_and(|next| next.headline.contains("CalledProcessError"));
    if report.severity == Severity::Caught && child_failed {
        return true;
    }
    // Until a launcher stops them, the other processes work on, whatever became of this one.
    let is_launched = !last_line.source.is_empty() && (next.is_some() || is_dead_rank(report));
    let later = later.iter().filter(|it| {
        !is_launched
            || it.line.source == last_line.source
            || it.line.since(last_line) > LAUNCHER_TIME
    });
    match report.severity {
        Severity::Fatal => shows_work(last_line, next.is_some(), later),
        _ => phrases::announces_recovery(&report.headline) || shows_life(last_line, later),
    }
}

/// Whether a program printed a traceback, and then ended with a message about something else.
///
/// A traceback that is caught outside any function looks just like an uncaught one, so only that message tells. It
/// must come late to count, unless the error is of a kind that is often caught.
fn has_another_reason(report: &Report, later: &[Evidence]) -> bool {
    let subject = report.known.as_ref().and_then(|known| known.subject);
    let is_about_something_else = |it: &Evidence| {
        it.sign == Sign::Unknown
            && it.line.stream == Stream::Stderr
            && it.line.has_writer_of(report.last_line)
            && subject.is_none_or(|subject| !it.line.text.contains(subject))
            && (report.is_often_caught() || it.line.since(report.last_line) > FLUSH_TIME)
    };
    !is_dead_rank(report)
        && later.iter().all(|it| it.sign != Sign::Shutdown)
        && later.last().is_some_and(is_about_something_else)
}

/// PyTorch puts `[rank0]:` before a traceback only if nothing caught the exception.
fn is_dead_rank(report: &Report) -> bool {
    report.severity == Severity::Fatal && report.line.source.contains("[rank")
}

/// The longest time from the report to the next one, or to the end, for which it can be their cause.
fn time_to_end(report: &Report, next: Option<&Report>, later: &[Evidence]) -> Duration {
    let has_source = !report.line.source.is_empty();
    let is_wrapped = next.is_some_and(|next| next.is_wrapper() || next.is_aftermath());
    let peers_timed_out = next.is_some_and(|next| next.has_code(DiagnosisCode::CollectiveTimeout));
    let begins_shutdown = |within| {
        later.iter().any(|it| it.sign == Sign::Shutdown && it.line.since(report.last_line) < within)
    };
    match report.severity {
        Severity::Fatal if peers_timed_out || is_dead_rank(report) => PEER_TIME,
        Severity::Fatal if begins_shutdown(EXIT_AFTER_FATAL) => SHUTDOWN_TIME,
        Severity::Fatal if is_wrapped => LAUNCHER_TIME,
        Severity::Fatal => EXIT_AFTER_FATAL,
        _ if is_wrapped && has_source => LAUNCHER_TIME,
        Severity::Message => EXIT_AFTER_MESSAGE,
        _ if begins_shutdown(EXIT_AFTER_CAUGHT) => EXIT_AFTER_FATAL,
        _ => EXIT_AFTER_CAUGHT,
    }
}

/// Whether the lines after a report that seems fatal show that the job worked on nonetheless.
fn shows_work<'a>(
    report: &Line,
    has_next: bool,
    later: impl Iterator<Item = &'a Evidence<'a>>,
) -> bool {
    let mut first_work: Option<&Line> = None;
    let mut late_lines = 0;
    for &Evidence { line, sign } in later {
        let is_late = line.since(report) > FLUSH_TIME;
        // One stream keeps its order. The other may deliver older lines late, but then all at once.
        let is_newer = line.has_writer_of(report) && !has_next;
        let is_second_burst = first_work.is_some_and(|first| line.since(first) > BURST_TIME);
        match sign {
            Sign::Recovery if line.has_writer_of(report) || first_work.is_none() => return true,
            Sign::Progress if is_newer || is_late || is_second_burst => return true,
            // A bar is drawn once more when it is closed.
            Sign::ProgressBar if is_late && is_second_burst => return true,
            Sign::Progress | Sign::ProgressBar => first_work = first_work.or(Some(line)),
            Sign::Unknown if is_late => late_lines += 1,
            _ => {}
        }
    }
    late_lines > FAREWELL_LINES
}

/// Whether anything but a farewell follows a report that the process could survive.
fn shows_life<'a>(report: &Line, mut later: impl Iterator<Item = &'a Evidence<'a>>) -> bool {
    later.any(|it| match it.sign {
        Sign::Shutdown | Sign::Closing => false,
        Sign::ProgressBar => it.line.since(report) > BURST_TIME,
        Sign::Recovery | Sign::Progress | Sign::Unknown => true,
    })
}
