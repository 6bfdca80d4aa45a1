//! The values of sbatch's options.

use std::{str::FromStr, time::Duration};

use accelbus_protocol::{
    HostName,
    amount::Mebibytes,
    gpu::{Model, shorthand},
    limits::TEXT_BYTES,
    phrase::quoted,
};

use crate::typed;

const MOST_HOSTS: usize = 1000;
/// Above this, `--gpu` would take a number for a model.
const MOST_CARDS: u32 = 64;

fn number<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

pub fn count(text: &str) -> Result<u32, String> {
    number(text).filter(|&count| count > 0).ok_or("write a whole number from 1".into())
}

/// `None` is no limit. What the first number counts depends on what follows it.
pub fn time(text: &str) -> Result<Option<Duration>, String> {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    if ["unlimited", "infinite", "-1"].contains(&text.to_lowercase().as_str()) {
        return Ok(None);
    }
    let seconds = || {
        let (days, clock) = text.split_once('-').map_or((None, text), |(d, c)| (Some(d), c));
        let parts = clock.split(':').map(number).collect::<Option<Vec<u32>>>()?;
        let units: &[u64] = match (days, parts.len()) {
            (None, 1 | 2) => &[MINUTE, 1],
            (_, 1..=3) => &[HOUR, MINUTE, 1],
            _ => return None,
        };
        let clock: u64 = parts.iter().zip(units).map(|(&part, unit)| u64::from(part) * unit).sum();
        Some(u64::from(days.map_or(Some(0), number::<u32>)?) * 24 * HOUR + clock)
    };
    let seconds = seconds().ok_or("write M, M:S, H:M:S, D-H, D-H:M or D-H:M:S")?;
    Ok(Some(Duration::from_secs(seconds)).filter(|limit| !limit.is_zero()))
}

/// A bare number is in megabytes.
pub fn memory(text: &str) -> Result<Mebibytes, String> {
    let lower = text.to_lowercase();
    let (amount, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let size = match unit {
        "" => number(amount).map(Mebibytes),
        "k" | "kb" | "kib" => number(amount).map(|kb: u64| Mebibytes(kb.div_ceil(1024))),
        _ => typed::size(text).ok(),
    };
    size.ok_or("write megabytes, or a number with K, M, G or T".into())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cards {
    pub model: Option<Model>,
    pub count: u32,
}

impl Cards {
    /// `[type:][count]`
    pub fn read(text: &str) -> Result<Self, String> {
        let (kind, count) = match (text.split_once(':'), number(text)) {
            (Some((kind, count)), _) => (Some(kind), number(count)),
            _ if text.is_empty() => (None, Some(1)),
            (None, Some(count @ ..=MOST_CARDS)) => (None, Some(count)),
            (None, _) => (Some(text), Some(1)),
        };
        let count = count.filter(|&count| count <= MOST_CARDS && !text.contains(','));
        let count = count.ok_or(format!("write one type, and a count up to {MOST_CARDS}"))?;
        Ok(Self { model: kind.map(model).transpose()?.filter(|_| count > 0), count })
    }

    /// As `--gpu` takes it.
    pub fn shorthand(&self) -> String {
        self.model.iter().map(|model| format!("{model}:")).collect::<String>()
            + &self.count.to_string()
    }
}

fn model(kind: &str) -> Result<Model, String> {
    let lower = kind.to_lowercase();
    // Read as a model, `a100_1g.5gb` would be an A100 of 5 GB.
    if lower.match_indices("g.").any(|(at, _)| lower[..at].ends_with(|c: char| c.is_ascii_digit()))
    {
        return Err("a MIG profile cannot be named; ask for its memory, as in --gpu 10GB".into());
    }
    // Sites often leave the unit out: `a100_80`.
    let with_unit = format!("{kind}gb").parse().ok().filter(Model::is_known);
    let is_name = kind.chars().all(|c| c.is_ascii_alphanumeric() || "-_. ".contains(c));
    let typed = kind.parse().ok().filter(|_| is_name && !kind.starts_with('-'));
    let model = typed.clone().filter(Model::is_known).or(with_unit).or(typed);
    // It goes on as `--gpu`, where a type such as `2` would be a second count.
    let model = model.filter(|model| shorthand::parse(&format!("{model}:1")).is_ok());
    model.ok_or_else(|| format!("{} names no GPU model; write one such as a100", quoted(kind)))
}

/// `gpu[1-3,07],dgx`
pub fn hosts(text: &str) -> Result<Vec<HostName>, String> {
    if text.contains('/') {
        return Err("list the hosts themselves, not a file of them".into());
    }
    let mut is_in_brackets = false;
    let patterns = text.split(|c| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        !is_in_brackets && (c == ',' || c == ' ')
    });
    let mut names = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        if pattern.len() > TEXT_BYTES
            || pattern.matches('[').count() > 4
            || expand("", pattern, &mut names).is_none()
        {
            return Err(format!("write up to {MOST_HOSTS} hosts, as in gpu[1-3,07],dgx"));
        }
    }
    names.iter().map(|name| HostName::of_machine(name).map_err(|error| error.message)).collect()
}

fn expand(start: &str, pattern: &str, names: &mut Vec<String>) -> Option<()> {
    let Some((before, rest)) = pattern.split_once('[') else {
        names.push(format!("{start}{pattern}"));
        return (names.len() <= MOST_HOSTS).then_some(());
    };
    let (ranges, after) = rest.split_once(']')?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, numbers) = (first.len().min(63), number::<u32>(first)?..=number(last)?);
        if numbers.is_empty() {
            return None;
        }
        for number in numbers {
            expand(&format!("{start}{before}{number:0width$}"), after, names)?;
        }
    }
    Some(())
}

/// Checks the name of an output file. It is filled in when the job starts.
pub fn file_pattern(text: &str) -> Result<String, String> {
    let mut characters = text.chars();
    while characters.any(|c| c == '%') {
        if !characters.find(|c| !c.is_ascii_digit()).is_some_and(|c| "%jJAaxuNnts".contains(c)) {
            return Err("after `%` comes one of j, J, A, a, x, u, N, n, t, s and %".into());
        }
    }
    crate::job::paths::with_home(if text.eq_ignore_ascii_case("none") { "/dev/null" } else { text })
}
