//! The command lines of sbatch, salloc and srun.

use super::{
    COMMAND_LINE, Findings, Step, directives,
    getopt::{Given, Operands, Table},
    make_spec,
    options::{SALLOC, SBATCH, SRUN, Treatment, VARIABLES},
    srun,
};
use crate::job::Spec;

/// The options of one of those commands, and what follows them.
pub struct CommandLine {
    options: Vec<Given<Treatment>>,
    /// The script or the program, and its arguments.
    pub operands: Vec<String>,
}

impl CommandLine {
    /// `variable` looks up one of this process's variables.
    pub fn of_sbatch(
        words: Vec<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let mut options = Vec::new();
        for (name, option) in VARIABLES {
            if let Some(value) =
                variable(&format!("SBATCH_{name}")).filter(|value| !value.is_empty())
            {
                options.push(Given { option: SBATCH.by_name(option)?, value });
            }
        }
        let typed = Self::read(&SBATCH, words)?;
        options.extend(typed.options);
        Ok(Self { options, operands: typed.operands })
    }

    pub fn of_salloc(words: Vec<String>) -> Result<Self, String> {
        Self::read(&SALLOC, words)
    }

    pub fn of_srun(words: Vec<String>) -> Result<Self, String> {
        Self::read(&SRUN, words)
    }

    fn read(table: &Table<Treatment>, words: Vec<String>) -> Result<Self, String> {
        let (options, operands) = table.read(words, Operands::Last)?;
        Ok(Self { options, operands })
    }

    /// Takes out the command line of `--wrap`.
    pub fn take_wrapped(&mut self) -> Option<String> {
        self.options.extract_if(.., |it| it.option.name == "wrap").last().map(|it| it.value)
    }

    /// The job that these options ask for. They take precedence over the `#SBATCH` lines of `script`.
    pub fn job(&self, script: &str) -> (Spec, Findings) {
        let mut findings = Findings::default();
        srun::check_calls(script, &mut findings);
        let mut all = directives::find(script, &mut findings).unwrap_or_default();
        all.extend(directives::at_line(COMMAND_LINE, self.options.clone()));
        let spec = make_spec(all, &mut findings);
        findings.warnings.sort();
        findings.refusals.sort();
        (spec, findings)
    }

    /// The step that the options of `srun` ask for.
    pub fn step(&self) -> Result<Step, String> {
        Step::read(&self.options)
    }
}
