//! What an agent remembers from one start to the next: its host's name and address, its account rule, where its
//! outputs are, and how much it keeps.
//!
//! A restart that forgot these would run jobs under another account, delete files, or register the
//! same cards under a second name. Flags that weaken a check or pretend hardware are not remembered.

use std::{fs, net::IpAddr, path::PathBuf};

use accelbus_agent::{RunAs, RunningJob};
use accelbus_bus::credentials::{Credentials, Role};
use accelbus_protocol::{HostName, amount::Mebibytes, phrase::counted};
use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    agent_flags::AgentFlags,
    files::{role_in, saved, write_credentials, write_secret},
    home::{self, Home},
    machine::{CREDENTIAL, Machine},
    note,
};

/// An agent's remembered settings. One that was never given is absent, and follows the default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSettings {
    run_as: Option<String>,
    pub address: Option<IpAddr>,
    pub outputs: Option<PathBuf>,
    pub log_limit_mib: Option<Mebibytes>,
    pub disk_limit_mib: Option<Mebibytes>,
    pub cores_per_gpu: Option<f64>,
}

impl AgentSettings {
    /// The flags that were given, over the remembered settings.
    pub fn of(flags: &AgentFlags, home: &Home, host: &HostName) -> anyhow::Result<Self> {
        let before: Self = saved(&home.agent_settings(host))?;
        Ok(Self {
            run_as: flags.run_as.as_ref().map(ToString::to_string).or(before.run_as),
            outputs: flags
                .outputs
                .as_ref()
                .map(std::path::absolute)
                .transpose()?
                .or(before.outputs),
            address: flags.address.map_or(before.address, |choice| choice.0),
            log_limit_mib: flags.log_limit.or(before.log_limit_mib),
            disk_limit_mib: flags.disk_limit.or(before.disk_limit_mib),
            cores_per_gpu: flags.cores_per_gpu.or(before.cores_per_gpu),
        })
    }

    /// Saves the settings. Call it while the agent's folder is locked.
    pub fn remember(&self, home: &Home, host: &HostName) -> anyhow::Result<()> {
        let file = home.agent_settings(host);
        if *self != saved(&file)? {
            write_secret(&file, &serde_json::to_string_pretty(self)?)?;
        }
        Ok(())
    }

    pub fn run_as(&self) -> anyhow::Result<RunAs> {
        let parsed = self.run_as.as_deref().map(str::parse).transpose();
        Ok(parsed.map_err(|cause| anyhow!("{cause}; give another --run-as"))?.unwrap_or_default())
    }

    /// Says which limits the agent uses, or nothing if all are the defaults.
    pub fn describe_limits(&self) -> Option<String> {
        let parts = [
            self.outputs.as_ref().map(|folder| format!("outputs in {}", folder.display())),
            self.log_limit_mib.map(|limit| format!("{limit} of each log")),
            self.disk_limit_mib.map(|limit| format!("{limit} of finished jobs' files")),
            self.cores_per_gpu.map(|cores| format!("{} for each free GPU", counted(cores, "core"))),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| format!("this host keeps {}", parts.join(", ")))
    }
}

/// The name for an agent whose credential has none: the one that is given, else the remembered one,
/// else the machine's. The first name is remembered.
pub fn host_name(flags: &AgentFlags, home: &Home) -> anyhow::Result<HostName> {
    let machine = Machine::find(home)?;
    if let Some(remembered) = machine.host_name()? {
        return Ok(flags.name.clone().unwrap_or(remembered));
    }
    let name =
        match flags.name.clone().or_else(|| only_agent_in(home).filter(|_| machine.is_first())) {
            Some(name) => name,
            None => home::machine().context("give this host a name with --name")?,
        };
    machine.remember_host_name(&name)?;
    Ok(name)
}

/// The name for the agent of `up`, where another `--name` renames the host.
pub fn host_name_for_up(flags: &AgentFlags, home: &Home) -> anyhow::Result<HostName> {
    let (name, machine) = (host_name(flags, home)?, Machine::find(home)?);
    if let Some(old) = machine.host_name()?.filter(|old| *old != name) {
        rename(home, &old, &name)?;
        machine.remember_host_name(&name)?;
    }
    Ok(name)
}

/// Release 0.1.0 remembered no name, but its agent's folder has one.
fn only_agent_in(home: &Home) -> Option<HostName> {
    let folders = fs::read_dir(home.agents()).ok()?.flatten();
    let mut hosts = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
    hosts.next().filter(|_| hosts.next().is_none())
}

/// A new host would give the cards of the `running` jobs to other jobs.
fn refuse_if_busy(running: usize, old: &HostName, new: &HostName) -> anyhow::Result<()> {
    ensure!(
        running == 0,
        "this machine has {} as the host {old}, and {new} would offer the same cards. Start it as {old} \
         and let them end, or cancel them",
        counted(running, "running job"),
    );
    Ok(())
}

/// For a machine that joins as `new`. It may have joined before, under another host name of its own.
pub fn check_has_no_jobs_as_another_host(home: &Home, new: &HostName) -> anyhow::Result<()> {
    for old in Machine::joined_hosts(home)?.iter().filter(|old| *old != new) {
        let running = RunningJob::all_in(&home.agent(old));
        refuse_if_busy(running.iter().filter(|job| job.is_on_this_machine()).count(), old, new)?;
    }
    Ok(())
}

/// Keeps the credential with which this machine has joined as `host`, and gives its path.
pub fn save_credential(
    home: &Home,
    host: &HostName,
    credentials: &Credentials,
) -> anyhow::Result<PathBuf> {
    check_has_no_jobs_as_another_host(home, host)?;
    let machine = Machine::joining(home)?;
    if let Some(Role::Agent(old)) = role_in(&machine.file(CREDENTIAL))
        && old != *host
    {
        rename(home, &old, host)?;
    }
    let saved = machine.file_to_write(CREDENTIAL)?;
    write_credentials(&saved, credentials)?;
    Ok(saved)
}

/// Carries the settings over. It is refused while jobs run under the old name.
pub fn rename(home: &Home, old: &HostName, new: &HostName) -> anyhow::Result<()> {
    refuse_if_busy(RunningJob::all_in(&home.agent(old)).len(), old, new)?;
    if home.agent_settings(old).exists() && !home.agent_settings(new).exists() {
        home.folder(&format!("agents/{new}"))?;
        fs::copy(home.agent_settings(old), home.agent_settings(new))?;
    }
    note!("this machine was the host {old}, which stays listed until `accelbus host remove {old}`");
    Ok(())
}
