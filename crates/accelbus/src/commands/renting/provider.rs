//! `accelbus provider`

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_deployment::files;
use accelbus_protocol::{
    Empty,
    api::{
        inventory::ByName,
        renter::{AddProvider, ListProviders, NewProvider, RemoveProvider},
    },
    offer::ProviderName,
    phrase::{counted, span},
    rental::ProviderKind,
};
use anyhow::Context;

use crate::{
    broker::Target,
    commands::inventory::credential,
    print::{self, Format, or_dash},
    typed,
};

/// The renter tries the provider before it answers.
const TRIAL: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add tensordock, lambda, runpod or a command of your own; or change a known provider, and put it back in use
    #[command(after_help = include_str!("../help/provider-add.txt"))]
    Add(Box<Add>),
    /// List the providers, and what keeps any from being used
    #[command(after_help = "Example: accelbus provider list")]
    List(Format),
    /// Forget a provider and its key
    #[command(after_help = "Example: accelbus provider remove lambda")]
    Remove {
        /// The provider's name
        name: ProviderName,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// The provider's name
    name: ProviderName,
    /// A file with the API key alone, or - for standard input
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// An executable on the renter's machine that takes offers, create, list and delete
    #[arg(long, value_name = "PATH")]
    command: Option<PathBuf>,
    /// Where its machines find the broker [default: the address that `up --listen` advertises]
    #[arg(long, value_name = "URL", value_parser = credential::address)]
    broker_url: Option<String>,
    /// tensordock, lambda or runpod, for a second account under another name
    #[arg(long, value_parser = kind)]
    kind: Option<ProviderKind>,
    /// The provider's API [default: its usual one]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Where its machines download `accelbus` [default: the renter sends its own]
    #[arg(long, value_name = "URL")]
    agent_url: Option<String>,
    /// What its machines boot, by the provider's name for that
    #[arg(long)]
    image: Option<String>,
    /// For lambda the name of a key, and for tensordock a public key
    #[arg(long, value_name = "KEY")]
    ssh_key: Option<String>,
    /// Give back a machine that has not joined by then [default: 10m to 20m]
    #[arg(long, value_name = "DURATION", value_parser = typed::duration)]
    boot_timeout: Option<Duration>,
    /// How long to keep a machine without work [default: 2m, or 30s for a command]
    #[arg(long, value_name = "DURATION", value_parser = typed::duration)]
    idle: Option<Duration>,
    /// The unit of time in which it bills [default: 1s or 1m]
    #[arg(long, value_name = "DURATION", value_parser = typed::duration)]
    billing_step: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

fn kind(typed: &str) -> Result<ProviderKind, &'static str> {
    let kind = serde_json::from_value(typed.to_lowercase().into()).ok();
    kind.filter(|kind| *kind != ProviderKind::Unknown).ok_or("write tensordock, lambda or runpod")
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    match command {
        Command::Add(add) => self::add(*add, target).await,
        Command::List(format) => {
            let providers =
                target.connect().await?.call::<ListProviders>(&Empty {}).await?.providers;
            let none = "There is no provider. An admin adds one with `accelbus provider add`.";
            let header = ["PROVIDER", "KIND", "IN STOCK", "BOOT TIMEOUT", "IDLE", "PROBLEM"];
            format.list(&providers, none, header, |it| {
                [
                    it.name.to_string(),
                    it.kind.to_string(),
                    or_dash(it.offers),
                    span(Duration::from_millis(it.boot_timeout_ms)),
                    span(Duration::from_millis(it.idle_ms)),
                    or_dash(it.problem.as_ref()),
                ]
            })
        }
        Command::Remove { name, format } => {
            let provider = target.connect().await?.call::<RemoveProvider>(&ByName { name }).await?;
            format.one(&provider, || format!("removed provider {}", provider.name))
        }
    }
}

async fn add(add: Add, target: &Target) -> anyhow::Result<()> {
    let ms = |span: Option<Duration>| span.map(|span| span.as_millis() as u64);
    let new = NewProvider {
        name: add.name,
        kind: add.kind,
        key: add.key_file.as_deref().map(read_key).transpose()?,
        command: add.command.as_deref().map(executable).transpose()?,
        url: add.url,
        broker_url: add.broker_url,
        agent_url: add.agent_url,
        image: add.image,
        ssh_key: add.ssh_key,
        boot_timeout_ms: ms(add.boot_timeout),
        idle_ms: ms(add.idle),
        billing_step_ms: ms(add.billing_step),
    };
    let added = target.connect().await?.call_within::<AddProvider>(&new, TRIAL).await?;
    print::warn(&added.warnings);
    let provider = &added.provider;
    let stock = provider.offers.map(|count| format!(", with {} in stock", counted(count, "offer")));
    let stock = stock.unwrap_or_default();
    add.format.one(provider, || format!("added provider {}{stock}", provider.name))
}

fn read_key(file: &Path) -> anyhow::Result<String> {
    // Its name is left out, since the key itself is easily typed in its place.
    let bytes = files::read_at_most(file, 1 << 16).context("cannot read the file of --key-file")?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

fn executable(typed: &Path) -> anyhow::Result<String> {
    let found = which::which(typed).ok().filter(|_| !typed.exists());
    let path = std::path::absolute(found.as_deref().unwrap_or(typed))?;
    path.to_str().map(Into::into).context("--command must be a path in UTF-8")
}
