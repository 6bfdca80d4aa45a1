//! `accelbus login` and `accelbus logout`

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use accelbus_bus::credentials::{Credentials, Role};
use accelbus_deployment::{files::write_credentials, home::Home, note};
use accelbus_protocol::{Empty, api::inventory::RenewCredential};
use anyhow::bail;

use super::credential;
use crate::{
    broker::{Broker, Target},
    print,
};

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
    let target_of_file =
        Target { server: target.server.clone(), creds: file.clone().or(target.creds.clone()) };
    let access = target_of_file.user_access()?;
    let (broker, home) = (Target::connect_with(&access).await?, Home::find()?);
    let mut credentials = access.credentials;
    if let Some(outdated) = credentials.take_if(|it| is_outdated(it)) {
        let path = target_of_file.creds.unwrap_or_else(|| home.login());
        credentials = Some(renew(outdated, &path, &broker).await);
    }
    if let Some(credentials) = credentials.filter(|_| given.is_some()) {
        home.folder("")?;
        write_credentials(&home.login(), &credentials.with_server(broker.server()))?;
        if target.creds.is_some() {
            note!("warning: --creds and NATS_CREDS go before a login");
        }
    }
    let (caller, server) = (&broker.caller, broker.server());
    print::line(&format!("you are {} of project {} at {server}", caller.user, caller.project))
}

/// Whether a user's credential lacks rights that this release gives.
pub fn is_outdated(credentials: &Credentials) -> bool {
    credentials.role().is_some_and(|role| !credentials.has_the_rights_of(&role))
}

/// Replaces the credential in the file at `path` with one that has this release's rights, since NATS clients
/// read that file. It gives the credential that is now the best, and a failure is only a warning.
async fn renew(outdated: Credentials, path: &Path, broker: &Broker) -> Credentials {
    let renewed = broker.call::<RenewCredential>(&Empty {}).await.map_err(|error| error.message);
    let renewed = renewed.and_then(|it| {
        outdated.with_jwt(&it.jwt).ok_or("its key is not the user's present one".into())
    });
    let Ok(renewed) = renewed.inspect_err(|cause| {
        note!("warning: this credential is from an earlier release, and cannot be renewed for subscriptions: {cause}")
    }) else {
        return outdated;
    };
    match renewed.write(path) {
        Ok(()) => note!("{} is renewed, and can now use subscriptions", path.display()),
        Err(error) => {
            note!("warning: cannot write the renewed credential to {}: {error}", path.display())
        }
    }
    renewed
}

pub fn logout() -> anyhow::Result<()> {
    match fs::remove_file(Home::find()?.login()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => note!("no login was saved"),
        removed => removed.map(|()| note!("logged out"))?,
    }
    Ok(())
}
