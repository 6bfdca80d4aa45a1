//! A variable that is named for a job.

use std::env::VarError;

/// `NAME=VALUE`, or `NAME` for the value that it has here. No error repeats a value, which may be a secret.
pub fn named(typed: &str) -> Result<(String, String), String> {
    if let Some((name, value)) = typed.split_once('=') {
        return Ok((name.into(), value.into()));
    }
    let cause = match std::env::var(typed) {
        Ok(value) => return Ok((typed.into(), value)),
        Err(VarError::NotPresent) => "environment variable not found",
        Err(VarError::NotUnicode(_)) => "its value is not UTF-8",
    };
    Err(format!("{typed}: {cause}; to give it a value, write {typed}=VALUE"))
}

/// For an error about text that may be `NAME=VALUE`.
pub fn without_value(typed: &str) -> String {
    match typed.split_once('=') {
        Some((name, value)) if !value.is_empty() => format!("{name}=..."),
        _ => typed.into(),
    }
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}
