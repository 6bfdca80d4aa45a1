//! `accelbus agent`

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_bus::{
    Access, Bus,
    credentials::{Credentials, Role},
};
use accelbus_deployment::{
    agent::{self, Started},
    agent_flags::AgentFlags,
    agent_settings, farewell,
    files::{role_in, write_credentials, write_secret},
    heartbeat::Heartbeat,
    home::Home,
    machine::{CREDENTIAL, Machine},
    monitor::{MonitorFlags, Part},
    note, upgrade,
};
use accelbus_protocol::{
    HostName,
    api::{
        agent::PROTOCOL,
        renter::{Join, Joining},
    },
};
use anyhow::{Context, bail};
use uuid::Uuid;

use super::inventory::credential;
use crate::{broker::Target, signals::Stop};

#[derive(clap::Args)]
pub struct Args {
    /// Join the deployment that FILE is from. From then on, `accelbus agent` is enough.
    #[arg(value_name = "join", value_parser = ["join"], hide_possible_values = true, requires = "file")]
    join: Option<String>,
    /// From `accelbus host add`
    file: Option<PathBuf>,
    /// Print the number of the protocol that this agent speaks with its broker, and exit
    #[arg(long)]
    protocol: bool,
    #[command(flatten)]
    flags: AgentFlags,
    #[command(flatten)]
    heartbeat: Heartbeat,
    #[command(flatten)]
    pub(super) monitor: MonitorFlags,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<()> {
    let Args { file, protocol, flags, heartbeat, monitor, .. } = args;
    if protocol {
        println!("{PROTOCOL}");
        return Ok(());
    }
    let mut stop = Stop::listen()?;
    flags.check().await?;
    let home = Home::find()?;
    let creds = match &file {
        Some(file) => tokio::select! {
            () = stop.requested() => return Ok(()),
            joined = join(file, &home, target) => Some(joined?),
        },
        None => match &target.creds {
            Some(creds) => Some(creds.clone()),
            None => joined(&home, &flags)?,
        },
    };
    let is_alone = creds.is_some() || !home.admin_credentials().exists();
    let access = target.with_creds(creds).access(Home::admin_credentials)?;
    let monitor = monitor.start().await?;
    let Started { mut agent, description } = tokio::select! {
        () = stop.requested() => return Ok(()),
        started = agent::start(&flags, &home, &access, is_alone) => started?,
    };
    monitor.started(vec![Part::agent(agent.bus())]);
    note!("the agent is ready: {description}");
    let bus = agent.bus().clone();
    let upgrade = upgrade::fetch_when_needed(&bus, file.as_deref(), agent.other_protocol());
    let removed = tokio::select! {
        binary = upgrade => {
            agent.stop().await?;
            return Err(upgrade::restart(&binary));
        }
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
    Ok(())
}

/// Keeps a copy of the file once the server has taken it, and gives the copy's path.
async fn join(file: &Path, home: &Home, target: &Target) -> anyhow::Result<PathBuf> {
    let (credentials, role) = credential::read(file)?;
    if let Role::Machine(host) = &role {
        return spend_token(&credentials, host, home, target).await;
    }
    let Role::Agent(host) = &role else {
        bail!(
            "{} is not a host's; make one with `accelbus host add`, or give this one to `accelbus login`",
            file.display()
        );
    };
    let given = target.with_creds(Some(file.into()));
    let access: Access = given.access(Home::admin_credentials)?;
    Bus::connect(&access, &role).await?;
    agent_settings::save_credential(home, host, &credentials.with_server(&access.server))
}

/// A rented machine gets its host's credential from the renter, once.
async fn spend_token(
    token: &Credentials,
    host: &HostName,
    home: &Home,
    target: &Target,
) -> anyhow::Result<PathBuf> {
    let credential = Machine::find(home)?.file_to_write(CREDENTIAL)?;
    if role_in(&credential) == Some(Role::Agent(host.clone())) {
        return Ok(credential);
    }
    // Kept, so that this machine alone can ask again if the answer is lost.
    let file = home.folder("")?.join("claim");
    let saved = fs::read_to_string(&file).ok().and_then(|claim| claim.parse().ok());
    let claim: Uuid = saved.unwrap_or_else(Uuid::new_v4);
    write_secret(&file, &claim.to_string())?;

    let server =
        target.server.as_deref().or(token.server()).context("the token names no server")?;
    let access = Access { server: server.into(), credentials: Some(token.clone()) };
    let joined = loop {
        let bus = Bus::connect_patiently(&access, &Role::Machine(host.clone())).await?;
        match bus.call::<Join>(host, &Joining { claim }).await {
            Err(error) if error.is_transient() => {
                tokio::time::sleep(Duration::from_millis(500)).await
            }
            joined => break joined.context("cannot join")?,
        }
    };
    let credentials = Credentials::from_text(joined.creds).with_server(server).with_ca(token.ca());
    write_credentials(&credential, &credentials)?;
    Ok(credential)
}

/// The file with which this machine joined, unless the agent is to be another host.
fn joined(home: &Home, flags: &AgentFlags) -> anyhow::Result<Option<PathBuf>> {
    let file = Machine::find(home)?.file(CREDENTIAL);
    let is_this_host = |role| flags.name.clone().is_none_or(|name| Role::Agent(name) == role);
    Ok(role_in(&file).is_some_and(is_this_host).then_some(file))
}
