//! sbatch's options, and what becomes of each.
//!
//! One that cannot be honoured is ignored with a warning if the job computes the same without it,
//! and is refused otherwise.

use Argument::{Needed, Optional};
use Treatment::{Honoured, Ignored, Refused};
use accelbus_protocol::phrase::{listed, quoted};

use crate::job::nearest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Honoured,
    /// With the cause, or the way out.
    Ignored(&'static str),
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Needed,
    /// Only after `=`, if at all.
    Optional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub name: &'static str,
    letter: Option<char>,
    pub argument: Argument,
    pub treatment: Treatment,
}

pub const ONE_TASK: &str = "a Slurm script is one task on one host; ask for all its cores with \
                            --cpus-per-task, and start its processes with torchrun or mpirun. \
 For several hosts, use `accelbus submit --nodes N -- COMMAND`";

/// Each option is `name`, then `/x` if it has a letter, then `=` if it needs a value.
const OPTIONS: &[(Treatment, &str)] = &[
    (
        Honoured,
        "job-name/J= gres= gpus/G= gpus-per-node= gpus-per-task= cpus-per-task/c= cpus-per-gpu= \
         mem= mem-per-cpu= mem-per-gpu= time/t= array/a= dependency/d= chdir/D= open-mode= output/o= error/e= \
         nodelist/w= export= nodes/N= ntasks/n= ntasks-per-node= input/i= no-requeue",
    ),
    (
        Ignored("there is one queue; choose a place with --gpu, --host or --label"),
        "partition/p= clusters/M= cluster-constraint= reservation=",
    ),
    (
        Ignored("ask for a kind of card with --gpu, or of host with --label"),
        "constraint/C= prefer= batch=",
    ),
    (Ignored("a job belongs to your credential's project"), "account/A= wckey= mcs-label="),
    (Ignored("the queue goes by --priority"), "qos/q= nice priority="),
    (Ignored("no mail is sent; use `accelbus wait` or `accelbus events`"), "mail-type= mail-user="),
    (Ignored("to run a job again, use --retries or --rerun-when-lost"), "requeue"),
    (Ignored("a job gets TERM at its time limit, and KILL after its --grace"), "signal="),
    (Ignored("a job has its cards to itself, but may share their host"), "exclusive"),
    (Ignored("a job whose dependency fails is always skipped"), "kill-on-invalid-dep="),
    (Ignored("a job starts with the submitter's variables"), "get-user-env"),
    (Ignored("disk space is not reserved"), "tmp="),
    (Ignored("ask for cores with --cpus-per-task"), "mincpus="),
    (
        Ignored("jobs are not bound to cores or sockets"),
        "hint= distribution/m= threads-per-core= cores-per-socket= sockets-per-node= \
         ntasks-per-core= ntasks-per-socket= extra-node-info/B= mem-bind= gpu-bind= tres-bind= \
         gres-flags= core-spec/S= thread-spec=",
    ),
    (
        Ignored("Accelbus has nothing like it"),
        "comment= extra= licenses/L= time-min= oversubscribe/s share overcommit/O \
         contiguous switches= spread-job use-min-nodes wait-all-nodes= no-kill/k network= cpu-freq= \
         gpu-freq= power= profile= acctg-freq= propagate reboot delay-boot= oom-kill-step \
         ignore-pbs parsable quiet/Q verbose/v",
    ),
    (Refused(ONE_TASK), "ntasks-per-gpu="),
    (Refused("write it as --gres=gpu:N"), "gpus-per-socket= tres-per-task="),
    (Refused("the job would start too early; submit it later, or use --after"), "begin/b= hold/H"),
    (Refused("the job might run too late; use --queue-timeout"), "deadline="),
    (Refused("name the hosts that it may use with --nodelist"), "exclude/x= nodefile/F="),
    (Refused("the submit would return at once; follow it with `accelbus wait last`"), "wait/W"),
    (Refused("the job would run; use --dry-run"), "test-only"),
    (Refused("put the command in the script"), "wrap="),
    (Refused("use --env-file"), "export-file="),
    (
        Refused("use --image and --mount"),
        "container= container-id= container-image= container-mounts=",
    ),
    (Refused("a job runs as the account of its user"), "uid= gid="),
    (Refused("no files are staged; use --upload"), "bb= bbf="),
];

/// Older names that scripts still have.
const RENAMED: [(&str, &str); 4] = [
    ("workdir", "chdir"),
    ("tasks", "ntasks"),
    ("tasks-per-node", "ntasks-per-node"),
    ("cluster", "clusters"),
];

fn all() -> impl Iterator<Item = Known> {
    OPTIONS.iter().flat_map(|&(treatment, options)| {
        options.split_whitespace().map(move |option| {
            let (option, argument) =
                option.strip_suffix('=').map_or((option, Optional), |option| (option, Needed));
            let (name, letter) = option.split_once('/').unwrap_or((option, ""));
            Known { name, letter: letter.chars().next(), argument, treatment }
        })
    })
}

pub fn by_letter(letter: char) -> Result<Known, String> {
    all().find(|known| known.letter == Some(letter)).ok_or(format!("`-{letter}` is unknown"))
}

/// By its whole name, or by a start that no other name has.
pub fn by_name(typed: &str) -> Result<Known, String> {
    let name = typed.to_lowercase().replace('_', "-");
    let name = RENAMED.iter().find(|(old, _)| *old == name).map_or(name.as_str(), |(_, new)| new);
    if let Some(known) = all().find(|known| known.name == name) {
        return Ok(known);
    }
    let typed = quoted(&format!("--{typed}"));
    match all().filter(|known| known.name.starts_with(name)).collect::<Vec<_>>()[..] {
        [known] => Ok(known),
        [] => {
            let nearest = nearest(name, all().map(|known| known.name));
            Err(format!("{typed} is unknown; the nearest is --{nearest}"))
        }
        ref several => {
            let names = several.iter().map(|known| format!("--{}", known.name));
            Err(format!("{typed} could be {}", listed(names, "or")))
        }
    }
}
