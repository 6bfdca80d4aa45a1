//! Attaches a command on the job's own host, where it runs in the user's terminal, folder and environment.

use std::{io, os::unix::process::ExitStatusExt, path::Path};

use accelbus_bus::user::{ATTACHED_VARIABLE, Keeper};
use accelbus_deployment::note;
use accelbus_protocol::{
    Empty,
    api::{
        socket::{ATTACH, Attached},
        tracker::{Attach, ById},
    },
    gpu::VISIBILITY_VARIABLES,
    job::{Job, JobId},
};
use anyhow::Context;
use rustix::process::{Pid, Signal};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

use crate::{
    broker::Broker,
    exit::{CANNOT_EXECUTE, Exit, NOT_FOUND, SIGNALLED, Status},
};

/// Connects to the job's keeper. `None` if the job is on another machine, under another account or in a container.
pub async fn connect(job: &Job) -> Option<Keeper> {
    let socket = job.socket.as_deref().filter(|_| job.image.is_none())?;
    Keeper::connect(Path::new(socket)).await.ok()
}

pub async fn run(
    broker: &Broker,
    id: JobId,
    mut keeper: Keeper,
    mut command: Vec<String>,
) -> Status {
    // The keeper checks only the Unix account, which two users have in common under `--run-as self`.
    broker.call::<Attach>(&ById { id }).await?;
    // So that what the command leaves behind can still be told by its descent.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let Attached { env } = keeper.call(ATTACH, &Empty {}).await?;

    let is_shell = command.is_empty();
    if is_shell {
        command.push(std::env::var("SHELL").unwrap_or("/bin/sh".into()));
        note!("this shell has the cards of job {id}; leaving it does not give them back");
    }
    // A terminal sends these to the command too.
    let _heard = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let (mut terminate, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut program = Command::new(&command[0]);
    VISIBILITY_VARIABLES.iter().for_each(|name| _ = program.env_remove(name));
    let mut child = program
        .args(&command[1..])
        .envs(env)
        .env(ATTACHED_VARIABLE, "1")
        .spawn()
        .map_err(|error| {
            let status =
                if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
            Exit(status, format!("cannot run {}: {error}", command[0]))
        })?;

    let pid =
        child.id().and_then(|pid| Pid::from_raw(pid as i32)).context("the command has no id")?;
    let pass_on = |signal| _ = rustix::process::kill_process(pid, signal);
    let tell = || note!("job {id} is stopping, and takes its commands with it");
    let mut has_heard = false;
    let ended = loop {
        tokio::select! {
            notice = keeper.next(), if !has_heard => {
                has_heard = true;
                notice.is_some().then(tell);
                // An interactive shell ignores the keeper's TERM.
                (notice.is_some() && is_shell).then(|| pass_on(Signal::HUP));
            }
            ended = child.wait() => break ended?,
            error = broker.revoked() => {
                pass_on(Signal::HUP);
                return Err(error.into());
            }
            _ = terminate.recv() => pass_on(Signal::TERM),
            _ = hang_up.recv() => pass_on(Signal::HUP),
        }
    };
    // The keeper's signal can come before its notice.
    if !has_heard {
        keeper.hang_up().await.is_some().then(tell);
    }
    Ok(ended.code().unwrap_or_else(|| i32::from(SIGNALLED) + ended.signal().unwrap_or(0)) as u8)
}
