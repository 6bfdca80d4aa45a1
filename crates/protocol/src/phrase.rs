//! Small pieces of English that messages to people share.

use std::{fmt::Display, time::Duration};

/// `text`, cut to `most` characters, so that a message that repeats a caller's input stays small.
pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A caller's input, as a message repeats it.
pub fn quoted(text: &str) -> String {
    format!("`{}`", shortened(text, 200))
}

/// "1 core", "2.5 cores".
pub fn counted(amount: impl Display, noun: &str) -> String {
    let amount = amount.to_string();
    format!("{amount} {noun}{}", if amount == "1" { "" } else { "s" })
}

/// "a", "a and b", "a, b and c". A long list ends in "and 12 more".
pub fn listed(items: impl IntoIterator<Item = impl Display>, conjunction: &str) -> String {
    const MOST: usize = 8;
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(MOST).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        rest => shown.push(format!("{rest} more")),
    }
    match shown.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} {conjunction} {last}", others.join(", ")),
        None => String::new(),
    }
}

/// A span in its two largest units, as people type it: `1m30s`, `2h5m`.
pub fn span(span: Duration) -> String {
    let seconds = span.as_secs();
    let two = |large: u64, large_unit, small: u64, small_unit| match seconds % large / small {
        0 => format!("{}{large_unit}", seconds / large),
        rest => format!("{}{large_unit}{rest}{small_unit}", seconds / large),
    };
    match seconds {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{seconds}s"),
        60..3600 => two(60, "m", 1, "s"),
        3600..86400 => two(3600, "h", 60, "m"),
        _ => two(86400, "d", 3600, "h"),
    }
}

/// "512 bytes", "1.5 MB", in powers of 1024.
pub fn bytes(count: u64) -> String {
    let scaled = |shift: u32| (count as f64 / (1_u64 << shift) as f64 * 10.0).round() / 10.0;
    match count.checked_ilog2().unwrap_or(0) {
        ..10 => counted(count, "byte"),
        10..20 => format!("{} KB", scaled(10)),
        20..30 => format!("{} MB", scaled(20)),
        _ => format!("{} GB", scaled(30)),
    }
}

/// Other people's text, made safe for a terminal: control characters are spelt out.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// As it would be typed at a shell.
pub fn command(words: &[String]) -> String {
    let is_bare = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,@%+".contains(c))
    };
    let quote = |word: &String| match is_bare(word) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_text_cannot_steer_the_terminal() {
        assert_eq!(plain("a\u{1b}[2J\nb é"), "a\\u{1b}[2J\\nb é");
    }

    #[test]
    fn a_command_is_shown_as_it_could_be_typed() {
        let words = ["sh", "-c", "echo $A; it's", ""].map(String::from);
        assert_eq!(command(&words), r"sh -c 'echo $A; it'\''s' ''");
    }

    #[test]
    fn lists_read_as_english() {
        assert_eq!(listed([1], "and"), "1");
        assert_eq!(listed([1, 2, 3], "or"), "1, 2 or 3");
        assert_eq!(listed(1..=10, "and"), "1, 2, 3, 4, 5, 6, 7, 8 and 2 more");
    }

    #[test]
    fn spans_keep_their_two_largest_units() {
        let shown = [250, 59_000, 90_000, 3_600_000, 9_030_000, 90_000_000]
            .map(|ms| span(Duration::from_millis(ms)));
        assert_eq!(shown, ["250ms", "59s", "1m30s", "1h", "2h30m", "1d1h"]);
    }
}
