//! Job files: the job flags as YAML or JSON.

mod keys;
mod node;
mod schema;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path, time::Duration};

use accelbus_input::job::variable::without_value;
use accelbus_protocol::phrase::quoted;
use keys::{Form, Key};
use node::{Entry, Node, Value};
pub use schema::schema;

use super::{Spec, nearest, source::Source, variables};
use crate::{exit::Exit, typed};

/// Where an editor finds the schema of a JSON file.
const SCHEMA_KEY: &str = "$schema";

pub fn read(path: &Path) -> Result<Spec, Exit> {
    read_source(&Source::read(path, "")?)
}

fn read_source(source: &Source) -> Result<Spec, Exit> {
    // YAML would take a directive for a comment.
    if let Some((line, _)) = source.lines().find(|(_, text)| text.starts_with("#SBATCH")) {
        return Err(source.fault(line, "#SBATCH is read only in a script; submit that without -f"));
    }
    let root = node::read(source)?;
    let Value::Map(entries) = &root.value else {
        let cause = "a job file is made of `key: value` lines, such as `command: python train.py`";
        return Err(source.fault(root.line.max(1), cause));
    };
    let mut found = BTreeMap::new();
    find_keys(source, entries, &mut found)?;
    let mut found: Vec<_> = found.into_values().collect();
    // `env` comes last, to win over `env_file` wherever that stands.
    found.sort_by_key(|(key, entry)| (key.names[0] == "env", entry.line));

    let mut spec = Spec::default();
    let folder = source.path.parent().unwrap_or(&source.path);
    for (key, entry) in found {
        apply(&mut spec, &key.form, &entry.node, folder).map_err(|(line, cause)| {
            source.fault(line, format!("{}: {cause}", quoted(&entry.key)))
        })?;
    }
    Ok(spec)
}

/// Collects the entries that have a value, by what they set.
fn find_keys<'a>(
    source: &Source,
    entries: &'a [Entry],
    found: &mut BTreeMap<&str, (&Key, &'a Entry)>,
) -> Result<(), Exit> {
    for entry in entries.iter().filter(|entry| entry.key != SCHEMA_KEY) {
        let key = find_key(&entry.key).map_err(|cause| source.fault(entry.line, cause))?;
        let subject = key.names[0].trim_end_matches("_ms").trim_end_matches("_gb");
        match (&key.form, &entry.node.value) {
            (_, Value::Null(_)) => {}
            (Form::Resources, Value::Map(entries)) => find_keys(source, entries, found)?,
            _ => {
                if let Some((_, first)) = found.insert(subject, (key, entry)) {
                    let (again, first, line) = (quoted(&entry.key), quoted(&first.key), first.line);
                    let cause = format!("{again} repeats {first} of line {line}; remove one");
                    return Err(source.fault(entry.line, cause));
                }
            }
        }
    }
    Ok(())
}

fn find_key(typed: &str) -> Result<&'static Key, String> {
    let letters = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let is_among = |names: &[&str]| names.iter().any(|name| letters(name) == letters(typed));
    keys::all().find(|key| is_among(key.names)).ok_or_else(|| {
        let meant = keys::MEANT.iter().find(|(names, _)| is_among(names)).map(|(_, key)| *key);
        let names = keys::all().flat_map(|key| key.names).copied();
        let nearest = meant.unwrap_or_else(|| nearest(&typed.to_lowercase(), names));
        format!("unknown key {}; the nearest is `{nearest}`", quoted(typed))
    })
}

/// A cause, and its line.
type Fault = (u64, String);

fn apply(spec: &mut Spec, form: &Form, node: &Node, folder: &Path) -> Result<(), Fault> {
    let here = |cause: String| (node.line, cause);
    let one = || text(node).map(str::trim);
    let is_joined = matches!(form, Form::Joined(_) | Form::JoinedPairs(_));
    match form {
        Form::Command => spec.command = command(node)?,
        Form::Resources => return Err(here("write a mapping under it, such as `gpu: 1`".into())),
        Form::Text(set) => set(spec, one()?, folder).map_err(here)?,
        Form::List(add) | Form::Joined(add) => {
            for item in items(node) {
                for part in text(item)?.split(|c| c == ',' && is_joined) {
                    add(spec, part.trim(), folder).map_err(|cause| (item.line, cause))?;
                }
            }
        }
        Form::Pairs(set) | Form::JoinedPairs(set) => {
            let (lines, pairs): (Vec<_>, Vec<_>) = pairs(node, is_joined)?.into_iter().unzip();
            // Singly first, for the line of one that is at fault.
            for (line, pair) in lines.into_iter().zip(pairs.chunks(1)) {
                set(spec, pair).map_err(|cause| (line, cause))?;
            }
            set(spec, &pairs).map_err(here)?;
        }
        Form::Switch(field) => *field(spec) = Some(switch(one()?).map_err(here)?),
        Form::Duration(field) => *field(spec) = Some(typed::duration(one()?).map_err(here)?),
        Form::Milliseconds(field) => {
            let ms = whole(one()?).ok_or_else(|| here("write a whole number".into()))?;
            *field(spec) = Some(Duration::from_millis(ms));
        }
        Form::Size(set) => set(spec, typed::size(one()?).map_err(here)?),
        Form::Amount(set) => set(spec, typed::amount(one()?).map_err(here)?),
        Form::Whole(most, set) => match whole(one()?) {
            Some(number) if number <= u64::from(*most) => set(spec, number as u32),
            _ => return Err(here(format!("write a whole number from 0 to {most}"))),
        },
    }
    Ok(())
}

fn text(node: &Node) -> Result<&str, Fault> {
    let cause = match &node.value {
        Value::Text(text) => return Ok(text),
        Value::Null(typed) if !typed.is_empty() => return Ok(typed),
        Value::Null(_) => "an item is empty",
        Value::List(_) => "it takes one value here, not a list",
        Value::Map(_) => "it takes a text here, not a mapping; quote a text that holds `: ` or `{`",
    };
    Err((node.line, cause.into()))
}

fn items(node: &Node) -> &[Node] {
    match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    }
}

fn command(node: &Node) -> Result<Vec<String>, Fault> {
    match &node.value {
        Value::List(words) => words.iter().map(|word| text(word).map(Into::into)).collect(),
        _ if text(node)?.trim().is_empty() => Ok(Vec::new()),
        _ => Ok(["sh", "-c", text(node)?.trim_end_matches('\n')].map(Into::into).into()),
    }
}

/// Each as `NAME=VALUE` or `NAME`, with its line.
fn pairs(node: &Node, is_joined: bool) -> Result<Vec<(u64, String)>, Fault> {
    let mut pairs = Vec::new();
    for item in items(node) {
        let Value::Map(entries) = &item.value else {
            let parts = text(item)?.split(|c| c == ',' && is_joined);
            pairs.extend(parts.map(|part| (item.line, part.trim_start().to_owned())));
            continue;
        };
        for Entry { line, key, node } in entries {
            if key.contains('=') {
                let key = quoted(&without_value(key));
                return Err((*line, format!("{key} is no name; write `NAME: VALUE`")));
            }
            pairs.push(match node.value {
                Value::Null(_) => (*line, key.clone()),
                _ => (*line, format!("{key}={}", text(node)?)),
            });
        }
    }
    // YAML folds `A=1` and `B=2` on two lines into one text.
    let is_pair =
        |word: &str| word.split_once('=').is_some_and(|(name, _)| variables::is_name(name));
    let is_folded = |(_, pair): &(_, String)| pair.split_whitespace().skip(1).any(is_pair);
    if matches!(node.value, Value::Text(_)) && pairs.iter().any(is_folded) {
        return Err((node.line, "write each on a line of its own, as `NAME: VALUE`".into()));
    }
    Ok(pairs)
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(format!("write true or false, not {}", quoted(text))),
    }
}

/// Programs that write JSON may give a whole number as `2.0`.
fn whole(text: &str) -> Option<u64> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}
