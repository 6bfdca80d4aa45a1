//! A job's variables: those that are named, those of a file, and those that it inherits.

use std::{collections::BTreeMap, path::Path};

use accelbus_deployment::note;
pub use accelbus_input::job::variable::{is_name, named};
use accelbus_protocol::gpu::VISIBILITY_VARIABLES;

use super::source::Source;
use crate::{exit::Exit, print::plain};

/// Not passed on: they belong to the login, to the broker, or to one job alone.
const PRIVATE_PREFIXES: [&str; 6] = ["SSH_", "NATS_", "ACCELBUS_", "SLURM_", "SLURMD_", "SRUN_"];
const PRIVATE_NAMES: [&str; 9] = [
    "BASH_FUNC_srun%%",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "HOME",
    "USER",
    "LOGNAME",
    "MASTER_PORT",
    "PET_MASTER_PORT",
];
/// A quote that is open for longer was not meant to be.
const LINES_PER_VALUE: usize = 1000;

pub fn inherited() -> BTreeMap<String, String> {
    let is_private = |name: &str| {
        PRIVATE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || PRIVATE_NAMES.contains(&name)
            || VISIBILITY_VARIABLES.contains(&name)
    };
    let mut variables = BTreeMap::new();
    for (name, value) in
        std::env::vars_os().filter(|(name, _)| !is_private(&name.to_string_lossy()))
    {
        match (name.to_str(), value.into_string()) {
            (Some(name), Ok(value)) => drop(variables.insert(name.into(), value)),
            _ => note!(
                "warning: {} is not UTF-8, and is not passed on",
                plain(&name.to_string_lossy())
            ),
        }
    }
    variables
}

/// Reads an `.env` file. No error repeats a value, which may be a secret.
///
/// Nothing is expanded. dotenvy would expand `$`, which silently cuts a password short.
pub fn read_file(path: &Path) -> Result<BTreeMap<String, String>, Exit> {
    read(&Source::read(path, "")?)
}

fn read(source: &Source) -> Result<BTreeMap<String, String>, Exit> {
    let mut variables = BTreeMap::new();
    let mut lines = source.lines();
    while let Some((line, text)) = lines.next() {
        let text = text.trim_start();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let fault = |cause: &str| source.fault(line, cause);
        let (name, typed) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
        let name = match name.split_whitespace().collect::<Vec<_>>()[..] {
            ["export", name] | [name] if is_name(name) => name,
            _ => return Err(fault("write it as NAME=VALUE")),
        };
        let value = match typed {
            None => std::env::var(name)
                .map_err(|_| fault("it has no `=`, and names no variable that is set here"))?,
            Some(typed) if typed.trim_start().starts_with(['"', '\'']) => quoted_value(
                typed.trim_start(),
                &mut lines.by_ref().map(|(_, text)| text).take(LINES_PER_VALUE),
            )
            .map_err(fault)?,
            Some(typed) => {
                let comment = [" #", "\t#"].iter().filter_map(|mark| typed.find(mark)).min();
                typed[..comment.unwrap_or(typed.len())].trim().into()
            }
        };
        let is_bare_dollar =
            |typed: &str| !typed.trim_start().starts_with('\'') && !typed.contains("\\$");
        if value.contains('$') && typed.is_some_and(is_bare_dollar) {
            let cause = "is not expanded; put the value in single quotes if that is meant";
            source.warn(line, format!("the `$` in {name} {cause}"));
        }
        if variables.insert(name.into(), value).is_some() {
            source.warn(line, format!("{name} is set again, and this value holds"));
        }
    }
    Ok(variables)
}

/// As a shell reads it, taking further lines until the quote is closed.
fn quoted_value<'a>(
    first: &str,
    further: &mut impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut typed = first.to_owned();
    let mut words = shlex::split(&typed);
    while words.is_none() {
        let line = further.next().ok_or("its quote is never closed")?;
        typed.extend(["\n", line]);
        words = line.contains(['"', '\'']).then(|| shlex::split(&typed)).flatten();
    }
    let [value] = <[_; 1]>::try_from(words.unwrap_or_default())
        .map_err(|_| "more follows its closing quote; put the whole value in the quotes")?;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(text: &str) -> Result<BTreeMap<String, String>, String> {
        read(&Source { path: ".env".into(), text: text.into() }).map_err(|error| error.1)
    }

    #[test]
    fn a_value_is_taken_as_it_is_typed() {
        for (text, value) in [
            ("A=007", "007"),
            ("export A = two words  # a note", "two words"),
            ("# B=1\n\n  A=a#b=c", "a#b=c"),
            ("A=", ""),
            ("A= # none", ""),
            ("A=it's", "it's"),
            ("A=C:\\data", "C:\\data"),
            ("A='pa$$ # word' # a note", "pa$$ # word"),
            ("A=\"say \\\"hi\\\"\"", "say \"hi\""),
            ("A=\"one\n# two\nthree\"", "one\n# two\nthree"),
        ] {
            assert_eq!(read_text(text), Ok([("A".into(), value.into())].into()), "{text}");
        }
    }

    #[test]
    fn a_bad_line_is_named_but_not_repeated() {
        for (text, cause) in [
            ("A=1\nB: secret", "line 2: write it as NAME=VALUE"),
            ("\nA='secret\nB=1", "line 2: its quote is never closed"),
            ("A='secret' b", "line 1: more follows"),
            ("secret", "line 1: it has no `=`"),
        ] {
            let message = read_text(text).unwrap_err();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}
