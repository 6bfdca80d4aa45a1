//! Turns an order into exactly what a keeper runs: the folder, the environment and the cards.

use std::{collections::BTreeMap, net::Ipv4Addr, ops::Range, path::PathBuf};

use accelbus_protocol::{
    api::agent::Start,
    gpu::{VISIBILITY_VARIABLES, Vendor},
    hardware::Device,
    job::Stream,
};
use nix::unistd::{Uid, User};
use tokio::net::TcpSocket;

use crate::{Folder, keeper::wire::Launch};

/// Below the ports that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 20000..30000;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Launcher {
    folder: Folder,
    home: PathBuf,
    user: String,
    binary: PathBuf,
    last_port: u16,
}

impl Launcher {
    pub fn new(folder: Folder) -> Self {
        let uid = Uid::effective();
        Self {
            folder,
            home: std::env::home_dir().unwrap_or_else(|| "/".into()),
            user: User::from_uid(uid)
                .ok()
                .flatten()
                .map_or_else(|| uid.to_string(), |user| user.name),
            binary: std::env::current_exe().unwrap_or_default(),
            // Anywhere, so that a new agent does not begin where its jobs' ports are.
            last_port: PORTS.start + uuid::Uuid::new_v4().as_u128() as u16 % PORTS.len() as u16,
        }
    }

    /// An error is the host's fault.
    pub fn prepare(&mut self, start: Start, cards: &[Device]) -> Result<Launch, String> {
        let Start { id, command, cwd, mut env, devices, time_limit_ms, grace_ms } = start;
        let find = |uuid: &String| cards.iter().find(|card| card.device_uuid == *uuid);
        let given = devices
            .iter()
            .map(|uuid| find(uuid).ok_or_else(|| format!("card {uuid} is not there")));
        let given: Vec<_> = given.collect::<Result<_, _>>()?;
        let cwd = cwd.map_or_else(|| self.home.clone(), Into::into);
        let output = self.folder.output(id.job);

        let port = self.free_port().ok_or("no port is free for MASTER_PORT")?.to_string();
        for (name, value) in [
            ("PATH", DEFAULT_PATH),
            ("HOME", &self.home.to_string_lossy()),
            ("USER", &self.user),
            ("PYTHONUNBUFFERED", "1"),
            ("MASTER_PORT", &port),
            ("PET_MASTER_PORT", &port),
        ] {
            env.entry(name.into()).or_insert_with(|| value.into());
        }
        set_visibility(&mut env, &given);
        for (name, value) in [
            ("PWD", cwd.to_string_lossy().into()),
            ("ACCELBUS_JOB_ID", id.job.to_string()),
            ("ACCELBUS_ATTEMPT", id.attempt.to_string()),
            ("ACCELBUS_GPU_COUNT", given.len().to_string()),
            ("ACCELBUS_BIN", self.binary.to_string_lossy().into()),
            (OUTPUT_VARIABLE, output.to_string_lossy().into()),
        ] {
            env.insert(name.into(), value);
        }
        if given.iter().any(|card| card.simulated) {
            env.insert("ACCELBUS_GPUS_SIMULATED".into(), "1".into());
        }
        let [stdout, stderr] =
            [Stream::Stdout, Stream::Stderr].map(|stream| self.folder.log(id.job, stream));
        Ok(Launch { id, command, cwd, env, output, stdout, stderr, time_limit_ms, grace_ms })
    }

    /// In turn, so that jobs that have not bound theirs yet do not get the same.
    fn free_port(&mut self) -> Option<u16> {
        let is_free = |port: &u16| {
            TcpSocket::new_v4()
                .is_ok_and(|socket| socket.bind((Ipv4Addr::UNSPECIFIED, *port).into()).is_ok())
        };
        self.last_port = (self.last_port + 1..PORTS.end).chain(PORTS).find(is_free)?;
        Some(self.last_port)
    }
}

/// Its value is unique to a job, so it also marks the job's processes.
pub const OUTPUT_VARIABLE: &str = "ACCELBUS_OUTPUT";

/// Whole cards are given as indices in PCI order, because some programs parse them as integers.
fn set_visibility(env: &mut BTreeMap<String, String>, given: &[&Device]) {
    env.retain(|name, _| !VISIBILITY_VARIABLES.contains(&name.as_str()));
    let indices = |vendor: Vendor| {
        let cards = given.iter().filter(|card| card.vendor_id == vendor.id());
        cards.map(|card| card.index.to_string()).collect::<Vec<_>>().join(",")
    };
    let (nvidia, amd) = (indices(Vendor::Nvidia), indices(Vendor::Amd));
    // On AMD the CUDA variable would index into what ROCR's leaves.
    if amd.is_empty() || !nvidia.is_empty() {
        env.insert("CUDA_VISIBLE_DEVICES".into(), nvidia);
        env.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
    }
    if !amd.is_empty() {
        env.insert("ROCR_VISIBLE_DEVICES".into(), amd);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visibility(vendor: Vendor, indices: &[u32]) -> Vec<String> {
        let cards: Vec<_> = indices
            .iter()
            .map(|&index| Device::gpu(vendor, "X", None, String::new(), index))
            .collect();
        let mut env =
            VISIBILITY_VARIABLES.iter().map(|name| (name.to_string(), "7".into())).collect();
        set_visibility(&mut env, &cards.iter().collect::<Vec<_>>());
        env.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn a_job_sees_its_own_cards_and_no_others_whatever_it_inherited() {
        let order = "CUDA_DEVICE_ORDER=PCI_BUS_ID";
        assert_eq!(visibility(Vendor::Nvidia, &[1, 3]), [order, "CUDA_VISIBLE_DEVICES=1,3"]);
        assert_eq!(visibility(Vendor::Nvidia, &[]), [order, "CUDA_VISIBLE_DEVICES="]);
        assert_eq!(visibility(Vendor::Amd, &[2]), ["ROCR_VISIBLE_DEVICES=2"]);
    }
}
