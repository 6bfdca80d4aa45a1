//! The flags that `run` and `submit` share, and the submit that they make.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use accelbus_protocol::{
    ProfileName,
    api::tracker::{Submit, SubmitRequest, Submitted},
    gpu::VISIBILITY_VARIABLES,
    resources::Resources,
};
use anyhow::{Context, anyhow};

use super::resource_flags::ResourceFlags;
use crate::{
    broker::Broker,
    exit::{Exit, USAGE},
    home,
    print::{note, plain, warn},
    typed,
};

/// Not passed on: they belong to the login, to the broker, or to one job alone.
const PRIVATE_PREFIXES: [&str; 3] = ["SSH_", "NATS_", "ACCELBUS_"];
const PRIVATE_NAMES: [&str; 8] = [
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "HOME",
    "USER",
    "LOGNAME",
    "MASTER_PORT",
    "PET_MASTER_PORT",
];

#[derive(clap::Args)]
pub struct JobFlags {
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
    /// Pass on no variables but those of --env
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
    /// From 0 to 255; higher goes first [default: 128]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<u8>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl JobFlags {
    pub fn into_request(self) -> anyhow::Result<SubmitRequest> {
        let named = named_variables(&self.env)?;
        let keep_env = named.keys().cloned().collect();
        let mut env = if self.clean_env { BTreeMap::new() } else { inherited_variables() };
        env.extend(named);
        let cwd = self.cwd.as_ref().map_or_else(std::env::current_dir, std::path::absolute);
        let cwd = cwd
            .context("cannot tell the job's folder; give one with --cwd")?
            .into_os_string()
            .into_string();
        let ms = |span: Option<Duration>| span.map(|span| span.as_millis() as u64);
        Ok(SubmitRequest {
            command: self.command,
            resources: Resources { profile: self.profile, ..self.resources.into_resources()? },
            name: self.name,
            env,
            cwd: Some(
                cwd.map_err(|cwd| anyhow!("the folder {} is not named in UTF-8", cwd.display()))?,
            ),
            request_id: Some(uuid::Uuid::new_v4().to_string()),
            completion_key: None,
            submit_host: home::machine().ok(),
            keep_env,
            keep_cwd: self.cwd.is_some(),
            priority: self.priority,
            time_limit_ms: ms(self.time_limit),
            queue_timeout_ms: ms(self.queue_timeout),
            grace_ms: ms(self.grace),
            lost_after_ms: ms(self.lost_after),
            ..Default::default()
        })
    }
}

/// Submits, and prints the warnings.
pub async fn submit(broker: &Broker, request: &SubmitRequest) -> anyhow::Result<Submitted> {
    let submitted = broker.call::<Submit>(request).await?;
    warn(&submitted.warnings);
    Ok(submitted)
}

fn named_variables(typed: &[String]) -> Result<BTreeMap<String, String>, Exit> {
    let read = |typed: &String| match typed.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => std::env::var(typed).map(|value| (typed.clone(), value)).map_err(|error| {
            Exit(USAGE, format!("--env {typed}: {error}; to give it a value, write {typed}=VALUE"))
        }),
    };
    typed.iter().map(read).collect()
}

fn inherited_variables() -> BTreeMap<String, String> {
    let is_private = |name: &str| {
        PRIVATE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || PRIVATE_NAMES.contains(&name)
            || VISIBILITY_VARIABLES.contains(&name)
    };
    let mut variables = BTreeMap::new();
    for (name, value) in
        std::env::vars_os().filter(|(name, _)| !is_private(&name.to_string_lossy()))
    {
        match (name.to_str(), value.into_string()) {
            (Some(name), Ok(value)) => drop(variables.insert(name.into(), value)),
            _ => note!(
                "warning: {} is not UTF-8, and is not passed on",
                plain(&name.to_string_lossy())
            ),
        }
    }
    variables
}
