//! What Slurm's users write: `#SBATCH` lines, and the options of sbatch, salloc and srun. Each option is honoured, or
//! else named with its line.

mod cards;
mod command_line;
mod directives;
pub mod getopt;
pub mod hostlist;
mod meaning;
mod options;
mod srun;
mod step;
#[cfg(test)]
mod tests;
pub mod times;
pub mod values;
mod variables;

use accelbus_protocol::phrase::quoted;
pub use command_line::CommandLine;
pub use directives::COMMAND_LINE;
use directives::Directive;
use meaning::Meaning;
use options::Treatment;
pub use srun::mentions_srun;
pub use step::{Binding, Step, StepCards, StepInput};
pub use variables::{Requested, requested_variables};

use super::Spec;

/// The options that are about the command which submits a job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Submitting {
    /// It returns only once the job is complete.
    pub waits: bool,
    /// It prints the job's id alone.
    pub is_parsable: bool,
    pub is_quiet: bool,
}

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
    let spec = directives.map(|directives| make_spec(directives, &mut findings));
    findings.warnings.sort();
    findings.refusals.sort();
    (spec, findings)
}

fn make_spec(directives: Vec<Directive>, findings: &mut Findings) -> Spec {
    let mut meaning = Meaning::default();
    let directives = last_of_each(directives, findings);
    for directive in &directives {
        apply(directive, &mut meaning, findings);
    }
    let (spec, conclusion) = meaning.into_spec();
    let line_of = |options: &[&str]| {
        directives
            .iter()
            .rfind(|it| options.contains(&it.option.name))
            .map_or(COMMAND_LINE, |it| it.line)
    };
    for (options, remark) in conclusion.remarks {
        findings.warn(line_of(options), remark);
    }
    if let Some((options, cause)) = conclusion.refusal {
        findings.refuse(line_of(options), cause);
    }
    spec
}

/// As for sbatch, the last of an option holds. The command line comes last, and replaces others without a word.
fn last_of_each(directives: Vec<Directive>, findings: &mut Findings) -> Vec<Directive> {
    let mut kept: Vec<Directive> = Vec::new();
    for later in directives {
        if later.line == COMMAND_LINE {
            kept.retain(|earlier| {
                !options::are_alternatives(earlier.option.name, later.option.name)
            });
        } else if let Some(at) = kept.iter().position(|earlier| earlier.option == later.option) {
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
        Treatment::ForStep => {}
        Treatment::Honoured => {
            let mut remarks = Vec::new();
            if let Err(cause) = meaning.add(directive.option.name, &directive.value, &mut remarks) {
                findings.refuse(line, format!("{typed} cannot be honoured: {cause}"));
            }
            if directive.value.contains('$') && line != COMMAND_LINE {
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
