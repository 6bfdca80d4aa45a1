//! Whether a machine is kept, and for how long.

use std::time::Duration;

use accelbus_protocol::{
    Timestamp,
    phrase::span,
    rental::{RentalEnd, RentalState},
};

use super::{
    Observations,
    choice::{MARGIN, longest_stay},
};
use crate::{account::Settings, ledger::Record};

const READY_TIMEOUT: Duration = Duration::from_secs(60);
/// How much longer an idle or overdue machine is kept for its results and logs, once saving them has
/// stopped. While its agent is online and has any left, it is kept for as long as the budget allows.
const SAVING: Duration = Duration::from_secs(900);
pub const RAN_OUT: &str = "what was reserved for it ran out";

/// The state of a machine that is ready and has no job.
#[derive(Clone, Debug)]
pub struct Idleness {
    pub since: Timestamp,
    /// The tracker's last reason for refusing to place a job on the machine.
    pub refusal: Option<String>,
}

/// The next thing to do with a rented machine.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Extend its reservation until then, if the budget allows.
    Extend(Timestamp),
    /// Its reservation is over, but it may have results that nobody has saved, as after an outage. It is
    /// given back if the budget does not allow this.
    Reprieve(Timestamp),
    GiveBack(RentalEnd, String),
    /// Give it back if the tracker says that nothing would be lost. Otherwise keep it until then.
    Vacate(RentalEnd, String, Timestamp),
}

/// How long a job waits for a machine that does not take it, as while its driver loads or its agent
/// fetches an upgrade.
pub fn ready_timeout(settings: &Settings) -> Duration {
    READY_TIMEOUT.min(settings.boot_timeout)
}

/// Decides the next step for a live rental, if it needs one.
pub fn keep(
    record: &Record,
    settings: &Settings,
    observed: &Observations,
    now: Timestamp,
) -> Option<Step> {
    let rental = &record.rental;
    let is_wanted =
        !observed.queue.is_whole || observed.bound.values().any(|host| *host == rental.name);
    let last_saving = observed.saving.get(&rental.name).copied();
    let may_save =
        |since: Timestamp| now < last_saving.map_or(since, |last| last.max(since)) + SAVING;
    if rental.state < RentalState::Ready && now >= record.join_by {
        let message = format!("it did not join within {}", span(settings.boot_timeout));
        return Some(Step::GiveBack(RentalEnd::NeverJoined, message));
    }
    // Half of the margin is for the provider to delete it in.
    if now + MARGIN / 2 >= rental.reserved_until {
        let has_time = observed.overdue.get(&rental.name).is_none_or(|since| may_save(*since));
        return Some(match rental.attempts > 0 && has_time {
            true => Step::Reprieve(now + MARGIN),
            false => Step::GiveBack(RentalEnd::Budget, RAN_OUT.into()),
        });
    }
    if rental.state < RentalState::Ready {
        let message = "no job waits for it any more".into();
        return (!is_wanted).then_some(Step::GiveBack(RentalEnd::Idle, message));
    }
    let Some(Idleness { since, refusal }) = observed.idle.get(&rental.name) else {
        // A job's time limit counts from its start, which a large upload delays.
        // The start is by the machine's clock.
        let jobs = observed.queue.on(&rental.name);
        let ends = jobs.filter_map(|job| Some(job.started_at?.min(now) + longest_stay(job)));
        return ends.max().filter(|end| *end > rental.reserved_until).map(Step::Extend);
    };
    let is_outdated = observed.is_outdated(&rental.name, now);
    let idle_ends = match is_wanted {
        _ if is_outdated => observed.upgrade_by[&rental.name].max(*since),
        true => *since + ready_timeout(settings).max(settings.idle),
        false => *since + settings.idle,
    };
    let (cause, message) = match refusal {
        _ if is_outdated => {
            // A machine that has run jobs does not count as unfit, since too many of those stop a provider.
            let cause = if rental.attempts == 0 { RentalEnd::Unfit } else { RentalEnd::Idle };
            (cause, "its agent is of another version than the broker".into())
        }
        Some(refusal) if rental.attempts == 0 => {
            (RentalEnd::Unfit, format!("it took no job: {refusal}"))
        }
        _ => (RentalEnd::Idle, "it was idle".into()),
    };
    match now {
        _ if now < idle_ends => None,
        _ if may_save(idle_ends) => Some(Step::Vacate(cause, message, now + MARGIN)),
        _ => Some(Step::GiveBack(
            cause,
            format!("{message}, and not all of its results and logs could be saved"),
        )),
    }
}
