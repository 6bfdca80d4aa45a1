//! Starts an agent, under `up` or alone.

use std::time::Duration;

use accelbus_agent::{AccountRule, Config, Folder, RunAs, discovery::Offer};
pub use accelbus_agent::{Agent, Error};
use accelbus_bus::{
    Access, Bus,
    credentials::{Credentials, Role},
};
use accelbus_protocol::{
    Caller, HostName,
    amount::{Mebibytes, Millicores},
    api::inventory::{AddHost, NewHost},
    hardware::describe_cards,
};
use anyhow::{Context, bail};

pub use crate::agent_settings::host_name_for_up;
use crate::{
    agent_flags::{AgentFlags, is_root},
    agent_settings::{self, AgentSettings},
    files::write_credentials,
    home::Home,
    note,
};

/// Other accounts cannot enter root's home.
const PUBLIC_OUTPUTS: &str = "/var/lib/accelbus/outputs";

const LOG_LIMIT: Mebibytes = Mebibytes(256);
const READER_TIMEOUT: Duration = Duration::from_secs(30);

/// A running agent.
pub struct Started {
    pub agent: Agent,
    /// "gpu-1 has 4 x H100, 16 cores and 64 GB of RAM"
    pub description: String,
}

/// Starts an agent. With an admin's credential in `access`, it first gets its own from the inventory.
/// `is_alone` says that it is not part of the deployment in `home`.
pub async fn start(
    flags: &AgentFlags,
    home: &Home,
    access: &Access,
    is_alone: bool,
) -> anyhow::Result<Started> {
    let role = access.credentials.as_ref().and_then(Credentials::role);
    let host = match (&role, &flags.name) {
        (Some(Role::Agent(host)), Some(name)) if name != host => {
            bail!("this credential is for host {host}, not {name}")
        }
        (Some(Role::Agent(host)), _) => host.clone(),
        _ => agent_settings::host_name(flags, home)?,
    };
    let settings = AgentSettings::of(flags, home, &host)?;
    let has_keys = !is_alone;
    let accounts = account_rule(settings.run_as()?, has_keys, operator(home, access, has_keys))?;

    let folder =
        Folder::open(&home.agent(&host), settings.outputs.as_deref(), PUBLIC_OUTPUTS.as_ref())?;
    settings.remember(home, &host)?;
    let bus = match role {
        Some(Role::User(caller)) => enrol(access, caller, &host, &folder, flags.insecure).await?,
        _ => Bus::connect_patiently(access, &Role::Agent(host.clone())).await?,
    };

    let offer = Offer { cores_per_gpu: settings.cores_per_gpu, ..flags.offer()? };
    let config = Config {
        discovery: flags.cards.discovery(&host).with_host_memory(offer.memory),
        kernel_log: flags.kernel_log.clone(),
        default_env: (flags.pass_env.iter())
            .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
            .collect(),
        discover_every: flags.discover_every,
        insecure: flags.insecure,
        use_cgroups: !flags.no_cgroups,
        engine: flags.container_engine.unwrap_or_default(),
        allowed_mounts: flags.allow_mount.clone(),
        log_limit: settings.log_limit_mib.unwrap_or(LOG_LIMIT),
        disk_limit: settings.disk_limit_mib,
        reader_timeout: flags.reader_timeout.unwrap_or(READER_TIMEOUT),
        host: host.clone(),
        accounts: accounts.clone(),
        address: settings.address,
        folder,
        offer,
    };
    let agent = accelbus_agent::start(bus, config).await?;
    note!("{accounts}");
    if let Some(limits) = settings.describe_limits() {
        note!("{limits}");
    }
    let (cards, cores) =
        (describe_cards(agent.found().all_usable()), Millicores::from_cores(offer.cpu));
    Ok(Started {
        agent,
        description: format!("{host} has {cards}, {cores} and {} of RAM", offer.memory),
    })
}

fn account_rule(run_as: RunAs, has_keys: bool, operator: Caller) -> anyhow::Result<AccountRule> {
    Ok(match run_as {
        RunAs::Agent => AccountRule::AllAsAgent,
        RunAs::Auto if is_root() => AccountRule::PerUser { operator: has_keys.then_some(operator) },
        RunAs::Auto => AccountRule::OnlyUser(operator),
        _ if !is_root() => {
            bail!(
                "only root can run jobs under another account, and this host has --run-as {run_as}; start it as root, or with --run-as auto"
            )
        }
        RunAs::Submitter => AccountRule::PerUser { operator: None },
        RunAs::Account(name) => AccountRule::AllAs(name),
    })
}

/// The user who has the agent's Unix account, so that their jobs gain nothing by running under it. It is
/// the one whose credential started the agent or is logged in here, or else the first admin.
fn operator(home: &Home, access: &Access, has_keys: bool) -> Caller {
    let issuer = access.credentials.as_ref().and_then(Credentials::issuer);
    let login = Credentials::read(&home.login()).ok().filter(|login| login.issuer() == issuer);
    let user =
        [&access.credentials, &login].into_iter().flatten().find_map(|it| match it.role()? {
            Role::User(caller) => Some(caller),
            _ => None,
        });
    user.filter(|_| !has_keys).unwrap_or_else(Caller::admin)
}

/// The host's credential is saved, so that the agent can start while the inventory is away.
async fn enrol(
    access: &Access,
    caller: Caller,
    host: &HostName,
    folder: &Folder,
    insecure: bool,
) -> anyhow::Result<Bus> {
    let (path, role) = (folder.path().join("host.creds"), Role::Agent(host.clone()));
    if let Ok(saved) = Credentials::read(&path)
        && let Ok(bus) = Bus::connect_patiently(&access.with(saved), &role).await
    {
        return Ok(bus);
    }
    let admin = Bus::connect_patiently(access, &Role::User(caller.clone())).await?;
    if !admin.server_authenticates() {
        anyhow::ensure!(insecure, accelbus_agent::Error::Insecure);
        return Ok(Bus::connect(access, &role).await?);
    }
    let mut said = false;
    let new_host = NewHost { name: host.clone(), replace: false, request_id: None };
    let credentials = loop {
        match admin.call::<AddHost>(&caller, &new_host).await {
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut said, true) {
                    note!("the agent waits to enrol: {error}");
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            issued => {
                break Credentials::from_text(issued.context("cannot enrol this host")?.creds);
            }
        }
    };
    write_credentials(&path, &credentials)?;
    Ok(Bus::connect_patiently(&access.with(credentials), &role).await?)
}
