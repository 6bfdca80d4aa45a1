//! `accelbus hold`

use std::time::Duration;

use accelbus_deployment::note;
use accelbus_placement::Demand;
use accelbus_protocol::{
    api::{
        mapper::Cause,
        tracker::{Wait, WaitRequest},
    },
    job::{Job, State},
};
use anyhow::bail;

use super::job_flags::JobFlags;
use crate::{
    broker::Target,
    exit::usage,
    job::{Program, prepare, submit},
    print::{Format, plain},
    words::{cards, summary},
};

/// How long it waits for a start before it asks whether one is in sight.
const LOOK_AFTER: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { job, format }: Args, target: &Target) -> anyhow::Result<()> {
    let mut draft = job.into_draft(Program::Command(vec!["sleep".into(), "infinity".into()]))?;
    let request = &mut draft.request;
    if request.array.is_some() {
        return Err(usage("a hold is one job; it takes no --array").into());
    }
    request.hold = true;
    // A hold must not fail because its host lacks the folder that it was submitted from.
    if draft.upload.is_none() && request.image.is_none() && !draft.is_cwd_named {
        (request.cwd, request.keep_cwd) = (None, false);
    }
    request.name.get_or_insert("hold".into());

    let broker = &target.connect().await?;
    let submitted = submit(broker, &mut prepare(broker, draft).await?).await?;
    let id = submitted.id;
    format.one(&submitted, || id.to_string())?;
    let timeout_ms = Some(LOOK_AFTER.as_millis() as u64);
    let start = WaitRequest { id, state: Some(State::Running), timeout_ms };
    loop {
        match broker.call::<Wait>(&start).await?.job {
            job @ Job { outcome: Some(_), .. } => bail!("job {}", summary(&job)),
            ref job @ Job { state: State::Running, host: Some(_), .. } => {
                let host = job.hosts_in_words().unwrap_or_default();
                let held = cards(job).unwrap_or_else(|| Demand::of(job).describe());
                note!(
                    "holding {} on {host}. Use it with `accelbus exec {id}` or `accelbus attach {id}`, and give it back with `accelbus cancel {id}`",
                    plain(&held)
                );
                return Ok(());
            }
            _ => {}
        }
        let why = broker.explain(id).await?;
        if !matches!(why.cause, Cause::Fits | Cause::NotQueued) {
            note!("{} `accelbus attach {id}` waits for it.", plain(&why.reasons.join(" ")));
            return Ok(());
        }
    }
}
