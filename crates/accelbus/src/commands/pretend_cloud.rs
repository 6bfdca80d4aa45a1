//! The demo's provider, whose machines are agents on this host with pretended cards.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use accelbus_deployment::home::HOME_VARIABLE;
use accelbus_protocol::HostName;
use anyhow::{Context, bail};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::print;

/// In each machine's folder, for as long as it exists.
const PID: &str = "pid";

#[derive(clap::Args)]
pub struct Args {
    /// Gets a folder for each machine
    folder: PathBuf,
    /// offers, create, list or delete
    verb: String,
}

pub fn run(Args { folder, verb }: Args) -> anyhow::Result<()> {
    let request: Value = serde_json::from_reader(io::stdin())?;
    let name = |field: &str| request[field].as_str().unwrap_or_default().parse::<HostName>();
    print::json(&match verb.as_str() {
        "offers" => json!({"offers": [{"instance_type": "simulated-h100", "gpu_model": "H100",
            "gpu_count": 1, "cpu": 1, "memory_gb": 1, "hourly_cost": 3.19}]}),
        "create" => {
            let bootstrap = request["bootstrap"].as_str().context("there is no `bootstrap`")?;
            boot(&folder.join(name("name")?.as_str()), bootstrap)?;
            json!({"id": name("name")?})
        }
        "list" => {
            let machine = |name| json!({"id": name, "name": name});
            json!({"machines": machines(&folder).into_iter().map(machine).collect::<Vec<_>>()})
        }
        "delete" => {
            switch_off(&folder.join(name("id")?.as_str()));
            json!({})
        }
        _ => bail!("write offers, create, list or delete"),
    })
}

fn boot(machine: &Path, bootstrap: &str) -> io::Result<()> {
    fs::create_dir_all(machine)?;
    fs::write(machine.join("bootstrap"), bootstrap)?;
    let (mut shell, console) = (Command::new("sh"), File::create(machine.join("console"))?);
    shell.arg("bootstrap").current_dir(machine).process_group(0);
    shell.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env(HOME_VARIABLE, machine);
    shell.env("ACCELBUS_SIMULATE_GPUS", "H100:1").env("ACCELBUS_RUN_AS", "self");
    shell.env("ACCELBUS_CONTAINER_ENGINE", "none");
    let agent = shell.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console).spawn()?;
    fs::write(machine.join(PID), agent.id().to_string())
}

fn machines(folder: &Path) -> Vec<String> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let running = all.filter(|machine| machine.path().join(PID).exists());
    running.filter_map(|machine| machine.file_name().into_string().ok()).collect()
}

fn switch_off(machine: &Path) {
    let pid = fs::read_to_string(machine.join(PID)).ok().and_then(|pid| pid.parse().ok());
    if let Some(group) = pid.and_then(Pid::from_raw) {
        // It may have ended by itself.
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
    let _ = fs::remove_file(machine.join(PID));
}

/// For a demo that is cut off.
pub fn switch_all_off(folder: &Path) {
    machines(folder).iter().for_each(|name| switch_off(&folder.join(name)));
}
