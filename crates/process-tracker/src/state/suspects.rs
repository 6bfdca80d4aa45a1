//! Finds the cards and hosts that fail jobs though no reading shows a fault.
//!
//! Such a place is always free, so it would attract the whole queue. But jobs also fail through their own
//! fault, so a place is rested only on a comparison: several jobs in a row have failed there at once, while
//! similar jobs do well in at least as many other places as have seen them fail. None of this is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use accelbus_protocol::{
    Caller, HostName, Timestamp,
    api::{
        agent::{Action, Exit, Suspect},
        tracker::SuspectCard,
    },
    diagnosis::DiagnosisCode,
    hardware::Accelerator,
    job::JobId,
};
use uuid::Uuid;

use super::Tracker;
use crate::job::{JobRecord, Placement};

/// A job that fails within this time of its start has failed at once. It allows for loading a framework.
const AT_ONCE: Duration = Duration::from_secs(60);
/// A job that is submitted later than this after a failure may be a person's next try, and starts a new count.
const REACTION_TIME: Duration = Duration::from_secs(10);
const FAILURES_TO_AVOID_A_CARD: u32 = 2;
const FAILURES_TO_REST_A_CARD: u32 = 3;
const FAILURES_TO_REST_A_HOST: u32 = 5;
/// Where similar jobs have also succeeded, a few failures in a row can be chance.
const FAILURES_TO_REST_AFTER_A_SUCCESS: u32 = 12;
/// Jobs do well in a place if it has at least this many successes for each failure.
const SUCCESSES_PER_FAILURE: u32 = 3;
/// Failures are forgotten after this long, which is more than the longest rest.
const MEMORY: Duration = Duration::from_mins(15);
/// How long the tracker itself keeps jobs off a card, until the inventory shows that it is resting.
const REST_ORDER_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_KINDS: usize = 1000;

/// Jobs are similar if they have one owner, and differ in their command, script and image only by numbers, as
/// those of a sweep do. A looser rule would take a typo for a bad card, whenever the right command runs elsewhere.
type JobKind = (Caller, u64);

fn kind_of(job: &JobRecord) -> JobKind {
    let (process, mut hasher) = (job.spec.process.unpack(), DefaultHasher::new());
    for text in process.command.iter().chain(&process.script) {
        text.replace(|c: char| c.is_ascii_digit() || c == '.', "").hash(&mut hasher);
    }
    process.image.map(|image| image.to_string()).hash(&mut hasher);
    ((*job.owner).clone(), hasher.finish())
}

/// One card of a host or, with `None`, the host as a whole.
type Place = (HostName, Option<Uuid>);

fn places_of(placement: &Placement) -> impl Iterator<Item = Place> {
    let cards = placement.gpus.iter().map(|card| Some(card.uuid));
    cards.chain([None]).map(|card| (placement.host.clone(), card))
}

/// The jobs of one kind that have failed at once in one place.
struct Failures {
    total: u32,
    in_a_row: u32,
    last_job: JobId,
    last_at: Timestamp,
    longest_run: Duration,
    is_rested: bool,
}

/// What is known of one kind of job, from its first failure on.
#[derive(Default)]
struct Evidence {
    failures: BTreeMap<Place, Failures>,
    successes: BTreeMap<Place, u32>,
}

impl Evidence {
    /// Whether the place, and not the jobs, seems to be at fault. Similar jobs are doing well in `working`.
    fn should_rest(&self, place: &Place, working: &BTreeSet<Place>) -> bool {
        let is_same_level = |other: &&Place| other.1.is_some() == place.1.is_some();
        let failing = self.failures.keys().filter(is_same_level).filter(|it| self.is_failing(it));
        let tried: BTreeSet<_> = working.iter().chain(self.successes.keys()).collect();
        let good = tried.into_iter().filter(is_same_level).filter(|it| !self.is_failing(it));
        self.has_failed_enough(place) && failing.count() <= good.count() && !working.contains(place)
    }

    fn is_failing(&self, place: &Place) -> bool {
        let successes = self.successes.get(place).copied().unwrap_or(0);
        let fails_often = |it: &Failures| it.total * SUCCESSES_PER_FAILURE > successes;
        self.failures.get(place).is_some_and(fails_often) || self.has_failed_enough(place)
    }

    fn has_failed_enough(&self, place: &Place) -> bool {
        let least = match place {
            _ if self.successes.contains_key(place) => FAILURES_TO_REST_AFTER_A_SUCCESS,
            (_, Some(_)) => FAILURES_TO_REST_A_CARD,
            (_, None) => FAILURES_TO_REST_A_HOST,
        };
        self.failures.get(place).is_some_and(|failures| failures.in_a_row >= least)
    }
}

#[derive(Default)]
pub struct Suspicions {
    kinds: BTreeMap<JobKind, Evidence>,
    /// The cards that agents have been told to rest, and when, until the inventory shows it.
    rest_orders: BTreeMap<Uuid, Timestamp>,
}

fn since(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

impl Tracker {
    /// Takes in how the command has ended on one node of a job that is still placed.
    pub(super) fn record_exit(&mut self, id: JobId, rank: u32, exit: &Exit) {
        let job = &self.jobs[&id];
        let Some(placement) = job.placements().find(|it| it.rank == rank && !it.is_rented) else {
            return;
        };
        let ran_for = since(placement.started_at().unwrap_or(exit.at), exit.at);
        let has_another_cause = exit.card_fault.is_some()
            || exit.out_of_memory
            || exit.clue.as_ref().is_some_and(|clue| clue.code == DiagnosisCode::GpuOutOfMemory);
        let has_failed = exit.is_failure() && ran_for < AT_ONCE && !has_another_cause;
        let has_succeeded = exit.code == Some(0);
        if !has_failed && (!has_succeeded || self.suspicions.kinds.is_empty()) {
            return;
        }
        let (kind, host) = (kind_of(job), placement.host.clone());
        if has_failed && self.suspicions.kinds.len() < MOST_KINDS {
            self.suspicions.kinds.entry(kind.clone()).or_default();
        }
        let Some(evidence) = self.suspicions.kinds.get_mut(&kind) else { return };
        for place in places_of(placement) {
            if has_succeeded {
                evidence.failures.entry(place.clone()).and_modify(|it| it.in_a_row = 0);
                *evidence.successes.entry(place).or_default() += 1;
                continue;
            }
            // The attempts of one job count once, since they may all fail through its own fault.
            let failures = evidence.failures.entry(place).or_insert(Failures {
                total: 0,
                in_a_row: 1,
                last_job: id,
                last_at: self.now,
                longest_run: ran_for,
                is_rested: false,
            });
            if since(failures.last_at, job.submitted_at) > REACTION_TIME {
                failures.in_a_row = 0;
            }
            failures.in_a_row += u32::from(failures.last_job != id);
            failures.total += 1;
            failures.last_job = id;
            failures.last_at = self.now;
            failures.longest_run = failures.longest_run.max(ran_for);
        }
        if has_failed {
            self.review(&kind, id);
        }
        self.list_suspect_cards(&host);
    }

    /// Rests the places of the job that has just `failed` if the evidence points to them, and ends the rests
    /// that it no longer supports.
    fn review(&mut self, kind: &JobKind, failed: JobId) {
        let evidence = &self.suspicions.kinds[kind];
        let mut own: Vec<_> = self.jobs[&failed].placements().flat_map(places_of).collect();
        own.retain(|place| evidence.has_failed_enough(place));
        let rested = evidence.failures.iter().filter(|(_, failures)| failures.is_rested);
        let mut rested: Vec<_> = rested.map(|(place, _)| place.clone()).collect();
        if own.is_empty() && rested.is_empty() {
            return;
        }
        let working = self.places_at_work(kind, failed);
        own.retain(|place| evidence.should_rest(place, &working));
        rested.retain(|place| !evidence.should_rest(place, &working));
        for place in own {
            self.set_rested(kind, &place, true);
        }
        for place in rested {
            self.set_rested(kind, &place, false);
        }
    }

    /// The places where a job of this kind has now run for twice as long as any that failed at once.
    fn places_at_work(&self, kind: &JobKind, failed: JobId) -> BTreeSet<Place> {
        let failures = self.suspicions.kinds[kind].failures.values();
        let long_enough = 2 * failures.map(|it| it.longest_run).max().unwrap_or_default();
        let ids: BTreeSet<_> =
            self.hosts.values().flat_map(|host| host.allocations.keys()).collect();
        let mut places = BTreeSet::new();
        for job in ids.into_iter().filter(|id| **id != failed).filter_map(|id| self.jobs.get(id)) {
            let has_lasted = |placement: &&Placement| {
                *job.owner == kind.0
                    && !placement.is_unreachable
                    && placement.started_at().is_some_and(|at| since(at, self.now) > long_enough)
            };
            let lasting: Vec<_> = job.open_placements().filter(has_lasted).collect();
            if !lasting.is_empty() && kind_of(job) == *kind {
                places.extend(lasting.into_iter().flat_map(places_of));
            }
        }
        places
    }

    fn set_rested(&mut self, kind: &JobKind, place: &Place, is_rested: bool) {
        let evidence = self.suspicions.kinds.get_mut(kind);
        let Some(failures) = evidence.and_then(|it| it.failures.get_mut(place)) else { return };
        failures.is_rested = is_rested;
        let reason = format!(
            "it is being rested, since {} jobs in a row failed on it at once while similar jobs ran elsewhere",
            failures.in_a_row
        );
        let (host, card) = place;
        let suspect = match card {
            Some(card) => {
                let is_it = |known: &&Accelerator| known.uuid == *card;
                let record = self.fleet.gpus(host).chain(self.fleet.out_of_use()).find(is_it);
                let Some(uuid) = record.and_then(|it| it.device.device_uuid.clone()) else {
                    return;
                };
                match is_rested {
                    true => self.suspicions.rest_orders.insert(*card, self.now),
                    false => self.suspicions.rest_orders.remove(card),
                };
                Suspect::Card(uuid)
            }
            None if is_rested => {
                // The agent's next reports say the same.
                self.update_host(host, |host| host.record.availability.sick = Some(reason.clone()));
                Suspect::Host
            }
            None => Suspect::Host,
        };
        let action =
            if is_rested { Action::Rest(suspect, reason) } else { Action::EndRest(suspect) };
        self.order(host, action);
        self.list_suspect_cards(host);
    }

    /// Runs at each tick.
    pub(super) fn age_suspicions(&mut self) {
        let (now, Suspicions { kinds, rest_orders }) = (self.now, &mut self.suspicions);
        kinds.retain(|_, evidence| {
            evidence.failures.retain(|_, failures| since(failures.last_at, now) < MEMORY);
            !evidence.failures.is_empty()
        });
        rest_orders.retain(|card, at| {
            since(*at, now) < REST_ORDER_TIMEOUT && self.fleet.accelerator(*card).is_some()
        });
        let hosts = self.hosts.values().map(|host| &host.record.availability);
        let listed = hosts.filter(|it| !it.suspect_cards.is_empty()).map(|it| it.host.clone());
        for host in listed.collect::<Vec<_>>() {
            self.list_suspect_cards(&host);
        }
    }

    /// Tells the mapper which cards of this host to avoid. Jobs then reach other cards, which gives the
    /// comparison even where they come one at a time.
    fn list_suspect_cards(&mut self, host: &HostName) {
        let Suspicions { kinds, rest_orders } = &self.suspicions;
        let suspect = |card: &Accelerator| {
            let place = (host.clone(), Some(card.uuid));
            let is_avoided = kinds.values().any(|evidence| {
                let count = evidence.failures.get(&place).map_or(0, |it| it.in_a_row);
                count >= FAILURES_TO_AVOID_A_CARD && !evidence.successes.contains_key(&place)
            });
            let is_resting = rest_orders.contains_key(&card.uuid);
            (is_avoided || is_resting).then_some(SuspectCard { uuid: card.uuid, is_resting })
        };
        let cards = self.fleet.gpus(host).filter_map(suspect).collect();
        self.update_host(host, |host| host.record.availability.suspect_cards = cards);
    }
}
