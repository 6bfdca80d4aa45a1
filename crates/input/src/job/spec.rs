//! What one source says about a job. Whatever it does not say is absent, not a default.

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::{
    HostName, ProfileName,
    amount::Mebibytes,
    container::{Image, Mount},
    gpu::{Model, shorthand},
    indices::Indices,
    labels::Labels,
    resources::Resources,
    wanted::Wanted,
};

use super::paths::Folder;
use crate::typed::{Ids, Rent};

macro_rules! spec {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        #[derive(Debug, Default, PartialEq)]
        pub struct Spec {
            $($(#[$doc])* pub $field: $type,)*
            /// The variables that were named.
            pub env: BTreeMap<String, String>,
        }

        impl Spec {
            /// Takes from `lower` each field, and each variable, that is absent here.
            pub fn over(self, lower: Self) -> Self {
                Self {
                    $($field: if self.$field == <$type>::default() { lower.$field } else { self.$field },)*
                    env: lower.env.into_iter().chain(self.env).collect(),
                }
            }
        }
    };
}

spec! {
    command: Vec<String>,
    name: Option<String>,
    /// As `--gpu` takes it.
    gpu: Option<String>,
    gpu_slice: Option<Mebibytes>,
    accelerators: Vec<Wanted>,
    cpus: Option<Cores>,
    memory: Option<Memory>,
    hosts: Vec<HostName>,
    labels: Labels,
    prefer: Vec<Model>,
    profile: Option<ProfileName>,
    cwd: Option<Folder>,
    clean_env: Option<bool>,
    time_limit: Option<Duration>,
    queue_timeout: Option<Duration>,
    grace: Option<Duration>,
    lost_after: Option<Duration>,
    priority: Option<u8>,
    preemptible: Option<bool>,
    retries: Option<u32>,
    rerun_when_lost: Option<bool>,
    array: Option<Indices>,
    after: Vec<Ids>,
    after_any: Vec<Ids>,
    image: Option<Image>,
    mounts: Vec<Mount>,
    upload: Option<bool>,
    rent: Option<Rent>,
    spot: Option<bool>,
    max_price: Option<f64>,
    providers: Vec<String>,
    regions: Vec<String>,
    stdout_file: Option<String>,
    stderr_file: Option<String>,
    append_to_files: Option<bool>,
    /// The values of those `#SBATCH` options that a job can read back, by the name of their variable.
    slurm_variables: BTreeMap<&'static str, String>,
}

/// An amount for each card stays so to the end, since a flag may yet change the number of cards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cores {
    InAll(f64),
    PerCard(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    InAll(Mebibytes),
    PerCore(Mebibytes),
    PerCard(Mebibytes),
}

impl Spec {
    pub fn resources(&self) -> Resources {
        let cards = self.gpu.as_deref().and_then(|gpu| shorthand::parse(gpu).ok()?.gpu_count);
        let cards = f64::from(cards.unwrap_or(1).max(1));
        let cpu = self.cpus.map(|cpus| match cpus {
            Cores::InAll(cores) => cores,
            Cores::PerCard(cores) => cores * cards,
        });
        let memory_gb = self.memory.map(|memory| match memory {
            Memory::InAll(size) => size.as_gb(),
            Memory::PerCore(size) => size.as_gb() * cpu.unwrap_or(1.0),
            Memory::PerCard(size) => size.as_gb() * cards,
        });
        Resources {
            gpu: self.gpu.clone(),
            gpu_slice_gb: self.gpu_slice.map(Mebibytes::as_gb),
            accelerators: self.accelerators.clone(),
            cpu,
            memory_gb,
            hosts: self.hosts.clone(),
            labels: self.labels.clone(),
            prefer: self.prefer.clone(),
            profile: self.profile.clone(),
            allow_spot: self.spot,
            max_hourly_cost: self.max_price,
            providers: self.providers.clone(),
            regions: self.regions.clone(),
            ..Default::default()
        }
    }
}
