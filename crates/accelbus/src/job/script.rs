//! A script that travels in the submit, so that a later edit does not change the job.

use std::path::Path;

use accelbus_input::job::{
    Spec,
    slurm::{self, Findings},
    source::Source,
};

use crate::{
    exit::{Exit, usage},
    print,
};

/// Files that a shell would take for its own language, with the program that they are meant for.
const INTERPRETERS: [(&str, &str); 7] = [
    ("py", "python"),
    ("r", "Rscript"),
    ("jl", "julia"),
    ("pl", "perl"),
    ("rb", "ruby"),
    ("js", "node"),
    ("ipynb", "jupyter execute"),
];

/// One error names this many, so that a script is mended in one go.
const MOST_REFUSALS: usize = 10;

pub struct Script {
    pub name: String,
    pub source: Source,
}

impl Script {
    /// `arguments` serve only to spell out a command in an error.
    pub fn read(path: &Path, arguments: &[String]) -> Result<Self, Exit> {
        let typed = path.to_string_lossy().into_owned();
        let command = print::command(&[std::slice::from_ref(&typed), arguments].concat());
        let way_out = format!("; to run a program, write `-- {command}` after the flags");
        if path.try_exists().is_ok_and(|exists| !exists) || path.is_dir() {
            return Err(usage(format!("there is no script named {typed}{way_out}")));
        }
        let source = Source::read(path, &way_out).map_err(usage)?;
        if source.text.trim().is_empty() {
            return Err(usage(format!("{typed} is empty")));
        }
        if !source.text.trim_start().starts_with("#!") {
            let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
            if ["yaml", "yml", "json"].contains(&extension.as_str()) {
                let way_out = format!("for a job file, write `-f {typed}`");
                return Err(usage(format!("{typed} is no script; {way_out}")));
            }
            if let Some((_, program)) = INTERPRETERS.iter().find(|(own, _)| *own == extension) {
                let way_out = format!("add one, or write `-- {program} {command}` after the flags");
                return Err(usage(format!("{typed} has no `#!` line; {way_out}")));
            }
        }
        let name = path.file_name().map_or(typed, |name| name.to_string_lossy().into());
        Ok(Self { name, source })
    }

    /// `None` if it has no `#SBATCH` line. Prints the warnings.
    pub fn directives(&self) -> Result<Option<Spec>, Exit> {
        let (spec, Findings { warnings, refusals }) = slurm::interpret(&self.source.text);
        for (line, cause) in warnings {
            print::warn(&[self.source.at(line, cause)]);
        }
        if refusals.is_empty() {
            return Ok(spec);
        }
        let causes = refusals.iter().map(|(line, cause)| format!("line {line}: {cause}"));
        let causes: Vec<_> = causes.take(MOST_REFUSALS).collect();
        Err(usage(format!("{}, {}", self.source.path.display(), causes.join(". Also "))))
    }

    /// Makes it the job's command, and gives its text from a `#!` line on.
    pub fn apply_to(self, spec: &mut Spec, arguments: Vec<String>) -> String {
        spec.name.get_or_insert_with(|| self.name.clone());
        spec.script_path = Some(self.source.path.clone()).filter(|path| path.is_file());
        spec.command = [self.name].into_iter().chain(arguments).collect();
        // People write for bash, but an image may have only sh.
        match self.source.text.trim_start() {
            text if text.starts_with("#!") => text.into(),
            _ if spec.image.is_some() => format!("#!/bin/sh\n{}", self.source.text),
            _ => format!("#!/bin/bash\n{}", self.source.text),
        }
    }
}
