//! Compares what the jobs wrote with what the broker announced. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    evidence::{Asked, Completion, Evidence, Job, Line, Restored, Says, Start},
    kind::Kind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// An acknowledged job has no completion, or a reliable reader missed it.
    NeverCompleted,
    NeverAsked,
    TwoCompletions,
    RanTwice,
    CardShared,
    /// Its completion does not tell what the job says that it did.
    Untrue,
    /// It ended for a cause that no fault accounts for.
    Disturbed,
    Left,
    /// A result is gone or wrong, and nobody was told.
    ResultLost,
}

use Breach::*;

/// What one node of one attempt wrote, and where in the record.
struct Run<'a> {
    attempt: u32,
    rank: u32,
    start: &'a Start,
    began: usize,
    end: Option<(usize, i32)>,
}

struct Checker<'a> {
    evidence: &'a Evidence,
    breaches: Vec<(Breach, String)>,
}

pub fn check(evidence: &Evidence) -> Vec<(Breach, String)> {
    let mut checker = Checker { evidence, breaches: Vec::new() };
    let runs = checker.runs();
    let completions = checker.completions();
    checker.shares(&runs);
    for id in runs.keys().chain(completions.keys()).collect::<BTreeSet<_>>() {
        checker.unless(evidence.asked.contains_key(id), NeverAsked, || format!("job {id}"));
    }
    for (&id, asked) in &evidence.asked {
        let runs = runs.get(&id).map_or(&[][..], Vec::as_slice);
        checker.job(id, asked, runs, completions.get(&id).map_or(&[], Vec::as_slice));
    }
    checker.breaches.extend(evidence.leftovers.iter().map(|what| (Left, what.clone())));
    checker.breaches
}

impl<'a> Checker<'a> {
    fn unless(&mut self, holds: bool, breach: Breach, detail: impl FnOnce() -> String) {
        self.breaches.extend((!holds).then(|| (breach, detail())));
    }

    fn runs(&mut self) -> BTreeMap<u64, Vec<Run<'a>>> {
        let mut all = BTreeMap::<_, Vec<Run>>::new();
        for (place, Line { job, attempt, rank, says }) in self.evidence.record.iter().enumerate() {
            let runs = all.entry(*job).or_default();
            let story = |what: &str| format!("attempt {attempt} of job {job} {what}");
            match says {
                Says::Start(start) => {
                    let is_new =
                        runs.iter().all(|run| (run.attempt, run.rank) != (*attempt, *rank));
                    self.unless(is_new, RanTwice, || story("started twice"));
                    runs.push(Run {
                        attempt: *attempt,
                        rank: *rank,
                        start,
                        began: place,
                        end: None,
                    });
                }
                Says::Met(what) if what == "itself" => {
                    self.breaches.push((RanTwice, story("ran beside another")))
                }
                Says::Met(card) => self.breaches.push((CardShared, story(&format!("met {card}")))),
                Says::Missed => self.breaches.push((ResultLost, story("missed its result"))),
                Says::End(status) => {
                    let run =
                        runs.iter_mut().rfind(|run| (run.attempt, run.rank) == (*attempt, *rank));
                    run.expect("an end follows a start").end = Some((place, *status));
                }
            }
        }
        all
    }

    /// The locks keep whole cards apart. This adds up parts, over the time that each surely ran.
    fn shares(&mut self, runs: &BTreeMap<u64, Vec<Run>>) {
        let mut steps = Vec::new();
        for (job, run) in runs.iter().flat_map(|(job, runs)| runs.iter().map(move |it| (job, it))) {
            let ended = run.end.map_or(run.began, |(place, _)| place);
            steps.extend([(run.began, false, job, run.start), (ended, true, job, run.start)]);
        }
        steps.sort_by_key(|&(place, is_end, ..)| (place, is_end));
        let mut loads = BTreeMap::<_, u32>::new();
        for (_, is_end, job, start) in steps {
            for card in &start.cards {
                let load = loads.entry(card).or_default();
                *load = if is_end { *load - start.thousandths } else { *load + start.thousandths };
                self.unless(is_end || *load <= 1000, CardShared, || {
                    format!("job {job} brought {card} to {load} thousandths")
                });
            }
        }
    }

    /// Each job's, of which it has at most one in each generation of the feed.
    fn completions(&mut self) -> BTreeMap<u64, Vec<&'a Completion>> {
        let Evidence { completions, copies, .. } = self.evidence;
        let (mut by_job, mut owners) = (BTreeMap::<_, Vec<&Completion>>::new(), BTreeMap::new());
        for event in completions.iter().chain(copies.iter().flat_map(|copy| &copy.completions)) {
            let known = by_job.entry(event.job.id).or_default();
            match known.iter().find(|known| known.source == event.source) {
                Some(&known) => {
                    self.unless(known == event, TwoCompletions, || format!("{known:?}, {event:?}"))
                }
                None => known.push(event),
            }
            let owner = *owners.entry(&event.id).or_insert(event.job.id);
            self.unless(owner == event.job.id, TwoCompletions, || {
                format!("jobs {owner} and {} share the id {}", event.job.id, event.id)
            });
        }
        let generation = completions.last().map(|event| &event.source);
        for copy in copies.iter().filter(|copy| copy.is_reliable) {
            let got: BTreeSet<_> = copy.completions.iter().map(|event| &event.id).collect();
            for event in completions.iter().filter(|event| Some(&event.source) == generation) {
                self.unless(got.contains(&event.id), NeverCompleted, || {
                    format!("{} missed job {}", copy.reader, event.job.id)
                });
            }
        }
        by_job
    }

    fn job(&mut self, id: u64, asked: &Asked, runs: &[Run], completions: &[&Completion]) {
        let Asked { kind, restored, .. } = *asked;
        let story = || {
            let runs: Vec<_> = runs.iter().map(|it| (it.attempt, it.start, it.end)).collect();
            format!("job {id}, {kind:?}, {restored:?}, wrote {runs:?} and has {completions:?}")
        };
        let is_owed = restored != Some(Restored::Forgotten);
        let is_announced = self.evidence.completed_at.contains_key(&id) && !completions.is_empty();
        self.unless(is_announced || !is_owed, NeverCompleted, story);
        let most = if restored == Some(Restored::Rewound) { 2 } else { 1 };
        self.unless(completions.len() <= most, TwoCompletions, story);

        // A later run needs the job's own word that the one before failed, or else a lease.
        let is_earlier = |run: &&Run| runs.last().is_some_and(|last| run.attempt != last.attempt);
        for (count, before) in (1..).zip(runs.iter().filter(is_earlier)) {
            let is_retry = kind == Kind::Retried && count == 1;
            let is_retry = is_retry && before.end.is_some_and(|(_, status)| status != 0);
            self.unless(is_retry || kind.is_rerun(), RanTwice, story);
        }
        for Completion { job, .. } in completions {
            // A backup does not know what ran after it, so the admin cancels that, or it is lost.
            if restored.is_some() && ["lost", "cancelled"].contains(&job.outcome.as_str()) {
                continue;
            }
            if kind.has_result() && job.outcome == "succeeded" && restored.is_none() {
                let download = self.evidence.downloads.get(&id);
                self.unless(download == Some(&Ok(())), ResultLost, || {
                    format!("job {id}: {download:?}")
                });
            }
            self.unless(is_true(job, kind, runs), Untrue, story);
            self.unless(self.is_accounted_for(job, asked), Disturbed, story);
            self.unless(
                job.outcome == "lost" || !self.evidence.outlived.contains(&id),
                Left,
                story,
            );
        }
    }

    fn is_accounted_for(&self, job: &Job, asked: &Asked) -> bool {
        let completed = self.evidence.completed_at.get(&job.id).unwrap_or(asked.at.end());
        let is_excused = self.evidence.excuses.iter().any(|excuse| {
            excuse.end_cause == job.last.end_cause
                && Some(&*excuse.host) == job.host_of(job.failed_node.unwrap_or(0))
                && excuse.job.is_none_or(|id| id == job.id)
                && excuse.during.start() <= completed
                && excuse.during.end() >= asked.at.start()
        });
        match job.last.end_cause.as_str() {
            // One that asked is rerun, and lost only if that is called off.
            "lost" => is_excused && (!asked.kind.is_rerun() || job.last.attempt > 10),
            "host_fault" => is_excused,
            _ => job.outcome == asked.kind.ending().0,
        }
    }
}

fn is_true(job: &Job, kind: Kind, runs: &[Run]) -> bool {
    let is_told = |run: &Run| {
        let mut attempts = job.earlier_attempts.iter().chain([&job.last]);
        attempts.find(|told| told.attempt == run.attempt).is_some_and(|told| {
            let is_last = told.attempt == job.last.attempt;
            let is_on_its_host = match is_last {
                true => job.host_of(run.rank) == Some(run.start.host()),
                false => (told.host.as_deref() == Some(run.start.host())) == (run.rank == 0),
            };
            // A host can still fail its node once another node has been started.
            let is_anothers_fault = is_last && job.failed_node.is_some_and(|it| it != run.rank);
            is_on_its_host
                && told.end_cause != "network"
                && (told.end_cause != "host_fault" || is_anothers_fault)
        })
    };
    let of_node =
        |rank| runs.iter().find(|run| (run.attempt, run.rank) == (job.last.attempt, rank));
    let status_of = |rank| of_node(rank)?.end.map(|(_, status)| status);
    let last = of_node(0);
    let cards: BTreeSet<_> =
        job.accelerators.iter().map(|card| format!("{}/{}", card.host, card.index)).collect();
    let status = status_of(job.failed_node.unwrap_or(0));
    runs.iter().all(is_told)
        && (job.outcome != "succeeded" || (0..kind.nodes()).all(|rank| status_of(rank) == Some(0)))
        && last.is_none_or(|run| run.start.cards.iter().cloned().collect::<BTreeSet<_>>() == cards)
        && (job.last.end_cause != "exit" || (status.is_some() && status == job.exit_code))
        && (job.last.end_cause != "exit" || status == kind.ending().1)
}
