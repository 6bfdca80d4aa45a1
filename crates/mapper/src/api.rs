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
    explain::{Question, explain},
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
        let (demand, rank) = match (request.id, request.resources) {
            (Some(id), None) => {
                // The view may not have heard of a job that was just submitted, and forgets finished ones.
                let job = self.bus.call::<Inspect>(&(), &ById { id }).await?;
                if !caller.sees(&job.project) {
                    return Err(id.not_found());
                }
                if job.state != State::Queued {
                    return Ok(Explanation {
                        cause: Cause::NotQueued,
                        reasons: vec![standing(&job)],
                        blocked_by: vec![],
                    });
                }
                (Demand::new(&job.resources, job.stays_on.as_ref()), (Reverse(job.priority), id))
            }
            (None, Some(resources)) => {
                (Demand::new(&resources.for_job()?, None), (Reverse(DEFAULT_PRIORITY), JobId::LAST))
            }
            _ => return Err(Error::invalid("give either `id` or `resources`")),
        };
        let view = self.view.lock().await;
        if !view.is_whole() {
            return Err(Error::unavailable(
                "the mapper has not yet heard from both the inventory and the tracker",
            ));
        }
        if request.id.is_none() {
            view.fleet.check_models(&demand)?;
        }
        let now = accelbus_bus::now();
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
