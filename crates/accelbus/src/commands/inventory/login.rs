//! `accelbus login` and `accelbus logout`

use std::{fs, io, path::PathBuf};

use accelbus_bus::credentials::Role;
use accelbus_deployment::{files::write_credentials, home::Home, note};
use anyhow::bail;

use super::credential;
use crate::{broker::Target, print};

#[derive(clap::Args)]
pub struct Args {
    /// From `accelbus user add`. Without it, this says who you are.
    file: Option<PathBuf>,
}

pub async fn login(Args { file }: Args, target: &Target) -> anyhow::Result<()> {
    let given = file.as_deref().map(credential::read).transpose()?;
    if let Some((_, Role::Agent(host))) = &given {
        bail!("this file is for host {host}; on that machine, give it to `accelbus agent join`");
    }
    let creds = file.or(target.creds.clone());
    let broker = Target { server: target.server.clone(), creds }.connect().await?;
    if let Some((credentials, _)) = given {
        let home = Home::find()?;
        home.folder("")?;
        write_credentials(&home.login(), &credentials.with_server(broker.server()))?;
        if target.creds.is_some() {
            note!("warning: --creds and NATS_CREDS go before a login");
        }
    }
    let (caller, server) = (&broker.caller, broker.server());
    print::line(&format!("you are {} of project {} at {server}", caller.user, caller.project))
}

pub fn logout() -> anyhow::Result<()> {
    match fs::remove_file(Home::find()?.login()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => note!("no login was saved"),
        removed => removed.map(|()| note!("logged out"))?,
    }
    Ok(())
}
