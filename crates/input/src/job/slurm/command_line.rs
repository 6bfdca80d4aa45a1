//! The command lines of sbatch, salloc and srun.

use super::{
    COMMAND_LINE, Findings, Step, directives,
    getopt::{Given, Operands, Table},
    hostlist, make_spec,
    options::{SALLOC, SBATCH, SRUN, STEP_VARIABLES, Treatment, VARIABLES},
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

    /// The step that the options of `srun` ask for. They take precedence over the variables.
    pub fn step(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Step, String> {
        let mut options = Vec::new();
        for (name, option) in STEP_VARIABLES {
            if let Some(value) = variable(name).filter(|value| !["", "0"].contains(&value.as_str()))
            {
                options.push(Given { option: SRUN.by_name(option)?, value });
            }
        }
        options.extend(self.options.clone());
        Step::read(&options)
    }

    /// Spells it out again, without the options that have this name.
    pub fn words_without(&self, name: &str) -> Vec<String> {
        let spelt = |Given { option, value }: &Given<Treatment>| match value.is_empty()
            && !option.needs_value
        {
            true => format!("--{}", option.name),
            false => format!("--{}={value}", option.name),
        };
        let options = self.options.iter().filter(|it| it.option.name != name).map(spelt);
        let needs_end = self.operands.first().is_some_and(|program| program.starts_with('-'));
        options.chain(needs_end.then(|| "--".into())).chain(self.operands.clone()).collect()
    }

    /// Replaces each name in `--nodelist` and `--exclude` for which `host_of` has another.
    pub fn rename_nodes(&mut self, host_of: impl Fn(&str) -> Option<String>) {
        for given in &mut self.options {
            if ["nodelist", "exclude"].contains(&given.option.name)
                && let Ok(names) = hostlist::expand(&given.value)
            {
                let hosts = names.into_iter().map(|name| host_of(&name).unwrap_or(name));
                given.value = Vec::from_iter(hosts).join(",");
            }
        }
    }
}
