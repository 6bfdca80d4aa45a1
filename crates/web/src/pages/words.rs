//! How the pages put times, amounts and other people's text.

use std::time::Duration;

use accelbus_protocol::{
    Timestamp,
    phrase::{command, plain, shortened, span},
};

/// With a capital and a full stop.
pub fn sentence(text: &str) -> String {
    capitalized(text) + if text.ends_with(['.', '?']) { "" } else { "." }
}

/// With a capital, and with control characters spelt out.
pub fn capitalized(text: &str) -> String {
    let text = plain(text);
    let mut letters = text.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).collect()
}

/// A job's name, or else its command.
pub fn name(name: &Option<String>, words: &[String]) -> String {
    plain(&name.clone().unwrap_or_else(|| shortened(&command(words), 120)))
}

/// "1,600"
pub fn number(count: impl TryInto<u64>) -> String {
    let digits = count.try_into().unwrap_or_default().to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    groups.map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// "0.25", "12.5", "1,234"
pub fn amount(value: f64) -> String {
    match value {
        100.0.. => number(value.round() as u64),
        1.0.. => ((value * 10.0).round() / 10.0).to_string(),
        0.005.. => ((value * 100.0).round() / 100.0).to_string(),
        _ if value > 0.0 => "<0.01".into(),
        _ => "0".into(),
    }
}

/// A number of any size, to five significant digits: "0.21", "-1250", "3e-5".
pub fn measurement(value: f64) -> String {
    let rounded: f64 = format!("{value:.4e}").parse().unwrap_or(value);
    match rounded.abs() {
        0.0 => "0".into(),
        0.001..1e6 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

/// Milliseconds as a stopwatch shows them: "0:45", "26:05:00".
pub fn clock(ms: u64) -> String {
    match (ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// "$1,234.50"
pub fn dollars(value: f64) -> String {
    match (value * 100.0).round() as u64 {
        0 if value > 0.0 => "<$0.01".into(),
        cents => format!("${}.{:02}", number(cents / 100), cents % 100),
    }
}

pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// A time as it stands to now. The browser adds its own clock's reading of `at`.
pub struct Moment {
    pub at: Timestamp,
    pub text: String,
}

impl Moment {
    pub fn past(at: Timestamp, now: Timestamp) -> Self {
        let text =
            roughly(between(at, now)).map_or("just now".into(), |span| format!("{span} ago"));
        Self { at, text }
    }

    pub fn ahead(at: Timestamp, now: Timestamp) -> Self {
        let text =
            roughly(between(now, at)).map_or("any moment".into(), |span| format!("in {span}"));
        Self { at, text }
    }
}

/// In whole minutes from the first, so that a page does not flicker.
fn roughly(time: Duration) -> Option<String> {
    match time.as_secs() {
        0..5 => None,
        5..60 => Some(span(time)),
        seconds => Some(span(Duration::from_secs(seconds / 60 * 60))),
    }
}

/// What `part` is of `whole`, from 0 to 100.
pub fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole * 1000.0).round().clamp(0.0, 1000.0) / 10.0 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_rounded_but_never_to_nothing() {
        assert_eq!(
            [0.0, 0.001, 0.256, 12.34, 1234567.8].map(amount),
            ["0", "<0.01", "0.26", "12.3", "1,234,568"]
        );
        assert_eq!(
            [0.0, 0.001, 0.999, 1234.5].map(dollars),
            ["$0.00", "<$0.01", "$1.00", "$1,234.50"]
        );
    }
}
