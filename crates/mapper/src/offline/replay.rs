//! Places a trace's jobs one at a time. None of them ends, and one that fits nowhere is dropped.

use accelbus_protocol::{
    Caller, Timestamp,
    api::tracker::{JobOutline, Work},
    job::JobId,
    limits::UNFINISHED_JOBS,
    share::Share,
};
use serde::Serialize;

use super::{Planner, TraceHost, TraceJob};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Where a replay has placed one job.
#[derive(Debug, PartialEq, Serialize)]
pub struct Outcome<'a> {
    pub job: &'a str,
    pub host: Option<&'a str>,
    pub cards: Vec<u64>,
}

/// The result of a replay. All amounts are in thousandths of a card.
pub struct Replay<'a> {
    pub outcomes: Vec<Outcome<'a>>,
    pub capacity: u64,
    /// What all jobs ask for, whether or not they were placed.
    pub demand: u64,
    pub allocated: u64,
    pub stranded: Stranded,
}

/// The capacity that is left free after a replay.
#[derive(Debug, Default, PartialEq)]
pub struct Stranded {
    pub on_shared_cards: u64,
    pub on_whole_cards: u64,
}

/// With a `seed`, the jobs are shuffled, and then drawn again at random, until they ask for all the
/// cards that there are.
pub fn replay<'a>(hosts: &'a [TraceHost], jobs: &'a [TraceJob], seed: Option<u64>) -> Replay<'a> {
    let capacity = hosts.iter().map(|host| host.gpu_count * 1000).sum();
    let jobs = seed.map_or_else(|| jobs.iter().collect(), |seed| draw(jobs, capacity, seed));
    let (mut planner, caller) = (Planner::default(), Caller::admin());
    for (number, host) in hosts.iter().enumerate() {
        let (hardware, state) = host.records(number);
        planner.apply_hardware(hardware);
        planner.apply_work(vec![state], NOW);
    }

    let (mut outcomes, mut allocated) = (Vec::new(), 0);
    for (number, job) in (0..).zip(&jobs) {
        let id = JobId::FIRST.plus(number);
        planner.apply_work(
            vec![Work::Job(JobOutline::queued(id, &caller, job.resources.clone()).into())],
            NOW,
        );
        let mut outcome = Outcome { job: &job.name, host: None, cards: Vec::new() };
        match planner.pass(NOW).pop().and_then(|mut assignment| assignment.places.pop()) {
            Some(place) => {
                outcome.host = planner.0.layout.index_of(&place.host).map(|at| &*hosts[at].name);
                outcome.cards =
                    place.accelerators.iter().map(|uuid| uuid.as_u64_pair().1).collect();
                outcome.cards.sort();
                allocated += job.gpu_milli;
            }
            None => drop(planner.0.remove(id)),
        }
        outcomes.push(outcome);
    }

    planner.0.settle(NOW);
    let mut stranded = Stranded::default();
    for &held in planner.0.layout.hosts.iter().flat_map(|host| &host.load.shares) {
        let sum = if held == Share::NONE {
            &mut stranded.on_whole_cards
        } else {
            &mut stranded.on_shared_cards
        };
        *sum += (Share::WHOLE - held).thousandths();
    }
    Replay {
        outcomes,
        capacity,
        demand: jobs.iter().map(|job| job.gpu_milli).sum(),
        allocated,
        stranded,
    }
}

fn draw(jobs: &[TraceJob], capacity: u64, seed: u64) -> Vec<&TraceJob> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut shuffled: Vec<_> = jobs.iter().collect();
    random.shuffle(&mut shuffled);
    let more = if jobs.iter().any(|job| job.gpu_milli > 0) { UNFINISHED_JOBS } else { 0 };
    let again = std::iter::repeat_with(|| &jobs[random.usize(..jobs.len())]).take(more);
    let mut demand = 0;
    let is_wanted = |job: &&TraceJob| {
        let is_short = demand < capacity;
        demand += job.gpu_milli;
        is_short
    };
    shuffled.into_iter().chain(again).take_while(is_wanted).collect()
}
