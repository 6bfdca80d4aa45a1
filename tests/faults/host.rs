//! One of the rig's three hosts. Each has four cards, a folder, and its own wire to the broker.
//!
//! The first has simulated cards and a container engine. The others have a scripted `nvidia-smi` and
//! their own process ids and boot id, so that they can be rebooted.

use std::{cell::RefCell, fs, os::unix::fs::PermissionsExt, path::PathBuf};

use rustix::process::Signal;
use tokio::process::Command;

use super::{disk::Disk, part::children};
use crate::lab::{ACCELBUS, Lab, Process, Relay, engine, signal};

/// It hangs for as long as the file `hung` is there.
const SMI: &str = r#"#!/bin/sh
cd "${0%/*}/.."
while [ -e hung ]; do sleep 0.5; done
exec cat cards.xml"#;

/// A machine's first process. It starts a stranger under each id that it is given, and reaps orphans.
const INIT: &str = r#"mount --bind boot-id /proc/sys/kernel/random/boot_id; cd /
for pid; do echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid; setsid tail -f /dev/null -s 1000 & done
echo booted; while :; do sleep 1000 || :; done"#;

pub struct Host {
    pub name: String,
    pub folder: PathBuf,
    pub wire: Relay,
    /// Under the agent's own folder.
    pub disk: Disk,
    is_first: bool,
    machine: RefCell<Option<Process>>,
}

impl Host {
    pub async fn new(lab: &Lab, index: usize) -> Self {
        let name = format!("gpu-{}", index + 1);
        let card = |index| {
            format!(
                "<gpu id=\"0000:0{index}:00.0\"><product_name>Tesla T4</product_name><uuid>GPU-{name}-{index}</uuid>\
                 <fb_memory_usage><total>15360 MiB</total></fb_memory_usage></gpu>"
            )
        };
        let cards: String = (0..4).map(card).collect();
        lab.write(
            &format!("{name}/cards.xml"),
            format!("<nvidia_smi_log>{cards}</nvidia_smi_log>"),
        );
        let smi = lab.write(&format!("{name}/bin/nvidia-smi"), SMI);
        fs::set_permissions(smi, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir_all(lab.path(&format!("{name}/sys"))).unwrap();
        fs::create_dir_all(lab.path(&format!("ground/locks/{name}"))).unwrap();
        let host = Self {
            wire: Relay::to(lab.port).await,
            disk: Disk::mount(lab.path(&format!("{name}/state"))),
            folder: lab.path(&name),
            is_first: index == 0,
            machine: None.into(),
            name,
        };
        if !host.is_first {
            host.boot(lab, &[]).await;
        }
        host
    }

    /// `taken` are process ids, in rising order, that other programs get before the agent starts.
    pub async fn boot(&self, lab: &Lab, taken: &[i32]) {
        fs::write(self.folder.join("boot-id"), format!("{}\n", uuid::Uuid::new_v4())).unwrap();
        let mut machine = lab.program("unshare");
        machine.args(["--pid", "--mount-proc", "--kill-child", "sh", "-ec", INIT, "init"]);
        machine.args(taken.iter().map(i32::to_string)).current_dir(&self.folder);
        let mut machine = Process::spawn(machine, &self.folder);
        machine.says("booted").await;
        self.machine.replace(Some(machine));
    }

    /// The kernel kills every process of the machine.
    pub async fn cut_the_power(&self) {
        signal(self.init().unwrap(), Signal::KILL);
        self.machine.take().unwrap().ended().await;
    }

    pub fn init(&self) -> Option<i32> {
        children(self.machine.borrow().as_ref()?.pid).pop()
    }

    /// Its agent, with its state in this folder of the host's.
    pub fn agent(&self, lab: &Lab, state: &str) -> Command {
        let mut agent = lab.program(if self.init().is_some() { "nsenter" } else { ACCELBUS });
        if let Some(init) = self.init() {
            // Not `--wd`, which would open the folder outside the machine's mounts.
            agent.args(["--pid", "--mount", "--target", &init.to_string(), "env", "--chdir"]);
            agent.arg(&self.folder).arg(ACCELBUS);
        }
        agent.args(["agent", "--creds", "host.creds", "--cpus", "16"]).current_dir(&self.folder);
        // The cap is small, so that the host keeps giving up spare results.
        agent.args(["--disk-limit", "2M"]);
        agent.env("ACCELBUS_HOME", self.folder.join(state));
        if !self.is_first {
            agent.env("PATH", format!("{}/bin:/usr/bin:/bin", self.folder.display()));
            agent.args(["--sysfs", "sys", "--discover-every", "2s"]);
            return agent;
        }
        agent.args(["--simulate-gpus", "T4:4", "--allow-mount"]).arg(lab.path("ground"));
        agent.arg(format!("--container-engine={}", engine()));
        agent
    }

    pub fn keepers_folder(&self) -> PathBuf {
        self.folder.join(format!("state/agents/{}/keepers", self.name))
    }

    pub fn keepers(&self, lab: &Lab) -> Vec<i32> {
        let is_here = |&pid: &i32| {
            let cwd = procfs::process::Process::new(pid).and_then(|process| process.cwd());
            cwd.is_ok_and(|cwd| cwd.starts_with(&self.folder))
        };
        lab.processes_named("job-keeper").into_iter().filter(is_here).collect()
    }
}

/// A process's id as its own machine counts.
pub fn own_pid(pid: i32) -> Option<i32> {
    procfs::process::Process::new(pid).ok()?.status().ok()?.nspid?.pop()
}
