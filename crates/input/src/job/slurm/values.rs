//! The values of Slurm's options.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use accelbus_protocol::{
    HostName, amount::Mebibytes, limits::NODES_PER_JOB, signal::WarningSignal,
};

use super::hostlist;
use crate::{job::variable, typed};

/// No count of tasks or cores is larger, so that their products cannot overflow.
const LARGEST_COUNT: u32 = 65_535;

pub(super) fn number<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

pub fn whole(text: &str) -> Result<u32, String> {
    number(text).ok_or("write a whole number".into())
}

pub fn count(text: &str) -> Result<u32, String> {
    let count = number(text).filter(|count| (1..=LARGEST_COUNT).contains(count));
    count.ok_or(format!("write a whole number from 1 to {LARGEST_COUNT}"))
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

/// `[R][B:]NAME[@SECONDS]`. The `R` is about Slurm's reservations, and means nothing here.
pub fn warning_signal(text: &str) -> Result<WarningSignal, String> {
    let upper = text.to_ascii_uppercase();
    let text = match upper.split_once(':') {
        Some(("R", signal)) => signal.into(),
        Some(("RB" | "BR", signal)) => format!("B:{signal}"),
        _ => upper,
    };
    crate::job::parsed(&text)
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

/// Of a range of nodes, the least will do.
pub fn least_nodes(text: &str) -> Result<u32, String> {
    let least = count(text.split_once('-').map_or(text, |(least, _)| least))?;
    if least > NODES_PER_JOB {
        Err(format!("a job has at most {NODES_PER_JOB} nodes"))
    } else {
        Ok(least)
    }
}

pub fn hosts(text: &str) -> Result<Vec<HostName>, String> {
    let names = hostlist::expand(text)?;
    names.iter().map(|name| HostName::of_machine(name).map_err(|error| error.message)).collect()
}

pub fn is_append(open_mode: &str) -> Result<bool, String> {
    match open_mode.to_lowercase().as_str() {
        "append" | "a" => Ok(true),
        "truncate" | "t" => Ok(false),
        _ => Err("write append or truncate".into()),
    }
}

/// The value of `--export`.
pub struct Export {
    pub has_all: bool,
    pub variables: BTreeMap<String, String>,
}

/// `remarks` takes the names of the variables that are not set.
pub fn export(text: &str, remarks: &mut Vec<String>) -> Result<Export, String> {
    let mut export = Export { has_all: false, variables: BTreeMap::new() };
    for item in split_outside_quotes(text) {
        let name = item.split('=').next().unwrap_or_default();
        match item.to_uppercase().as_str() {
            "ALL" => export.has_all = true,
            "NONE" | "NIL" | "" => {}
            _ if !variable::is_name(name) => {
                return Err("write ALL, NONE, NAME or NAME=VALUE, joined by commas".into());
            }
            _ => match variable::named(&item) {
                Ok(variable) => export.variables.extend([variable]),
                Err(_) => remarks.push(format!("{name} is not set here, so it is left out")),
            },
        }
    }
    Ok(export)
}

/// A value that holds commas is quoted a second time: `--export="A='1,2',B=3"`.
fn split_outside_quotes(text: &str) -> Vec<String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        match (c, quote) {
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) if item.ends_with('=') => quote = Some(c),
            (',', None) => items.push(std::mem::take(&mut item)),
            _ => item.push(c),
        }
    }
    items.push(item);
    items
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
