//! `accelbus run`

use std::{pin::pin, time::Duration};

use accelbus_deployment::note;
use accelbus_protocol::{
    api::{
        mapper::Cause,
        tracker::{ById, Cancel},
    },
    job::{EndCause, Job, JobId, Outcome, StartError},
};
use rustix::process::Signal;

use super::{
    job_flags::{JobFlags, follow_dashes},
    logs,
};
use crate::{
    broker::{Broker, Target},
    exit::{
        CANNOT_EXECUTE, DONE, NOT_FOUND, NOT_THE_JOB, REFUSED, SIGNALLED, Status, TIMED_OUT, usage,
    },
    job::{Program, prepare, submit},
    print::{self, plain},
    signals::Stop,
};

/// A job that is still queued after this long gets a word on why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
const INTERRUPTED: u8 = SIGNALLED + Signal::INT.as_raw() as u8;

#[derive(clap::Args)]
#[command(
    override_usage = "accelbus run [OPTIONS] -- <COMMAND>...\n       accelbus run [OPTIONS] -f <FILE>"
)]
pub struct Args {
    #[command(flatten)]
    job: JobFlags,
    // Words before `--` are taken too, but only to say where they belong.
    #[arg(hide = true, trailing_var_arg = true)]
    words: Vec<String>,
}

pub async fn run(args: Args, target: &Target) -> Status {
    if !args.words.is_empty() && !follow_dashes(&args.words) {
        let whole = format!("accelbus run [OPTIONS] -- {}", print::command(&args.words));
        return Err(usage(format!("write `--` before the command: {whole}")).into());
    }
    let draft = args.job.into_draft(Program::Command(args.words))?;
    if draft.request.array.is_some() {
        return Err(usage(
            "`run` follows one job; for an array, use `accelbus submit` and `accelbus wait last`",
        )
        .into());
    }
    let broker = &target.connect().await?;
    let mut request = prepare(broker, draft).await?;
    request.has_reader = true;
    // Before the submit, so that no Ctrl-C can leave the job behind.
    let mut stop = Stop::listen()?;
    let id = submit(broker, &request).await?.id;
    let status = follow(broker, id, &mut stop).await;
    logs::stop_reading(broker, id).await;
    status
}

/// Copies the job's output until it is complete, and cancels it on Ctrl-C.
async fn follow(broker: &Broker, id: JobId, stop: &mut Stop) -> Status {
    let mut finish = pin!(async {
        let end = async { Ok(broker.wait(id, None).await?.job) };
        anyhow::Ok(tokio::try_join!(end, logs::copy_every_byte(broker, id))?)
    });
    let finished = tokio::select! {
        finished = &mut finish => Some(finished),
        () = stop.requested() => None,
        () = explain_wait(broker, id) => None,
    };
    match finished {
        Some(Ok((job, skipped))) => return Ok(conclude(&job, skipped)),
        Some(Err(error)) => {
            // Nobody reads its output any more, which would end a local command too.
            let _ = broker.cancel(id).await;
            return Err(error);
        }
        None => note!("cancelling job {id}; press Ctrl-C again to leave without waiting"),
    }
    let cancel = async {
        broker.persist::<Cancel>(&ById { id }).await?;
        finish.await
    };
    tokio::select! {
        job = cancel => Ok(match job? {
            (Job { outcome: Some(Outcome::Cancelled), .. }, _) => INTERRUPTED,
            (job, skipped) => conclude(&job, skipped),
        }),
        () = stop.requested() => {
            note!("left job {id}; `accelbus show {id}` tells whether it has stopped");
            Ok(INTERRUPTED)
        }
    }
}

/// Never resolves.
pub async fn explain_wait(broker: &Broker, id: JobId) {
    tokio::time::sleep(EXPLAIN_AFTER).await;
    if let Ok(why) = broker.explain(id).await
        && !matches!(why.cause, Cause::Fits | Cause::NotQueued | Cause::NeverFits | Cause::Backoff)
    {
        note!("{}", plain(&why.reasons.join(" ")));
    }
    std::future::pending().await
}

/// Gives the job's status as a shell would, and says what happened unless the status says it all.
/// `skipped` is how many bytes of its output were left out.
fn conclude(job: &Job, skipped: u64) -> u8 {
    // A job also fails if one of its own files cannot be written, and only its message says so.
    let has_files = job.stdout_file.is_some() || job.stderr_file.is_some();
    if skipped > 0
        || job.end_cause != Some(EndCause::Exit)
        || ((job.attempt > 1 || has_files) && job.exit_code != Some(0))
    {
        note!("job {}: {}", job.id, plain(job.message.as_deref().unwrap_or_default()));
    }
    match (job.start_error, job.signal, job.exit_code, job.outcome) {
        (Some(StartError::ProgramNotFound), ..) => NOT_FOUND,
        (Some(_), ..) => CANNOT_EXECUTE,
        (.., Some(Outcome::Skipped)) => REFUSED,
        (.., Some(Outcome::Lost)) => NOT_THE_JOB,
        (_, Some(signal), ..) => SIGNALLED + signal as u8,
        (_, _, Some(0), Some(Outcome::Succeeded)) if skipped > 0 => {
            note!("error: job {} succeeded, but {skipped} bytes of its output are missing", job.id);
            NOT_THE_JOB
        }
        (_, _, Some(0), Some(Outcome::Succeeded)) => DONE,
        // It was stopped, and left in good order. That is still no success.
        (_, _, Some(0), Some(Outcome::TimedOut)) => TIMED_OUT,
        (_, _, Some(0), _) => REFUSED,
        (_, _, Some(code), _) => code as u8,
        (_, _, None, _) => NOT_THE_JOB,
    }
}
