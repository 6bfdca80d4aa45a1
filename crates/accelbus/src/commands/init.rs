//! `accelbus init`: the secrets of a deployment whose parts each run in a container of their own.
//!
//! Each part gets a folder that holds only what that part may know. Keys and passwords are made once.
//! All else follows from them and is written anew each time, so a run that was cut off is repaired by
//! the next, and a server starts with every revocation and with any keys that were restored.

use std::{
    fs::{self, Permissions},
    net::{AddrParseError, IpAddr, Ipv4Addr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use accelbus_bus::credentials::Role;
use accelbus_deployment::{
    files::{self, write_secret},
    home::Home,
    listen::PublicAddress,
    machine::CREDENTIAL,
    nats::{PINGS, jetstream_configuration},
    note, note_if_admin_is_revoked,
    services::{self, Kind},
    tls::{self, Tls},
};
use accelbus_inventory::{Admission, Authority};
use accelbus_protocol::{Caller, HostName};
use accelbus_web::BaseUrl;
use anyhow::{Context, ensure};
use serde_json::json;
use uuid::Uuid;

use super::inventory::credential;
use crate::broker::DEFAULT_PORT;

const ROUTE_PORT: u16 = 6222;
/// For health checks. It asks for no credential, so it stays on loopback.
const MONITOR: &str = "127.0.0.1:8222";

#[derive(clap::Args)]
pub struct Args {
    /// Gets a folder for each part: admin, tls, nats, postgres, inventory, tracker, mapper, renter, web and agent
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The server's address as the admin reaches it
    #[arg(long, value_name = "URL", default_value = "nats://127.0.0.1:4222", value_parser = credential::address)]
    address: String,
    /// The name of the agent's host
    #[arg(long, value_name = "HOST")]
    agent: HostName,
    /// Also configure a NATS cluster of these machines, three or more
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    cluster: Vec<HostName>,
    /// The address on which the server's port is published
    #[arg(long, env = "ACCELBUS_BIND", value_name = "ADDR", default_value = "127.0.0.1", value_parser = published)]
    bind: IpAddr,
    /// Have the server speak TLS, under a CA of the deployment's own [default: if --bind is beyond loopback]
    #[arg(long, env = "ACCELBUS_TLS", value_name = "true|false", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    tls: Option<bool>,
    /// The dashboard as browsers reach it, if that is by another name than the server's
    #[arg(long, env = "ACCELBUS_WEB_URL", value_name = "URL")]
    web_url: Option<BaseUrl>,
}

/// Compose writes an IPv6 address in brackets.
fn published(typed: &str) -> Result<IpAddr, AddrParseError> {
    typed.trim_matches(['[', ']']).parse()
}

/// The hosts in a list of URLs.
fn hosts_in(address: &str) -> impl Iterator<Item = String> {
    let as_site =
        |url: &str| format!("https://{}", url.rsplit("://").next().unwrap_or(url)).parse();
    address.split(',').filter_map(move |url| BaseUrl::host(&as_site(url).ok()?))
}

pub fn run(
    Args { folder, address, agent, cluster, bind, tls, web_url }: Args,
) -> anyhow::Result<()> {
    let home = Home::at(&std::path::absolute(folder)?);
    let shown = home.path().display();
    ensure!(
        !home.admin_credentials().exists(),
        "{shown} holds a deployment of `accelbus up`; give another folder"
    );
    let is_new = |(index, node)| !cluster[..index].contains(node);
    ensure!(
        !matches!(cluster.len(), 1 | 2) && cluster.iter().enumerate().all(is_new),
        "--cluster needs three or more different hosts, so that it outlives one of them"
    );

    let authority = Authority::open_or_create(&services::keys(&home)?)?;
    note_if_admin_is_revoked(&authority);
    // Containers reach the server by the names of their services.
    let nodes = cluster.iter().map(ToString::to_string).chain(["nats".into()]);
    let names = hosts_in(&address).chain(web_url.and_then(|url| url.host())).chain(nodes);
    let mut certificates =
        Tls::open(&home, PublicAddress::new(Ipv4Addr::LOCALHOST.into(), names.collect()))?;
    certificates.issue_into(&home.folder(Kind::Web.name())?)?;
    let has_tls = tls.unwrap_or(!bind.is_loopback());
    if has_tls {
        certificates.issue_into(&home.folder("nats")?)?;
    }
    let ca = has_tls.then_some(certificates.ca.as_str());
    let address = if has_tls { address.replace("nats://", "tls://") } else { address };

    let issue = |role: &Role| anyhow::Ok(authority.issue(role)?.with_ca(ca));
    let admin = issue(&Role::User(Caller::admin()))?.with_server(&address);
    write_secret(&Home::at(&home.folder("admin")?).admin_credentials(), admin.text())?;
    write_secret(&home.folder("agent")?.join(CREDENTIAL), issue(&Role::Agent(agent))?.text())?;
    services::write_all_credentials(&home, issue)?;
    share_database_password(&home)?;
    configure_servers(&home.folder("nats")?, &authority, &cluster, has_tls)?;
    note!("the keys, credentials and passwords in {shown} are ready");
    Ok(())
}

fn share_database_password(home: &Home) -> anyhow::Result<()> {
    let folder = home.folder("postgres")?;
    let file = folder.join("password");
    let password = password(&file)?;
    // PostgreSQL reads it under an account of its own. What guards it is who is given the folder.
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    fs::set_permissions(&file, Permissions::from_mode(0o644))?;
    let with_a_database = [Kind::Inventory, Kind::Tracker, Kind::Renter, Kind::Web];
    for part in ["admin"].into_iter().chain(with_a_database.map(Kind::name)) {
        write_secret(&home.folder(part)?.join("pgpass"), &format!("*:*:*:*:{password}\n"))?;
    }
    Ok(())
}

/// `nats.conf` is for a server alone, and `NODE.cluster.conf` for each node. They share no stored
/// files, so a deployment can change from one to the other.
fn configure_servers(
    folder: &Path,
    authority: &Authority,
    nodes: &[HostName],
    has_tls: bool,
) -> anyhow::Result<()> {
    let configure = |name: &str, more: &str| {
        let store = folder.join(name);
        let store = store.to_str().filter(|store| !store.contains(['"', '\\']));
        let store = store.context("NATS cannot name this folder; give one with a plainer path")?;
        let trust =
            authority.server_configuration(&format!("{store}/accounts"), Admission::Open)?;
        let jetstream = jetstream_configuration(store);
        let tls = if has_tls { tls::configuration(folder) } else { String::new() };
        let text = format!(
            "port: {DEFAULT_PORT}\nhttp: \"{MONITOR}\"\n{jetstream}{PINGS}{tls}{more}{trust}"
        );
        write_secret(&folder.join(format!("{name}.conf")), &text)
    };
    configure("nats", "")?;
    for node in nodes {
        // Whoever joins the cluster hears every message, and jobs can reach this port.
        let password = password(&folder.join("route-password"))?;
        let route = |other| format!("nats://route:{password}@{other}:{ROUTE_PORT}");
        let routes: Vec<_> = nodes.iter().filter(|&other| other != node).map(route).collect();
        // Clients outside cannot reach the addresses that the nodes would advertise.
        let cluster = format!(
            "server_name: \"{node}\"\n\
             cluster: {{\n  name: accelbus\n  port: {ROUTE_PORT}\n  no_advertise: true\n  \
             authorization: {{user: route, password: \"{password}\"}}\n  routes: {}\n}}\n",
            json!(routes)
        );
        configure(&format!("{node}.cluster"), &cluster)?;
    }
    Ok(())
}

/// The one in `file`, made if there is none.
fn password(file: &Path) -> anyhow::Result<String> {
    let password = files::kept(file, || Ok(Uuid::new_v4().simple().to_string()))?;
    let password = password.trim_end().to_owned();
    ensure!(
        !password.is_empty() && password.chars().all(|c| c.is_ascii_alphanumeric()),
        "{} must hold a password of letters and digits; correct it, or delete it to get a new one",
        file.display()
    );
    Ok(password)
}
