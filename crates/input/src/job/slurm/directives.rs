//! Finds a script's `#SBATCH` lines, and splits them into options as sbatch does.

use accelbus_protocol::phrase::quoted;

use super::{
    Findings,
    options::{self, Argument, Known},
};
use crate::job::variable::without_value;

const MARK: &str = "#SBATCH";
/// The options with which Slurm, PBS and LSF set variables.
const VARIABLE_OPTIONS: [&str; 3] = ["--export", " -v ", " -env "];

#[derive(Debug)]
pub struct Directive {
    pub line: u64,
    pub option: Known,
    /// Empty for an option that has none.
    pub value: String,
}

/// `None` for a script with no `#SBATCH` line.
pub fn find(script: &str, findings: &mut Findings) -> Option<Vec<Directive>> {
    let (mut directives, mut is_slurm, mut first_command) = (Vec::new(), false, None);
    for (line, text) in (1..).zip(script.lines()) {
        let trimmed = text.trim_start();
        let has_mark = trimmed.get(..MARK.len()).is_some_and(|s| s.eq_ignore_ascii_case(MARK));
        is_slurm |= trimmed.starts_with(MARK);
        let ignored =
            |cause: &str| format!("{} is ignored, as by Slurm: {cause}", quoted_line(text));
        match (text.strip_prefix(MARK), first_command) {
            (Some(rest), None) => match words(rest).and_then(|words| read(line, words)) {
                Ok(read) => directives.extend(read),
                Err(cause) => findings.refuse(line, cause),
            },
            (_, Some(first)) if trimmed.starts_with(MARK) => {
                findings.warn(line, ignored(&format!("it follows the command on line {first}")));
            }
            (None, None) if has_mark && trimmed[MARK.len()..].trim_start().starts_with('-') => {
                findings
                    .warn(line, ignored("a directive starts its line with #SBATCH, in capitals"));
            }
            (None, None) if text.starts_with("#PBS ") || text.starts_with("#BSUB ") => {
                findings
                    .warn(line, format!("{} is ignored: write it as #SBATCH", quoted_line(text)));
            }
            (None, None) if !trimmed.is_empty() && !trimmed.starts_with('#') => {
                first_command = Some(line);
            }
            _ => {}
        }
    }
    is_slurm.then_some(directives)
}

/// A line for a warning. It is cut where it starts to set variables, since their values may be secrets.
fn quoted_line(text: &str) -> String {
    let ends = VARIABLE_OPTIONS.iter().filter_map(|option| Some(text.find(option)? + option.len()));
    match ends.min() {
        Some(end) => quoted(&format!("{} ...", text[..end].trim())),
        None => quoted(text.trim()),
    }
}

/// Unlike in a shell, a `#` starts a comment even within a word, and `\` escapes within any quotes.
fn words(text: &str) -> Result<Vec<String>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        match (c, quote) {
            ('\\', _) => word.get_or_insert_default().extend(characters.next()),
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => (quote, _) = (Some(c), word.get_or_insert_default()),
            ('#', None) => break,
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    match quote {
        Some(open) => Err(format!("a {open} is never closed")),
        None => Ok(words.into_iter().chain(word).filter(|word| !word.is_empty()).collect()),
    }
}

fn read(line: u64, words: Vec<String>) -> Result<Vec<Directive>, String> {
    let (mut words, mut directives) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        for (option, value) in options_in(&word)? {
            let value = match (value, option.argument) {
                (Some(value), _) => value.into(),
                (None, Argument::Optional) => String::new(),
                (None, Argument::Needed) => words
                    .next()
                    .filter(|next| !next.starts_with("--"))
                    .ok_or_else(|| format!("--{} needs a value", option.name))?,
            };
            directives.push(Directive { line, option, value });
        }
    }
    Ok(directives)
}

/// One long option, or a run of letters of which the last may have its value attached.
fn options_in(word: &str) -> Result<Vec<(Known, Option<&str>)>, String> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = long.split_once('=').map_or((long, None), |(n, v)| (n, Some(v)));
        return Ok(vec![(options::by_name(name)?, value)]);
    }
    if word == "hetjob" || word == "packjob" {
        return Err(format!("`{word}` cannot be honoured: submit each part as a job of its own"));
    }
    let letters =
        word.strip_prefix('-').filter(|letters| !letters.is_empty()).ok_or_else(|| {
            let form =
                "write --name=value with no spaces around `=`, and quote a value that has any";
            format!("{} is no option; {form}", quoted(&without_value(word)))
        })?;
    // As letters, `-mem=4G` would be `-m em=4G`, and the memory would be lost.
    if let Some((name, _)) = letters.split_once('=')
        && name.len() > 2
        && options::by_name(name).is_ok()
    {
        return Err(format!("{} needs two dashes", quoted(&without_value(word))));
    }
    let mut found = Vec::new();
    for (at, letter) in letters.char_indices() {
        let option = options::by_letter(letter)?;
        if option.argument == Argument::Needed {
            let rest = &letters[at + letter.len_utf8()..];
            let rest = rest.strip_prefix('=').unwrap_or(rest);
            found.push((option, Some(rest).filter(|rest| !rest.is_empty())));
            break;
        }
        found.push((option, None));
    }
    Ok(found)
}
