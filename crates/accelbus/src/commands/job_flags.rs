//! The flags of a job, which `run`, `submit` and `hold` share. They are made from the job's options.

use std::path::PathBuf;

use accelbus_input::job::{
    Spec,
    form::Form,
    options::{self, JobOption},
    paths::HERE,
};
use accelbus_protocol::resources::Resources;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::{
    broker::Target,
    exit::{Exit, REFUSED, USAGE, usage},
    job::{self, Draft, Program},
};

/// The headings in `--help`, each with the names of its flags.
const HEADINGS: [(&str, &[&str]); 10] = [
    ("Hardware", &["gpu", "gpu_slice", "cpus", "memory", "accelerator", "profile"]),
    ("Where it runs", &["host", "exclude", "label", "prefer"]),
    ("Files and variables", &["cwd", "upload", "image", "mount", "env", "env_file", "clean_env"]),
    (
        "Names, output and ports",
        &["name", "tag", "stdout_file", "stderr_file", "append_to_files", "port"],
    ),
    ("When it starts", &["priority", "preemptible", "begin", "held", "queue_timeout"]),
    ("Time limit", &["time_limit", "signal", "continue", "grace"]),
    (
        "After a failure",
        &["retries", "grow_on_oom", "rerun_when_lost", "lost_after", "stall_timeout"],
    ),
    (
        "Arrays and dependencies",
        &["array", "max_failures", "after", "after_any", "after_failure", "after_start"],
    ),
    ("Several hosts", &["nodes", "head_only", "mixed_gpus"]),
    ("Renting", &["rent", "spot", "max_price", "provider", "region"]),
];

#[derive(clap::Args)]
pub struct JobFlags {
    /// Read the job's options from this YAML or JSON file; flags take precedence
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: OptionFlags<true>,
}

impl JobFlags {
    /// Reads the files that the flags and the program name, and prints their warnings.
    pub fn into_draft(self, program: Program) -> anyhow::Result<Draft> {
        job::draft(self.options.into_spec()?, self.file.as_deref(), program)
    }

    /// Reads the job file, if the flags name one.
    pub fn into_spec(self) -> anyhow::Result<Spec> {
        job::over_file(self.options.into_spec()?, self.file.as_deref())
    }
}

/// The flags that ask for hardware, which a profile takes too.
pub type HardwareFlags = OptionFlags<false>;

impl HardwareFlags {
    pub fn into_resources(self) -> Result<Resources, Exit> {
        Ok(self.into_spec()?.resources())
    }
}

/// The values that were typed for a job's flags. Without `ALL`, only the hardware flags are offered.
pub struct OptionFlags<const ALL: bool>(Vec<(&'static JobOption, String)>);

impl<const ALL: bool> OptionFlags<ALL> {
    fn flags() -> impl Iterator<Item = &'static JobOption> {
        let options = if ALL { &options::ALL } else { &options::HARDWARE };
        options.iter().filter(|option| option.value_name.is_some())
    }

    fn into_spec(self) -> Result<Spec, Exit> {
        let mut spec = Spec::default();
        for (option, text) in self.0 {
            // The broker refuses wrong cards from any client, and the exit status is that of its refusal.
            let status = if option.form == Form::Cards { REFUSED } else { USAGE };
            (option.set)(&mut spec, &text, HERE.as_ref())
                .map_err(|cause| Exit(status, format!("--{}: {cause}", flag_name(option))))?;
        }
        Ok(spec)
    }
}

impl<const ALL: bool> clap::Args for OptionFlags<ALL> {
    fn augment_args(command: Command) -> Command {
        if !ALL {
            return command.args(Self::flags().map(argument));
        }
        let in_order = HEADINGS.iter().flat_map(|(heading, names)| {
            let named = |name| Self::flags().find(|option| option.names[0] == name);
            names.iter().copied().filter_map(named).map(|it| argument(it).help_heading(*heading))
        });
        command.args(in_order)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const ALL: bool> clap::FromArgMatches for OptionFlags<ALL> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let texts = |option: &'static JobOption| {
            let given = matches.get_many::<String>(option.names[0]).into_iter().flatten();
            given.map(move |text| (option, text.clone()))
        };
        Ok(Self(Self::flags().flat_map(texts).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn flag_name(option: &JobOption) -> String {
    option.names[0].replace('_', "-")
}

fn argument(option: &'static JobOption) -> Arg {
    let (form, set) = (option.form, option.set);
    let argument = Arg::new(option.names[0]).long(flag_name(option)).help(&option.help);
    if form == Form::Switch {
        return argument.action(ArgAction::Set).num_args(0).default_missing_value("true");
    }
    let argument = argument
        .value_name(option.value_name.unwrap_or_default())
        .action(if form.is_repeated() { ArgAction::Append } else { ArgAction::Set })
        .value_delimiter(form.is_joined().then_some(','))
        // A negative value then gets the option's own error.
        .allow_negative_numbers(true)
        .allow_hyphen_values(matches!(form, Form::Duration | Form::Size | Form::When));
    match form {
        // These are checked later. Clap's error would print a value that may be a secret, a file may be a
        // pipe that can be read only once, and an invalid `--gpu` has another exit status.
        Form::Pairs | Form::JoinedPairs | Form::Files | Form::Cards => argument,
        _ => argument.value_parser(move |text: &str| {
            set(&mut Spec::default(), text, HERE.as_ref()).map(|()| text.to_owned())
        }),
    }
}

/// Whether `--` stands before these last words of the command line, which clap does not tell.
pub fn follow_dashes(words: &[String]) -> bool {
    std::env::args_os().nth_back(words.len()).is_some_and(|word| word == "--")
}

/// Splits words that no `--` stands before into a script or a program and its arguments. If `is_strict`, it refuses
/// arguments that are also among the `Flags` of the command.
pub fn split_off_arguments<Flags: clap::Args>(
    mut words: Vec<String>,
    is_strict: bool,
) -> Result<(String, Vec<String>), Exit> {
    let flags = <Target as clap::Args>::augment_args(Flags::augment_args(Command::default()));
    let is_own_flag = |word: &&String| {
        let name = word.strip_prefix("--").and_then(|rest| rest.split('=').next());
        *word == "-f" || name.is_some() && flags.get_arguments().any(|flag| flag.get_long() == name)
    };
    let first = words.remove(0);
    if words.first().is_some_and(|word| word == "--") {
        words.remove(0);
    } else if let Some(flag) = words.iter().find(is_own_flag).filter(|_| is_strict) {
        // Either guess could be wrong in silence, and `--dry-run` would submit.
        return Err(usage(format!(
            "`{flag}` could be for accelbus or for {first}: put it before {first}, \
             or write `{first} --` before its own arguments"
        )));
    }
    Ok((first, words))
}

/// Takes words that no `--` stands before for a command, unless some of them could be among the `Flags`.
pub fn command_without_dashes<Flags: clap::Args>(words: Vec<String>) -> Result<Program, Exit> {
    // A `--` further on may be the program's own, or the end of misplaced flags.
    if words.iter().any(|word| word == "--")
        || split_off_arguments::<Flags>(words.clone(), true).is_err()
    {
        return Err(usage(format!(
            "some of the words after {} could be for accelbus. Put its flags first, and `--` before the command, as in `-- {}`",
            words[0],
            crate::print::command(&words)
        )));
    }
    Ok(Program::Command(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_of_a_job_is_under_one_heading() {
        let mut flags = Vec::from_iter(OptionFlags::<true>::flags().map(|option| option.names[0]));
        let mut listed = HEADINGS.map(|(_, names)| names).concat();
        flags.sort();
        listed.sort();
        assert_eq!(listed, flags);
    }
}
