//! Finds a script's `#SBATCH` lines, and splits them into options as sbatch does.

use accelbus_protocol::phrase::quoted;

use super::{
    Findings,
    getopt::{Given, Known, Operands},
    options::{SBATCH, Treatment},
};

const MARK: &str = "#SBATCH";
/// The options with which Slurm, PBS and LSF set variables.
const VARIABLE_OPTIONS: [&str; 3] = ["--export", " -v ", " -env "];

/// As the line of a directive, this stands for the command line and the `SBATCH_*` variables.
pub const COMMAND_LINE: u64 = 0;

/// One option of a job, from a script or from a command line.
#[derive(Debug)]
pub struct Directive {
    pub line: u64,
    pub option: Known<Treatment>,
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
    if let Some(word) = words.first().filter(|word| ["hetjob", "packjob"].contains(&word.as_str()))
    {
        return Err(format!("`{word}` cannot be honoured: submit each part as a job of its own"));
    }
    Ok(at_line(line, SBATCH.read(words, Operands::None)?.0))
}

pub fn at_line(line: u64, given: Vec<Given<Treatment>>) -> Vec<Directive> {
    given.into_iter().map(|Given { option, value }| Directive { line, option, value }).collect()
}
