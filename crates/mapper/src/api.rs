//! Serves `mapper.explain` and `mapper.foresee`, and holds what the mapper's handlers share.

use std::sync::Arc;

use accelbus_bus::Bus;
use accelbus_placement::Demand;
use accelbus_prices::Prices;
use accelbus_protocol::{
    Caller, Empty, Error,
    api::{
        mapper::{Cause, Explain, ExplainRequest, Explanation, Foresee, Outlook},
        renter::Enquiry,
        tracker::{ById, Inspect, JobOutline, ListPaces},
    },
    job::{Job, JobId, State},
    limits::NODES_PER_JOB,
    phrase::listed,
};
use accelbus_service::Server;
use tokio::sync::{Mutex, MutexGuard, Semaphore};

use crate::{
    explain::{
        EFFORT, ExpectedEnds, HYPOTHETICAL, QUICK_EFFORT, explain, explain_held_back, outlooks,
    },
    renting::add_rental,
    view::View,
};

#[derive(Clone)]
pub struct Api {
    pub bus: Bus,
    pub view: Arc<Mutex<View>>,
    pub prices: Prices,
    /// Allows one explanation at a time, so that a core is left to the planner.
    turn: Arc<Semaphore>,
}

impl Api {
    pub fn new(bus: Bus, view: Arc<Mutex<View>>, prices: Prices) -> Self {
        Self { bus, view, prices, turn: Arc::new(Semaphore::new(1)) }
    }

    pub async fn mount(&self, server: &mut Server) -> Result<(), Error> {
        server.handle::<Foresee, _, _>(self, Self::foresee).await?;
        server.handle::<Explain, _, _>(self, Self::explain).await
    }

    /// Asks the tracker when running jobs expect to end. If that fails, estimates use time limits alone.
    pub async fn expected_ends(&self) -> ExpectedEnds {
        self.bus.call::<ListPaces>(&(), &Empty {}).await.into_iter().flatten().collect()
    }

    pub async fn whole_view(&self) -> Result<MutexGuard<'_, View>, Error> {
        Some(self.view.lock().await).filter(|view| view.has_snapshots()).ok_or_else(|| {
            Error::unavailable(
                "the mapper has not yet heard from both the inventory and the tracker",
            )
        })
    }

    async fn foresee(
        self,
        (): (),
        jobs: Vec<(JobId, bool)>,
    ) -> Result<Vec<(JobId, Outlook)>, Error> {
        let expected_ends = self.expected_ends().await;
        let _turn = self.turn.acquire().await.map_err(Error::internal)?;
        let mut copy = self.whole_view().await?.clone();
        let answer = tokio::task::spawn_blocking(move || {
            copy.settle(accelbus_bus::now());
            outlooks(copy, &jobs, &expected_ends)
        });
        answer.await.map_err(Error::internal)
    }

    async fn explain(self, caller: Caller, request: ExplainRequest) -> Result<Explanation, Error> {
        let effort = if request.quick { QUICK_EFFORT } else { EFFORT };
        let job = match (request.id, &request.resources) {
            // The view may not have heard of a job that was just submitted, and forgets finished ones.
            (Some(id), None) => {
                let job = self.bus.call::<Inspect>(&(), &ById { id }).await?;
                if !caller.sees(&job.project) {
                    return Err(id.not_found());
                }
                Some(job)
            }
            (None, Some(_)) => None,
            _ => return Err(Error::invalid("give either `id` or `resources`")),
        };
        match request.nodes {
            Some(_) if job.is_some() => {
                return Err(Error::field("nodes", "goes with `resources`, and not with `id`"));
            }
            Some(nodes) if !(1..=NODES_PER_JOB).contains(&nodes) => {
                return Err(Error::field("nodes", format!("must be from 1 to {NODES_PER_JOB}")));
            }
            _ => {}
        }
        if let Some(job) = job.as_ref().filter(|job| job.state != State::Queued) {
            return Ok(Explanation::new(Cause::NotQueued, vec![describe_state(job)]));
        }
        let expected_ends = self.expected_ends().await;
        let turn = self.turn.acquire().await.map_err(Error::internal)?;
        let view = self.whole_view().await?;
        let now = accelbus_bus::now();
        if let Some(explanation) = job.as_ref().and_then(|job| explain_held_back(&view, job, now)) {
            return Ok(explanation);
        }
        let outline = match &job {
            Some(job) => JobOutline::from(job),
            None => {
                let resources = request.resources.unwrap_or_default();
                let resources = resources.with_profile(view.fleet.profiles())?.for_job()?;
                let time_limit_ms = view.fleet.policy(&caller.project).time_limit(None);
                let outline = JobOutline {
                    time_limit_ms,
                    nodes: request.nodes,
                    ..JobOutline::queued(HYPOTHETICAL, &caller, resources)
                };
                view.fleet.check_models(&Demand::of_outline(&outline))?;
                outline
            }
        };
        let mut copy = view.clone();
        drop(view);
        let enquiry = match job {
            Some(job) if job.tie_to_own_hosts().is_some() => None,
            Some(job) => {
                let can_move = job.upload.is_some() || job.image.is_some();
                Some(Enquiry::Job { job: outline.clone().into(), can_move })
            }
            None if outline.nodes > Some(1) => None,
            None => Some(Enquiry::Request {
                project: caller.project.clone(),
                resources: outline.resources.clone().into(),
            }),
        };
        let answer = tokio::task::spawn_blocking(move || {
            if copy
                .jobs
                .get(&outline.id)
                .is_none_or(|job| !job.is_placed() || job.id.attempt < outline.attempt)
            {
                copy.apply_job(&JobOutline { waits_for: None, ..outline.clone() });
            }
            copy.settle(now);
            explain(&copy, &caller, outline.id, &expected_ends, effort)
        });
        let mut answer = answer.await.map_err(Error::internal)?;
        drop(turn);
        if let Some(enquiry) = enquiry {
            add_rental(&mut answer, enquiry, &self.bus, &self.prices).await;
        }
        Ok(answer)
    }
}

/// Describes the state of a job that has left the queue.
fn describe_state(job: &Job) -> String {
    let Job { id, state, .. } = job;
    let host = match job.placements.as_slice() {
        [] => listed(&job.host, "and"),
        nodes => listed(nodes.iter().map(|node| &node.host), "and"),
    };
    let unreachable = job.placements.iter().filter(|node| node.unreachable);
    let silent = match unreachable.map(|node| &node.host).collect::<Vec<_>>().as_slice() {
        [] if job.unreachable => ", which has gone silent".into(),
        [] => String::new(),
        [host] => format!(", of which {host} has gone silent"),
        hosts => format!(", of which {} have gone silent", listed(hosts, "and")),
    };
    match (state, &job.message) {
        (State::Assigned | State::Running, Some(news)) => {
            format!("Job {id} is {state} on {host}{silent}: {news}.")
        }
        (State::Assigned, _) if job.node_count() > 1 => {
            format!(
                "Job {id} is assigned to {host}{silent}, and starts once all of its nodes are ready."
            )
        }
        (State::Assigned, _) => {
            format!("Job {id} is assigned to {host}{silent}, and waits for the agent to start it.")
        }
        (State::Stopping, _) => {
            format!("Job {id} is stopping on {host}{silent}, and waits for its processes to end.")
        }
        (State::Completed, _) => {
            format!("Job {id} is complete: {}.", job.message.as_deref().unwrap_or_default())
        }
        _ => format!("Job {id} is {state} on {host}{silent}."),
    }
}
