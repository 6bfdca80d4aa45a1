//! What the options of `srun` ask of one step inside a job.

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::phrase::quoted;

use super::{
    cards::{Cards, Resource},
    getopt::Given,
    hostlist,
    options::Treatment,
    values,
};

pub(super) const USE_GPU_BIND: &str = "write it as --gpu-bind";

/// One run of `srun`. What is absent comes from the job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cores_per_task: Option<u32>,
    pub cards: Option<StepCards>,
    pub cards_per_task: Option<u32>,
    pub tasks_per_card: Option<u32>,
    /// From `--gpu-bind`. It takes precedence over what `cards_per_task` and `tasks_per_card` imply.
    pub binding: Option<Binding>,
    /// Tasks are numbered by going round the nodes, and not node by node.
    pub is_cyclic: bool,
    pub nodelist: Vec<String>,
    pub exclude: Vec<String>,
    /// The rank of its first node.
    pub relative: Option<u32>,
    /// It neither waits for other steps nor keeps them waiting.
    pub overlaps: bool,
    /// It may have more tasks than cores.
    pub overcommits: bool,
    pub output: Option<String>,
    pub error: Option<String>,
    pub input: StepInput,
    pub appends: Option<bool>,
    pub is_labelled: bool,
    pub is_unbuffered: bool,
    pub has_terminal: bool,
    pub chdir: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Its tasks get only `env`, and the variables that describe the job.
    pub has_clean_env: bool,
    pub time_limit: Option<Duration>,
    pub kills_on_failure: bool,
    /// How long the other tasks may go on once one has ended.
    pub wait: Option<Duration>,
    /// `--mpi=none` says that its tasks are not the ranks of one MPI program.
    pub is_without_mpi: bool,
    pub job: Option<String>,
}

/// How many cards a step asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepCards {
    InAll(u32),
    PerNode(u32),
}

/// Which of the step's cards on a node each task sees.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    All,
    CardsPerTask(u32),
    TasksPerCard(u32),
    /// The position of one card for each task, and then from the start again.
    Listed(Vec<u32>),
}

impl Binding {
    /// `None` if the text leaves the choice open, as `closest` does.
    pub(super) fn read(text: &str) -> Result<Option<Self>, String> {
        let text = text.to_lowercase().replace("verbose,", "");
        Ok(Some(match text.split_once(':').unwrap_or((&text, "")) {
            ("closest" | "verbose", "") => return Ok(None),
            ("none", "") => Self::All,
            ("per_task", count) => Self::CardsPerTask(values::count(count)?),
            ("single", count) => Self::TasksPerCard(values::count(count)?),
            ("map_gpu", list) => {
                Self::Listed(list.split(',').map(values::whole).collect::<Result<_, _>>()?)
            }
            _ => return Err("write none, closest, single:N, per_task:N or map_gpu:LIST".into()),
        }))
    }
}

/// Whether `--distribution` numbers the tasks by going round the nodes. What follows a colon is about sockets.
pub(super) fn is_cyclic(distribution: &str) -> Result<bool, String> {
    match distribution.to_lowercase().split([':', ',']).next() {
        Some("cyclic") => Ok(true),
        Some("block" | "*" | "pack" | "nopack") => Ok(false),
        _ => Err("write block or cyclic".into()),
    }
}

/// Which tasks get the standard input of `srun`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StepInput {
    #[default]
    All,
    None,
    Task(u32),
}

impl Step {
    pub(super) fn read(options: &[Given<Treatment>]) -> Result<Self, String> {
        let mut step = Self::default();
        for Given { option, value } in options {
            let added = match option.treatment {
                Treatment::Refused(cause) => Err(cause.into()),
                _ => step.add(option.name, value),
            };
            // The values of --export may be secrets.
            let shown = if value.is_empty() || option.name == "export" {
                String::new()
            } else {
                format!("={value}")
            };
            added.map_err(|cause| {
                format!("cannot honour {}: {cause}", quoted(&format!("--{}{shown}", option.name)))
            })?;
        }
        Ok(step)
    }

    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "nodes" => self.nodes = Some(values::least_nodes(value)?),
            "ntasks" => self.tasks = Some(values::count(value)?),
            "ntasks-per-node" => self.tasks_per_node = Some(values::count(value)?),
            "cpus-per-task" => self.cores_per_task = Some(values::count(value)?),
            "gpus" => self.cards = Some(StepCards::InAll(Cards::read(value)?.count)),
            "gpus-per-node" => self.cards = Some(StepCards::PerNode(Cards::read(value)?.count)),
            "gpus-per-task" => self.cards_per_task = Some(Cards::read(value)?.count),
            "ntasks-per-gpu" => self.tasks_per_card = Some(values::count(value)?),
            "gres" | "tres-per-task" => {
                for entry in value.split(',') {
                    match (Resource::read(entry)?, name) {
                        (Resource::Cards(cards), "gres") => {
                            self.cards = Some(StepCards::PerNode(cards.count))
                        }
                        (Resource::Cards(cards), _) => self.cards_per_task = Some(cards.count),
                        (Resource::None, _) => self.cards = Some(StepCards::PerNode(0)),
                        (Resource::Cores(cores), _) => self.cores_per_task = Some(cores),
                        _ => {}
                    }
                }
            }
            "gpu-bind" => Binding::read(value).map(|binding| self.binding = binding)?,
            "tres-bind" => return Err(USE_GPU_BIND.into()),
            "distribution" => self.is_cyclic = is_cyclic(value)?,
            "nodelist" => self.nodelist = hostlist::expand(value)?,
            "exclude" => self.exclude = hostlist::expand(value)?,
            "relative" => self.relative = Some(values::whole(value)?),
            "overlap" => self.overlaps = true,
            "overcommit" => self.overcommits = true,
            "output" => self.output = Some(values::file_pattern(value)?),
            "error" => self.error = Some(values::file_pattern(value)?),
            "input" => {
                self.input = match value.to_lowercase().as_str() {
                    "all" => StepInput::All,
                    "none" | "/dev/null" => StepInput::None,
                    task => StepInput::Task(
                        values::whole(task)
                            .map_err(|_| "write all, none or a task's number, or use `<`")?,
                    ),
                }
            }
            "open-mode" => self.appends = Some(values::is_append(value)?),
            "label" => self.is_labelled = true,
            "unbuffered" => self.is_unbuffered = true,
            "pty" => self.has_terminal = true,
            "chdir" => self.chdir = Some(value.into()),
            "export" => {
                let export = values::export(value, &mut Vec::new())?;
                (self.env, self.has_clean_env) = (export.variables, !export.has_all);
            }
            "time" => self.time_limit = values::time(value)?,
            "kill-on-bad-exit" => self.kills_on_failure = value != "0",
            "wait" => {
                self.wait = Some(Duration::from_secs(values::whole(value)?.into()))
                    .filter(|it| !it.is_zero())
            }
            "mpi" => self.is_without_mpi = value.eq_ignore_ascii_case("none"),
            "jobid" => self.job = Some(value.into()),
            // The others ask for a job, or change nothing in what the tasks compute.
            _ => {}
        }
        Ok(())
    }
}
