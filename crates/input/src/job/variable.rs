//! A variable that is named for a job.

/// `NAME=VALUE`, or `NAME` for the value that it has here.
pub fn named(typed: &str) -> Result<(String, String), String> {
    match typed.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => std::env::var(typed)
            .map(|value| (typed.into(), value))
            .map_err(|error| format!("{typed}: {error}; to give it a value, write {typed}=VALUE")),
    }
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}
