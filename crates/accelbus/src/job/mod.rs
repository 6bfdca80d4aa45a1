//! Turns what a person says about a job into a submit.
//!
//! Flags, a job file and a script's `#SBATCH` lines each give a [`Spec`]. They are laid over one
//! another in that order, and only the result gets defaults, so that a default never hides what a
//! lower one says.

mod changes;
mod origin;
mod script;
mod send;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    path::{Path, PathBuf},
};

use accelbus_deployment::home;
use accelbus_input::job::{Spec, file, paths, slurm};
use accelbus_protocol::{api::tracker::SubmitRequest, limits::SCRIPT_BYTES};
use anyhow::Context;
pub use changes::Changes;
pub use script::Script;
pub use send::{prepare, submit};

use crate::{exit::usage, print::warn, typed::Ids};

/// What the command line says to run.
pub enum Program {
    /// If it is empty, the job file must have one.
    Command(Vec<String>),
    Script {
        path: PathBuf,
        arguments: Vec<String>,
    },
}

/// A submit, and the parts of it that take a broker to fill in.
pub struct Draft {
    pub request: SubmitRequest,
    pub upload: Option<PathBuf>,
    /// The file from which its script was read.
    pub script_file: Option<PathBuf>,
    /// The job's folder was named, and is not merely the one that it is submitted from.
    pub is_cwd_named: bool,
    pub predecessors: Predecessors,
    /// What the script or `sbatch` has asked of the command that submits.
    pub submitting: slurm::Submitting,
}

/// The jobs that a job comes after, as they were typed.
pub struct Predecessors {
    pub after: Vec<Ids>,
    pub after_any: Vec<Ids>,
    pub after_failure: Vec<Ids>,
    pub after_start: Vec<Ids>,
}

impl Predecessors {
    fn take_from(spec: &mut Spec) -> Self {
        Self {
            after: take(&mut spec.after),
            after_any: take(&mut spec.after_any),
            after_failure: take(&mut spec.after_failure),
            after_start: take(&mut spec.after_start),
        }
    }
}

/// Lays flags over a job file, and prints the warnings of both.
pub fn over_file(flags: Spec, file: Option<&Path>) -> anyhow::Result<Spec> {
    let mut spec = flags.over(file.map(file::read).transpose().map_err(usage)?.unwrap_or_default());
    warn(&take(&mut spec.warnings));
    Ok(spec)
}

/// Reads the files, and prints their warnings.
pub fn draft(flags: Spec, file: Option<&Path>, program: Program) -> anyhow::Result<Draft> {
    let mut spec = over_file(flags, file)?;
    let (mut script, mut is_slurm) = (None, false);
    match program {
        Program::Command(command) if command.is_empty() => {}
        Program::Command(command) => {
            warn_of_directives(&command);
            spec.command = command;
        }
        Program::Script { path, arguments } => {
            let read = Script::read(&path, &arguments)?;
            if let Some(directives) = read.directives()? {
                (spec, is_slurm) = (spec.over(directives), true);
            }
            script = Some(read.apply_to(&mut spec, arguments));
        }
    }
    if spec.command.is_empty() {
        let way_out = file.map_or("give -f a job file that has one".into(), |file| {
            format!("give {} a `command`", file.display())
        });
        return Err(usage(format!("there is no command: write it after `--`, or {way_out}")).into());
    }
    is_slurm |= reaches_srun(script.iter().chain(&spec.command).cloned().collect());
    finish_draft(spec, script, is_slurm)
}

/// Fills in the defaults of a spec that has its command. `script` is the text of that command, if it is a script.
pub fn finish_draft(
    mut spec: Spec,
    script: Option<String>,
    is_slurm: bool,
) -> anyhow::Result<Draft> {
    if spec.image.is_none() && !spec.mount.is_empty() {
        return Err(usage("a mount is for a container: name an image too").into());
    }

    let (cwd, upload) = folders(&spec)?;
    let resources = spec.resources();
    let inherits = spec.clean_env != Some(true) && spec.image.is_none();
    let mut env = if inherits { variables::inherited() } else { BTreeMap::new() };
    if is_slurm {
        for (name, value) in slurm::requested_variables(&spec) {
            spec.env.entry(name).or_insert(value);
        }
        // Scripts `cd` to it, and this machine's folder is not in a copy or a container.
        let folder = if upload.is_some() || spec.image.is_some() { ".".into() } else { here()? };
        spec.env.entry("SLURM_SUBMIT_DIR".into()).or_insert(paths::as_text(folder).map_err(usage)?);
    }
    let keep_cwd = cwd.is_some() && names_a_folder_of_the_hosts(&spec);
    // A copy of this folder has the script at the same relative path.
    let script_file = spec.script_path.take();
    let script_path = script_file.clone().filter(|_| is_slurm);
    let script_path = match upload.is_some() || spec.image.is_some() {
        true => script_path,
        false => script_path.map(std::path::absolute).transpose()?,
    };
    let predecessors = Predecessors::take_from(&mut spec);
    let declared = spec.take_declared();
    let keep_env = spec.env.keys().cloned().collect();
    env.extend(spec.env);

    let request = SubmitRequest {
        command: spec.command,
        resources,
        env,
        keep_env,
        keep_cwd,
        cwd: cwd.map(paths::as_text).transpose().map_err(anyhow::Error::msg)?,
        request_id: Some(uuid::Uuid::new_v4().to_string()),
        submit_host: home::machine().ok(),
        script,
        slurm: is_slurm,
        selectors: spec.selectors,
        optional_selectors: spec.optional_selectors,
        singleton: spec.is_singleton,
        after_matching: spec.after_matching,
        script_path: script_path.map(|path| path.to_string_lossy().into()),
        ..declared
    };
    Ok(Draft {
        request,
        upload,
        script_file,
        is_cwd_named: spec.cwd.is_some(),
        predecessors,
        submitting: spec.submitting,
    })
}

/// Whether the texts call `srun`, themselves or through the local shell scripts that they name. Without
/// an `srun` of its own, such a job would print "not found", go on, and succeed.
fn reaches_srun(mut texts: Vec<String>) -> bool {
    const MOST_SCRIPTS: usize = 20;
    let mut seen = BTreeSet::new();
    while let Some(text) = texts.pop() {
        if slurm::mentions_srun(&text) {
            return true;
        }
        let is_script =
            |word: &&str| [".sh", ".sbatch", ".slurm"].iter().any(|it| word.ends_with(it));
        for name in text.split(|c: char| c.is_whitespace() || c == ';').filter(is_script) {
            if seen.len() < MOST_SCRIPTS
                && Path::new(name).is_file()
                && seen.insert(name.to_owned())
            {
                let read =
                    accelbus_deployment::files::read_at_most(Path::new(name), SCRIPT_BYTES as u64);
                texts.extend(read.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
            }
        }
    }
    false
}

/// Whether `path` names a script that has `#SBATCH` lines.
pub fn has_directives(path: &str) -> bool {
    std::fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= SCRIPT_BYTES as u64)
        && std::fs::read_to_string(path)
            .is_ok_and(|text| text.lines().any(|line| line.starts_with("#SBATCH")))
}

/// For `-- ./job.sh` and `-- bash job.sh`, which run a script without reading it.
fn warn_of_directives(command: &[String]) {
    if let Some(script) = command.iter().take(2).find(|word| has_directives(word)) {
        warn(&[format!(
            "the #SBATCH lines of {script} are ignored after `--`; `accelbus submit {script}` reads them"
        )]);
    }
}

/// The folder to start in and the folder to upload, of which a job has one at most.
fn folders(spec: &Spec) -> anyhow::Result<(Option<PathBuf>, Option<PathBuf>)> {
    let local = || match &spec.cwd {
        Some(cwd) => Ok(cwd.local().map_err(usage)?),
        None => here(),
    };
    let fault = match (spec.upload, &spec.image, &spec.cwd) {
        (Some(true), ..) => match local()? {
            folder if folder.is_dir() => return Ok((None, Some(folder))),
            other => format!("cannot upload {}: it is no folder", other.display()),
        },
        (_, None, _) if is_in_own_scratch(&local()?) => {
            "this job's scratch folder is deleted when it ends, so no other job can start there. \
             Submit from another folder, or add --upload"
                .into()
        }
        (_, None, _) => return Ok((Some(local()?), None)),
        (_, Some(_), Some(cwd)) if cwd.path.is_relative() => format!(
            "the folder `{}` would be inside the container: make it absolute, or add --upload",
            cwd.path.display()
        ),
        (_, Some(_), cwd) => return Ok((cwd.as_ref().map(|cwd| cwd.path.clone()), None)),
    };
    Err(usage(fault).into())
}

/// A relative path names a folder of this machine.
fn names_a_folder_of_the_hosts(spec: &Spec) -> bool {
    spec.cwd.as_ref().is_some_and(|cwd| cwd.path.is_absolute() || cwd.path.starts_with("~"))
}

fn is_in_own_scratch(folder: &Path) -> bool {
    std::env::var_os(accelbus_protocol::job::SCRATCH_VARIABLE)
        .is_some_and(|scratch| folder.starts_with(scratch))
}

fn here() -> anyhow::Result<PathBuf> {
    std::env::current_dir().context("cannot tell the job's folder; give one with --cwd")
}
