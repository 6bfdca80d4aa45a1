//! Files of `NAME=VALUE` lines.

use std::{collections::BTreeMap, path::Path};

use super::{source::Source, variable::is_name};

/// A quote that is open for longer was not meant to be.
const LINES_PER_VALUE: usize = 1000;

/// Reads an `.env` file. No error repeats a value, which may be a secret.
///
/// Nothing is expanded. dotenvy would expand `$`, which silently cuts a password short.
pub fn read(path: &Path, warnings: &mut Vec<String>) -> Result<BTreeMap<String, String>, String> {
    parse(&Source::read(path, "")?, warnings)
}

pub(crate) fn parse(
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, String>, String> {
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
            warnings.push(source.at(line, format!("the `$` in {name} {cause}")));
        }
        if variables.insert(name.into(), value).is_some() {
            warnings.push(source.at(line, format!("{name} is set again, and this value holds")));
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
        parse(&Source { path: ".env".into(), text: text.into() }, &mut Vec::new())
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
