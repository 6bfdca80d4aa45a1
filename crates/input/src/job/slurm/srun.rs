//! Finds the lines of a script that call `srun`.
//!
//! A job finds Accelbus's own `srun` first on its `PATH`. A call by an absolute path would bypass that
//! one, and then fail unnoticed or reach a real Slurm, so it is refused at the submit.

use accelbus_protocol::phrase::quoted;

use super::Findings;

/// Words after which a shell still expects the name of a program.
const PREFIXES: [&str; 9] = ["if", "then", "else", "do", "!", "{", "time", "exec", "command"];

/// Returns whether the script calls `srun` at all.
pub fn check_calls(script: &str, findings: &mut Findings) -> bool {
    let mut is_called = false;
    for (line, text) in (1..).zip(script.lines()) {
        for program in programs(text) {
            if program.starts_with('/') && program.ends_with("/srun") {
                let cause =
                    "would be Slurm's own, which does not know this job; write plain `srun`";
                findings.refuse(line, format!("{} {cause}", quoted(program)));
            }
            is_called |= program.rsplit('/').next() == Some("srun");
        }
    }
    is_called
}

/// Whether a text has `srun` as a word outside its comments, as in `timeout 100 srun ...`.
pub fn mentions_srun(script: &str) -> bool {
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || ";&|(`'\"".contains(c)))
        .any(|word| word == "srun")
}

/// The first word of each command on a line.
fn programs(line: &str) -> impl Iterator<Item = &str> {
    let is_comment = |at: usize| at == 0 || line[..at].ends_with(char::is_whitespace);
    let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| is_comment(at));
    let commands = line[..comment.unwrap_or(line.len())].split([';', '&', '|', '(', '`']);
    commands.filter_map(|command| {
        let mut words = command.split_whitespace();
        let program = words.find(|word| !PREFIXES.contains(word) && !word.contains('='))?;
        Some(program.trim_matches(['"', '\'']))
    })
}
