//! `accelbus login` and `accelbus logout`

use std::path::{Path, PathBuf};

use accelbus_bus::credentials::{Credentials, Role};
use accelbus_deployment::{home::Home, logins, note};
use accelbus_protocol::{
    api::inventory::{RenewCredential, Renewal},
    phrase::listed,
};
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
    let target_of_file = target.with_creds(file.clone().or(target.creds.clone()));
    let access = target_of_file.user_access()?;
    let (broker, home) = (Target::connect_with(&access).await?, Home::find()?);
    let mut credentials = access.credentials;
    let saved = logins::of_project(&home, &broker.caller.project);
    // An admin may have put the expiry off.
    if let Some(outdated) = credentials.take_if(|it| is_outdated(it) || it.expires_at().is_some()) {
        let path = target_of_file.creds.or(saved.clone()).unwrap_or_else(|| home.login());
        credentials = Some(renew(outdated, &path, &broker).await);
    }
    let switches = target.project.is_some() && target.creds.is_none() && saved.is_some();
    if let Some(credentials) = credentials.clone().filter(|_| given.is_some() || switches) {
        logins::save(&home, &credentials.with_server(broker.server()))?;
        if target.creds.is_some() {
            note!("warning: --creds and NATS_CREDS go before a login");
        }
    }
    introduce(&broker, credentials.as_ref(), &home)
}

/// Says who the user is, and which other projects they can pick.
pub fn introduce(
    broker: &Broker,
    credentials: Option<&Credentials>,
    home: &Home,
) -> anyhow::Result<()> {
    let (caller, server) = (&broker.caller, broker.server());
    let expiry = credentials.and_then(Credentials::expires_at);
    let expiry =
        expiry.map_or(String::new(), |time| format!(", until {}", print::local_time(time)));
    print::line(&format!(
        "you are {} of project {} at {server}{expiry}",
        caller.user, caller.project
    ))?;
    let others = logins::other_projects(home);
    if let [other, ..] = &others[..] {
        note!(
            "You are also in {}. Add `--project {other}` to a command, or make that the usual one with `accelbus login --project {other}`.",
            listed(&others, "and")
        );
    }
    Ok(())
}

/// Whether a user's credential lacks rights that this release gives.
pub fn is_outdated(credentials: &Credentials) -> bool {
    credentials.role().is_some_and(|role| !credentials.has_the_rights_of(&role))
}

/// Replaces the credential in the file at `path` with one that has this release's rights and the user's expiry, since NATS clients
/// read that file. It gives the credential that is now the best, and a failure is only a warning.
async fn renew(outdated: Credentials, path: &Path, broker: &Broker) -> Credentials {
    let request = Renewal { public_key: outdated.public_key() };
    let renewed = broker.call::<RenewCredential>(&request).await.map_err(|error| error.message);
    let renewed = renewed.and_then(|it| {
        outdated.with_jwt(&it.jwt).ok_or("its key is not the user's present one".into())
    });
    let Ok(renewed) =
        renewed.inspect_err(|cause| note!("warning: this credential cannot be renewed: {cause}"))
    else {
        return outdated;
    };
    match renewed.write(path) {
        Ok(()) if is_outdated(&outdated) => {
            note!("{} is renewed, and can now use subscriptions", path.display())
        }
        Ok(()) => {}
        Err(error) => {
            note!("warning: cannot write the renewed credential to {}: {error}", path.display())
        }
    }
    renewed
}

pub fn logout() -> anyhow::Result<()> {
    note!("{}", if logins::forget(&Home::find()?)? { "logged out" } else { "no login was saved" });
    Ok(())
}
