//! Groups lines into reports of errors.
//!
//! A report is a traceback with its exception, a crash of another language, or a single line that a rule knows. The
//! lines of several processes may be interleaved, so each writer, which is a source on a stream, is followed on its own.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use accelbus_protocol::diagnosis::DiagnosisCode;

use crate::forms::{self, Crash};
use crate::lines::Line;
use crate::phrases::{self, contains_any};
use crate::prefix::MildLevel;
use crate::rules::{self, Match};

/// The lines of one message arrive within this time of each other.
const MESSAGE_TIME: Duration = Duration::from_millis(200);
/// Python reads source files while it prints a traceback, which can take this long on a network disk.
const TRACEBACK_TIME: Duration = Duration::from_secs(10);
/// How many of a traceback's last lines the rules may look at.
const INNERMOST_LINES: usize = 4;
/// The most lines that are searched for a stack after an exception, or for the end of a warning.
const LOOKAHEAD_LINES: usize = 12;

/// What the form of a report says of the process that printed it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// The process seems to have ended with it.
    Fatal,
    /// It is a traceback that the program caught and printed.
    Caught,
    /// It ended a Python thread, but not the process.
    Thread,
    /// It is a message without a traceback.
    Message,
    /// It is a warning, or Python says that it ignored the exception.
    Ignored,
}

#[derive(Clone)]
pub struct Report<'a> {
    /// The line that names the error.
    pub line: &'a Line,
    pub last_line: &'a Line,
    /// The type and message of the error.
    pub headline: Cow<'a, str>,
    pub severity: Severity,
    /// What a rule found in this error, or in the error that directly caused it.
    pub known: Option<Match<'a>>,
}

impl<'a> Report<'a> {
    fn new(line: &'a Line, headline: &'a str, severity: Severity, frames: &[&str]) -> Self {
        let severity = if line.mild_level.is_some() { Severity::Ignored } else { severity };
        let known = rules::find(headline, frames);
        Self { line, last_line: line, headline: headline.into(), severity, known }
    }

    pub fn has_code(&self, code: DiagnosisCode) -> bool {
        self.known.as_ref().is_some_and(|known| known.code == code)
    }

    pub fn is_wrapper(&self) -> bool {
        self.known.is_none() && contains_any(&self.headline, phrases::WRAPPERS)
    }

    pub fn is_aftermath(&self) -> bool {
        self.known.is_none() && contains_any(&self.headline, phrases::AFTERMATH)
    }

    /// Whether it is Python's one-line error for a missing module or file, which programs often catch and print.
    pub fn is_often_caught(&self) -> bool {
        let types = ["ModuleNotFoundError", "FileNotFoundError"];
        self.known.is_some() && types.iter().any(|name| self.headline.starts_with(name))
    }

    /// Adds a later line of the message.
    fn extend(&mut self, line: &'a Line) {
        self.last_line = line;

        // Deeper indentation is quoted source.
        if self.known.is_some() || line.text.starts_with("    ") {
            return;
        }
        if contains_any(&self.headline, phrases::CAUSE_FOLLOWS) {
            self.known = rules::find(line.text.trim_start(), &[]);
        } else if self.headline.ends_with(':') {
            // What follows a colon may be anything, such as a list of settings.
            self.known = rules::find(line.text.trim_start(), &[]).filter(Match::is_complaint);
        }
    }
}

/// How Python joins the next traceback to the one before it.
#[derive(Clone, Copy)]
enum Link {
    DirectCause,
    DuringHandling,
}

/// What a writer is in the middle of.
#[derive(Default)]
enum State<'a> {
    #[default]
    Idle,
    /// The severity is unknown until the first frame, unless an earlier line has settled it.
    Traceback { severity: Option<Severity>, frames: Vec<&'a str> },
    /// The report with this index has the type of a crash, whose message is on the next line.
    AwaitingMessage(usize),
    /// The report with this index may have further lines.
    Message(usize),
}

#[derive(Default)]
struct Writer<'a> {
    state: State<'a>,
    previous_line: Option<&'a Line>,
    /// The severity that a line has announced for the next traceback.
    announced: Option<Severity>,
    last_report: Option<usize>,
    link: Option<Link>,
    /// Whether the open traceback came together with a logged warning.
    follows_warning: bool,
    has_printed_usage: bool,
    /// The number of the last line of a warning that is being passed over.
    warning_end: Option<usize>,
}

/// Returns the reports, in order, and the lines that belong to none.
pub fn find(lines: &[Line]) -> (Vec<Report<'_>>, Vec<&Line>) {
    let mut writers: HashMap<(usize, &str), Writer> = HashMap::new();
    let mut reports = Vec::new();
    let mut other_lines = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let writer = writers.entry((line.stream as usize, &line.source)).or_default();
        if !writer.read(line, &lines[index + 1..], &mut reports) {
            other_lines.push(line);
        }
        writer.previous_line = Some(line);
    }
    reports.retain(|report| report.severity != Severity::Ignored);
    (reports, other_lines)
}

impl<'a> Writer<'a> {
    /// Returns whether the line is part of a report.
    fn read(&mut self, line: &'a Line, later: &'a [Line], reports: &mut Vec<Report<'a>>) -> bool {
        if self.warning_end.is_some_and(|end| line.number <= end) {
            return true;
        }
        self.expire(line);
        if self.read_announcement(line, reports) || self.read_traceback(line, reports) {
            return true;
        }
        if forms::is_python_warning(&line.text) {
            self.warning_end = warning_end(line, later);
            return true;
        }
        self.read_headline(line, later, reports)
            || self.read_rest_of_message(line, reports)
            || self.read_single_line(line, reports)
    }

    /// Ends a report after a pause, so that it does not take in unrelated lines.
    fn expire(&mut self, line: &Line) {
        let pause = self.previous_line.map_or(Duration::ZERO, |previous| line.since(previous));
        let is_traceback = matches!(self.state, State::Traceback { .. });
        if pause > TRACEBACK_TIME {
            self.announced = None;
            self.link = None;
        }
        if pause > if is_traceback { TRACEBACK_TIME } else { MESSAGE_TIME } {
            self.state = State::Idle;
        }
    }

    /// Reads a line that says something about the next traceback.
    fn read_announcement(&mut self, line: &Line, reports: &[Report]) -> bool {
        let text = line.text.as_str();
        let link = if text.starts_with("The above exception was the direct cause") {
            Some(Link::DirectCause)
        } else {
            text.starts_with("During handling of the above").then_some(Link::DuringHandling)
        };
        if link.is_some() {
            self.link = link;
            // A chain is ignored as a whole. Otherwise its last traceback shows whether it was caught.
            self.announced = (self.last_report.map(|index| reports[index].severity))
                .filter(|severity| matches!(severity, Severity::Ignored | Severity::Thread));
        } else if phrases::IGNORED_EXCEPTION.iter().any(|start| text.starts_with(start)) {
            self.announced = Some(Severity::Ignored);
        } else if text.starts_with("Exception in thread ") && text.ends_with(':') {
            self.announced = Some(Severity::Thread);
        } else if text.starts_with("Error executing job with overrides") {
            // Hydra removes the outer frames of an uncaught exception.
            self.announced = Some(Severity::Fatal);
        } else {
            return false;
        }
        self.state = State::Idle;
        true
    }

    fn read_traceback(&mut self, line: &'a Line, reports: &mut Vec<Report<'a>>) -> bool {
        let text = line.text.as_str();
        let open_report = match self.state {
            State::Message(index) => Some(&reports[index]),
            _ => None,
        };
        let wrapper = open_report.filter(|report| report.is_wrapper());
        let is_header = forms::is_traceback_header(text);
        // The header is missing before a syntax error, inside Ray's wrapper, and where the log's start was dropped.
        let lacks_header = forms::is_python_frame(text)
            && (matches!(self.state, State::Idle) || wrapper.is_some());
        if is_header || lacks_header {
            // A traceback inside a wrapper's message was caught by the wrapper, and shares its fate.
            let severity = self.announced.take().or(wrapper.map(|report| report.severity));
            self.state = State::Traceback { severity, frames: Vec::new() };
            self.follows_warning = self.previous_line.is_some_and(|previous| {
                previous.at == line.at
                    && (previous.mild_level == Some(MildLevel::Warning)
                        || previous.text.contains("WARNING"))
            });
        }
        let State::Traceback { severity, frames } = &mut self.state else { return false };
        if is_header {
            return true;
        }

        let follows_frame = frames.last().is_some_and(|frame| frame.starts_with([' ', '╰']));
        if forms::is_exception(text) || (follows_frame && forms::can_end_traceback(text)) {
            let innermost = &frames[frames.len().saturating_sub(INNERMOST_LINES)..];
            let mut report =
                Report::new(line, text, severity.unwrap_or(Severity::Fatal), innermost);
            // A logger adds the traceback to its warning. An import that is caught outside any function looks uncaught.
            let may_be_caught =
                report.severity == Severity::Caught || text.starts_with("ModuleNotFoundError");
            if self.follows_warning && may_be_caught {
                report.severity = Severity::Ignored;
            }
            self.add(report, reports);
            return true;
        }
        if severity.is_none() && forms::is_python_frame(text) {
            let is_uncaught = forms::is_outermost_frame(text);
            *severity = Some(if is_uncaught { Severity::Fatal } else { Severity::Caught });
        }
        if !line.is_indented() && !text.starts_with('│') && phrases::shows_progress(text) {
            return false;
        }
        frames.push(text);
        true
    }

    /// Reads the first line of an error that has no Python traceback before it.
    fn read_headline(
        &mut self,
        line: &'a Line,
        later: &[Line],
        reports: &mut Vec<Report<'a>>,
    ) -> bool {
        let text = line.text.as_str();
        self.has_printed_usage |= text.starts_with("usage: ");
        if let State::AwaitingMessage(index) = self.state {
            let report = &mut reports[index];
            let message = text.trim_start().trim_start_matches("what():").trim_start();
            if text.contains("what():") || !report.line.text.starts_with("terminate") {
                report.headline = format!("{}: {message}", report.headline).into();
                report.known = rules::find(text.trim_start(), &[]).or(report.known.take());
                report.line = line;
                report.last_line = line;
                self.state = State::Message(index);
                return true;
            }
            self.state = State::Message(index);
        }
        if let Some(crash) = forms::crash(text, self.has_printed_usage) {
            let index = reports.len();
            self.add(Report::new(line, text, Severity::Fatal, &[]), reports);
            reports[index].headline = match crash {
                Crash::Whole(headline) => headline.into(),
                Crash::MessageFollows(name) => {
                    self.state = State::AwaitingMessage(index);
                    name.into()
                }
            };
            return true;
        }
        // The ranks of a job often abort together, and their messages then lose their first lines.
        if let Some(message) = text.strip_prefix("  what():") {
            self.add(Report::new(line, message.trim_start(), Severity::Fatal, &[]), reports);
            return true;
        }

        let next_line = later.iter().take(LOOKAHEAD_LINES).find(|next| next.has_writer_of(line));
        let has_stack = next_line.is_some_and(|next| {
            next.text.trim_start().starts_with("at ")
                || matches!(next.text.as_str(), "Require stack:" | "Stacktrace:")
        });
        let is_exception = forms::is_exception(text) || (has_stack && forms::is_plain_error(text));
        if !is_exception {
            return false;
        }
        let severity = match self.state {
            // This is a part of the open error's message, or the end of a traceback that was interleaved with it.
            State::Message(index) if reports[index].severity != Severity::Ignored => {
                reports[index].severity
            }
            _ if has_stack => Severity::Caught,
            _ => Severity::Message,
        };
        self.add(Report::new(line, text, severity, &[]), reports);
        true
    }

    fn read_rest_of_message(&mut self, line: &'a Line, reports: &mut [Report<'a>]) -> bool {
        let State::Message(index) = self.state else { return false };
        let report = &mut reports[index];
        let text = line.text.as_str();
        if let Some(cause) = text.strip_prefix("Caused by: ") {
            report.known = rules::find(cause, &[]).or(report.known.take());
        } else if text.starts_with("Node.js v") {
            // Node prints its version only after an uncaught exception.
            report.severity = Severity::Fatal;
        } else if !line.is_indented() && starts_something_else(line, report) {
            self.state = State::Idle;
            return false;
        }
        report.extend(line);
        true
    }

    fn read_single_line(&mut self, line: &'a Line, reports: &mut Vec<Report<'a>>) -> bool {
        let text = line.text.as_str();
        if line.mild_level.is_some() || line.is_indented() || phrases::is_warning(text) {
            return false;
        }
        let is_fatal = contains_any(text, phrases::FATAL_MESSAGES);
        let report = Report::new(
            line,
            text,
            if is_fatal { Severity::Fatal } else { Severity::Message },
            &[],
        );
        if !report.known.as_ref().is_some_and(|known| is_fatal || known.is_complaint()) {
            return false;
        }
        self.add(report, reports);
        true
    }

    /// Adds a report. If it continues a chain of exceptions, it replaces the report before it.
    fn add(&mut self, mut report: Report<'a>, reports: &mut Vec<Report<'a>>) {
        if let Some(link) = self.link.take()
            && let Some(index) = self.last_report
        {
            let earlier = &mut reports[index];
            let adds_nothing = report.is_wrapper() || report.is_aftermath();
            let is_explained = matches!(link, Link::DirectCause) && earlier.known.is_some();
            // An error that was handled does not explain the failure of a child process.
            let was_handled = matches!(link, Link::DuringHandling) && report.is_wrapper();
            if (adds_nothing && !was_handled) || is_explained {
                report.headline = earlier.headline.clone();
                report.known = earlier.known.clone();
                report.line = earlier.line;
            }
            earlier.severity = Severity::Ignored;
        }
        self.state = State::Message(reports.len());
        self.last_report = Some(reports.len());
        reports.push(report);
    }
}

/// Whether an unindented line right after a report is something new, rather than more of its message.
fn starts_something_else(line: &Line, report: &Report) -> bool {
    let text = line.text.as_str();
    if contains_any(text, phrases::MESSAGE_TRAILERS) {
        return false;
    }
    // After a caught error, the program's own words are likelier than more of a message that is already understood.
    let is_understood = report.severity == Severity::Caught
        && report.known.is_some()
        && !report.headline.starts_with("Error");
    let is_single_line =
        report.severity == Severity::Message || report.is_often_caught() || is_understood;
    let is_tool_error = || {
        !report.headline.ends_with(':')
            && !contains_any(&report.headline, phrases::CAUSE_FOLLOWS)
            && rules::find(text, &[]).is_some_and(|known| known.is_complaint())
    };
    is_single_line
        || phrases::is_progress_bar(text)
        || phrases::shows_progress(text)
        || phrases::announces_recovery(text)
        || contains_any(text, phrases::SHUTDOWN_NOISE)
        || is_tool_error()
}

/// Finds the last line of a Python warning, which quotes the source that warned.
fn warning_end(warning: &Line, later: &[Line]) -> Option<usize> {
    (later.iter().take(LOOKAHEAD_LINES))
        .filter(|line| line.has_writer_of(warning))
        .take_while(|line| {
            line.since(warning) < MESSAGE_TIME && !forms::is_traceback_header(&line.text)
        })
        .find(|line| line.is_indented() && line.text.contains("warn"))
        .map(|line| line.number)
}
