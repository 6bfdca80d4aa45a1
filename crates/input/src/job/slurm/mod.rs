//! A script's `#SBATCH` lines. Each one is honoured, or else named with its line.

mod directives;
mod meaning;
mod options;
mod srun;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use accelbus_protocol::phrase::quoted;
use directives::Directive;
use meaning::Meaning;
use options::Treatment;
pub use srun::mentions_srun;
pub use variables::requested_variables;

use super::Spec;

/// Causes, each with its line.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub warnings: Vec<(u64, String)>,
    pub refusals: Vec<(u64, String)>,
}

impl Findings {
    fn warn(&mut self, line: u64, cause: impl Into<String>) {
        self.warnings.push((line, cause.into()));
    }

    fn refuse(&mut self, line: u64, cause: impl Into<String>) {
        self.refusals.push((line, cause.into()));
    }
}

/// `None` for a script that was not written for Slurm: it has no `#SBATCH` line, and calls no `srun`.
pub fn interpret(script: &str) -> (Option<Spec>, Findings) {
    let mut findings = Findings::default();
    let calls_srun = srun::check_calls(script, &mut findings);
    let directives = directives::find(script, &mut findings).or(calls_srun.then(Vec::new));
    let spec = directives.map(|directives| {
        let mut meaning = Meaning::default();
        for directive in last_of_each(directives, &mut findings) {
            apply(&directive, &mut meaning, &mut findings);
        }
        meaning.into_spec()
    });
    findings.warnings.sort();
    findings.refusals.sort();
    (spec, findings)
}

/// As for sbatch, the last of an option holds.
fn last_of_each(directives: Vec<Directive>, findings: &mut Findings) -> Vec<Directive> {
    let mut kept: Vec<Directive> = Vec::new();
    for later in directives {
        if let Some(at) = kept.iter().position(|earlier| earlier.option == later.option) {
            let earlier = kept.remove(at);
            if (earlier.line, &earlier.value) != (later.line, &later.value) {
                let cause = format!("is replaced by the one on line {}", later.line);
                findings.warn(earlier.line, format!("{} {cause}", spelt(&earlier)));
            }
        }
        kept.push(later);
    }
    kept
}

fn apply(directive: &Directive, meaning: &mut Meaning, findings: &mut Findings) {
    let (line, typed) = (directive.line, spelt(directive));
    meaning.remember(directive.option.name, &directive.value);
    match directive.option.treatment {
        Treatment::Ignored(cause) => findings.warn(line, format!("{typed} is ignored: {cause}")),
        Treatment::Refused(cause) => {
            findings.refuse(line, format!("{typed} cannot be honoured: {cause}"));
        }
        Treatment::Honoured => {
            let mut remarks = Vec::new();
            if let Err(cause) = meaning.add(directive.option.name, &directive.value, &mut remarks) {
                findings.refuse(line, format!("{typed} cannot be honoured: {cause}"));
            }
            if directive.value.contains('$') {
                remarks.push("as in Slurm, no variable is expanded in a directive".into());
            }
            remarks.iter().for_each(|remark| findings.warn(line, format!("{typed}: {remark}")));
        }
    }
}

fn spelt(Directive { option, value, .. }: &Directive) -> String {
    // The values of --export may be secrets.
    match value.is_empty() || option.name == "export" {
        true => format!("`--{}`", option.name),
        false => quoted(&format!("--{}={value}", option.name)),
    }
}
