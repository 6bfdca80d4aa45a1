//! What one source says about a job. Whatever it does not say is absent, not a default.

use std::collections::BTreeMap;

use accelbus_protocol::{
    HostName, ProfileName,
    amount::Mebibytes,
    api::tracker::SubmitRequest,
    gpu::{Model, shorthand},
    job::JobId,
    labels::Labels,
    resources::Resources,
    wanted::Wanted,
};

use super::{
    kinds::{self, Kind},
    paths::Folder,
    slurm::{Requested, Submitting},
};
use crate::typed::Ids;

macro_rules! spec {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// What flags, a job file or a script's `#SBATCH` lines say about a job.
        #[derive(Debug, Default, PartialEq)]
        pub struct Spec {
            $($(#[$doc])* pub $field: $type,)*
            /// The variables that were named.
            pub env: BTreeMap<String, String>,
            /// What the person is to be told about the files that were read.
            pub warnings: Vec<String>,
        }

        impl Spec {
            /// Takes from `lower` each field, each variable and each tag that is absent here.
            pub fn over(mut self, lower: Self) -> Self {
                self.tag = std::mem::take(&mut self.tag).over(lower.tag.clone());
                Self {
                    $($field: if self.$field == <$type>::default() { lower.$field } else { self.$field },)*
                    env: lower.env.into_iter().chain(self.env).collect(),
                    warnings: [self.warnings, lower.warnings].concat(),
                }
            }
        }
    };
}

macro_rules! declare_spec {
    ($($group:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty $(=> $key:ident: $kind:ident, $help:literal)?;)*
    })*) => {
        spec! {
            $($($($key: <kinds::$kind as Kind>::Given,)?)*)*
            command: Vec<String>,
            /// As `--gpu` takes it.
            gpu: Option<String>,
            gpu_slice: Option<Mebibytes>,
            accelerators: Vec<Wanted>,
            cpus: Option<Cores>,
            memory: Option<Memory>,
            hosts: Vec<HostName>,
            exclude: Vec<HostName>,
            /// Each as `NAME[=VALUE]`. They have been checked.
            labels: Vec<String>,
            prefer: Vec<Model>,
            profile: Option<ProfileName>,
            spot: Option<bool>,
            max_price: Option<f64>,
            providers: Vec<String>,
            regions: Vec<String>,
            cwd: Option<Folder>,
            upload: Option<bool>,
            clean_env: Option<bool>,
            after: Vec<Ids>,
            after_any: Vec<Ids>,
            after_failure: Vec<Ids>,
            after_start: Vec<Ids>,
            /// The arrays in which the job with the same index must succeed first.
            after_matching: Vec<JobId>,
            /// It comes after the end of its owner's unfinished jobs of the same name.
            is_singleton: bool,
            /// Standard error goes to `stdout_file` unless it has a file of its own, as under Slurm.
            joins_stderr: bool,
            slurm: Requested,
            /// The partitions and features that may name labels.
            selectors: Vec<String>,
            /// Those that have already chosen the model of its cards.
            optional_selectors: Vec<String>,
            /// Where its script is on this machine.
            script_path: Option<std::path::PathBuf>,
            submitting: Submitting,
        }

        impl Spec {
            /// The fields of the submit that have been given a value, even if that is their default.
            pub fn given_fields(&self) -> Vec<&'static str> {
                let given = [$($($(
                    (stringify!($field), self.$key != <kinds::$kind as Kind>::Given::default()),
                )?)*)*];
                given.into_iter().filter_map(|(field, is_given)| is_given.then_some(field.trim_start_matches("r#"))).collect()
            }

            /// Moves the options of the protocol's table into their fields of a new submit.
            pub fn take_declared(&mut self) -> SubmitRequest {
                if self.joins_stderr && self.stderr_file.is_none() {
                    self.stderr_file.clone_from(&self.stdout_file);
                }
                SubmitRequest {
                    $($($($field: kinds::$kind::into_field(std::mem::take(&mut self.$key)),)?)*)*
                    ..SubmitRequest::default()
                }
            }
        }
    };
}
accelbus_protocol::with_job_options!(declare_spec);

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
            exclude: self.exclude.clone(),
            labels: Labels::from_pairs(self.labels.iter().map(String::as_str)).unwrap_or_default(),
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
