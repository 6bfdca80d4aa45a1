//! Turns an order into exactly what a keeper runs: the account, the folder, the environment and the
//! cards.

use std::{collections::BTreeMap, net::Ipv4Addr, ops::Range, path::PathBuf};

use accelbus_protocol::{
    api::agent::{Ending, Start},
    gpu::{VISIBILITY_VARIABLES, Vendor},
    hardware::Device,
    job::{StartError, Stream},
};
use nix::unistd::{Uid, User};
use serde_json::json;
use tokio::net::TcpSocket;

use crate::{Folder, RunAs, account::Account, discovery::Found, keeper::wire::Launch};

/// Below the ports that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 20000..30000;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Launcher {
    folder: Folder,
    run_as: RunAs,
    /// The agent's own.
    home: PathBuf,
    user: String,
    binary: PathBuf,
    last_port: u16,
}

impl Launcher {
    pub fn new(folder: Folder, run_as: RunAs) -> Self {
        let uid = Uid::effective();
        Self {
            folder,
            run_as,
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

    pub fn prepare(&mut self, start: Start, found: &Found) -> Result<Launch, Ending> {
        let Start { id, command, cwd, mut env, accelerators, account, time_limit_ms, grace_ms } =
            start;
        let bad_host = |message| Ending::BadHost { message };
        let local = accelerators.iter().filter_map(|given| given.found_here());
        let local =
            local.map(|uuid| found.usable(uuid).ok_or_else(|| format!("card {uuid} is not there")));
        let mut gpus: Vec<_> = local.collect::<Result<_, _>>().map_err(bad_host)?;
        gpus.retain(|device| device.is_gpu());

        let account = self.account(account);
        let account =
            account.map_err(|message| Ending::BadJob { error: StartError::NoAccount, message })?;
        let (user, home) = match &account {
            Some(account) => (account.name.clone(), account.home.clone()),
            None => (self.user.clone(), self.home.clone()),
        };
        let port =
            self.free_port().ok_or_else(|| bad_host("no port is free for MASTER_PORT".into()))?;
        for (name, value) in [
            ("PATH", DEFAULT_PATH),
            ("HOME", &home.to_string_lossy()),
            ("USER", &user),
            ("PYTHONUNBUFFERED", "1"),
            ("MASTER_PORT", &port.to_string()),
            ("PET_MASTER_PORT", &port.to_string()),
        ] {
            env.entry(name.into()).or_insert_with(|| value.into());
        }

        set_visibility(&mut env, &gpus, found);
        let (cwd, output) = (cwd.map_or(home, Into::into), self.folder.output(id.job));
        let uuids: Vec<_> = accelerators.iter().map(|given| given.uuid.to_string()).collect();
        for (name, value) in [
            ("PWD", cwd.to_string_lossy().into()),
            ("ACCELBUS_JOB_ID", id.job.to_string()),
            ("ACCELBUS_ATTEMPT", id.attempt.to_string()),
            ("ACCELBUS_GPU_COUNT", gpus.len().to_string()),
            ("ACCELBUS_ACCELERATORS", uuids.join(",")),
            ("ACCELBUS_ACCELERATORS_JSON", json!(accelerators).to_string()),
            ("ACCELBUS_BIN", self.binary.to_string_lossy().into()),
            (OUTPUT_VARIABLE, output.to_string_lossy().into()),
        ] {
            env.insert(name.into(), value);
        }
        if gpus.iter().any(|card| card.simulated) {
            env.insert("ACCELBUS_GPUS_SIMULATED".into(), "1".into());
        }
        let [stdout, stderr] =
            [Stream::Stdout, Stream::Stderr].map(|stream| self.folder.log(id.job, stream));
        Ok(Launch {
            id,
            command,
            cwd,
            env,
            account,
            output,
            stdout,
            stderr,
            time_limit_ms,
            grace_ms,
        })
    }

    /// `None` is the agent's own.
    fn account(&self, on_record: Option<String>) -> Result<Option<Account>, String> {
        let way_out = "an admin sets a user's with `accelbus user add --account`, \
                       or starts the agent with --run-as";
        let found = match (&self.run_as, &on_record) {
            (RunAs::Agent, _) => return Ok(None),
            (RunAs::Account(name), _) | (RunAs::Submitter, Some(name)) => Account::find(name),
            (RunAs::Submitter, None) => Err("the job's user has no Unix account on record".into()),
        };
        found.map(Some).map_err(|cause| format!("{cause}; {way_out}"))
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

/// Cards are given as indices where those can be trusted, because some programs parse them as integers.
fn set_visibility(env: &mut BTreeMap<String, String>, gpus: &[&Device], found: &Found) {
    env.retain(|name, _| !VISIBILITY_VARIABLES.contains(&name.as_str()));
    let names = |vendor: Vendor, by_uuid: bool| {
        let cards = gpus.iter().filter(|card| card.vendor_id == vendor.id());
        let name = |card: &&Device| {
            let uuid = card
                .device_uuid
                .clone()
                .filter(|uuid| by_uuid && !uuid.starts_with(Device::BY_ADDRESS));
            uuid.or(card.index.map(|index| index.to_string()))
        };
        cards.filter_map(name).collect::<Vec<_>>().join(",")
    };
    let (nvidia, amd) =
        (names(Vendor::Nvidia, found.has_doubtful_indices), names(Vendor::Amd, false));
    // On AMD the CUDA variable would index into what ROCR's leaves.
    if amd.is_empty() || !nvidia.is_empty() {
        env.insert("CUDA_VISIBLE_DEVICES".into(), nvidia);
        env.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
    }
    // Only there, since some programs refuse to see both variables.
    if found.all_usable().any(|device| device.vendor_id == Vendor::Amd.id()) {
        env.insert("ROCR_VISIBLE_DEVICES".into(), amd);
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::hardware::Sighting;

    use super::*;

    fn visibility(vendor: Vendor, indices: &[u32], has_doubtful_indices: bool) -> String {
        let card = |&index| Device::gpu(vendor, "X", None, format!("GPU-{index}"), index);
        let cards: Vec<_> = indices.iter().map(card).collect();
        let mut env =
            VISIBILITY_VARIABLES.iter().map(|name| (name.to_string(), "7".into())).collect();
        let devices = vec![Sighting { device: card(&9), status: Default::default() }];
        let found = Found { devices, has_doubtful_indices, ..Default::default() };
        set_visibility(&mut env, &cards.iter().collect::<Vec<_>>(), &found);
        env.into_iter().map(|(name, value)| format!("{name}={value} ")).collect()
    }

    #[test]
    fn a_job_sees_its_own_cards_and_no_others_whatever_it_inherited() {
        let cuda = |cards| format!("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={cards} ");
        assert_eq!(visibility(Vendor::Nvidia, &[1, 3], false), cuda("1,3"));
        assert_eq!(visibility(Vendor::Nvidia, &[1, 3], true), cuda("GPU-1,GPU-3"));
        assert_eq!(visibility(Vendor::Nvidia, &[], false), cuda(""));
        assert_eq!(visibility(Vendor::Amd, &[2], true), "ROCR_VISIBLE_DEVICES=2 ");
        assert_eq!(visibility(Vendor::Amd, &[], false), cuda("") + "ROCR_VISIBLE_DEVICES= ");
    }
}
