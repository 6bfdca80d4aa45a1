//! Recognises the lines with which languages and their runtimes report an error.

use crate::phrases::contains_any;

/// The type of an exception has one of these at its end, in nearly every language.
const TYPE_ENDINGS: &[&str] = &["Error", "Exception", "Interrupt", "ExceptionGroup", "Traceback"];
/// An uncaught Python exception has passed through the outermost frame, which is one of these.
const OUTERMOST_FRAMES: &[&str] = &["in <module>", "in _run_module_as_main", "in _bootstrap"];

/// The first line of an error that ends its process.
pub enum Crash {
    /// The line is the whole headline, apart from words that say nothing of the error.
    Whole(String),
    /// The message is on the next line. This is what stands before it in the headline.
    MessageFollows(String),
}

/// Recognises the crashes of C++, Rust, Java, Go, Julia and R, and argparse's refusal of a command line.
pub fn crash(text: &str, follows_usage: bool) -> Option<Crash> {
    if let Some(name) = text.strip_prefix("terminate called after throwing an instance of '") {
        return Some(Crash::MessageFollows(name.split('\'').next()?.into()));
    }
    if text.starts_with("thread '") && text.contains(" panicked at ") {
        return Some(Crash::MessageFollows("panic".into()));
    }
    if text.starts_with("Error in ") && text.ends_with(" :") {
        return Some(Crash::MessageFollows(text.trim_end_matches(" :").into()));
    }
    let whole = if follows_usage && let Some(colon) = text.find(": error: ") {
        &text[colon + 2..]
    } else if text.starts_with("panic: ")
        || (text.starts_with("Error in ") && text.contains(") : "))
    {
        text
    } else {
        let starts = ["Exception in thread \"main\" ", "LoadError: "];
        starts.into_iter().find_map(|start| text.strip_prefix(start))?
    };
    Some(Crash::Whole(whole.into()))
}

/// Recognises the first line of a Python traceback, also as rich and IPython draw it.
pub fn is_traceback_header(text: &str) -> bool {
    text.contains("Traceback (most recent call last)") && !text.starts_with([' ', '│'])
}

pub fn is_python_frame(text: &str) -> bool {
    text.starts_with("  File \"")
}

pub fn is_outermost_frame(text: &str) -> bool {
    // The frame of a syntax error names no function.
    OUTERMOST_FRAMES.iter().any(|frame| text.ends_with(frame)) || !text.contains(", in ")
}

/// Whether the line is `SomeError: message` or `SomeError`.
pub fn is_exception(text: &str) -> bool {
    type_name(text).is_some_and(|name| {
        TYPE_ENDINGS.iter().any(|end| name.len() > end.len() && name.ends_with(end))
    })
}

/// Whether the line can end a traceback. There the type may have any name, such as `StopIteration` or `struct.error`.
pub fn can_end_traceback(text: &str) -> bool {
    type_name(text).is_some_and(|name| name.contains('.') || name.starts_with(char::is_uppercase))
}

/// Whether the line is Node's plain `Error`, which only the stack after it sets apart from any program's complaint.
pub fn is_plain_error(text: &str) -> bool {
    type_name(text) == Some("Error")
}

/// Whether the line is a Python warning, as in `train.py:3: UserWarning: ...`.
pub fn is_python_warning(text: &str) -> bool {
    text.split_once("Warning: ").is_some_and(|(before, _)| {
        before.contains(": ") && !contains_any(before, &["Error: ", "Exception: "])
    })
}

/// Returns the dotted name before the first colon. Ray adds `(Type)` to the name, and Node adds ` [CODE]`.
fn type_name(text: &str) -> Option<&str> {
    let head = text.split_once(": ").map_or(text.trim_end_matches(':'), |(head, _)| head);
    let name = match head.as_bytes().last()? {
        b')' => head.split('(').next()?,
        b']' => head.split(" [").next()?,
        _ => head,
    };
    let is_name = name.starts_with(|char: char| char.is_alphabetic() || char == '_')
        && name.chars().all(|char| char.is_alphanumeric() || matches!(char, '_' | '.' | '$'));
    (is_name && !name.ends_with('.')).then_some(name)
}
