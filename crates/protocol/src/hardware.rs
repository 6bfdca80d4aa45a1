//! The inventory's records of hardware.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Caller, HostName, Timestamp,
    amount::{Amounts, Mebibytes, Millicores},
    contract::Time,
    gpu::{Capability, FormFactor},
    labels::Labels,
    limits,
    maintenance::Maintenance,
    people::Owner,
    phrase::listed,
    rental::Rented,
    resources::is_absent,
    share::Share,
};

/// What is known of one accelerator, from discovery or from a person.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    /// As the driver names it: `NVIDIA A100-SXM4-80GB`.
    pub name: String,
    /// GPU, FPGA, ...
    pub device_type: String,
    /// Its use: Compute, Crypto, ...
    pub acc_type: String,
    /// CUDA, AES, ...
    pub acc_capability: String,
    pub vendor_id: String,
    /// The model: `A100`. A card that the table of models lacks keeps its own name.
    pub product_id: String,
    /// 1 if it can serve a job on another host.
    pub remotable: u8,
    /// Its identity on its host.
    pub device_uuid: Option<String>,
    /// Its number as its driver counts, which can change when cards come and go.
    pub index: Option<u32>,
    /// As the kernel writes it: `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// Which part of a card it is: `MIG 1g.10gb`, `partition 2/4`.
    pub partition: Option<String>,
    /// As reported.
    pub memory_mib: Option<Mebibytes>,
    /// As advertised. Requests are matched against this.
    pub gpu_memory_gb: Option<u32>,
    pub compute_capability: Option<Capability>,
    pub form_factor: Option<FormFactor>,
    pub simulated: bool,
}

impl Device {
    /// What a `device_uuid` starts with when no driver gives one, before the PCI address.
    pub const BY_ADDRESS: &str = "PCI-";

    /// The model, for a message.
    pub fn label(&self) -> String {
        let part = self.partition.as_ref().map_or(String::new(), |part| format!(" {part}"));
        format!("{}{}{part}", if self.simulated { "simulated " } else { "" }, self.product_id)
    }

    pub fn advertised_memory(&self) -> Option<Mebibytes> {
        self.gpu_memory_gb.map(|gb| Mebibytes::from_gb(gb.into()))
    }

    pub fn is_gpu(&self) -> bool {
        self.device_type.eq_ignore_ascii_case("GPU")
    }

    pub fn is_mig(&self) -> bool {
        self.partition.as_ref().is_some_and(|part| part.starts_with("MIG"))
    }
}

/// What an accelerator's host reports of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AcceleratorStatus {
    #[default]
    Available,
    /// Its host no longer reports it, so it gets no work.
    Missing,
    /// A GPU on the PCI bus that no driver offers, so it gets no work.
    NoDriver,
    /// Something is wrong with it or with its driver, so it gets no work. Its `fault` says what.
    Faulty,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// A device as discovery finds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    #[serde(flatten)]
    pub device: Device,
    pub status: AcceleratorStatus,
    /// Why its status is `faulty`.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub fault: Option<String>,
}

impl Sighting {
    pub fn available(device: Device) -> Self {
        Self { device, status: AcceleratorStatus::Available, fault: None }
    }
}

/// A record of the inventory, such as a GPU, a MIG instance or an FPGA.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Accelerator {
    pub id: u64,
    pub uuid: Uuid,
    pub description: Option<String>,
    /// With neither owner, it is in the shared pool.
    pub project_id: Option<Uuid>,
    pub user_id: Option<Uuid>,
    pub host: Option<HostName>,
    #[serde(flatten)]
    pub device: Device,
    pub labels: Labels,
    pub status: AcceleratorStatus,
    /// Why its status is `faulty`.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub fault: Option<String>,
    /// An admin has uncordoned it despite that fault. It is available as soon as its agent hears of that.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub fault_dismissed: bool,
    /// An admin keeps new jobs off it.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub cordoned: bool,
    /// Why it is cordoned, in that admin's words.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub reason: Option<String>,
    /// Its host's agent has found it. Otherwise it is there on a person's word.
    pub discovered: bool,
    /// It is being deleted, and gets no work.
    pub retiring: bool,
    pub revision: u64,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    #[schemars(with = "Time")]
    pub updated_at: Timestamp,
}

impl Accelerator {
    pub fn serves(&self, owner: Owner) -> bool {
        self.project_id.is_none_or(|id| id == owner.project_id)
            && self.user_id.is_none_or(|id| id == owner.user_id)
    }

    /// Whether it can be given to any job at all.
    pub fn takes_work(&self) -> bool {
        self.status == AcceleratorStatus::Available
            && !self.retiring
            && !self.cordoned
            && (self.host.is_some() || self.device.remotable == 1)
    }

    /// Why a card that should be at work is not, in a word.
    pub fn outage(&self) -> Option<&'static str> {
        match self.status {
            _ if self.is_no_longer_simulated() => None,
            _ if self.cordoned => Some("cordoned"),
            AcceleratorStatus::Faulty => Some("faulty"),
            AcceleratorStatus::Missing => Some("missing"),
            _ => None,
        }
    }

    /// What is known of its fault and its cordon, for people.
    pub fn outage_notes(&self) -> Vec<String> {
        let cordon = self.cordoned.then(|| match &self.reason {
            Some(reason) => format!("cordoned: {reason}"),
            None => "cordoned".into(),
        });
        let address =
            self.device.pci_address.as_ref().filter(|_| self.status == AcceleratorStatus::Missing);
        let address = address.map(|address| format!("it was at {address}"));
        self.fault.iter().cloned().chain(address).chain(cordon).collect()
    }

    /// Nobody misses such a card, so lists leave it out.
    pub fn is_no_longer_simulated(&self) -> bool {
        self.device.simulated && self.status == AcceleratorStatus::Missing
    }

    /// Whether one of `others` has taken the place of this missing card, as after a repartition or a repair.
    pub fn is_replaced_among<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> bool {
        let is_in_its_place = |other: &Self| {
            other.status != AcceleratorStatus::Missing
                && (&self.host, &self.device.pci_address)
                    == (&other.host, &other.device.pci_address)
        };
        self.status == AcceleratorStatus::Missing
            && self.device.pci_address.is_some()
            && others.into_iter().any(is_in_its_place)
    }
}

/// What an agent offers of its machine, apart from cards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostFacts {
    /// The machine's own host name, which `agent --name` does not change.
    pub machine: Option<HostName>,
    pub cpu: f64,
    pub memory_mib: Mebibytes,
    /// Jobs without cards leave this many cores for each free GPU, and the same part of the RAM.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub cores_per_gpu: f64,
    /// Why the last search for cards failed. The cards known before it are kept.
    pub discovery_error: Option<String>,
    /// It is null until the host's agent has reported.
    pub abilities: Option<Abilities>,
    /// The `index` of each GPU, in groups that NVLink joins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub linked_gpus: Vec<Vec<u32>>,
    /// Likewise by NUMA node, where they are on several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numa_gpus: Vec<Vec<u32>>,
    /// The one user whose jobs it takes, if its agent cannot keep users apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_user: Option<Caller>,
}

impl HostFacts {
    pub fn runs_containers(&self) -> bool {
        self.abilities.as_ref().is_some_and(|abilities| abilities.container_engine.is_some())
    }

    pub fn fences_cards(&self) -> bool {
        self.abilities.as_ref().is_some_and(|abilities| abilities.fences_cards)
    }

    pub fn serves(&self, owner: Owner) -> bool {
        self.only_user.as_ref().is_none_or(|user| user.owner() == owner)
    }

    /// For a message about hosts that have an `only_user`.
    pub const WAYS_TO_SERVE_ALL: &str = "Start Accelbus there as root, which gives each user's jobs an \
        account of their own. Or start it with `--run-as self`, which lets every job read that account's \
        files, with the other jobs and any keys";
}

/// What holds for jobs on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Abilities {
    /// `docker` or `podman`.
    pub container_engine: Option<String>,
    /// The RAM that a job names is its ceiling.
    pub limits_memory: bool,
    /// The cores that a job names are its weight.
    pub weighs_cores: bool,
    /// Every agent reports true, and nothing depends on it.
    pub shares_cards: bool,
    /// A job can open only its own cards' devices.
    #[serde(default)]
    pub fences_cards: bool,
    /// It has Environment Modules or Lmod, and so a `module` command.
    #[serde(default)]
    pub has_modules: bool,
}

/// A machine as the broker knows it, under the name of its agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: HostName,
    #[serde(flatten)]
    pub facts: HostFacts,
    pub labels: Labels,
    /// Its agent has reported, at least once.
    pub joined: bool,
    /// It gets no new work.
    pub cordoned: bool,
    /// Why, in an admin's words.
    pub reason: Option<String>,
    /// Its planned windows, by their start. Those that are over stay until the next one is planned.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub maintenance: Vec<Maintenance>,
    /// It is being removed, and gets no work.
    pub retiring: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rented: Option<Box<Rented>>,
    /// The public key that it has made to join with, if it came by an invitation.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub public_key: Option<String>,
    pub revision: u64,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    #[schemars(with = "Time")]
    pub updated_at: Timestamp,
}

impl Host {
    /// One that has not joined yet.
    pub fn new(name: HostName, now: Timestamp) -> Self {
        Self {
            name,
            facts: HostFacts::default(),
            labels: Labels::default(),
            joined: false,
            cordoned: false,
            reason: None,
            maintenance: Vec::new(),
            retiring: false,
            rented: None,
            public_key: None,
            revision: 0,
            created_at: now,
            updated_at: now,
        }
    }

    pub fn capacity(&self) -> Amounts {
        Amounts {
            cpu: Millicores::from_cores(self.facts.cpu),
            memory: self.facts.memory_mib,
            jobs: limits::JOBS_PER_HOST,
        }
    }

    /// The cores and RAM that are kept for the jobs that would use this many free GPUs.
    pub fn kept_for(&self, cards: Share) -> Amounts {
        let HostFacts { cpu, memory_mib, cores_per_gpu, .. } = self.facts;
        let cores = (cores_per_gpu * f64::from(cards)).min(cpu);
        let part = if cores > 0.0 { cores / cpu } else { 0.0 };
        let memory = Mebibytes((memory_mib.0 as f64 * part) as u64);
        Amounts { cpu: Millicores((cores * 1000.0) as u64), memory, jobs: 0 }
    }

    /// The windows of maintenance that are under way or still to come.
    pub fn maintenance_after(&self, now: Timestamp) -> impl Iterator<Item = &Maintenance> {
        self.maintenance.iter().filter(move |window| window.ends_at > now)
    }

    pub fn is_in_maintenance(&self, now: Timestamp) -> bool {
        self.maintenance_after(now).any(|window| window.starts_at <= now)
    }

    /// Whether admins let it have work.
    pub fn is_open(&self) -> bool {
        !self.cordoned && !self.retiring
    }
}

/// "4 x H100 and 1 x T4"
pub fn describe_cards<'a>(devices: impl Iterator<Item = &'a Device>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    devices.for_each(|device| *counts.entry(device.label()).or_default() += 1);
    match counts.is_empty() {
        true => "no GPUs".into(),
        false => listed(counts.iter().map(|(label, count)| format!("{count} x {label}")), "and"),
    }
}
