//! `accelbus nats-setup`: the keys and credentials of a deployment on a NATS server that others run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use accelbus_bus::{
    Access,
    credentials::{Credentials, Role},
};
use accelbus_deployment::{
    files::write_credentials, home::Home, note, note_if_admin_is_revoked, services,
};
use accelbus_inventory::{Admission, Authority};
use accelbus_protocol::Caller;
use anyhow::Context;

use super::inventory::credential;
use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// The server's address, as every machine reaches it; join a cluster's with commas
    #[arg(value_name = "URL", value_parser = credential::address)]
    address: String,
    /// The CA of the server's certificate, in PEM, unless every machine trusts it already
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// For a server in operator mode: the seed of its operator, or of one of its signing keys
    #[arg(long, value_name = "FILE", requires = "system_key")]
    operator_key: Option<PathBuf>,
    /// With it, the seed of the server's system account
    #[arg(long, value_name = "FILE", requires = "operator_key")]
    system_key: Option<PathBuf>,
    /// Otherwise, the folder on the server's machine where it is to keep accounts
    #[arg(long, value_name = "DIR", default_value = "/var/lib/nats/accounts", conflicts_with = "operator_key", value_parser = folder)]
    accounts: String,
}

fn folder(typed: &str) -> Result<String, &'static str> {
    let is_plain = !typed.is_empty() && !typed.contains(['"', '\\', '\n']);
    is_plain.then(|| typed.into()).ok_or("NATS cannot name this folder; give a plainer path")
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Args { address, ca, operator_key, system_key, accounts } = args;
    let read = |file: &Path| {
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
    };
    let ca = ca.map(|file| {
        Credentials::ca_in(&read(&file)?).with_context(|| format!("{} is no CA", file.display()))
    });
    let ca = ca.transpose()?;
    let placed =
        |credentials: Credentials| credentials.with_ca(ca.as_deref()).with_server(&address);

    let home = Home::find()?;
    let mut authority = Authority::open_or_create(&services::keys(&home)?)?;
    if let Some((operator, system)) = operator_key.zip(system_key) {
        let access = |system| Access { server: address.clone(), credentials: Some(placed(system)) };
        authority.move_under(read(&operator)?.trim(), read(&system)?.trim(), access).await?;
        note!("The server now has an account named accelbus.");
    } else {
        print::lines(authority.server_configuration(&accounts, Admission::Open)?.lines())?;
        note!("Include those lines in the server's configuration, and restart it.");
    }

    note_if_admin_is_revoked(&authority);
    let issue = |role: &Role| anyhow::Ok(placed(authority.issue(role)?));
    write_credentials(&home.admin_credentials(), &issue(&Role::User(Caller::admin()))?)?;
    services::write_all_credentials(&home, issue)?;
    note!("Here, `accelbus serve` and every other command now use {address}.");
    Ok(())
}
