//! `accelbus join`

use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use accelbus_bus::{
    Access,
    credentials::{Credentials, Token},
    join,
};
use accelbus_deployment::{
    files::{kept, read_at_most},
    home::Home,
    logins,
    machine::Machine,
};
use accelbus_protocol::HostName;
use anyhow::Context;

use super::inventory::login::introduce;
use crate::{broker::Target, exit::usage};

const LONGEST_TOKEN: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// From `accelbus invite` [default: read from standard input]
    #[arg(env = "ACCELBUS_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// This machine's name as a host, if the invitation has none [default: its own, up to the first dot]
    #[arg(long, env = "ACCELBUS_NAME", value_name = "HOST")]
    name: Option<HostName>,
    /// Enrol this host, but start no agent
    #[arg(long)]
    no_start: bool,
}

fn read_token(typed: Option<String>) -> anyhow::Result<Token> {
    let text = match typed.filter(|typed| typed != "-") {
        Some(typed) => typed,
        None if io::stdin().is_terminal() => {
            eprint!("Token: ");
            io::stdin().lines().next().transpose()?.unwrap_or_default()
        }
        None => {
            let read =
                read_at_most(Path::new("-"), LONGEST_TOKEN).context("cannot read the token")?;
            encoding_rs::UTF_8.decode(&read).0.into()
        }
    };
    Ok(text.parse()?)
}

/// The file with the key that this machine has made for `token`. It is kept, so that this machine alone can repeat the join.
fn seed_file(home: &Home, token: &Token) -> anyhow::Result<PathBuf> {
    let folder = home.folder("joining")?;
    let file = folder.join(format!("{}-{}", Machine::own_name(), token.name()));
    // No token works for longer than a week.
    let is_spent = |old: &fs::DirEntry| {
        let age =
            old.metadata().and_then(|about| about.modified()).ok().and_then(|at| at.elapsed().ok());
        age.is_some_and(|age| age.as_secs() > 8 * 24 * 3600)
    };
    for old in fs::read_dir(&folder)?.flatten().filter(is_spent) {
        fs::remove_file(old.path())?;
    }
    Ok(file)
}

async fn spend(
    token: &Token,
    host: Option<HostName>,
    home: &Home,
    target: &Target,
) -> anyhow::Result<Credentials> {
    let seed = kept(&seed_file(home, token)?, || Ok(join::new_seed()?))?;
    let server = target.server.as_deref().unwrap_or(&token.server);
    Ok(join::join(token, server, &seed, host).await?)
}

pub async fn run(Args { token, name, no_start }: Args, target: &Target) -> anyhow::Result<()> {
    let (token, home) = (read_token(token)?, Home::find()?);
    if token.is_for_a_host {
        return as_host(&token, name, no_start, &home, target).await;
    }
    if no_start {
        return Err(usage("this token is a user's, and --no-start is for a host").into());
    }
    let credentials = spend(&token, None, &home, target).await?;
    logins::save(&home, &credentials)?;
    let server = credentials.server().unwrap_or(&token.server).into();
    let broker =
        Target::connect_with(&Access { server, credentials: Some(credentials.clone()) }).await?;
    introduce(&broker, Some(&credentials), &home)
}

#[cfg(not(agent))]
async fn as_host(
    _: &Token,
    _: Option<HostName>,
    _: bool,
    _: &Home,
    _: &Target,
) -> anyhow::Result<()> {
    anyhow::bail!("this token is a host's, and hosts need the build for Linux")
}

#[cfg(agent)]
async fn as_host(
    token: &Token,
    name: Option<HostName>,
    no_start: bool,
    home: &Home,
    target: &Target,
) -> anyhow::Result<()> {
    use accelbus_bus::credentials::Role;
    use accelbus_deployment::{agent_flags::is_root, agent_settings, home::machine, host_service};

    let name = name.map_or_else(machine, Ok).ok();
    let credentials = spend(token, name, home, target).await?;
    let Some(Role::Agent(host)) = credentials.role() else {
        anyhow::bail!("the broker gave no host's credential");
    };
    agent_settings::save_credential(home, &host, &credentials)?;
    let news = match is_root() && !no_start {
        true => host_service::start(home, &host).await.with_context(|| {
            format!(
                "{host} has joined, but its agent does not run; run this again, or `accelbus agent`"
            )
        })?,
        false if is_root() => "`accelbus agent` starts its agent".into(),
        false => format!(
            "`accelbus agent` starts its agent, which can run only one user's jobs. To serve everyone, join as root with a token of `accelbus invite host {host}`"
        ),
    };
    crate::print::line(&format!("this machine has joined as the host {host}; {news}"))
}
