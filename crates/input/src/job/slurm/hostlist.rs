//! Slurm's short form for a list of hosts, as in `gpu[1-3,07],dgx`.

use accelbus_protocol::limits::TEXT_BYTES;

use super::values::number;

const MOST_HOSTS: usize = 1000;

/// The items of a list that is joined by commas or spaces. An item may have commas between brackets.
pub fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let items = text.split(move |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        !is_in_brackets && (c == ',' || c.is_whitespace())
    });
    items.filter(|item| !item.is_empty())
}

pub fn expand(text: &str) -> Result<Vec<String>, String> {
    if text.contains('/') {
        return Err("list the hosts themselves, not a file of them".into());
    }
    let mut names = Vec::new();
    for pattern in split_outside_brackets(text) {
        if pattern.len() > TEXT_BYTES
            || pattern.matches('[').count() > 4
            || expand_one("", pattern, &mut names).is_none()
        {
            return Err(format!("write up to {MOST_HOSTS} hosts, as in gpu[1-3,07],dgx"));
        }
    }
    Ok(names)
}

fn expand_one(start: &str, pattern: &str, names: &mut Vec<String>) -> Option<()> {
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
            expand_one(&format!("{start}{before}{number:0width$}"), after, names)?;
        }
    }
    Some(())
}

/// The opposite of [`expand`]. It keeps the order of the names.
pub fn compress(names: &[String]) -> String {
    let split = |name: &String| {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        (
            stem.to_owned(),
            number::<u32>(digits).filter(|_| digits.len() < 10).map(|value| (value, digits.len())),
            name.clone(),
        )
    };
    let parts: Vec<_> = names.iter().map(split).collect();
    let mut groups = Vec::new();
    for group in
        parts.chunk_by(|(one, a, _), (other, b, _)| one == other && a.is_some() && b.is_some())
    {
        if let [(_, _, name)] = group {
            groups.push(name.clone());
            continue;
        }
        // Each run has its first number, its last, and the width to which its numbers are padded.
        let mut runs: Vec<(u32, u32, usize)> = Vec::new();
        for (value, digits) in group.iter().filter_map(|(_, number, _)| *number) {
            match runs.last_mut() {
                Some((_, last, width))
                    if *last + 1 == value
                        && format!("{value:0width$}", width = *width).len() == digits =>
                {
                    *last = value
                }
                _ => runs.push((value, value, digits)),
            }
        }
        let write = |&(first, last, width): &(u32, u32, usize)| match first == last {
            true => format!("{first:0width$}"),
            false => format!("{first:0width$}-{last:0width$}"),
        };
        groups.push(format!(
            "{}[{}]",
            group[0].0,
            Vec::from_iter(runs.iter().map(write)).join(",")
        ));
    }
    groups.join(",")
}
