//! Removes what launchers and loggers put before a line.
//!
//! Prefixes nest, as in `0: [rank3]: ` or `(EngineCore_0 pid=12) ERROR 01-01 10:00:00 [core.py:7] `. Each is one word,
//! or one group in brackets, and one space after it. Further spaces are the line's own indentation.

// The levels of loggers.
const NOTE_LEVELS: &[&str] = &["INFO", "DEBUG", "NOTE", "I"];
const WARNING_LEVELS: &[&str] = &["WARNING", "WARN", "Warning", "warning", "W"];
const SEVERE_LEVELS: &[&str] = &["ERROR", "CRITICAL", "E"];
/// The most prefixes that are removed from a line.
const MAX_PREFIXES: usize = 10;

#[derive(Default)]
pub struct Prefixes {
    /// Those that name a process.
    pub source: String,
    pub mild_level: Option<MildLevel>,
}

/// A logger's level at which a message does not claim to be a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MildLevel {
    Note,
    Warning,
}

enum Kind {
    Process,
    Mild(MildLevel),
    /// A time, a place in the code, or a severe level.
    Other,
}

pub fn split(line: &str) -> (Prefixes, &str) {
    let mut prefixes = Prefixes::default();
    let mut text = line;
    for _ in 0..MAX_PREFIXES {
        let Some((kind, len)) = first_prefix(text, text.len() < line.len()) else { break };
        let (prefix, rest) = text.split_at(len);
        match kind {
            Kind::Process => prefixes.source.push_str(prefix.trim()),
            Kind::Mild(level) => prefixes.mild_level = Some(level),
            Kind::Other => {}
        }
        text = rest.strip_prefix(' ').unwrap_or(rest);
    }
    (prefixes, text)
}

/// Returns the kind and the length of the prefix at the start of `text`.
fn first_prefix(text: &str, follows_prefix: bool) -> Option<(Kind, usize)> {
    if text.starts_with(['[', '(']) {
        return group_in_brackets(text);
    }
    let body = text.trim_start();
    let word = body.split(' ').next()?;
    let len = text.len() - body.len() + word.len();
    // Slurm pads the task's number with spaces.
    if word.strip_suffix(':').is_some_and(is_number) {
        return Some((Kind::Process, len));
    }
    if body.len() < text.len() {
        // Python draws a margin beside the tracebacks of an exception group.
        let is_margin = word == "|" || body.starts_with("+ Exception Group");
        return is_margin.then_some((Kind::Other, len));
    }
    if is_time(word) || (follows_prefix && matches!(word, "-" | "|")) {
        return Some((Kind::Other, len));
    }
    // DeepSpeed and pdsh name the host, as in `node1: [rank0]: `.
    if is_host(word) {
        return Some((Kind::Process, len));
    }
    let name = word.split_inclusive(':').next()?;
    let level = name.trim_end_matches(':');
    (level.len() > 1 || follows_prefix).then_some((level_kind(level)?, name.len()))
}

fn group_in_brackets(text: &str) -> Option<(Kind, usize)> {
    let close = text.find(if text.starts_with('[') { ']' } else { ')' })?;
    let inside = &text[1..close];
    let after = &text[close + 1..];
    // Open MPI adds the stream, as in `[1,0]<stderr>:`.
    let suffix = ["<stderr>:", "<stdout>:", ":"].into_iter().find(|end| after.starts_with(end));
    let first_word = inside.split(' ').next()?;
    let kind = if inside.contains("pid=") {
        Kind::Process
    } else if text.starts_with('(') {
        return None;
    } else if let Some(kind) = level_kind(first_word.trim_end_matches(char::is_numeric)) {
        kind
    } else if is_time(first_word) || inside.contains(".py:") {
        Kind::Other
    } else if suffix.is_some() && inside.ends_with(char::is_numeric) {
        Kind::Process
    } else {
        return None;
    };
    Some((kind, close + 1 + suffix.map_or(0, str::len)))
}

fn level_kind(word: &str) -> Option<Kind> {
    if NOTE_LEVELS.contains(&word) {
        return Some(Kind::Mild(MildLevel::Note));
    }
    if WARNING_LEVELS.contains(&word) {
        return Some(Kind::Mild(MildLevel::Warning));
    }
    SEVERE_LEVELS.contains(&word).then_some(Kind::Other)
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Recognises a date, a time of day, or both.
fn is_time(word: &str) -> bool {
    word.len() >= 5
        && word.starts_with(char::is_numeric)
        && word.contains(['-', ':'])
        && word.bytes().all(|byte| byte.is_ascii_digit() || b"-:.,/+TZ".contains(&byte))
}

fn is_host(word: &str) -> bool {
    word.strip_suffix(':').is_some_and(|name| {
        name.ends_with(char::is_numeric)
            && ["node", "worker", "host", "gpu", "ip-"].iter().any(|start| name.starts_with(start))
    })
}
