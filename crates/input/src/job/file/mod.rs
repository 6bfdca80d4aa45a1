//! Job files: the job flags as YAML or JSON.

mod node;
mod schema;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path};

use accelbus_protocol::phrase::quoted;
use node::{Entry, Node, Value};
pub use schema::schema;

use super::{
    Spec,
    form::Form,
    kinds::whole,
    nearest,
    options::{self, JobOption},
    source::Source,
    variable::{is_name, without_value},
};

/// Where an editor finds the schema of a JSON file.
const SCHEMA_KEY: &str = "$schema";

pub fn read(path: &Path) -> Result<Spec, String> {
    read_source(&Source::read(path, "")?)
}

pub(crate) fn read_source(source: &Source) -> Result<Spec, String> {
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
        apply(&mut spec, key, &entry.node, folder).map_err(|(line, cause)| {
            source.fault(line, format!("{}: {cause}", quoted(&entry.key)))
        })?;
    }
    Ok(spec)
}

/// Collects the entries that have a value, by what they set.
fn find_keys<'a>(
    source: &Source,
    entries: &'a [Entry],
    found: &mut BTreeMap<&str, (&JobOption, &'a Entry)>,
) -> Result<(), String> {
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

fn find_key(typed: &str) -> Result<&'static JobOption, String> {
    let letters = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let is_among = |names: &[&str]| names.iter().any(|name| letters(name) == letters(typed));
    options::ALL.iter().find(|key| is_among(&key.names)).ok_or_else(|| {
        let meant = options::MEANT.iter().find(|(names, _)| is_among(names)).map(|(_, key)| *key);
        let names = options::ALL.iter().flat_map(|key| &key.names).copied();
        let nearest = meant.unwrap_or_else(|| nearest(&typed.to_lowercase(), names));
        format!("unknown key {}; the nearest is `{nearest}`", quoted(typed))
    })
}

/// A cause, and its line.
type Fault = (u64, String);

fn apply(spec: &mut Spec, option: &JobOption, node: &Node, folder: &Path) -> Result<(), Fault> {
    for (line, text) in texts(option.form, node)? {
        (option.set)(spec, &text, folder).map_err(|cause| (line, cause))?;
    }
    Ok(())
}

/// Takes an entry apart into the texts that its flag would be given, each with its line.
fn texts(form: Form, node: &Node) -> Result<Vec<(u64, String)>, Fault> {
    let one = |text: String| vec![(node.line, text)];
    Ok(match form {
        Form::Command => command(node)?.into_iter().map(|word| (node.line, word)).collect(),
        // A mapping has been taken apart already, so this is none.
        Form::Resources => one(String::new()),
        Form::Pairs | Form::JoinedPairs => pairs(node, form.is_joined())?,
        Form::List | Form::Files | Form::Joined => {
            let mut texts = Vec::new();
            for item in items(node) {
                let parts = text(item)?.split(|c| c == ',' && form.is_joined());
                texts.extend(parts.map(|part| (item.line, part.trim().to_owned())));
            }
            texts
        }
        Form::Milliseconds => match whole::<u64>(text(node)?.trim()) {
            Some(number) => one(format!("{number}ms")),
            None => return Err((node.line, "write a whole number".into())),
        },
        _ => one(text(node)?.trim().into()),
    })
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
    let is_pair = |word: &str| word.split_once('=').is_some_and(|(name, _)| is_name(name));
    let is_folded = |(_, pair): &(_, String)| pair.split_whitespace().skip(1).any(is_pair);
    if matches!(node.value, Value::Text(_)) && pairs.iter().any(is_folded) {
        return Err((node.line, "write each on a line of its own, as `NAME: VALUE`".into()));
    }
    Ok(pairs)
}
