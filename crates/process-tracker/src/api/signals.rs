//! Has a running job's keepers send it a signal. The tracker keeps only an entry in the audit trail.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::{
        agent::{Purpose, SessionStart, SignalOrder},
        tracker::SignalRequest,
    },
    job::{Job, State},
    limits,
    stream::StreamId,
};
use futures_util::future::join_all;

use super::Api;
use crate::state::Input;

impl Api {
    pub(super) async fn signal(
        self: Arc<Self>,
        caller: Caller,
        SignalRequest { id, signal, to_command, to_steps, request_id }: SignalRequest,
    ) -> Result<Job, Error> {
        limits::check_request_id(request_id.as_ref())?;
        let job = self.controlled_record(&caller, id).await?;
        let conflict = |why: &str| {
            Error::new(
                ErrorCode::Conflict,
                format!("job {id} cannot be sent a signal, since it {why}"),
            )
        };
        match job.state() {
            State::Running | State::Stopping => {}
            State::Completed => return Err(conflict("is complete")),
            _ => return Err(conflict("has not started")),
        }
        let purpose = Purpose::Signal(SignalOrder { signal, to_command, to_steps, request_id });
        let runs_the_command = |rank| rank == 0 || !job.spec.scheduling.is_head_only();
        let nodes = job.open_placements().filter(|it| runs_the_command(it.rank));
        let asked =
            nodes.map(|it| self.ask_keeper(&caller, &job, &it.host, StreamId::new_v4(), &purpose));
        let answers = join_all(asked).await;
        let is_sent = answers.contains(&Ok(SessionStart::Signalled));
        if is_sent {
            let project = job.owner.project.clone();
            self.apply(Input::Signalled { caller: caller.clone(), id, project, signal }).await?;
        }
        match answers.into_iter().find_map(Result::err) {
            Some(error) => Err(error),
            None if is_sent => self.shown_to(&caller, job.view()).await,
            None => Err(conflict("has no process at the moment")),
        }
    }
}
