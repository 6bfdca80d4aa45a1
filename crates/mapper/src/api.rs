//! Turns messages into calls.

use std::{cmp::Reverse, sync::Arc};

use accelbus_bus::{Bus, Server};
use accelbus_protocol::{
    Caller, Error,
    api::{
        mapper::{Cause, Explain, ExplainRequest, Explanation},
        tracker::{ById, Inspect},
    },
    fit::Demand,
    job::{DEFAULT_PRIORITY, Job, JobId, State},
};
use tokio::sync::Mutex;

use crate::{
    explain::{Question, explain, explain_hold},
    view::View,
};

#[derive(Clone)]
pub struct Api {
    pub bus: Bus,
    pub view: Arc<Mutex<View>>,
}

impl Api {
    pub async fn mount(self, server: &mut Server) -> Result<(), Error> {
        server.handle::<Explain, _, _>(&self, Self::explain).await
    }

    async fn explain(self, caller: Caller, request: ExplainRequest) -> Result<Explanation, Error> {
        let job = match (request.id, &request.resources) {
            // The view may not have heard of a job that was just submitted, and forgets finished ones.
            (Some(id), None) => {
                let job = self.bus.call::<Inspect>(&(), &ById { id }).await?;
                Some(
                    Some(job)
                        .filter(|job| caller.sees(&job.project))
                        .ok_or_else(|| id.not_found())?,
                )
            }
            (None, Some(_)) => None,
            _ => return Err(Error::invalid("give either `id` or `resources`")),
        };
        if let Some(job) = job.as_ref().filter(|job| job.state != State::Queued) {
            let reasons = vec![standing(job)];
            return Ok(Explanation { cause: Cause::NotQueued, reasons, blocked_by: vec![] });
        }
        let view = self.view.lock().await;
        if !view.is_whole() {
            return Err(Error::unavailable(
                "the mapper has not yet heard from both the inventory and the tracker",
            ));
        }
        let now = accelbus_bus::now();
        if let Some(hold) = job.as_ref().and_then(|job| explain_hold(&view, job, now)) {
            return Ok(hold);
        }
        let (demand, rank) = match job {
            Some(job) => (job.demand(), (Reverse(job.priority), job.id)),
            None => {
                let resources = request.resources.unwrap_or_default();
                let resources = resources.with_profile(view.fleet.profiles())?.for_job()?;
                let demand = Demand::new(&resources, None, caller.owner());
                view.fleet.check_models(&demand)?;
                (demand, (Reverse(DEFAULT_PRIORITY), JobId::LAST))
            }
        };
        Ok(explain(
            &view,
            &Question { caller: &caller, demand: &demand, job: request.id, rank, now },
        ))
    }
}

/// Where a job stands that is not in the queue.
fn standing(job: &Job) -> String {
    let Job { id, state, .. } = job;
    let host = job.host.as_ref().map_or("", |host| host.as_str());
    let silent = if job.unreachable { ", which has gone silent" } else { "" };
    match state {
        State::Assigned => {
            format!("Job {id} is assigned to {host}{silent}, and waits for the agent to start it.")
        }
        State::Stopping => {
            format!("Job {id} is stopping on {host}{silent}, and waits for its processes to end.")
        }
        State::Completed => {
            format!("Job {id} is complete: {}.", job.message.as_deref().unwrap_or_default())
        }
        _ => format!("Job {id} is {state} on {host}{silent}."),
    }
}
