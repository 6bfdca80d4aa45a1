//! Puts the planner's reason for a wait into words, with the jobs that are in the way. No I/O.

mod alternatives;
mod estimate;
mod held_back;
mod hosts;
mod outlook;

use std::{collections::HashMap, sync::Arc};

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, ProjectName, Timestamp,
    api::mapper::{Cause, Explanation},
    job::JobId,
    phrase::{counted, listed, span},
    share::Share,
};
pub use estimate::{EFFORT, QUICK_EFFORT, Start, starts_within};
pub use held_back::explain_hold;
pub use outlook::outlooks;

use crate::{
    plan::{Plan, Reason, order, plan},
    view::{
        View,
        holds::{Hold, Tenure, UNKNOWN},
    },
};

/// When the running jobs that report progress expect to end.
pub type Paces = HashMap<JobId, Timestamp>;

/// The id under which a request that has not been submitted is put in the view.
pub const SUPPOSED: JobId = JobId::LAST;

/// An explanation in the making.
struct Telling<'a> {
    view: &'a View,
    plan: &'a Plan<'a>,
    caller: &'a Caller,
    paces: &'a Paces,
    effort: usize,
    job: JobId,
    demand: &'a Demand,
    told: Explanation,
    /// A job in the way has no known end.
    has_met_the_endless: bool,
}

/// `view` has been settled, and has `job` in a queue or on a host.
pub fn explain(
    view: &View,
    caller: &Caller,
    job: JobId,
    paces: &Paces,
    effort: usize,
) -> Explanation {
    let (subject, waits) = match job {
        SUPPOSED => ("Such a job".into(), "would wait"),
        id => (format!("Job {id}"), "waits"),
    };
    let (plan, own) = (plan(view), &view.jobs[&job]);
    let fits = |host: &dyn std::fmt::Display| Explanation {
        estimated_start: Some(view.now),
        ..Explanation::new(
            Cause::Fits,
            vec![format!("{subject} fits on {host}, and nothing is in its way.")],
        )
    };
    if let Some(host) = own.hold.as_ref().map(|hold| &hold.host).or(plan.host_of(job)) {
        return fits(host);
    }
    let (demand, reason) = (&*own.demand, plan.reason(&view.queues[&own.demand], job));
    let told = Explanation::new(
        Cause::Busy,
        vec![format!("{subject} {waits} for {}.", demand.describe())],
    );
    let mut telling = Telling {
        view,
        plan: &plan,
        caller,
        paces,
        effort,
        job,
        demand,
        told,
        has_met_the_endless: false,
    };
    telling.told.cause = match reason {
        Reason::Fits(at) => return fits(&view.layout.sites[at].machine.host.name),
        Reason::NeverFits(misfit) => {
            telling.say(format!("It cannot start: {}.", misfit.describe(&view.fleet, demand)));
            return Explanation { cause: Cause::NeverFits, ..telling.told };
        }
        Reason::AtCap => telling.tell_of_the_cap(&subject),
        Reason::OverQuota => telling.tell_of_the_quota(&own.project),
        Reason::QuotaKept(claimant) => {
            let whom = telling.name_as_in_the_way(claimant);
            telling.say(format!(
                "What is left of its project's quota is kept for {whom}, which is ahead of it."
            ));
            Cause::Reserved
        }
        Reason::Preempting(at) => telling.tell_of_preemption(at),
        Reason::Reserved(at) => telling.tell_of_hosts_as(Cause::Reserved, Some(at)),
        Reason::Booked(at) => telling.tell_of_hosts_as(Cause::Booked, Some(at)),
        Reason::OutsideUse(at) => telling.tell_of_hosts_as(Cause::OutsideUse, Some(at)),
        Reason::HostsDown => telling.tell_of_hosts_as(Cause::HostsDown, None),
        Reason::Busy => telling.tell_of_hosts_as(Cause::Busy, None),
    };
    telling.tell_of_the_outlook();
    let mut told = telling.told;
    told.blocked_by.sort();
    told.blocked_by.dedup();
    told
}

impl Telling<'_> {
    fn say(&mut self, sentence: String) {
        self.told.reasons.push(sentence);
    }

    fn span_until(&self, time: Timestamp) -> Option<String> {
        time.duration_since(self.view.now).try_into().ok().filter(|_| time != UNKNOWN).map(span)
    }

    /// "job 7", if the caller may know of it.
    fn name_as_in_the_way(&mut self, job: JobId) -> String {
        if !self.caller.sees(&self.view.jobs[&job].project) {
            return "another project's job".into();
        }
        self.told.blocked_by.push(job);
        format!("job {job}")
    }

    /// "Jobs 7 and 8, and other projects,", and whether that is just one.
    fn name_all_as_in_the_way<'j>(
        &mut self,
        jobs: impl Iterator<Item = (JobId, &'j ProjectName)>,
    ) -> (String, bool) {
        let (visible, hidden): (Vec<_>, Vec<_>) =
            jobs.partition(|(_, project)| self.caller.sees(project));
        self.told.blocked_by.extend(visible.iter().map(|(id, _)| id));
        let ids = listed(visible.iter().map(|(id, _)| id), "and");
        let own = format!("{} {ids}", if visible.len() == 1 { "Job" } else { "Jobs" });
        match (visible.len(), hidden.len()) {
            (0, _) => ("Other projects".into(), false),
            (count, 0) => (own, count == 1),
            _ => (format!("{own}, and other projects,"), false),
        }
    }

    fn tell_of_hosts_as(&mut self, cause: Cause, first: Option<usize>) -> Cause {
        self.tell_of_hosts(first);
        cause
    }

    fn tell_of_the_cap(&mut self, subject: &str) -> Cause {
        let is_own = |hold: &&Arc<Hold>| {
            let job = self.view.jobs.get(&hold.attempt.job).filter(|_| hold.tenure != Tenure::Lost);
            job.is_some_and(|job| job.demand.cap == self.demand.cap)
        };
        let mut running: Vec<_> =
            self.plan.room.holds().filter(is_own).map(|it| it.attempt.job).collect();
        running.sort();
        let most = counted(self.demand.cap.map_or(0, |(_, most)| most), "job");
        self.told.reasons = vec![format!(
            "{subject} waits for its turn: its array runs at most {most} at once, which for now is {}.",
            listed(&running, "and"),
        )];
        self.told.blocked_by = running;
        Cause::ArrayCap
    }

    fn tell_of_the_quota(&mut self, project: &ProjectName) -> Cause {
        let quota = self.view.fleet.policy(project).most_cards().unwrap_or_default();
        let has = format!("Project {project} has a quota of {}", counted(quota, "card"));
        if self.demand.least_cards() > quota {
            self.say(format!(
                "{has}, so it cannot start. An admin can raise that with `accelbus project update`."
            ));
            return Cause::Quota;
        }
        let counts = |hold: &&Arc<Hold>| {
            hold.tenure == Tenure::Firm && *hold.project == *project && hold.cards > Share::NONE
        };
        let holds: Vec<_> = self.plan.room.holds().filter(counts).collect();
        self.say(format!(
            "{has}, and has {} in use.",
            holds.iter().map(|hold| hold.cards).sum::<Share>()
        ));
        self.tell_of_holders(&holds, "that quota");
        Cause::Quota
    }

    fn tell_of_preemption(&mut self, at: usize) -> Cause {
        let (site, staying) = (&self.view.layout.sites[at], &self.plan.room.site(at).holders);
        let holds = site.holders.iter().map(|holder| &holder.hold);
        let leaving =
            holds.filter(|hold| staying.iter().all(|other| other.hold.attempt != hold.attempt));
        let (who, is_one) =
            self.name_all_as_in_the_way(leaving.map(|it| (it.attempt.job, &*it.project)));
        let (verb, their) = if is_one { ("is giving", "its") } else { ("are giving", "their") };
        let verb = if self.job == SUPPOSED { "would give" } else { verb };
        self.say(format!("{who} {verb} way on {}, within {their} grace.", site.machine.host.name));
        Cause::Preempting
    }

    fn tell_of_the_outlook(&mut self) {
        let (view, job) = (self.view, self.job);
        self.told.queue_position = order::position(view, job);
        let place = match self.told.queue_position {
            Some(1) | None => "It is first in the queue".into(),
            Some(place) => format!("It is number {place} in the queue"),
        };
        let start = match estimate::start(view.clone(), job, self.paces, self.effort) {
            Start::At(start) => {
                self.told.estimated_start = Some(start);
                let span =
                    self.span_until(start).filter(|_| start.duration_since(view.now).as_secs() > 0);
                span.map_or("any moment now".into(), |span| format!("in about {span}"))
            }
            Start::Unknown if self.has_met_the_endless => {
                "unknown, since a job in its way has no time limit and reports no progress".into()
            }
            Start::Unknown => "unknown".into(),
            Start::After(_) => "unknown, since it is too far back to tell".into(),
        };
        self.say(format!("{place}. Estimated start: {start}."));
        if self.told.cause != Cause::Preempting {
            self.told.alternatives = alternatives::alternatives(view.clone(), job);
        }
        if !self.told.alternatives.is_empty() {
            self.say(format!(
                "It would start now with {}.",
                listed(&self.told.alternatives, "or with")
            ));
        }
    }
}
