//! Lets a host start the next jobs of a fast array by itself, so that no card waits for a commit between two jobs.
//!
//! A *permit* names a queued job and the attempt that it follows on the same cards. Several form a chain. The job
//! stays queued for clients, and takes nothing of its host, until the attempt before it has succeeded.
//!
//! The host may use a permit at any moment. So until the host has returned it, the job is neither placed elsewhere nor
//! completed. Code that cannot wait, such as a cancel, *takes the permit up*: it converts it into an attempt on that host.
//! Whatever voids the prefetched jobs also revokes the permits, so fair share, priorities and quotas still hold.

use std::time::Duration;

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName,
    api::{
        agent::{Action, Exit, PERMIT_LIFETIME, Report},
        tracker::Assignment,
    },
    job::{AttemptId, JobId},
};
use nonempty::NonEmpty;
use uuid::Uuid;

use super::{Target, Tracker};
use crate::job::{Attempt, JobRecord, Permit, Phase, Placement, PlacementState};

/// Pairs of a run time, and the permits that a place gets after a job that was shorter. A host's crash loses every job
/// that has a permit there, so a chain is only long enough to bridge two commits.
const CHAIN_LENGTHS: [(Duration, usize); 2] =
    [(Duration::from_millis(50), 3), (Duration::from_millis(500), 1)];
/// The most permits at once, so that some prefetched jobs remain for other free places.
const MOST_PERMITS: usize = 32;

/// What is known of a permit only while the tracker runs.
#[derive(Default)]
pub struct PermitStatus {
    age: Duration,
    is_revoked: bool,
}

impl PermitStatus {
    /// Of a permit from before the tracker's start. The next tick revokes it.
    pub fn of_unknown_age() -> Self {
        Self { age: PERMIT_LIFETIME, is_revoked: true }
    }
}

/// A job that has just been found to fit a place, and may get a permit for it.
pub struct Candidate {
    id: JobId,
    placement: Placement,
}

/// An array whose next jobs may get permits.
#[derive(Clone, Copy)]
pub struct FastArray {
    id: JobId,
    chain_length: usize,
}

impl FastArray {
    /// The array of a job whose attempt has just ended, if that was a quick success.
    pub fn of(job: &JobRecord, exit: &Exit) -> Option<Self> {
        let id = job.array.filter(|_| exit.is_success())?.id;
        let ran_for = exit.at.duration_since(job.placement()?.started_at()?).unsigned_abs();
        let (_, chain_length) = CHAIN_LENGTHS.into_iter().find(|(most, _)| ran_for < *most)?;
        Some(Self { id, chain_length })
    }
}

/// A lease needs the tracker's word before the start, and a queue timeout would end the job while it has a permit.
fn may_have_a_permit(job: &JobRecord) -> bool {
    !job.spec.restart.rerun_when_lost
        && job.spec.scheduling.queue_timeout.is_none()
        && !job.spec.attachments.omitted_from_backup
}

impl Tracker {
    fn permits(&self) -> impl Iterator<Item = (JobId, &Permit)> {
        self.permits.keys().filter_map(|id| Some((*id, self.permit_of(*id)?)))
    }

    pub(super) fn permit_of(&self, id: JobId) -> Option<&Permit> {
        self.jobs.get(&id)?.permit.as_deref()
    }

    /// The jobs whose permits follow `attempt` on these cards, one after another.
    pub(super) fn chain_after(
        &self,
        attempt: AttemptId,
        host: &HostName,
        cards: &[Uuid],
    ) -> Vec<JobId> {
        let is_there =
            |it: &Placement| it.host == *host && it.accelerators().map(|card| &card.uuid).eq(cards);
        let (mut chain, mut last) = (Vec::new(), attempt);
        while let Some((id, _)) = self.permits().find(|(id, permit)| {
            permit.follows == last && is_there(&permit.placement) && !chain.contains(id)
        }) {
            chain.push(id);
            last = self.jobs[&id].attempt_id();
        }
        chain
    }

    /// Finds the jobs of `array` that can extend `chain`. The chain's first job is about to take this free place.
    pub(super) fn candidates(
        &self,
        array: FastArray,
        chain: &[JobId],
        (host, cards): (&HostName, &[Uuid]),
        demand: &Demand,
    ) -> Vec<Candidate> {
        let has_revoked = chain.iter().any(|id| self.permits[id].is_revoked);
        if has_revoked || !self.stays_open_to(demand, host, cards) {
            return Vec::new();
        }
        // The job that is about to be placed makes room for one more.
        let room = (array.chain_length + 1)
            .saturating_sub(chain.len())
            .min(MOST_PERMITS.saturating_sub(self.permits.len()));
        let candidate = |attempt: AttemptId| {
            let job = self.job_or_template(attempt.job)?;
            let is_alike = job.array.is_some_and(|it| it.id == array.id) && job.demand() == *demand;
            if !is_alike || !may_have_a_permit(job) {
                return None;
            }
            let assignment = Assignment::on_one_host(attempt, host.clone(), cards.into());
            let placement = self.check_assignment(&assignment).ok()?.head;
            (!placement.is_rented).then_some(Candidate { id: attempt.job, placement })
        };
        self.next_prefetched().map_while(candidate).take(room).collect()
    }

    /// Whether no booking or maintenance would keep such a job off the place by the time that a permit expires.
    fn stays_open_to(&self, demand: &Demand, host: &HostName, cards: &[Uuid]) -> bool {
        let later = self.now.checked_add(PERMIT_LIFETIME).unwrap_or(self.now);
        self.fleet.host(host).is_some_and(|host| demand.runs_into(host, later).is_none())
            && cards.iter().all(|card| self.fleet.lets(*card, demand, later))
    }

    /// Grants the candidates permits in a row, the first after the job `last`.
    pub(super) fn grant_permits(&mut self, mut last: JobId, candidates: Vec<Candidate>) {
        for Candidate { id, placement } in candidates {
            let follows = self.jobs[&last].attempt_id();
            // A permit from an earlier chain may still follow this attempt, and only one may.
            let is_followed = self.permits().any(|(_, permit)| permit.follows == follows);
            // A job that waits for the last one may have the better claim to its cards.
            if is_followed || self.dependencies.is_awaited(Target::Job(last)) {
                return;
            }
            let Some(mut job) = self.take(id) else { return };
            let mut dispatch = self.start_order(&job, &placement);
            if let Action::Start(start) = &mut dispatch.order.action {
                start.follows = Some(follows);
            }
            let (token, after_report) = (dispatch.order.token, dispatch.order.after_report);
            job.permit = Some(Permit { follows, placement, token, after_report }.into());
            self.changes.orders.push(dispatch);
            self.changes.jobs.insert(id, (*job).clone());
            self.permits.insert(id, PermitStatus::default());
            self.index(job);
            last = id;
        }
    }

    /// Places the first job of a chain, now that the attempt before it has succeeded and left its cards.
    pub(super) fn use_permit(&mut self, id: JobId) {
        // If the permit is revoked, the host is only asked about the job. Otherwise it gets an ordinary start if it lacks the job.
        let is_revoked = self.permits[&id].is_revoked;
        self.place_by_permit(
            id,
            if is_revoked { PlacementState::Permitted } else { PlacementState::Ordered },
        );
    }

    /// Makes the job an attempt on the host that has a permit for it, if any has.
    pub(super) fn take_up_permit(&mut self, id: JobId) {
        self.place_by_permit(id, PlacementState::Permitted);
    }

    /// Takes up the permits of a host that can no longer be trusted to return them.
    pub(super) fn take_up_permits(&mut self, host: &HostName) {
        let chosen = self.permits().filter(|(_, permit)| permit.placement.host == *host);
        for id in Vec::from_iter(chosen.map(|(id, _)| id)) {
            self.take_up_permit(id);
        }
    }

    fn place_by_permit(&mut self, id: JobId, state: PlacementState) {
        let Some(status) = self.permits.remove(&id) else { return };
        self.update(id, "assigned", |job| {
            if let Some(permit) = job.permit.take() {
                let mut attempt =
                    Attempt::new(NonEmpty::new(Placement { state, ..permit.placement }));
                // An update may have revoked the permit, so the current time limit is sent.
                attempt.has_new_time_limit = status.is_revoked;
                job.phase = Phase::Placed(attempt.into());
            }
        });
    }

    /// Whether this host has a permit for the attempt, as far as the tracker knows.
    pub(super) fn is_permitted_on(&self, host: &HostName, id: AttemptId) -> bool {
        self.permit_of(id.job).is_some_and(|permit| permit.placement.host == *host)
            && self.jobs[&id.job].attempt_id() == id
    }

    pub(super) fn on_returned_permits(&mut self, host: &HostName, report: &Report) {
        // Some returned permits have already become attempts. A list from the host starts or requeues each.
        if report.returned.iter().any(|id| self.is_open_on(host, *id)) {
            self.order(host, Action::List);
        }
        for id in &report.returned {
            // A repeat of a report may be about an earlier permit for the same attempt.
            let predates_report =
                |it: &Permit| it.token != report.token || it.after_report < report.number;
            if self.is_permitted_on(host, *id)
                && self.permit_of(id.job).is_some_and(predates_report)
            {
                self.permits.remove(&id.job);
                self.amend(id.job, |job| job.permit = None);
            }
        }
    }

    /// Revokes the permits of the chosen jobs, unless they are revoked already.
    pub(super) fn revoke_permits(&mut self, is_chosen: impl Fn(JobId) -> bool) {
        let mut revoked = Vec::new();
        for (id, status) in &mut self.permits {
            if !status.is_revoked && is_chosen(*id) {
                status.is_revoked = true;
                revoked.push(*id);
            }
        }
        for id in revoked {
            self.order_revocation(id);
        }
    }

    /// Asks for each expired permit back, at every tick, since an order may be lost.
    pub(super) fn age_permits(&mut self, listened: Duration) {
        let mut expired = Vec::new();
        for (id, status) in &mut self.permits {
            status.age += listened;
            if status.age >= PERMIT_LIFETIME {
                status.is_revoked = true;
                expired.push(*id);
            }
        }
        for id in expired {
            self.order_revocation(id);
        }
    }

    fn order_revocation(&mut self, id: JobId) {
        if let Some(host) = self.permit_of(id).map(|permit| permit.placement.host.clone()) {
            self.order(&host, Action::Revoke(self.jobs[&id].attempt_id()));
        }
    }
}
