//! How many tasks a step has, on which nodes they may run, and what each needs.

use accelbus_input::job::slurm::{Binding, Step, StepCards};
use accelbus_protocol::{
    Error,
    phrase::{counted, listed, quoted},
    slurm::{Allocation, spread},
};

/// A step's needs, with the job's defaults filled in.
#[derive(Debug, PartialEq)]
pub struct Shape {
    /// The ranks of the nodes that it may use.
    pub candidates: Vec<u32>,
    /// One for each node that it needs.
    pub parts: Vec<Part>,
    pub binding: Binding,
    pub overlaps: bool,
}

/// What a step needs of one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub tasks: u32,
    pub cores: u32,
    /// With `None`, it shares all of the node's cards with other steps.
    pub cards: Option<u32>,
}

impl Shape {
    /// `variable` looks up one of the caller's variables. As in Slurm, those give the defaults.
    pub fn of(
        step: &Step,
        job: &Allocation,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let number = |name: &str| {
            variable(name)?
                .rsplit(':')
                .next()?
                .parse::<u32>()
                .ok()
                .filter(|number| (1..=u16::MAX.into()).contains(number))
        };
        let mut candidates = candidates(step, job)?;
        let available = candidates.len() as u32;
        let is_placed =
            step.nodes.is_some() || !step.nodelist.is_empty() || !step.exclude.is_empty();
        let mut nodes = match (step.nodes, step.tasks.zip(step.tasks_per_node)) {
            (Some(nodes), _) => nodes,
            (None, Some((tasks, each))) => tasks.div_ceil(each),
            (None, None) => available,
        };
        if nodes > available || available == 0 {
            return Err(Error::invalid(format!(
                "the step needs {}, and has only {available} to choose from",
                counted(nodes.max(1), "node")
            )));
        }
        let per_node = step.tasks_per_node.or_else(|| {
            number("SLURM_NTASKS_PER_NODE")
                .filter(|_| is_placed || variable("SLURM_NTASKS").is_none())
        });
        let cards_in_all = step.cards.map(|cards| match cards {
            StepCards::InAll(all) => all,
            StepCards::PerNode(each) => each.saturating_mul(nodes),
        });
        let for_the_cards = match (cards_in_all, step.cards_per_task, step.tasks_per_card) {
            (Some(all @ 1..), Some(each @ 1..), _) => Some(all.div_ceil(each)),
            (all, _, Some(each)) => {
                Some(all.unwrap_or(job.gpus * nodes).saturating_mul(each).max(1))
            }
            _ => None,
        };
        let tasks = step
            .tasks
            .or(step.tasks_per_node.map(|each| each * nodes))
            .or(for_the_cards)
            .or(per_node.map(|each| each * nodes))
            .or_else(|| number("SLURM_NTASKS"))
            .unwrap_or(nodes);
        nodes = nodes.min(tasks);
        if step.relative.is_some() {
            candidates.truncate(nodes as usize);
        }

        let cores_per_task =
            step.cores_per_task.or_else(|| number("SLURM_CPUS_PER_TASK")).unwrap_or(1);
        let names_cards =
            step.cards.is_some() || step.cards_per_task.or(step.tasks_per_card).is_some();
        let (cards_per_task, tasks_per_card) = match names_cards {
            true => (step.cards_per_task, step.tasks_per_card),
            false => (number("SLURM_GPUS_PER_TASK"), number("SLURM_NTASKS_PER_GPU")),
        };
        let mut parts = Vec::new();
        for tasks in spread(tasks, nodes) {
            if tasks > job.cores && !step.overcommits {
                let cores = counted(job.cores, "core");
                return Err(Error::invalid(format!(
                    "More processors requested than permitted: {tasks} tasks on a node of which the job has {cores}. Ask for them with #SBATCH --ntasks"
                )));
            }
            let cards = match (cards_per_task, step.cards) {
                (Some(each), _) => Some(each.saturating_mul(tasks)),
                (None, Some(StepCards::InAll(all))) => Some(all.div_ceil(nodes)),
                (None, Some(StepCards::PerNode(count))) => Some(count),
                (None, None) => tasks_per_card.map(|each| tasks.div_ceil(each)),
            };
            if let Some(Binding::Listed(positions)) = &step.binding
                && let Some(card) = positions
                    .iter()
                    .take(tasks as usize)
                    .find(|&&at| (1..=at).contains(&cards.unwrap_or(job.gpus)))
            {
                return Err(Error::invalid(format!(
                    "--gpu-bind names card {card}, which the step lacks"
                )));
            }
            if let Some(cards) = cards.filter(|&cards| cards > job.gpus) {
                return Err(Error::invalid(format!(
                    "Invalid generic resource (gres) specification: {} on a node of which the job has {}",
                    counted(cards, "card"),
                    job.gpus
                )));
            }
            parts.push(Part {
                tasks,
                cores: job.cores.min(tasks.saturating_mul(cores_per_task)),
                cards,
            });
        }
        let implied =
            cards_per_task.map(Binding::CardsPerTask).or(tasks_per_card.map(Binding::TasksPerCard));
        let binding = step.binding.clone().or(implied).unwrap_or(Binding::All);
        // A step inside another would wait for the very step that it is part of.
        let overlaps = step.overlaps || step.has_terminal || variable("SLURM_STEP_ID").is_some();
        Ok(Self { candidates, parts, binding, overlaps })
    }
}

/// The rank of the job's node that has this name or address.
pub fn rank_of(name: &str, job: &Allocation) -> Option<u32> {
    let this_machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let named =
        (0..).zip(&job.nodes).find(|(_, node)| node.address == name || node.host.as_str() == name);
    let is_this_machine = this_machine == name || this_machine.split('.').next() == Some(name);
    named.map(|(rank, _)| rank).or(is_this_machine.then_some(job.rank))
}

fn candidates(step: &Step, job: &Allocation) -> Result<Vec<u32>, Error> {
    let rank_of = |name: &String| rank_of(name, job);
    let mut ranks: Vec<u32> = (step.relative.unwrap_or(0)..job.nodes.len() as u32).collect();
    if !step.nodelist.is_empty() {
        let lacking = |name: &String| {
            let nodes = listed(job.nodes.iter().map(|node| &node.address), "and");
            Error::invalid(format!("the job has no node {}, only {nodes}", quoted(name)))
        };
        let named: Vec<_> = step
            .nodelist
            .iter()
            .map(|name| rank_of(name).ok_or_else(|| lacking(name)))
            .collect::<Result<_, _>>()?;
        ranks.sort_by_key(|rank| !named.contains(rank));
        ranks.truncate(
            ranks
                .iter()
                .filter(|rank| named.contains(rank))
                .count()
                .max(step.nodes.unwrap_or(0) as usize),
        );
    }
    let excluded: Vec<_> = step.exclude.iter().filter_map(rank_of).collect();
    ranks.retain(|rank| !excluded.contains(rank));
    Ok(ranks)
}
