//! Authorises and records sessions. The tracker keeps nothing else about one, so its restart ends none.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Empty, Error, ErrorCode, HostName,
    api::{
        agent::{Enter, EnterRequest, Purpose, SessionStart},
        tracker::{ById, OpenSessionRequest, OpenedSession, Session, SessionKind},
    },
    job::State,
    limits,
    stream::StreamId,
};
use tokio::time::Instant;

use super::Api;
use crate::{
    job::JobRecord,
    state::{Input, ownership},
};

const HOST_TIMEOUT: Duration = Duration::from_secs(4);
/// How soon a host is asked again whose attempt is starting or ending.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

impl Api {
    pub(super) async fn open_session(
        self: Arc<Self>,
        caller: Caller,
        request: OpenSessionRequest,
    ) -> Result<OpenedSession, Error> {
        let deadline = Instant::now() + limits::timeout(request.timeout_ms)?;
        let purpose = purpose_of(&request)?;
        let mut watch = self.waiters.watch(vec![request.id]);
        loop {
            let mut wake_at = deadline;
            // A job can be large, so a waiter does not keep one.
            {
                let turn = watch.turn(&caller, deadline).await?;
                let job = self.record(&caller, request.id).await?;
                drop(turn);
                check_entry(&caller, &job)?;
                job.check_node(request.node)?;
                if job.state() == State::Running && job.attempt_id().attempt > request.after_attempt
                {
                    if let Some(session) =
                        Box::pin(self.enter(&caller, &job, &request, &purpose)).await?
                    {
                        return Ok(OpenedSession { session: Some(session) });
                    }
                    wake_at = deadline.min(Instant::now() + ASK_AGAIN_AFTER);
                }
            }
            if watch.next(wake_at).await.is_none() && Instant::now() >= deadline {
                return Ok(OpenedSession { session: None });
            }
        }
    }

    pub(super) async fn attach(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<Empty, Error> {
        let job = self.record(&caller, id).await?;
        check_entry(&caller, &job)?;
        self.record_entry(caller, &job, "attach".into()).await.and(Ok(Empty {}))
    }

    /// Has the job's host open its end of the stream. `None` if the attempt is not running there.
    async fn enter(
        &self,
        caller: &Caller,
        job: &JobRecord,
        OpenSessionRequest { node, kind, .. }: &OpenSessionRequest,
        purpose: &Purpose,
    ) -> Result<Option<Session>, Error> {
        let Some(placement) = job.open_placements().find(|it| it.rank == *node) else {
            // The input of `run` waits for the job's next attempt, or for its end.
            let has_ended = format!("node {node} of job {} has ended", job.id);
            return if *kind == SessionKind::Input {
                Ok(None)
            } else {
                Err(Error::new(ErrorCode::Conflict, has_ended))
            };
        };
        let (host, attempt, stream) =
            (placement.host.clone(), job.attempt_id(), StreamId::new_v4());
        let SessionStart::Open { destination } =
            self.ask_keeper(caller, job, &host, stream, purpose).await?
        else {
            return Ok(None);
        };
        // The input that an owner gives a job belongs to its submit, which is on record already.
        if *kind != SessionKind::Input || *caller != *job.owner {
            // Nothing happens on the stream before the caller has its id, and so before this is committed.
            self.record_entry(caller.clone(), job, kind.to_string()).await?;
        }
        Ok(Some(Session { host, attempt: attempt.attempt, stream, destination }))
    }

    /// Passes a request that has been authorised to the job's keeper on `host`.
    pub(super) async fn ask_keeper(
        &self,
        caller: &Caller,
        job: &JobRecord,
        host: &HostName,
        stream: StreamId,
        purpose: &Purpose,
    ) -> Result<SessionStart, Error> {
        let (attempt, caller, purpose) = (job.attempt_id(), caller.clone(), purpose.clone());
        let order = EnterRequest { attempt, caller, stream, purpose };
        self.bus.call_within::<Enter>(host, &order, HOST_TIMEOUT).await.map_err(|error| match error
            .code
        {
            ErrorCode::Unavailable => Error::unavailable(format!(
                "job {} runs on {host}, which is offline or needs an upgrade",
                job.id
            )),
            _ => error,
        })
    }

    async fn record_entry(
        &self,
        caller: Caller,
        job: &JobRecord,
        kind: String,
    ) -> Result<(), Error> {
        self.apply(Input::Entered { caller, id: job.id, project: job.owner.project.clone(), kind })
            .await
    }
}

/// Refuses a field that the session's kind has no use for, or lacks.
fn purpose_of(request: &OpenSessionRequest) -> Result<Purpose, Error> {
    let OpenSessionRequest { kind, command, port, output_offset, .. } = request;
    limits::check_size("command", command, limits::COMMAND_BYTES)?;
    match (kind, port) {
        _ if command.iter().any(|word| word.contains('\0')) => {
            Err(Error::field("command", "holds a NUL character, which no process can be given"))
        }
        (SessionKind::Exec, None) => Ok(Purpose::Exec(command.clone())),
        _ if !command.is_empty() && *kind != SessionKind::Exec => {
            Err(Error::field("command", "is only for the kind `exec`"))
        }
        (SessionKind::Forward, Some(port)) => Ok(Purpose::Forward(port.clone())),
        (SessionKind::Forward, None) => {
            Err(Error::field("port", "is needed for the kind `forward`"))
        }
        (_, Some(_)) => Err(Error::field("port", "is only for the kind `forward`")),
        (SessionKind::Ssh, None) => Ok(Purpose::Ssh {}),
        (SessionKind::Input, None) => Ok(Purpose::Input { output_offset: *output_offset }),
    }
}

/// Refuses a caller who may not enter the job, and a job that is complete.
fn check_entry(caller: &Caller, job: &JobRecord) -> Result<(), Error> {
    ownership::check_may_enter(caller, job.id, &job.owner)?;
    match job.completion() {
        Some(completion) => {
            let message = format!("job {} has ended: {}", job.id, completion.verdict.message);
            Err(Error::new(ErrorCode::Conflict, message))
        }
        None => Ok(()),
    }
}
