//! Every option of a job, as a flag and as a key of the job file.
//!
//! Most come from the table in the protocol crate, since their value goes straight into a field of the
//! submit. The others are listed here, as the command line works the submit out from them.

use std::{path::Path, sync::LazyLock};

use accelbus_protocol::{amount::Mebibytes, gpu::shorthand, labels::Labels};

use super::{
    Cores, Memory, Spec, env_file,
    form::Form,
    kinds::{self, Kind, Switch},
    parsed,
    paths::{self, Folder},
    variable,
};
use crate::typed;

/// One option of a job.
#[derive(Clone)]
pub struct JobOption {
    /// Its key in a job file, and then its aliases. The flag is the first name, with dashes.
    pub names: Vec<&'static str>,
    pub help: String,
    pub form: Form,
    /// What stands for its value in `--help`. It is `None` if the option is no flag.
    pub value_name: Option<&'static str>,
    pub set: Setter,
}

/// Puts one text into a spec. A path in the text is relative to the given folder.
pub type Setter = fn(&mut Spec, &str, &Path) -> Result<(), String>;

/// The options that ask for hardware. A profile takes these too.
pub static HARDWARE: LazyLock<Vec<JobOption>> = LazyLock::new(hardware);

/// The options that a job file may also have under `resources`, as a submit has them.
pub static RESOURCES: LazyLock<Vec<JobOption>> =
    LazyLock::new(|| [hardware(), other_resources()].concat());

/// All options. `env_file` comes before `env`, which wins over it.
pub static ALL: LazyLock<Vec<JobOption>> =
    LazyLock::new(|| [hardware(), worked_out(), declared(), other_resources()].concat());

/// An option that is both a flag and a key.
fn flag(
    names: &[&'static str],
    (form, value_name): (Form, &'static str),
    help: &str,
    set: Setter,
) -> JobOption {
    JobOption { value_name: Some(value_name), ..key(names, form, help, set) }
}

/// An option that only a job file has.
fn key(names: &[&'static str], form: Form, help: &str, set: Setter) -> JobOption {
    JobOption { names: names.into(), help: help.into(), form, value_name: None, set }
}

macro_rules! declare_options {
    ($($group:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty $(=> $key:ident: $kind:ident, $help:literal)?;)*
    })*) => {
        /// The options of the protocol's table.
        fn declared() -> Vec<JobOption> {
            let mut options = Vec::new();
            $($($(
                let shape = (kinds::$kind::FORM, kinds::$kind::VALUE_NAME);
                let set: Setter = |spec, text, folder| kinds::$kind::read(&mut spec.$key, text, folder);
                add_declared(&mut options, flag(&[unraw(stringify!($key))], shape, $help, set), unraw(stringify!($field)));
            )?)*)*
            options
        }
    };
}
accelbus_protocol::with_job_options!(declare_options);

/// The name of a field that is a keyword in Rust, without its `r#`.
fn unraw(name: &'static str) -> &'static str {
    name.trim_start_matches("r#")
}

/// A job file may also name an option as the submit's `field` does, in that field's unit.
fn add_declared(options: &mut Vec<JobOption>, mut option: JobOption, field: &'static str) {
    let name = option.names[0];
    if field.ends_with("_ms") {
        options.push(key(&[field], Form::Milliseconds, &format!("As `{name}`"), option.set));
    } else if field != name {
        option.names.push(field);
    }
    options.push(option);
}

fn hardware() -> Vec<JobOption> {
    vec![
        flag(
            &["gpu", "gpus"],
            (Form::Cards, "SPEC"),
            "The GPUs that the job needs: a count, a model, a size or a mix, such as 2, 0.25, A100, 24GB or H100:4",
            |spec, text, _| add_to_gpu(spec, text),
        ),
        flag(
            &["gpu_slice"],
            (Form::Size, "SIZE"),
            "Share one card with other jobs, and use this much of its memory, such as 10G; the limit is not enforced",
            |spec, text, _| set(&mut spec.gpu_slice, typed::size(text)),
        ),
        flag(
            &["accelerator", "accelerators"],
            (Form::Joined, "TYPE[:CAPABILITY][:COUNT]"),
            "An accelerator of any kind, such as FPGA:AES or QAT:2; may be repeated",
            |spec, text, _| push(&mut spec.accelerators, parsed(text)),
        ),
        flag(
            &["cpus", "cpu"],
            (Form::Amount, "N"),
            "Cores to reserve [default: 1 for a job without cards]",
            |spec, text, _| set(&mut spec.cpus, typed::amount(text).map(Cores::InAll)),
        ),
        flag(
            &["memory", "mem"],
            (Form::Size, "SIZE"),
            "RAM to reserve, such as 16G",
            |spec, text, _| set(&mut spec.memory, typed::size(text).map(Memory::InAll)),
        ),
        flag(
            &["host", "hosts"],
            (Form::Joined, "HOSTS"),
            "Run only on these hosts",
            |spec, text, _| push(&mut spec.hosts, parsed(text)),
        ),
        flag(
            &["exclude"],
            (Form::Joined, "HOSTS"),
            "Do not run on these hosts",
            |spec, text, _| push(&mut spec.exclude, parsed(text)),
        ),
        flag(
            &["label", "labels"],
            (Form::JoinedPairs, "NAME[=VALUE]"),
            "Run only where the host, or each card, has these labels",
            |spec, text, _| {
                spec.labels.push(text.into());
                let labels = Labels::from_pairs(spec.labels.iter().map(String::as_str));
                labels.map(drop).map_err(|error| error.message)
            },
        ),
        flag(
            &["prefer"],
            (Form::Joined, "MODELS"),
            "GPU models to try first, best first",
            |spec, text, _| push(&mut spec.prefer, parsed(text)),
        ),
    ]
}

fn other_resources() -> Vec<JobOption> {
    vec![
        flag(
            &["spot", "allow_spot"],
            (Form::Switch, ""),
            "Accept a spot machine; if the provider takes it back, the job runs again",
            |spec, text, folder| Switch::read(&mut spec.spot, text, folder),
        ),
        flag(
            &["max_price", "max_hourly_cost"],
            (Form::Text, "DOLLARS"),
            "The most that a rented machine may cost, in dollars an hour",
            |spec, text, _| set(&mut spec.max_price, typed::dollars(text)),
        ),
        flag(
            &["provider", "providers"],
            (Form::Joined, "NAMES"),
            "Rent only from these providers",
            |spec, text, _| push(&mut spec.providers, parsed(text)),
        ),
        flag(
            &["region", "regions"],
            (Form::List, "NAME"),
            "Rent only in this region; may be repeated",
            |spec, text, _| push(&mut spec.regions, parsed(text)),
        ),
        flag(
            &["profile"],
            (Form::Text, "NAME"),
            "Take the hardware flags from a profile; see `accelbus profile list`",
            |spec, text, _| set(&mut spec.profile, parsed(text)),
        ),
        key(&["memory_gb"], Form::Amount, "As `memory`, in GB", |spec, text, _| {
            set(&mut spec.memory, gigabytes(text).map(Memory::InAll))
        }),
        key(&["gpu_slice_gb"], Form::Amount, "As `gpu_slice`, in GB", |spec, text, _| {
            set(&mut spec.gpu_slice, gigabytes(text))
        }),
        key(&["gpu_fraction"], Form::Text, "The fraction of `gpu`", |spec, text, _| {
            match typed::amount(text)? {
                fraction @ ..=1.0 if fraction > 0.0 => add_to_gpu(spec, &fraction.to_string()),
                _ => Err("write a number above 0 and up to 1, such as 0.25".into()),
            }
        }),
        key(&["gpu_count"], Form::Text, "The count of `gpu`", |spec, text, _| {
            match text.parse::<u8>() {
                Ok(..=64) => add_to_gpu(spec, text),
                _ => Err("write a whole number from 0 to 64".into()),
            }
        }),
        key(
            &["gpu_memory_gb"],
            Form::Text,
            "The least memory of each card, in GB",
            |spec, text, _| add_to_gpu(spec, &format!("{}GB", typed::amount(text)?)),
        ),
    ]
}

/// The options from which the command line works out one field of the submit, or several.
fn worked_out() -> Vec<JobOption> {
    vec![
        key(
            &["command"],
            Form::Command,
            "The program and its arguments as a list, or a text that `sh -c` runs",
            |spec, word, _| push(&mut spec.command, parsed(word)),
        ),
        key(
            &["resources"],
            Form::Resources,
            "Another place for the keys that ask for resources",
            |_, _, _| Err("write a mapping under it, such as `gpu: 1`".into()),
        ),
        flag(
            &["cwd"],
            (Form::Text, "DIR"),
            "The folder in which the job starts [default: the current one]",
            |spec, text, base| {
                set(&mut spec.cwd, Ok(Folder { path: text.into(), base: base.into() }))
            },
        ),
        flag(
            &["upload"],
            (Form::Switch, ""),
            "Upload the job's folder, and start the job in a copy of it",
            |spec, text, folder| Switch::read(&mut spec.upload, text, folder),
        ),
        flag(
            &["env_file", "env_files"],
            (Form::Files, "FILE"),
            "Add the variables of a file of NAME=VALUE lines; may be repeated",
            |spec, text, folder| {
                let path = folder.join(paths::with_home(text)?);
                env_file::read(&path, &mut spec.warnings).map(|file| spec.env.extend(file))
            },
        ),
        flag(
            &["env"],
            (Form::Pairs, "NAME[=VALUE]"),
            "Set an environment variable; without a value, pass yours on; may be repeated",
            |spec, text, _| variable::named(text).map(|variable| spec.env.extend([variable])),
        ),
        flag(
            &["clean_env"],
            (Form::Switch, ""),
            "Do not pass on your environment, apart from --env and --env-file",
            |spec, text, folder| Switch::read(&mut spec.clean_env, text, folder),
        ),
        flag(
            &["after"],
            (Form::Joined, "IDS"),
            "Start once these jobs have succeeded: numbers, ranges or `last`",
            |spec, text, _| push(&mut spec.after, parsed(text)),
        ),
        flag(
            &["after_any"],
            (Form::Joined, "IDS"),
            "Start once these jobs have ended, in any way",
            |spec, text, _| push(&mut spec.after_any, parsed(text)),
        ),
        flag(
            &["after_failure"],
            (Form::Joined, "IDS"),
            "Start once these jobs have ended without success",
            |spec, text, _| push(&mut spec.after_failure, parsed(text)),
        ),
        flag(
            &["after_start"],
            (Form::Joined, "IDS"),
            "Start once these jobs have started",
            |spec, text, _| push(&mut spec.after_start, parsed(text)),
        ),
    ]
}

/// What other tools and the wire call things, where spelling alone would suggest the wrong key.
pub const MEANT: &[(&[&str], &str)] = &[
    (&["run", "script", "cmd", "commands", "args", "entrypoint"], "command"),
    (&["workdir", "working_dir", "chdir", "dir"], "cwd"),
    (&["envs", "environment", "variables"], "env"),
    (&["time", "timeout", "walltime", "max_duration"], "time_limit"),
    (&["volumes", "volume"], "mount"),
    (&["container", "docker"], "image"),
    (&["depends_on", "dependency", "needs"], "after"),
    (&["job_name"], "name"),
    (&["num_nodes", "nnodes", "node_count", "machines"], "nodes"),
    (&["output", "stdout", "log"], "stdout_file"),
    (&["error", "stderr"], "stderr_file"),
    (&["ram"], "memory"),
    (&["cores"], "cpus"),
    (&["gres", "gpu_model", "gpu_models", "gpu_type", "gpu_vendor"], "gpu"),
    (&["gpu_memory", "gpu_memory_max_gb", "gpu_min_capability"], "gpu"),
];

fn set<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

fn push<T>(list: &mut Vec<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| list.push(value))
}

fn gigabytes(text: &str) -> Result<Mebibytes, String> {
    typed::amount(text).map(Mebibytes::from_gb)
}

fn add_to_gpu(spec: &mut Spec, part: &str) -> Result<(), String> {
    let gpu = spec.gpu.take().map_or(part.into(), |gpu| format!("{gpu}:{part}"));
    set(&mut spec.gpu, shorthand::parse(&gpu).map(|_| gpu).map_err(|error| error.message))
}
