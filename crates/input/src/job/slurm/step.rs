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

/// One run of `srun`. What is absent comes from the job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cores_per_task: Option<u32>,
    pub cards: Option<StepCards>,
    /// Each task sees all of the step's cards, even if those are counted by the task.
    pub shows_all_cards: bool,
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
    PerTask(u32),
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
            "gpus" => self.add_cards(StepCards::InAll(Cards::read(value)?.count)),
            "gpus-per-node" => self.add_cards(StepCards::PerNode(Cards::read(value)?.count)),
            "gpus-per-task" => self.add_cards(StepCards::PerTask(Cards::read(value)?.count)),
            "gres" | "tres-per-task" => {
                let kind = if name == "gres" { StepCards::PerNode } else { StepCards::PerTask };
                for entry in value.split(',') {
                    match Resource::read(entry)? {
                        Resource::Cards(cards) => self.add_cards(kind(cards.count)),
                        Resource::None => self.add_cards(kind(0)),
                        _ => {}
                    }
                }
            }
            "gpu-bind" => match value.trim_start_matches("verbose,").split_once(':') {
                Some(("single" | "per_task", "1")) => self.add_cards(StepCards::PerTask(1)),
                Some(_) => return Err("give each task its cards with --gpus-per-task".into()),
                None => self.shows_all_cards = value.ends_with("none"),
            },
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
            "export" => self.env = values::export(value, &mut Vec::new())?.variables,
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

    /// A number for each task says the most, since it also divides the cards.
    fn add_cards(&mut self, cards: StepCards) {
        if !matches!(self.cards, Some(StepCards::PerTask(_))) {
            self.cards = Some(cards);
        }
    }
}
