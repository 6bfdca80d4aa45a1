//! The keys of a job file. Each is declared once, and both its reading and its schema follow.

use std::{path::Path, time::Duration};

use accelbus_protocol::{amount::Mebibytes, gpu::shorthand, labels::Labels, limits::RETRIES};

use crate::{
    job::{
        Cores, Memory, Spec, parsed,
        paths::{self, Folder},
        variables,
    },
    typed,
};

pub struct Key {
    /// The flag's name, then others that mean the same.
    pub names: &'static [&'static str],
    pub about: &'static str,
    pub form: Form,
}

/// Puts a text into the spec. The path is the file's folder.
type Setter = fn(&mut Spec, &str, &Path) -> Result<(), String>;
type PairSetter = fn(&mut Spec, &[String]) -> Result<(), String>;

pub enum Form {
    /// A list of words, or a text for `sh -c`.
    Command,
    /// A mapping of the keys that ask for resources.
    Resources,
    Text(Setter),
    /// One text or a list of them.
    List(Setter),
    /// As `List`, and each text may hold several, joined by commas.
    Joined(Setter),
    /// A mapping, or a list of `NAME=VALUE`.
    Pairs(PairSetter),
    /// As `Pairs`, and each text of the list may hold several, joined by commas.
    JoinedPairs(PairSetter),
    Switch(fn(&mut Spec) -> &mut Option<bool>),
    Duration(fn(&mut Spec) -> &mut Option<Duration>),
    Milliseconds(fn(&mut Spec) -> &mut Option<Duration>),
    Size(fn(&mut Spec, Mebibytes)),
    Amount(fn(&mut Spec, f64)),
    /// From 0 to the given number.
    Whole(u32, fn(&mut Spec, u32)),
}

const fn key(names: &'static [&'static str], about: &'static str, form: Form) -> Key {
    Key { names, about, form }
}

/// These may stand at the top, or under `resources` as they do in a submit.
pub const RESOURCE_KEYS: &[Key] = &[
    key(
        &["gpu", "gpus"],
        "The cards: 2, 0.25, A100, H100:4, 24GB, 24GB..48GB, sm80",
        Form::Text(|spec, text, _| add_to_gpu(spec, text)),
    ),
    key(
        &["gpu_slice"],
        "Part of one card, in memory, such as 10G",
        Form::Size(|spec, size| spec.gpu_slice = Some(size)),
    ),
    key(
        &["accelerator", "accelerators"],
        "Accelerators of any kind, each as TYPE[:CAPABILITY][:COUNT]",
        Form::Joined(|spec, text, _| push(&mut spec.accelerators, parsed(text))),
    ),
    key(
        &["cpus", "cpu"],
        "Cores to reserve",
        Form::Amount(|spec, cores| spec.cpus = Some(Cores::InAll(cores))),
    ),
    key(
        &["memory", "mem"],
        "RAM to reserve, such as 16G",
        Form::Size(|spec, size| spec.memory = Some(Memory::InAll(size))),
    ),
    key(
        &["host", "hosts"],
        "The only hosts on which it may run",
        Form::Joined(|spec, text, _| push(&mut spec.hosts, parsed(text))),
    ),
    key(
        &["label", "labels"],
        "Labels that its host, or each of its cards, must have",
        Form::JoinedPairs(|spec, pairs| {
            let labels = Labels::from_pairs(pairs.iter().map(String::as_str));
            labels.map(|labels| spec.labels = labels).map_err(|error| error.message)
        }),
    ),
    key(
        &["prefer"],
        "GPU models to try first, best first",
        Form::Joined(|spec, text, _| push(&mut spec.prefer, parsed(text))),
    ),
    key(
        &["profile"],
        "A named spec, for what the other keys leave out",
        Form::Text(|spec, text, _| set(&mut spec.profile, parsed(text))),
    ),
    key(
        &["spot", "allow_spot"],
        "It may be rented a spot machine",
        Form::Switch(|spec| &mut spec.spot),
    ),
    key(
        &["max_price", "max_hourly_cost"],
        "The most that a rented machine may cost, in dollars an hour",
        Form::Text(|spec, text, _| set(&mut spec.max_price, typed::dollars(text))),
    ),
    key(
        &["provider", "providers"],
        "Rent only from these",
        Form::Joined(|spec, text, _| push(&mut spec.providers, Ok(text.into()))),
    ),
    key(
        &["region", "regions"],
        "Rent only in these",
        Form::List(|spec, text, _| push(&mut spec.regions, Ok(text.into()))),
    ),
    key(
        &["memory_gb"],
        "As `memory`, in GB",
        Form::Amount(|spec, gb| spec.memory = Some(Memory::InAll(Mebibytes::from_gb(gb)))),
    ),
    key(
        &["gpu_slice_gb"],
        "As `gpu_slice`, in GB",
        Form::Amount(|spec, gb| spec.gpu_slice = Some(Mebibytes::from_gb(gb))),
    ),
    key(
        &["gpu_fraction"],
        "The fraction of `gpu`",
        Form::Text(|spec, text, _| match typed::amount(text)? {
            fraction @ ..=1.0 if fraction > 0.0 => add_to_gpu(spec, &fraction.to_string()),
            _ => Err("write a number above 0 and up to 1, such as 0.25".into()),
        }),
    ),
    key(
        &["gpu_count"],
        "The count of `gpu`",
        Form::Text(|spec, text, _| match text.parse::<u8>() {
            Ok(..=64) => add_to_gpu(spec, text),
            _ => Err("write a whole number from 0 to 64".into()),
        }),
    ),
    key(
        &["gpu_memory_gb"],
        "The least memory of each card, in GB",
        Form::Text(|spec, text, _| add_to_gpu(spec, &format!("{}GB", typed::amount(text)?))),
    ),
];

pub const OTHER_KEYS: &[Key] = &[
    key(
        &["command"],
        "The program and its arguments as a list, or a text that `sh -c` runs",
        Form::Command,
    ),
    key(
        &["name"],
        "A name to show in lists",
        Form::Text(|spec, text, _| set(&mut spec.name, Ok(text.into()))),
    ),
    key(&["resources"], "Another place for the keys that ask for resources", Form::Resources),
    key(
        &["cwd"],
        "The folder in which it starts; by default, the one from which it is submitted",
        Form::Text(|spec, text, base| {
            set(&mut spec.cwd, Ok(Folder { path: text.into(), base: base.into() }))
        }),
    ),
    key(
        &["env"],
        "Variables to add. One with no value is passed on from the submitter.",
        Form::Pairs(|spec, pairs| {
            for pair in pairs {
                let (name, value) = variables::named(pair)?;
                spec.env.insert(name, value);
            }
            Ok(())
        }),
    ),
    key(
        &["env_file", "env_files"],
        "Files of NAME=VALUE lines. `env` wins over them.",
        Form::List(|spec, text, base| {
            let file = variables::read_file(&paths::absolute(text.as_ref(), base)?);
            file.map(|variables| spec.env.extend(variables)).map_err(|error| error.1)
        }),
    ),
    key(
        &["clean_env"],
        "Pass on no variables but the named ones",
        Form::Switch(|spec| &mut spec.clean_env),
    ),
    key(
        &["time_limit"],
        "Stop it after this long, such as 2h30m",
        Form::Duration(|spec| &mut spec.time_limit),
    ),
    key(
        &["queue_timeout"],
        "Give up if it is not placed within this long",
        Form::Duration(|spec| &mut spec.queue_timeout),
    ),
    key(
        &["grace"],
        "The time between TERM and KILL when it is stopped",
        Form::Duration(|spec| &mut spec.grace),
    ),
    key(
        &["lost_after"],
        "Count it as lost once its host has been silent this long",
        Form::Duration(|spec| &mut spec.lost_after),
    ),
    key(
        &["priority"],
        "Among its user's jobs, higher goes first; 128 by default",
        Form::Whole(u8::MAX as u32, |spec, priority| spec.priority = Some(priority as u8)),
    ),
    key(
        &["preemptible"],
        "Borrow idle quota and others' idle cards, and give way when they are needed",
        Form::Switch(|spec| &mut spec.preemptible),
    ),
    key(
        &["retries"],
        "How often to run it again if it fails",
        Form::Whole(RETRIES, |spec, retries| spec.retries = Some(retries)),
    ),
    key(
        &["rerun_when_lost"],
        "Run it again if its host is lost",
        Form::Switch(|spec| &mut spec.rerun_when_lost),
    ),
    key(
        &["array"],
        "Indices, each of which gets a job: 1-100, 0-15:4, or 1-100%8 for 8 at a time",
        Form::Text(|spec, text, _| set(&mut spec.array, parsed(text))),
    ),
    key(
        &["after"],
        "Jobs that must succeed first: numbers, ranges or `last`",
        Form::Joined(|spec, text, _| push(&mut spec.after, parsed(text))),
    ),
    key(
        &["after_any"],
        "Jobs that must end first, in any way",
        Form::Joined(|spec, text, _| push(&mut spec.after_any, parsed(text))),
    ),
    key(
        &["image"],
        "A container image to run in",
        Form::Text(|spec, text, _| set(&mut spec.image, parsed(text))),
    ),
    key(
        &["mount", "mounts"],
        "Folders of the host for the container, each as SOURCE[:TARGET][:ro]",
        Form::List(|spec, text, base| push(&mut spec.mounts, paths::mount(text, base))),
    ),
    key(
        &["upload"],
        "Send the job's folder along, and start in a copy of it",
        Form::Switch(|spec| &mut spec.upload),
    ),
    key(
        &["rent"],
        "When to rent a machine: never, now, or if the wait would pass this, such as 30m",
        Form::Text(|spec, text, _| set(&mut spec.rent, text.parse())),
    ),
    key(
        &["rent_after_ms"],
        "As `rent`",
        Form::Text(|spec, text, _| set(&mut spec.rent, format!("{text}ms").parse())),
    ),
    key(&["time_limit_ms"], "As `time_limit`", Form::Milliseconds(|spec| &mut spec.time_limit)),
    key(
        &["queue_timeout_ms"],
        "As `queue_timeout`",
        Form::Milliseconds(|spec| &mut spec.queue_timeout),
    ),
    key(&["grace_ms"], "As `grace`", Form::Milliseconds(|spec| &mut spec.grace)),
    key(&["lost_after_ms"], "As `lost_after`", Form::Milliseconds(|spec| &mut spec.lost_after)),
];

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
    (&["ram"], "memory"),
    (&["cores"], "cpus"),
    (&["gres", "gpu_model", "gpu_models", "gpu_type", "gpu_vendor"], "gpu"),
    (&["gpu_memory", "gpu_memory_max_gb", "gpu_min_capability"], "gpu"),
];

pub fn all() -> impl Iterator<Item = &'static Key> + Clone {
    OTHER_KEYS.iter().chain(RESOURCE_KEYS)
}

fn set<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

fn push<T>(list: &mut Vec<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| list.push(value))
}

fn add_to_gpu(spec: &mut Spec, part: &str) -> Result<(), String> {
    let gpu = spec.gpu.take().map_or(part.into(), |gpu| format!("{gpu}:{part}"));
    set(&mut spec.gpu, shorthand::parse(&gpu).map(|_| gpu).map_err(|error| error.message))
}
