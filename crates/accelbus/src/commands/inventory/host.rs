//! `accelbus host`

use std::time::Duration;

use accelbus_bus::credentials::Role;
use accelbus_deployment::note;
use accelbus_protocol::{
    Empty, Error, HostName,
    amount::Millicores,
    api::{
        inventory::*,
        tracker::{ById, Cancel, HoldersRequest, ListHolders, Until, WaitMany, WaitManyRequest},
    },
    hardware::Host,
    job::JobId,
    labels::Labels,
    phrase::listed,
};
use itertools::Itertools;

use super::{booking, credential::OutFile, hosts, maintain};
use crate::{
    broker::{Broker, Target, WAIT_SLICE},
    exit::{Exit, TIMED_OUT, usage},
    print::{self, Format},
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the hosts, as `accelbus hosts` does
    #[command(after_help = "Example: accelbus host list")]
    List(Format),
    /// Show one host
    #[command(alias = "get", after_help = "Example: accelbus host show gpu-1")]
    Show(Named),
    /// Add a host, and write the credential file with which it joins
    #[command(after_help = "Example: accelbus host add gpu-2 --out gpu-2.creds")]
    Add {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        file: OutFile,
        /// Revoke the host's earlier credentials at once; its records and running jobs are kept
        #[arg(long)]
        replace: bool,
    },
    /// Set labels, which jobs can require with --label
    #[command(
        alias = "labels",
        after_help = "Example: accelbus host label gpu-1 room=b12 nvlink --remove old"
    )]
    Label {
        #[command(flatten)]
        named: Named,
        /// Labels to add or change
        #[arg(value_name = "NAME[=VALUE]", value_delimiter = ',')]
        labels: Vec<String>,
        /// Labels to take off
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        remove: Vec<String>,
    },
    /// Keep new jobs off it; running jobs continue
    #[command(after_help = "Example: accelbus host cordon gpu-2 --reason 'a fan is loud'")]
    Cordon(Cordon),
    /// Put the host back in use
    #[command(after_help = "Example: accelbus host uncordon gpu-2")]
    Uncordon(Named),
    /// Plan a maintenance window in which the host runs no jobs, or cancel one
    #[command(after_help = include_str!("../help/host-maintain.txt"))]
    Maintain(maintain::Args),
    /// Keep new jobs off the host, and wait until its running jobs are complete
    #[command(after_help = "Example: accelbus host drain gpu-2 --timeout 2h")]
    Drain {
        #[command(flatten)]
        cordon: Cordon,
        /// Cancel its jobs
        #[arg(long)]
        cancel: bool,
        /// Give up after this long, with status 124; it stays cordoned
        #[arg(long, value_name = "DURATION", value_parser = typed::duration)]
        timeout: Option<Duration>,
    },
    /// Remove a host with its cards and its credential, after saving the results and logs that only it has
    #[command(
        after_help = "With --force, its jobs are stopped only if its agent can hear, and what they held on other hosts is freed on your word.\n\nExample: accelbus host remove gpu-2"
    )]
    Remove {
        #[command(flatten)]
        named: Named,
        /// Save nothing, and go on even if it has jobs, which are then stopped and count as lost
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The host's name
    #[arg(value_name = "HOST")]
    name: HostName,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Cordon {
    #[command(flatten)]
    named: Named,
    /// Shown by `hosts` and `why`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let broker = &target.connect().await?;
    let (host, format, news) = match command {
        Command::List(format) => return hosts::run(format, broker).await,
        Command::Show(named) => return show(named, broker).await,
        Command::Maintain(args) => return maintain::run(args, broker).await,
        Command::Add { named: Named { name, format }, file, replace } => {
            let access = target.user_access()?;
            file.check(&Role::Agent(name.clone()), &access)?;
            let added =
                broker.call::<AddHost>(&NewHost { name, replace, request_id: None }).await?;
            file.write(added.creds, &access)?;
            let path = print::command(&[file.out.to_string_lossy().into()]);
            (added.record, format, format!("joins when it runs: accelbus agent join {path}"))
        }
        Command::Label { named: Named { name, format }, labels, remove } => {
            let host = label(broker, name, &labels, &remove).await?;
            let news = if host.labels.is_empty() {
                "has no labels".into()
            } else {
                format!("is labelled {}", host.labels)
            };
            (host, format, news)
        }
        Command::Cordon(Cordon { named: Named { name, format }, reason }) => {
            let host = cordon(broker, name, true, reason.map(Some)).await?;
            (host, format, "is cordoned; its running jobs go on".into())
        }
        Command::Uncordon(Named { name, format }) => {
            (cordon(broker, name, false, Some(None)).await?, format, "is no longer cordoned".into())
        }
        Command::Drain {
            cordon: Cordon { named: Named { name, format }, reason },
            cancel,
            timeout,
        } => {
            let host = cordon(broker, name, true, reason.map(Some)).await?;
            drain(broker, &host.name, cancel, timeout).await?;
            (host, format, "is cordoned, and has no jobs".into())
        }
        Command::Remove { named: Named { name, format }, force } => {
            let before = broker.call::<ListBookings>(&Empty {}).await?.bookings;
            let host = broker.call_until_saved::<RemoveHost>(&HostRemoval { name, force }).await?;
            booking::tell_of_changes(&before, broker).await?;
            (host, format, "is removed".into())
        }
    };
    format.one(&host, || format!("{} {news}", host.name))
}

async fn show(Named { name, format }: Named, broker: &Broker) -> anyhow::Result<()> {
    let host = broker.call::<GetHost>(&ByName { name: name.clone() }).await?;
    let status = hosts::statuses(broker, vec![host]).await?.remove(0);
    if format.json {
        return print::json(&status);
    }
    let windows = status.host.maintenance_after(accelbus_bus::now()).join("; ");
    let in_use = format!(
        "{} and {} of RAM",
        Millicores::from_cores(status.cpu_held),
        status.memory_held_mib
    );
    let (Host { facts, labels, reason, .. }, jobs) = (status.host, jobs_on(broker, &name).await?);
    let fence = match (facts.fences_cards(), status.lacks_a_fence) {
        (_, true) => {
            Some("none, so a job can open other jobs' cards. `accelbus doctor` there says why")
        }
        (true, _) if status.gpus > 0 => Some("a job can open only its own cards"),
        _ => None,
    };
    print::record([
        ("host", Some(name.to_string())),
        ("state", Some(status.state.into())),
        ("reason", reason),
        ("planned", Some(windows).filter(|windows| !windows.is_empty())),
        ("agent", Some(if status.online { "online" } else { "offline" }.into())),
        (if status.needs_upgrade { "upgrade" } else { "sick" }, status.sick),
        ("discovery", facts.discovery_error),
        ("machine", facts.machine.map(|machine| machine.to_string())),
        ("cards", Some(status.cards)),
        ("faults", (!status.faults.is_empty()).then(|| status.faults.join(". "))),
        ("fence", fence.map(Into::into)),
        (
            "offers",
            Some(format!("{} and {} of RAM", Millicores::from_cores(facts.cpu), facts.memory_mib)),
        ),
        ("in use", Some(in_use)),
        (
            "kept for each free card",
            (facts.cores_per_gpu > 0.0)
                .then(|| Millicores::from_cores(facts.cores_per_gpu).to_string()),
        ),
        ("labels", (!labels.is_empty()).then(|| labels.to_string())),
        ("jobs", (!jobs.is_empty()).then(|| listed(jobs, "and"))),
    ])
}

async fn label(
    broker: &Broker,
    name: HostName,
    typed: &[String],
    remove: &[String],
) -> anyhow::Result<Host> {
    let added = Labels::from_pairs(typed.iter().map(String::as_str));
    let added = added.map_err(|error| usage(error.message))?;
    let host = broker.call::<GetHost>(&ByName { name: name.clone() }).await?;
    let mut labels = (*host.labels).clone();
    for label in remove {
        labels.remove(label).ok_or_else(|| anyhow::anyhow!("{name} has no label {label}"))?;
    }
    labels.extend((*added).clone());
    if labels == *host.labels {
        return Ok(host);
    }
    let changes = HostFields { labels: Some(Some(labels.try_into()?)), ..Default::default() };
    let update = HostUpdate { name, changes, revision: Some(host.revision) };
    Ok(broker.call::<UpdateHost>(&update).await?)
}

async fn cordon(
    broker: &Broker,
    name: HostName,
    cordoned: bool,
    reason: Option<Option<String>>,
) -> Result<Host, Error> {
    let changes = HostFields { cordoned: Some(Some(cordoned)), reason, labels: None };
    broker.call::<UpdateHost>(&HostUpdate { name, changes, revision: None }).await
}

async fn drain(
    broker: &Broker,
    name: &HostName,
    cancel: bool,
    timeout: Option<Duration>,
) -> anyhow::Result<()> {
    let (start, mut has_said) = (tokio::time::Instant::now(), false);
    loop {
        let ids = jobs_on(broker, name).await?;
        if ids.is_empty() {
            return Ok(());
        }
        for &id in ids.iter().filter(|_| cancel) {
            broker.persist::<Cancel>(&ById { id }).await?;
        }
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(start.elapsed()));
        if left.is_zero() {
            let message = format!(
                "timed out; {name} is cordoned, and still has these jobs: {}",
                listed(ids, "and")
            );
            return Err(Exit(TIMED_OUT, message).into());
        }
        if !std::mem::replace(&mut has_said, true) {
            note!("{name} is cordoned; waiting for its jobs: {}", listed(&ids, "and"));
        }
        // In slices, since a job may also leave by going back to the queue.
        let timeout_ms = Some(left.min(WAIT_SLICE).as_millis() as u64);
        let request = &WaitManyRequest { ids, until: Until::All, timeout_ms };
        // The timeout also holds while the broker is away.
        if let Ok(waited) = tokio::time::timeout(left, broker.persist::<WaitMany>(request)).await {
            waited?;
        }
    }
}

/// The unfinished jobs that run there, or use one of its accelerators from afar.
pub async fn jobs_on(broker: &Broker, name: &HostName) -> Result<Vec<JobId>, Error> {
    let filters = [("host".into(), name.as_str().into()), ("remotable".into(), 1.into())];
    let query = AcceleratorQuery { filters: filters.into_iter().collect(), ..Default::default() };
    let accelerators =
        super::accelerators(broker, &query).await?.iter().map(|card| card.uuid).collect();
    let request = HoldersRequest { accelerators, host: Some(name.clone()) };
    let holders = broker.call::<ListHolders>(&request).await?.holders;
    Ok(holders.iter().filter(|holder| !holder.withheld).filter_map(|holder| holder.job).collect())
}
