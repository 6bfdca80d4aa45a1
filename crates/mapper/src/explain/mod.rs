//! Puts the planner's reason for a wait into words, with the jobs that are in the way. No I/O.

mod alternatives;
mod estimate;
mod held_back;
mod hosts;
mod nodes;
mod outlook;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, HostName, ProjectName, Timestamp,
    api::mapper::{Cause, Explanation},
    job::JobId,
    phrase::{counted, listed, span},
    policy::QuotaKind,
    share::Share,
};
pub use estimate::{EFFORT, QUICK_EFFORT, Start, starts};
pub use held_back::explain_held_back;
pub use outlook::outlooks;

use crate::{
    plan::{Plan, WaitReason, order, plan},
    view::{
        Job, QuotaId, View,
        allocations::{Tenure, TimedAllocation, UNKNOWN},
    },
};

/// When the running jobs that report progress expect to end.
pub type ExpectedEnds = HashMap<JobId, Timestamp>;

/// The id under which a request that has not been submitted is put in the view.
pub const HYPOTHETICAL: JobId = JobId::LAST;

/// Builds the explanation for one job.
struct Explainer<'a> {
    view: &'a View,
    plan: &'a Plan<'a>,
    caller: &'a Caller,
    expected_ends: &'a ExpectedEnds,
    effort: usize,
    job: JobId,
    demand: &'a Demand,
    answer: Explanation,
    /// A job in the way has no known end.
    has_unknown_end: bool,
}

/// Explains why `job` waits. `view` must be settled, and have the job in a queue or on a host.
pub fn explain(
    view: &View,
    caller: &Caller,
    job: JobId,
    expected_ends: &ExpectedEnds,
    effort: usize,
) -> Explanation {
    let (subject, waits) = match job {
        HYPOTHETICAL => ("Such a job".into(), "would wait"),
        id => (format!("Job {id}"), "waits"),
    };
    let (plan, own) = (plan(view), &view.jobs[&job]);
    let fits = |hosts: Vec<&HostName>| Explanation {
        estimated_start: Some(view.now),
        ..Explanation::new(
            Cause::Fits,
            vec![format!("{subject} fits on {}, and nothing is in its way.", listed(hosts, "and"))],
        )
    };
    if own.is_placed() {
        return fits(own.allocations().iter().map(|allocation| &allocation.host).collect());
    }
    if let Some(hosts) = plan.hosts_of(job) {
        return fits(hosts);
    }
    let (demand, reason) = (&*own.demand, plan.reason(&view.queues[&own.demand], job));
    let answer = Explanation::new(
        reason.cause(),
        vec![format!("{subject} {waits} for {}.", demand.describe())],
    );
    let mut explainer = Explainer {
        view,
        plan: &plan,
        caller,
        expected_ends,
        effort,
        job,
        demand,
        answer,
        has_unknown_end: false,
    };
    match reason {
        WaitReason::Fits(_) => {
            let hosts = plan.best_hosts(&view.queues[demand]).into_iter();
            return fits(hosts.map(|at| view.layout.hosts[at].name()).collect());
        }
        WaitReason::NeverFits(reason) => {
            explainer.say(format!("It cannot start: {}.", reason.describe(&view.fleet, demand)));
            return explainer.answer;
        }
        WaitReason::AtCap => explainer.explain_cap(&subject),
        WaitReason::OverQuota(kind) => explainer.explain_quota(kind, own),
        WaitReason::QuotaKept(claimant) => {
            let whom = explainer.name_as_in_the_way(claimant);
            explainer.say(format!(
                "What is left of its quota is kept for {whom}, which is ahead of it."
            ));
        }
        WaitReason::Preempting(_) => explainer.explain_preemption(),
        WaitReason::Reserved(at)
        | WaitReason::Booked(at)
        | WaitReason::Maintenance(at)
        | WaitReason::OutsideUse(at) => explainer.explain_hosts(Some(at)),
        WaitReason::HostsDown | WaitReason::Busy => explainer.explain_hosts(None),
    }
    if explainer.answer.cause == Cause::Busy {
        explainer.explain_cards_out_of_use();
    }
    explainer.explain_outlook();
    let mut answer = explainer.answer;
    answer.blocked_by.sort();
    answer.blocked_by.dedup();
    answer
}

impl Explainer<'_> {
    fn say(&mut self, sentence: String) {
        self.answer.reasons.push(sentence);
    }

    fn span_until(&self, time: Timestamp) -> Option<String> {
        time.duration_since(self.view.now).try_into().ok().filter(|_| time != UNKNOWN).map(span)
    }

    /// Records `job` as blocking, and returns "job 7". A job that the caller may not see is not named.
    fn name_as_in_the_way(&mut self, job: JobId) -> String {
        if !self.caller.sees(&self.view.jobs[&job].project) {
            return "another project's job".into();
        }
        self.answer.blocked_by.push(job);
        format!("job {job}")
    }

    /// Does the same for several jobs, as in "Jobs 7 and 8". Also returns whether the phrase is singular.
    fn name_all_as_in_the_way<'j>(
        &mut self,
        jobs: impl Iterator<Item = (JobId, &'j ProjectName)>,
    ) -> (String, bool) {
        let (visible, hidden): (Vec<_>, Vec<_>) =
            jobs.partition(|(_, project)| self.caller.sees(project));
        self.answer.blocked_by.extend(visible.iter().map(|(id, _)| id));
        let ids = listed(visible.iter().map(|(id, _)| id), "and");
        let own = format!("{} {ids}", if visible.len() == 1 { "Job" } else { "Jobs" });
        match (visible.len(), hidden.len()) {
            (0, _) => ("Other projects".into(), false),
            (count, 0) => (own, count == 1),
            _ => (format!("{own}, and other projects,"), false),
        }
    }

    fn explain_cap(&mut self, subject: &str) {
        let is_own = |allocation: &&Arc<TimedAllocation>| {
            let job = self
                .view
                .jobs
                .get(&allocation.attempt.job)
                .filter(|_| allocation.tenure != Tenure::Lost);
            job.is_some_and(|job| job.demand.cap == self.demand.cap)
        };
        let mut running: Vec<_> =
            self.plan.state.allocations().filter(is_own).map(|it| it.attempt.job).collect();
        running.sort();
        running.dedup();
        let most = counted(self.demand.cap.map_or(0, |(_, most)| most), "job");
        self.answer.reasons = vec![format!(
            "{subject} waits for its turn: its array runs at most {most} at once, which for now is {}.",
            listed(&running, "and"),
        )];
        self.answer.blocked_by = running;
    }

    fn explain_quota(&mut self, kind: QuotaKind, job: &Job) {
        let policy = self.view.fleet.policy(&job.project);
        let exceeded = self.demand.exceeded_quota(&policy);
        let (kind, limit) = exceeded.unwrap_or((kind, policy.limit(kind).unwrap_or_default()));
        let (holder, who) = match kind {
            QuotaKind::UserCards => ("Each user of project", "its user "),
            _ => ("Project", ""),
        };
        let has = format!("{holder} {} has a quota of {}", job.project, kind.amount(limit));
        if exceeded.is_some() {
            self.say(format!(
                "{has}, so it cannot start. An admin can raise that with `accelbus project update`."
            ));
            return;
        }
        let (id, view) = (QuotaId::of(kind, job.owner), self.view);
        let allocations = self.plan.state.allocations();
        let allocations: Vec<_> =
            allocations.filter(|it| id.taken_by(it, view) > Share::NONE).collect();
        let in_use: Share = allocations.iter().map(|it| id.taken_by(it, view)).sum();
        self.say(format!("{has}, and {who}has {in_use} in use."));
        self.explain_holders(&allocations, "that quota");
    }

    fn explain_preemption(&mut self) {
        let (view, state, hosts) = (self.view, &self.plan.state, self.plan.promised_to(self.job));
        let (mut leaving, mut vacated, mut free) = (Vec::new(), Vec::new(), Vec::new());
        for &at in hosts {
            let staying = &state.host(at).holders;
            let allocations = view.layout.hosts[at].holders.iter().map(|holder| &holder.allocation);
            let gone = allocations.filter(|allocation| {
                staying.iter().all(|other| other.allocation.attempt != allocation.attempt)
            });
            let before = leaving.len();
            leaving.extend(gone.map(|it| (it.attempt.job, &*it.project)));
            if leaving.len() > before { vacated.push(at) } else { free.push(at) }
        }
        let mut seen = HashSet::new();
        leaving.retain(|(job, _)| seen.insert(*job));
        let (who, is_one) = self.name_all_as_in_the_way(leaving.into_iter());
        let (verb, their) = if is_one { ("is giving", "its") } else { ("are giving", "their") };
        let verb = if self.job == HYPOTHETICAL { "would give" } else { verb };
        self.say(format!("{who} {verb} way on {}, within {their} grace.", self.names(&vacated)));
        if !free.is_empty() {
            self.say(format!("{} free, and kept for it.", self.are(&free)));
        }
    }

    /// A job that waits for busy cards may also be waiting because others are broken.
    fn explain_cards_out_of_use(&mut self) {
        let (fleet, demand) = (&self.view.fleet, self.demand);
        let count = fleet.out_of_use_for(demand, &fleet.allowed_hosts(demand)).len();
        if count > 0 {
            let (cards, verb) = (counted(count, "card"), if count == 1 { "is" } else { "are" });
            self.say(format!(
                "{cards} that it could use {verb} out of use; `accelbus gpus` says why."
            ));
        }
    }

    fn explain_outlook(&mut self) {
        let (view, job) = (self.view, self.job);
        self.answer.queue_position = order::position(view, job);
        let place = match self.answer.queue_position {
            Some(1) | None => "It is first in the queue".into(),
            Some(place) => format!("It is number {place} in the queue"),
        };
        let found = starts(view.clone(), [job].into(), self.expected_ends, self.effort).pop();
        let start = match found.map_or(Start::Unknown, |(_, start)| start) {
            Start::At(start) => {
                self.answer.estimated_start = Some(start);
                let span =
                    self.span_until(start).filter(|_| start.duration_since(view.now).as_secs() > 0);
                span.map_or("any moment now".into(), |span| format!("in about {span}"))
            }
            Start::Unknown if self.has_unknown_end => {
                "unknown, since a job in its way has no time limit and reports no progress".into()
            }
            Start::Unknown => "unknown".into(),
            Start::After(_) => "unknown, since it is too far back to tell".into(),
        };
        self.say(format!("{place}. Estimated start: {start}."));
        if self.answer.cause != Cause::Preempting {
            self.answer.alternatives = alternatives::alternatives(view.clone(), job);
        }
        if !self.answer.alternatives.is_empty() {
            self.say(format!(
                "It would start now with {}.",
                listed(&self.answer.alternatives, "or with")
            ));
        }
    }
}
