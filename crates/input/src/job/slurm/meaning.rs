//! What the options that are honoured mean for a job.
//!
//! Slurm counts tasks, and gives each its cores and cards. A job here asks for the same on each of its nodes, so each
//! node gets what the fullest one needs.

use std::time::Duration;

use accelbus_protocol::{
    amount::Mebibytes,
    gpu::Model,
    indices::Indices,
    limits::NODES_PER_JOB,
    phrase::{listed, quoted},
    slurm::DEFAULT_PARTITION,
};
use itertools::Itertools;

use super::{
    cards::{Cards, MOST_CARDS, Resource, model_in},
    step::{Binding, USE_GPU_BIND, is_cyclic},
    times::{self, Day},
    values, variables,
};
use crate::job::{
    Cores, Memory, Spec, parsed,
    paths::{Folder, HERE},
};
use crate::typed::{Id, Ids};

const ONE_TYPE: &str = "other cards are asked for already; ask for one type, once";

/// The options that have been read so far.
#[derive(Default)]
pub struct Meaning {
    spec: Spec,
    nodes: Option<u32>,
    tasks_per_card: Option<u32>,
    cores_per_task: Option<u32>,
    least_cores: Option<u32>,
    model: Option<Model>,
    /// From `--gres`.
    gres_cards: Option<u32>,
    /// From `--gpus-per-node`, which beside `--gpus` also gives the number of nodes.
    cards_per_node: Option<u32>,
    cards_per_task: Option<u32>,
    cards_in_all: Option<u32>,
    /// The least memory and capability of each card, as `--gpu` takes them.
    card_memory: Option<String>,
    capability: Option<String>,
    /// An option about the layout of tasks that no step could honour, with the way out.
    unusable_layout: Option<String>,
    /// Each is a list of partitions or features of which any will do, with the option that it is from.
    host_choices: Vec<(&'static str, Vec<String>)>,
}

const CARD_OPTIONS: &[&str] =
    &["gres", "gpus", "gpus-per-node", "gpus-per-task", "tres-per-task", "ntasks-per-gpu"];
const LAYOUT_OPTIONS: &[&str] = &["gpu-bind", "tres-bind", "distribution"];
const TASK_OPTIONS: &[&str] = &["ntasks", "ntasks-per-node"];

/// A text about several options together. It is shown with the line of the last of them.
type Remark = (&'static [&'static str], String);

/// What shows only once all options are read.
#[derive(Default)]
pub struct Conclusion {
    pub remarks: Vec<Remark>,
    pub refusal: Option<Remark>,
}

impl Meaning {
    /// `remarks` takes what is honoured only in part.
    pub fn add(
        &mut self,
        name: &str,
        value: &str,
        remarks: &mut Vec<String>,
    ) -> Result<(), String> {
        let spec = &mut self.spec;
        match name {
            "requeue" | "no-requeue" => spec.rerun_when_lost = Some(name == "requeue"),
            "hold" => spec.held = Some(true),
            "wait" => spec.submitting.waits = true,
            "parsable" => spec.submitting.is_parsable = true,
            "quiet" => spec.submitting.is_quiet = true,
            "immediate" => {
                let seconds = if value.is_empty() { 1 } else { values::count(value)? };
                spec.queue_timeout = Some(Duration::from_secs(seconds.into()));
            }
            // What a template leaves where a job has none.
            "dependency" | "exclude" | "partition" | "constraint" if value.is_empty() => {}
            _ if value.is_empty() => return Err("it needs a value right after the `=`".into()),
            "job-name" => spec.name = Some(value.into()),
            "gres" | "tres-per-task" => value
                .split(',')
                .try_for_each(|entry| self.add_resource(entry, name != "gres", remarks))?,
            "gpus" => self.cards_in_all = Some(self.add_model(Cards::read(value)?, remarks)?),
            "gpus-per-node" => {
                self.cards_per_node = Some(self.add_model(Cards::read(value)?, remarks)?)
            }
            "gpus-per-task" => {
                self.cards_per_task = Some(self.add_model(Cards::read(value)?, remarks)?)
            }
            "cpus-per-task" | "cpus-per-gpu"
                if self.cores_per_task.is_some() || spec.cpus.is_some() =>
            {
                return Err("give only one of --cpus-per-task and --cpus-per-gpu".into());
            }
            "cpus-per-task" => self.cores_per_task = Some(values::count(value)?),
            "cpus-per-gpu" => spec.cpus = Some(Cores::PerCard(values::count(value)?.into())),
            "mincpus" => self.least_cores = Some(values::count(value)?),
            "mem" => self.set_memory(Memory::InAll, value, remarks)?,
            "mem-per-cpu" => self.set_memory(Memory::PerCore, value, remarks)?,
            "mem-per-gpu" => self.set_memory(Memory::PerCard, value, remarks)?,
            "time" => spec.time_limit = values::time(value)?,
            "begin" => spec.begin = Some(times::read(value, Day::Next)?),
            "signal" => spec.signal = Some(values::warning_signal(value)?),
            "array" => spec.array = Some(parsed(value.trim_matches(['[', ']']))?),
            "dependency" => self.add_dependencies(value)?,
            "chdir" => spec.cwd = Some(Folder { path: value.into(), base: HERE.into() }),
            "output" => spec.stdout_file = Some(values::file_pattern(value)?),
            "error" => spec.stderr_file = Some(values::file_pattern(value)?),
            "open-mode" => spec.append_to_files = Some(values::is_append(value)?),
            "input" if value == "/dev/null" || value.eq_ignore_ascii_case("none") => {}
            "input" => {
                return Err(
                    "a submitted script has no standard input; use `<` in the script".into()
                );
            }
            "nodelist" => spec.hosts = values::hosts(value)?,
            "exclude" => spec.exclude = values::hosts(value)?,
            "partition" => {
                self.host_choices.push(("partition", value.split(',').map(Into::into).collect()))
            }
            "constraint" => self.add_constraint(value),
            "export" => {
                let export = values::export(value, remarks)?;
                spec.env.extend(export.variables);
                spec.clean_env = Some(!export.has_all);
            }
            "nodes" => self.nodes = Some(values::least_nodes(value)?),
            "ntasks" => spec.slurm.tasks = Some(values::count(value)?),
            "ntasks-per-node" => spec.slurm.tasks_per_node = Some(values::count(value)?),
            "ntasks-per-gpu" => self.tasks_per_card = Some(values::count(value)?),
            // The script's steps read these from its variables.
            "gpu-bind" => self.check_for_steps(name, Binding::read(value).err()),
            "distribution" => self.check_for_steps(name, is_cyclic(value).err()),
            "tres-bind" => self.check_for_steps(name, Some(USE_GPU_BIND.into())),
            "wrap" => return Err("put the command in the script".into()),
            _ => return Err("Accelbus has nothing like it".into()),
        }
        Ok(())
    }

    /// Takes back an option for the script's steps if there is a `fault` in it.
    fn check_for_steps(&mut self, name: &str, fault: Option<String>) {
        let Some(way_out) = fault else { return };
        self.spec
            .slurm
            .variables
            .retain(|variable, _| Some(*variable) != variables::repeating(name));
        self.unusable_layout = Some(format!("this --{name} cannot be honoured: {way_out}"));
    }

    /// Keeps the value of an option that the job can read back from a variable.
    pub fn remember(&mut self, name: &str, value: &str) {
        if let Some(variable) = variables::repeating(name).filter(|_| !value.is_empty()) {
            self.spec.slurm.variables.insert(variable, value.into());
        }
    }

    pub fn into_spec(mut self) -> (Spec, Conclusion) {
        let mut conclusion = Conclusion::default();
        match self.divide_among_nodes(&mut conclusion.remarks) {
            Ok(cards) => self.choose_cards(cards, &mut conclusion.remarks),
            Err(refusal) => conclusion.refusal = Some(refusal),
        }
        if self.spec.is_singleton {
            // The jobs of an array all have one name.
            self.spec.array = self.spec.array.map(Indices::one_at_a_time);
        }
        (Spec { joins_stderr: true, ..self.spec }, conclusion)
    }

    /// Settles the nodes, the tasks and the cores. Gives the number of cards on each node, if any were asked for.
    fn divide_among_nodes(&mut self, remarks: &mut Vec<Remark>) -> Result<Option<u32>, Remark> {
        let nodes = self.count_nodes(remarks)?;
        let cards = self.count_cards(nodes, remarks)?;
        if let Some(cause) = self.unusable_layout.take() {
            // It makes no difference to a single task.
            if nodes > 1 || self.spec.slurm.tasks_by_node(nodes).is_some_and(|tasks| tasks[0] > 1) {
                return Err((LAYOUT_OPTIONS, cause));
            }
            remarks.push((LAYOUT_OPTIONS, cause));
        }
        self.count_cores(nodes);
        self.spec.nodes = Some(nodes).filter(|&nodes| nodes > 1);
        Ok(cards)
    }

    fn count_nodes(&mut self, remarks: &mut Vec<Remark>) -> Result<u32, Remark> {
        let ratio = |all: Option<u32>, each: Option<u32>| {
            Some(all?.div_ceil(each.filter(|&each| each > 0)?)).filter(|&it| it > 0)
        };
        let requested = &mut self.spec.slurm;
        if requested.tasks_per_node.is_none() {
            requested.tasks = requested.tasks.or(ratio(self.cards_in_all, self.cards_per_task));
        }
        let implied = ratio(requested.tasks, requested.tasks_per_node)
            .max(ratio(self.cards_in_all, self.cards_per_node));
        let mut nodes = self.nodes.or(implied).unwrap_or(1);
        if let Some(tasks) = requested.tasks.filter(|&tasks| tasks < nodes) {
            remarks.push((
                TASK_OPTIONS,
                format!(
                    "as in Slurm, a job of {tasks} tasks gets only {tasks} of its {nodes} nodes"
                ),
            ));
            nodes = tasks;
        }
        if nodes > NODES_PER_JOB {
            return Err((
                &["ntasks-per-node", "gpus-per-node"],
                format!("this takes {nodes} nodes, and a job has at most {NODES_PER_JOB}"),
            ));
        }
        if ratio(requested.tasks, requested.tasks_per_node) > Some(nodes) {
            return Err((
                TASK_OPTIONS,
                "--ntasks is more than --nodes times --ntasks-per-node".into(),
            ));
        }
        if self.spec.hosts.len() > nodes as usize {
            remarks.push((
                &["nodelist"],
                format!("the job gets {nodes} of the hosts of --nodelist, not all of them"),
            ));
        }
        Ok(nodes)
    }

    /// On each node. With `--ntasks-per-gpu`, they also give the number of tasks.
    fn count_cards(
        &mut self,
        nodes: u32,
        remarks: &mut Vec<Remark>,
    ) -> Result<Option<u32>, Remark> {
        let requested = &mut self.spec.slurm;
        let shares = [
            self.gres_cards,
            self.cards_per_node,
            self.cards_in_all.map(|all| all.div_ceil(nodes)),
        ];
        let mut cards = shares.into_iter().flatten().max();
        if shares.into_iter().flatten().min() != cards {
            return Err((CARD_OPTIONS, ONE_TYPE.into()));
        }
        if let Some(all) = self.cards_in_all.filter(|all| !all.is_multiple_of(nodes)) {
            remarks.push((
                &["gpus"],
                format!("all nodes get the same number of cards, so the job has more than {all}"),
            ));
        }
        match (self.tasks_per_card, cards, requested.tasks_by_node(nodes)) {
            (Some(each), Some(cards @ 1..), None) => {
                requested.tasks_per_node = Some(each.saturating_mul(cards.min(MOST_CARDS)))
            }
            (Some(each), None, Some(tasks)) => cards = Some(tasks[0].div_ceil(each)),
            _ => {}
        }
        let tasks = requested.tasks_by_node(nodes).map_or(1, |tasks| tasks[0]);
        let cards = cards.max(self.cards_per_task.map(|each| each.saturating_mul(tasks)));
        if cards > Some(MOST_CARDS) {
            return Err((
                CARD_OPTIONS,
                format!("a node has at most {MOST_CARDS} cards; ask for more nodes with --nodes"),
            ));
        }
        Ok(cards)
    }

    fn count_cores(&mut self, nodes: u32) {
        let tasks = self.spec.slurm.tasks_by_node(nodes).map_or(1, |tasks| tasks[0]);
        self.spec.slurm.names_cores_per_task = self.cores_per_task.is_some();
        let cores = self
            .cores_per_task
            .unwrap_or(1)
            .saturating_mul(tasks)
            .max(self.least_cores.unwrap_or(1));
        if self.spec.cpus.is_none() && (cores > 1 || self.cores_per_task.is_some()) {
            self.spec.cpus = Some(Cores::InAll(cores.into()));
        }
    }

    /// Takes the model from a constraint or a partition, if nothing else names one. The broker looks for a label
    /// for each other name.
    fn choose_cards(&mut self, count: Option<u32>, remarks: &mut Vec<Remark>) {
        let mut models = Vec::from_iter(self.model.take());
        // A constraint is the more exact of the two.
        self.host_choices.sort_by_key(|(option, _)| *option);
        for (option, names) in std::mem::take(&mut self.host_choices) {
            let named: Option<Vec<_>> = names.iter().map(|name| model_in(name)).collect();
            let named = named.filter(|_| count > Some(0));
            if let Some(named) = &named {
                // A constraint also says which cards of a generation are meant.
                let is_vague = |it: &Model| option == "constraint" && it.spec().is_none();
                if models.iter().all(is_vague) {
                    models.clone_from(named);
                }
            }
            let is_met = named.is_some_and(|named| models.iter().all(|it| named.contains(it)));
            match (is_met, &names[..]) {
                (true, [name]) => self.spec.optional_selectors.push(name.clone()),
                (true, _) => {}
                (_, [name]) if name == DEFAULT_PARTITION => {}
                (_, [name]) => self.spec.selectors.push(name.clone()),
                _ => {
                    let names = listed(names.iter().map(|name| quoted(name)), "or");
                    remarks.push((&["partition", "constraint"], format!("the choice of {names} is ignored; name one label, or only models of GPU")));
                }
            }
        }
        let Some(count) = count else { return };
        let models = models.iter().map(Model::to_string).unique().join(",");
        let wishes =
            [Some(models), self.card_memory.take(), self.capability.take()].into_iter().flatten();
        let parts = wishes.filter(|part| !part.is_empty() && count > 0).chain([count.to_string()]);
        self.spec.gpu = Some(Vec::from_iter(parts).join(":"));
        self.spec.slurm.gpu.clone_from(&self.spec.gpu);
    }

    fn add_resource(
        &mut self,
        entry: &str,
        is_per_task: bool,
        remarks: &mut Vec<String>,
    ) -> Result<(), String> {
        match Resource::read(entry)? {
            Resource::None => {}
            Resource::Cards(cards) => {
                let count = self.add_model(cards, remarks)?;
                let slot =
                    if is_per_task { &mut self.cards_per_task } else { &mut self.gres_cards };
                if slot.replace(count).is_some_and(|earlier| earlier != count) {
                    return Err(ONE_TYPE.into());
                }
            }
            Resource::CardMemory(size) => {
                self.card_memory = Some(format!("{}GB", size.0.div_ceil(1024).max(1)))
            }
            Resource::Capability(capability) => self.capability = Some(capability),
            Resource::Cores(cores) => self.cores_per_task = Some(cores),
            Resource::Disk(name) => {
                remarks.push(format!("{} is ignored: disk space is not reserved", quoted(&name)))
            }
        }
        Ok(())
    }

    /// Notes the model of these cards, and gives their number.
    fn add_model(
        &mut self,
        Cards { model, count }: Cards,
        remarks: &mut Vec<String>,
    ) -> Result<u32, String> {
        let Some(model) = model else { return Ok(count) };
        if !model.is_known() {
            remarks.push(format!("{model} is no known model; unless a host has one, give --gpu"));
        }
        match self.model.replace(model.clone()) {
            Some(earlier) if earlier != model => Err(ONE_TYPE.into()),
            _ => Ok(count),
        }
    }

    /// `a&b` and `a,b` ask for both, and `a|b` for either. Brackets and counts do not change which hosts will do.
    fn add_constraint(&mut self, text: &str) {
        for term in text.split(['&', ',']) {
            let bare = |name: &str| {
                name.split('*')
                    .next()
                    .unwrap_or_default()
                    .trim_matches(['[', ']', '(', ')', ' '])
                    .to_owned()
            };
            self.host_choices.push(("constraint", term.split('|').map(bare).collect()));
        }
    }

    fn set_memory(
        &mut self,
        kind: fn(Mebibytes) -> Memory,
        text: &str,
        remarks: &mut Vec<String>,
    ) -> Result<(), String> {
        match values::memory(text)? {
            _ if self.spec.memory.is_some() => {
                return Err("give only one of --mem, --mem-per-cpu and --mem-per-gpu".into());
            }
            Mebibytes(0) => remarks
                .push("the job may use all of its host's memory, but none is reserved".into()),
            size => self.spec.memory = Some(kind(size)),
        }
        Ok(())
    }

    fn add_dependencies(&mut self, text: &str) -> Result<(), String> {
        if text.contains('?') {
            return Err(
                "a job can wait only for all of its dependencies; join them with commas".into()
            );
        }
        let spec = &mut self.spec;
        for part in text.to_lowercase().split(',') {
            // Slurm's oldest form is a bare id.
            let (kind, ids) = part.split_once(':').unwrap_or(("afterany", part));
            let list = match kind {
                _ if part == "singleton" => {
                    spec.is_singleton = true;
                    continue;
                }
                "afterok" => &mut spec.after,
                "afterany" => &mut spec.after_any,
                "afternotok" => &mut spec.after_failure,
                "after" if ids.contains('+') => return Err("a delay cannot be given; sleep in the script".into()),
                "after" => &mut spec.after_start,
                "aftercorr" => {
                    for id in ids.split(':') {
                        match parsed(id.trim_end_matches("_*"))? {
                            Ids::One(Id::Number(array)) => spec.after_matching.push(array),
                            other => spec.after.push(other),
                        }
                    }
                    continue;
                }
                _ => return Err("write afterok, afterany, afternotok, aftercorr or after with `:IDS`, or singleton".into()),
            };
            for id in ids.split(':') {
                list.push(parsed(id.trim_end_matches("_*"))?);
            }
        }
        Ok(())
    }
}
