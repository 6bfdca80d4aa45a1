//! Puts the planner's reason for a wait into words, with the jobs that are in the way. No I/O.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use accelbus_protocol::{
    Caller, HostName, Timestamp,
    api::mapper::{Cause, Explanation},
    fit::{Booking, Demand},
    hardware::Host,
    job::{Job, JobId, WaitsFor},
    limits::JOBS_PER_HOST,
    phrase::{counted, listed, span},
};

use crate::{
    plan::{Plan, Reason, plan},
    view::{Rank, View},
};

/// Keeps the reply short in a large fleet.
const MOST_HOSTS: usize = 8;

pub struct Question<'a> {
    pub caller: &'a Caller,
    pub demand: &'a Demand,
    /// `None` for a request that has not been submitted.
    pub job: Option<JobId>,
    pub rank: Rank,
    pub now: Timestamp,
}

pub fn explain(view: &View, question: &Question) -> Explanation {
    let Question { demand, job, .. } = *question;
    let (subject, waits) = match job {
        Some(id) => (format!("Job {id}"), "waits"),
        None => ("Such a job".into(), "would wait"),
    };
    let plan = plan(view);
    let proposed = plan.assignments.iter().find(|assignment| Some(assignment.attempt.job) == job);
    let assumed = job.and_then(|id| view.jobs.get(&id)?.host.as_ref());
    let place =
        match (assumed.or(proposed.map(|assignment| &assignment.host)), plan.waiting.get(demand)) {
            (Some(host), _) => Ok(host),
            (None, Some(reason)) => Err(*reason),
            (None, None) => plan.room.find(demand).map(|place| place.host),
        };

    let mut reasons = vec![format!("{subject} {waits} for {}.", demand.describe())];
    let mut blocked_by = Vec::new();
    let cause = match place {
        Ok(host) => {
            let reasons = vec![format!("{subject} fits on {host}, and nothing is in its way.")];
            return Explanation { cause: Cause::Fits, reasons, blocked_by };
        }
        Err(Reason::NeverFits(misfit)) => {
            reasons.push(format!("It cannot start: {}.", misfit.describe(&view.fleet, demand)));
            return Explanation { cause: Cause::NeverFits, reasons, blocked_by };
        }
        Err(Reason::AtCap) => return at_cap(view, &plan, &subject, demand),
        Err(Reason::HostsDown) => Cause::HostsDown,
        Err(Reason::Busy) => Cause::Busy,
    };

    let mut hosts = view.fleet.allowed_hosts(demand);
    hosts.retain(|host| view.fleet.could_hold(host, demand));
    hosts.sort_by_key(|host| !view.takes_work(&host.name));
    for host in hosts.iter().take(MOST_HOSTS) {
        match trouble(view, host) {
            Some(trouble) => reasons.push(format!("{} could hold it, but {trouble}.", host.name)),
            None => reasons.extend(who_holds(view, &plan, question, host, &mut blocked_by)),
        }
    }
    if hosts.len() > MOST_HOSTS {
        reasons
            .push(format!("{} could hold it too.", counted(hosts.len() - MOST_HOSTS, "more host")));
    }
    if let Some(elsewhere) = elsewhere(&plan, demand) {
        reasons.push(elsewhere);
        // As when a machine's agent has been given another name.
        let is_offline =
            |host: &&&Host| view.availability.get(&host.name).is_none_or(|it| !it.online);
        reasons.extend(hosts.iter().find(is_offline).map(|Host { name, .. }| {
            format!("If {name} is gone for good, `accelbus host remove {name}` lets the job go.")
        }));
    }
    match view.queues.get(demand).map_or(0, |queue| queue.range(..question.rank).count()) {
        0 => {}
        ahead => reasons.push(format!(
            "Ahead of it in the queue: {} with the same needs.",
            counted(ahead, "job")
        )),
    }
    blocked_by.sort();
    blocked_by.dedup();
    Explanation { cause, reasons, blocked_by }
}

fn at_cap(view: &View, plan: &Plan, subject: &str, demand: &Demand) -> Explanation {
    let placed = view.bookings.values().flat_map(|bookings| bookings.keys().copied());
    let mut blocked_by: Vec<_> =
        placed.chain(plan.assignments.iter().map(|it| it.attempt.job)).collect();
    blocked_by.retain(|id| view.jobs[id].demand.cap == demand.cap);
    blocked_by.sort();
    let most = counted(demand.cap.map_or(0, |(_, most)| most), "job");
    let reasons = vec![format!(
        "{subject} waits for its turn: its array runs at most {most} at once, which for now is {}.",
        listed(&blocked_by, "and"),
    )];
    Explanation { cause: Cause::ArrayCap, reasons, blocked_by }
}

/// For a queued job that the tracker holds back.
pub fn explain_hold(view: &View, job: &Job, now: Timestamp) -> Option<Explanation> {
    let (id, mut blocked_by) = (job.id, Vec::new());
    let (cause, mut reasons) = match job.waits_for? {
        WaitsFor::Dependencies => {
            let open: HashSet<_> = view.jobs.values().filter_map(|other| other.array).collect();
            let mut reasons = Vec::new();
            for (ids, verb) in [(&job.after, "succeed"), (&job.after_any, "end")] {
                let mut ids = ids.clone();
                ids.retain(|id| open.contains(id) || view.jobs.contains_key(id));
                let name = |id: &JobId| {
                    format!("{} {id}", if open.contains(id) { "array" } else { "job" })
                };
                if !ids.is_empty() {
                    reasons.push(format!(
                        "Job {id} waits for {} to {verb}.",
                        listed(ids.iter().map(name), "and")
                    ));
                }
                blocked_by.extend(ids);
            }
            if reasons.is_empty() {
                reasons.push(format!("Job {id} waits for the jobs that it comes after."));
            }
            (Cause::Dependencies, reasons)
        }
        WaitsFor::Backoff => {
            let left = job.ready_at.and_then(|at| at.duration_since(now).try_into().ok());
            let left = span(left.unwrap_or_default());
            (
                Cause::Backoff,
                vec![format!("Job {id} pauses for {left} more before attempt {}.", job.attempt)],
            )
        }
        WaitsFor::Lease => {
            let lease = span(Duration::from_millis(job.lost_after_ms));
            let reason = format!(
                "Job {id} waits out the lease of its lost attempt, {lease} at most, so that it never runs twice at once."
            );
            (Cause::Lease, vec![reason])
        }
        WaitsFor::Release => {
            let reason = format!(
                "Job {id} is held since a restore, as it may have run after the backup was made. An admin lets it go on with `accelbus release`."
            );
            (Cause::Release, vec![reason])
        }
        WaitsFor::Unknown => return None,
    };
    reasons.extend(job.message.as_ref().map(|message| format!("It was {message}.")));
    Some(Explanation { cause, reasons, blocked_by })
}

/// Why `host` takes no work.
fn trouble(view: &View, host: &Host) -> Option<String> {
    let state = view.availability.get(&host.name).filter(|state| state.online);
    match (host.is_open(), &host.reason, state) {
        (false, Some(reason), _) => Some(format!("is cordoned: {reason}")),
        (false, None, _) => Some("is cordoned".into()),
        (true, _, None) => Some("is offline: its agent is stopped or silent".into()),
        (true, _, Some(state)) => Some(format!("fails its own check: {}", state.sick.as_ref()?)),
    }
}

/// What `host` is short of, and who has that.
fn who_holds(
    view: &View,
    plan: &Plan,
    question: &Question,
    host: &Host,
    blocked_by: &mut Vec<JobId>,
) -> Vec<String> {
    let Question { caller, demand, now, .. } = *question;
    let (name, wanted) = (&host.name, demand.amounts);
    let free = plan.room.free_amounts(name).unwrap_or_default();
    let fleet = &view.fleet;
    let serving: Vec<_> =
        fleet.accepted_gpus(host, demand).chain(fleet.accepted_others(host, demand)).collect();
    if fleet.choose(host, demand, |card| plan.room.is_up(card)).is_none() {
        let homes = serving.iter().filter_map(|card| fleet.host(fleet.home_of(card)?));
        let down = homes.filter_map(|home| Some((&home.name, trouble(view, home)?)));
        let say =
            |(home, trouble)| format!("{name} needs an accelerator of {home}, which {trouble}.");
        return down.take(1).map(say).collect();
    }
    let serves =
        |uuid: &_| serving.iter().flat_map(|card| fleet.silicon_of(card)).any(|own| own == *uuid);
    let lacks_cards = fleet.choose(host, demand, |card| plan.room.is_free(card)).is_none();
    // A remotable card may be held from any host.
    let is_near = |other: &HostName| lacks_cards || other == name;
    let (lacking, holds): (String, &dyn Fn(&Booking) -> bool) = if lacks_cards {
        ("the cards".into(), &|booking| booking.accelerators.iter().any(serves))
    } else if free.cpu < wanted.cpu {
        (format!("the cores ({} free)", free.cpu), &|booking| booking.amounts.cpu.0 > 0)
    } else if free.memory < wanted.memory {
        (format!("the RAM ({} free)", free.memory), &|booking| booking.amounts.memory.0 > 0)
    } else {
        (format!("all {JOBS_PER_HOST} places for jobs"), &|_| true)
    };

    let near = view.availability.values().filter(|state| is_near(&state.host));
    let mut lost: Vec<_> =
        near.flat_map(|state| &state.withheld).filter(|lost| holds(&lost.booking)).collect();
    lost.sort_by_key(|lost| lost.attempt);
    let booked = view.bookings.iter().filter(|(other, _)| is_near(other)).flat_map(|(_, all)| all);
    let proposed = plan.assignments.iter().filter(|assignment| {
        let amounts = view.jobs[&assignment.attempt.job].demand.amounts;
        is_near(&assignment.host)
            && holds(&Booking { amounts, accelerators: assignment.accelerators.clone() })
    });
    let holders = booked.filter(|(_, booking)| holds(booking)).map(|(id, _)| *id);
    let holders: BTreeSet<_> =
        holders.chain(proposed.map(|assignment| assignment.attempt.job)).collect();
    let holders: Vec<_> = holders.iter().map(|id| &view.jobs[id]).collect();

    let mut sentences = Vec::new();
    if !holders.is_empty() {
        let visible: Vec<_> =
            holders.iter().filter(|job| caller.sees(&job.project)).map(|job| job.id.job).collect();
        let hidden = holders.len() - visible.len();
        let others = (hidden > 0).then(|| format!("{hidden} of other projects"));
        let who = listed(visible.iter().map(JobId::to_string).chain(others), "and");
        let who = match (holders.len(), visible.len()) {
            (_, 0) => "Other projects hold".into(),
            (1, _) => format!("Job {who} holds"),
            _ => format!("Jobs {who} hold"),
        };
        let ends: Option<Vec<_>> = holders.iter().map(|job| job.ends_by).collect();
        let left =
            ends.and_then(|ends| ends.into_iter().max()?.duration_since(now).try_into().ok());
        let until = left.map_or(String::new(), |left| format!(", for at most {} more", span(left)));
        sentences.push(format!("{who} {lacking} on {name}{until}."));
        blocked_by.extend(visible);
    }
    for lost in lost {
        let id = lost.attempt.job;
        sentences.push(if caller.sees(&lost.project) {
            blocked_by.push(id);
            format!("Job {id} was lost, and keeps {lacking} on {name} until its processes are gone; `accelbus cancel {id}` ends them.")
        } else {
            format!("Another project's lost job keeps {lacking} on {name} until its processes are gone.")
        });
    }
    sentences
}

/// Says so when only the place of its files keeps a job from a free host.
fn elsewhere(plan: &Plan, demand: &Demand) -> Option<String> {
    let machine = demand.stays_on.as_ref()?;
    let other = plan.room.find(&Demand { stays_on: None, ..demand.clone() }).ok()?.host;
    Some(format!(
        "It stays on {machine}, where it was submitted and its files are. {other} is free: to use \
         it, submit from a shared path or with --host {other}."
    ))
}
