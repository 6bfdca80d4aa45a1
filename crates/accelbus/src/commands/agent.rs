//! `accelbus agent`

use std::path::{Path, PathBuf};

use accelbus_bus::{
    Access, Bus,
    credentials::{Credentials, Role},
};
use anyhow::{Context, bail};

use super::inventory::credential;
use crate::{
    broker::Target,
    exit::{DONE, Status},
    home::Home,
    local::{
        agent::{self, Started, farewell},
        agent_flags::AgentFlags,
        heartbeat::Heartbeat,
    },
    print::note,
    signals::Stop,
};

#[derive(clap::Args)]
pub struct Args {
    /// Join the deployment that FILE is from. From then on, `accelbus agent` is enough.
    #[arg(value_name = "join", value_parser = ["join"], hide_possible_values = true, requires = "file")]
    join: Option<String>,
    /// From `accelbus host add`
    file: Option<PathBuf>,
    #[command(flatten)]
    flags: AgentFlags,
    #[command(flatten)]
    heartbeat: Heartbeat,
}

pub async fn run(Args { file, flags, heartbeat, .. }: Args, target: &Target) -> Status {
    let mut stop = Stop::listen()?;
    flags.check().await?;
    let home = Home::find()?;
    let creds = match file {
        Some(file) => Some(join(&file, &home, target).await?),
        None => target.creds.clone().or_else(|| joined(&home, &flags)),
    };
    let is_alone = creds.is_some() || !home.admin_credentials().exists();
    let access = Target { server: target.server.clone(), creds }.access(Home::admin_credentials)?;
    let Started { mut agent, description } = tokio::select! {
        () = stop.requested() => return Ok(DONE),
        started = agent::start(&flags, &home, &access, is_alone) => started?,
    };
    note!("the agent is ready: {description}");
    let bus = agent.bus().clone();
    let removed = tokio::select! {
        error = heartbeat.keep(|| bus.is_connected().then_some("agent")) => return Err(error),
        () = stop.requested() => None,
        error = agent.broken() => match error {
            accelbus_agent::Error::Removed => Some(error),
            _ => return Err(error.into()),
        },
    };
    let running = agent.stop().await?;
    if let Some(error) = removed {
        return Err(error.into());
    }
    note!("{}", farewell(Some(running), "agent"));
    Ok(DONE)
}

/// Keeps a copy of the file once the server has taken it, and gives the copy's path.
async fn join(file: &Path, home: &Home, target: &Target) -> anyhow::Result<PathBuf> {
    let (credentials, role @ Role::Agent(_)) = credential::read(file)? else {
        bail!(
            "{} is not a host's; make one with `accelbus host add`, or give this one to `accelbus login`",
            file.display()
        );
    };
    let given = Target { server: target.server.clone(), creds: Some(file.into()) };
    let access: Access = given.access(Home::admin_credentials)?;
    Bus::connect(&access, &role).await?;
    home.folder("")?;
    let saved = credentials.with_server(&access.server).write(&home.joined());
    saved.with_context(|| format!("cannot write {}", home.joined().display()))?;
    Ok(home.joined())
}

/// The file with which this machine joined, unless the agent is to be another host.
fn joined(home: &Home, flags: &AgentFlags) -> Option<PathBuf> {
    let role = Credentials::read(&home.joined()).ok()?.role()?;
    flags.name.clone().is_none_or(|name| Role::Agent(name) == role).then(|| home.joined())
}
