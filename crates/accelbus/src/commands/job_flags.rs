//! The flags that `run`, `submit` and `hold` share.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use accelbus_protocol::{
    ProfileName,
    amount::Mebibytes,
    container::{Image, Mount},
    indices::Indices,
    limits::RETRIES,
};

use super::resource_flags::ResourceFlags;
use crate::{
    exit::usage,
    job::{
        self, Cores, Draft, Memory, Program, Spec,
        paths::{self, Folder, HERE},
        variables,
    },
    typed::{self, Ids, Rent},
};

#[derive(clap::Args)]
pub struct JobFlags {
    /// A job file, in YAML or JSON, for what the other flags leave out
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    resources: ResourceFlags,
    /// A named spec, for what the other flags leave out: see `accelbus profile list`
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
    /// A name to show in lists
    #[arg(long)]
    name: Option<String>,
    /// The folder in which it starts [default: this one]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Add a variable, or pass on one that would be left out
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Add the variables of a file of NAME=VALUE lines; may be repeated
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Pass on no variables but those of --env and --env-file
    #[arg(long)]
    clean_env: bool,
    /// Stop it after this long, such as 2h30m
    #[arg(long, value_name = "DURATION", value_parser = typed::duration, allow_hyphen_values = true)]
    time_limit: Option<Duration>,
    /// Give up if it is not placed within this long
    #[arg(long, value_name = "DURATION", value_parser = typed::duration, allow_hyphen_values = true)]
    queue_timeout: Option<Duration>,
    /// The time between TERM and KILL when it is stopped [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = typed::duration, allow_hyphen_values = true)]
    grace: Option<Duration>,
    /// Count it as lost once its host has been silent this long [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = typed::duration, allow_hyphen_values = true)]
    lost_after: Option<Duration>,
    /// From 0 to 255; among your own jobs, higher goes first [default: 128]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<u8>,
    /// Borrow idle quota and others' idle cards; it is stopped and queued again when they are needed
    #[arg(long)]
    preemptible: bool,
    /// How often to run it again if it fails [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(RETRIES)), allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Run it again if its host is lost
    #[arg(long)]
    rerun_when_lost: bool,
    /// A job for each index: 1-100, 1,3,5, 0-15:4, or 1-100%8 for 8 at a time
    #[arg(long, value_name = "INDICES", allow_negative_numbers = true)]
    array: Option<Indices>,
    /// Start once these jobs have succeeded: numbers, ranges or `last`
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    after: Vec<Ids>,
    /// Start once these jobs have ended, in any way
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    after_any: Vec<Ids>,
    /// Run in a container of this image, with only the variables that are named
    #[arg(long)]
    image: Option<Image>,
    /// A folder of the host for the container; may be repeated
    #[arg(long, value_name = "SOURCE[:TARGET][:ro]", value_parser = |text: &str| paths::mount(text, HERE.as_ref()))]
    mount: Vec<Mount>,
    /// Send the job's folder along, and start in a copy of it
    #[arg(long)]
    upload: bool,
    /// Rent a machine if your own cards are busy: never, now, or if the wait would pass this, such as 30m [default: never]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    rent: Option<Rent>,
    /// It may be rented a spot machine, and is run again if that is taken away
    #[arg(long)]
    spot: bool,
    /// The most that a rented machine may cost, in dollars an hour
    #[arg(long, value_name = "DOLLARS", value_parser = typed::dollars, allow_negative_numbers = true)]
    max_price: Option<f64>,
    /// Rent only from these providers
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    provider: Vec<String>,
    /// Rent only in this region; may be repeated
    #[arg(long, value_name = "NAME")]
    region: Vec<String>,
}

impl JobFlags {
    /// Reads the files that the flags and the program name, and prints their warnings.
    pub fn into_draft(self, program: Program) -> anyhow::Result<Draft> {
        let mut env = BTreeMap::new();
        for file in &self.env_file {
            env.extend(variables::read_file(file)?);
        }
        for typed in &self.env {
            env.extend([variables::named(typed).map_err(|cause| usage(format!("--env {cause}")))?]);
        }
        let resources = self.resources.into_resources()?;
        let flags = Spec {
            name: self.name,
            gpu: resources.gpu,
            gpu_slice: resources.gpu_slice_gb.map(Mebibytes::from_gb),
            accelerators: resources.accelerators,
            cpus: resources.cpu.map(Cores::InAll),
            memory: resources.memory_gb.map(Mebibytes::from_gb).map(Memory::InAll),
            hosts: resources.hosts,
            labels: resources.labels,
            prefer: resources.prefer,
            profile: self.profile,
            cwd: self.cwd.map(|path| Folder { path, base: HERE.into() }),
            env,
            clean_env: self.clean_env.then_some(true),
            time_limit: self.time_limit,
            queue_timeout: self.queue_timeout,
            grace: self.grace,
            lost_after: self.lost_after,
            priority: self.priority,
            preemptible: self.preemptible.then_some(true),
            retries: self.retries,
            rerun_when_lost: self.rerun_when_lost.then_some(true),
            array: self.array,
            after: self.after,
            after_any: self.after_any,
            image: self.image,
            mounts: self.mount,
            upload: self.upload.then_some(true),
            rent: self.rent,
            spot: self.spot.then_some(true),
            max_price: self.max_price,
            providers: self.provider,
            regions: self.region,
            ..Default::default()
        };
        job::draft(flags, self.file.as_deref(), program)
    }
}

/// Whether `--` stands before these last words of the command line, which clap does not tell.
pub fn follow_dashes(words: &[String]) -> bool {
    std::env::args_os().nth_back(words.len()).is_some_and(|word| word == "--")
}
