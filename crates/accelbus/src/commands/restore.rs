//! `accelbus restore`, and the `release` that follows it.

use std::path::PathBuf;

use accelbus_bus::{Bus, credentials::Credentials};
use accelbus_deployment::{
    bundle::Bundle,
    database_flag::DatabaseFlag,
    home::Home,
    note,
    services::{self, Kind},
    tracker_flags::FilesFlag,
};
use accelbus_inventory::{Authority, AuthorityError, RestoredUsers, Trust};
use accelbus_protocol::{Caller, Empty, Timestamp, api::tracker::Release, phrase::counted};
use accelbus_service::{Probe, probe};
use accelbus_store::outbox;
use anyhow::{Context, bail, ensure};

use crate::{
    broker::{Broker, Target},
    print::{Format, local_time},
};

#[derive(clap::Args)]
pub struct Args {
    /// From `accelbus backup`
    file: PathBuf,
    /// Replace the records and the keys that are there
    #[arg(long)]
    force: bool,
    /// Keep the users' credentials working; use this only if nobody has been added or revoked since the backup
    #[arg(long)]
    keep_users: bool,
    #[command(flatten)]
    database: DatabaseFlag,
    #[command(flatten)]
    files: FilesFlag,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<()> {
    let Args { file, force, keep_users, database, files } = args;
    let home = Home::find()?;
    database.for_all(&home)?;
    database.check_is_on_a_local_disk(&home)?;
    let _lock = accelbus_deployment::lock(&home, "stop it before you restore")?;
    ensure_stopped(target).await?;
    let bundle = Bundle::unpack(&file, home.path())?;
    let keys = bundle.keys().map(|keys| Authority::open(&keys)).transpose()?;

    let to = |kind| database.location(&home, kind);
    for kind in [Kind::Inventory, Kind::Tracker, Kind::Renter] {
        let is_used = outbox::head_at(&to(kind)?, kind.name()).await?.is_some();
        ensure!(
            force || !is_used,
            "{} has the {}'s records; to replace them, add --force",
            to(kind)?,
            kind.name()
        );
    }
    let present = match Authority::open(&services::keys_in(&home)) {
        Err(error @ AuthorityError::Newer(_)) => return Err(error.into()),
        present => present.ok(),
    };
    let is_another =
        present.zip(keys.as_ref()).is_some_and(|(present, keys)| !present.has_the_keys_of(keys));
    if !force && is_another {
        bail!(
            "{} has the keys of another deployment; to replace them, add --force",
            home.path().display()
        );
    }

    for kind in
        rehearse(&bundle, &home).await.with_context(|| format!("cannot use {}", file.display()))?
    {
        to(kind)?.check_is_no_newer(&bundle.database(kind), kind.name()).await?;
    }

    let age = Timestamp::now().duration_since(bundle.made_at).try_into().unwrap_or_default();
    let from = |kind| bundle.database(kind);
    // The files only add to a store, so they go first, and a failure here has replaced nothing.
    let store = files.location(&[&bundle.home(), &home], &home, &to(Kind::Tracker)?)?;
    note!("the file store is {store}");
    let has_all_files =
        accelbus_process_tracker::restore_files(bundle.home().path(), &from(Kind::Tracker), &store)
            .await
            .with_context(|| {
                format!("cannot restore the files into {store}; --files names another store")
            })?;
    let restored =
        accelbus_process_tracker::restore(&from(Kind::Tracker), &to(Kind::Tracker)?, age).await?;
    let users = accelbus_inventory::restore(&from(Kind::Inventory), &to(Kind::Inventory)?).await?;
    let rentals = from(Kind::Renter);
    if outbox::head_at(&rentals, Kind::Renter.name()).await?.is_some() {
        for rental in accelbus_renter::restore(&rentals, &to(Kind::Renter)?, !is_another).await? {
            note!(
                "the replaced deployment had rented {} from {}. It bills until you delete it there",
                rental.name,
                rental.offer.provider
            );
        }
    }
    accelbus_web::restore(&from(Kind::Web), &to(Kind::Web)?).await?;
    bundle.put_files_in(&home)?;
    files.remember(&home)?;
    let trust = if keep_users { Trust::Backup } else { Trust::IfConfirmed };
    let users = match keys {
        Some(keys) => Some(keys.restore_to(&services::keys(&home)?, &users, trust)?),
        None => None,
    };
    database.remember(&home)?;

    note!(
        "restored the backup of {} to {}; the next job is {}",
        local_time(bundle.made_at),
        database.describe(&home)?,
        restored.next_id
    );
    if !has_all_files {
        note!(
            "warning: this backup holds no file store. Earlier uploads, and results that no host has, are missing until you copy the old store into {store}. Do that before `accelbus release`"
        );
    }
    if let Some(users) = &users {
        tell_of_revoked(users);
    }
    let held = [
        (restored.unfinished_jobs, "unfinished job"),
        (restored.waiting_submits, "waiting submit"),
    ];
    let held = held.iter().filter(|(count, _)| *count > 0);
    let held: Vec<_> = held.map(|(count, what)| counted(*count, what)).collect();
    if !held.is_empty() {
        note!(
            "the backup has {}, which may have run since it was made. Start the services, cancel those that are not to run, and then run `accelbus release`",
            held.join(" and ")
        );
    }
    if restored.jobs_without_variables > 0 {
        note!(
            "this backup leaves out the variables of {}. Those that have not started are cancelled, and their owners can submit them again with `accelbus rerun`",
            counted(restored.jobs_without_variables, "job")
        );
    }
    Ok(())
}

fn tell_of_revoked(RestoredUsers { all_voided, revoked }: &RestoredUsers) {
    if *all_voided {
        note!(
            "nothing here says who was added or revoked after the backup, so every user is now revoked, and the next start writes a new credential for `admin`. If you know that nobody was, restore again with --force --keep-users"
        );
    }
    if !revoked.is_empty() {
        let who = if *all_voided {
            "the backup's users"
        } else {
            "users who were added or revoked after the backup"
        };
        note!(
            "{who} are revoked. Once the services run, add them again, and send each their new credential:"
        );
    }
    for Caller { project, user } in revoked {
        match (project, user) == (&Caller::admin().project, &Caller::admin().user) {
            true => note!("  {}", accelbus_deployment::ADD_FIRST_ADMIN),
            false => note!("  accelbus user add {user} --project {project} --out {user}.creds"),
        }
    }
}

/// Restores the bundle's small databases to nowhere, which brings them up to date, and gives their kinds.
/// So one that cannot be used is refused before the tracker's records, which go first, are replaced.
async fn rehearse(bundle: &Bundle, home: &Home) -> anyhow::Result<Vec<Kind>> {
    let (nowhere, mut kinds) = (Bundle::new_in(home.path())?, Vec::new());
    for kind in [Kind::Inventory, Kind::Renter, Kind::Web] {
        let (from, to) = (bundle.database(kind), nowhere.database(kind));
        match kind {
            Kind::Inventory => drop(accelbus_inventory::restore(&from, &to).await?),
            _ if outbox::head_at(&from, kind.name()).await?.is_none() => continue,
            Kind::Renter => drop(accelbus_renter::restore(&from, &to, false).await?),
            _ => accelbus_web::restore(&from, &to).await?,
        }
        kinds.push(kind);
    }
    Ok(kinds)
}

/// As far as this machine can tell. A server that is down has no services.
async fn ensure_stopped(target: &Target) -> anyhow::Result<()> {
    let Ok(access) = target.access(Home::admin_credentials) else { return Ok(()) };
    let role =
        access.credentials.as_ref().and_then(Credentials::role).unwrap_or(Kind::Tracker.role());
    let Ok(bus) = Bus::connect(&access, &role).await else { return Ok(()) };
    for kind in Kind::ALL {
        if let Probe::Leader(_) = probe(&bus, kind.name()).await {
            bail!(
                "the {} is running at {}; stop every service, standbys too, before a restore",
                kind.name(),
                bus.server()
            );
        }
    }
    Ok(())
}

pub async fn release(format: Format, broker: &Broker) -> anyhow::Result<()> {
    let released = broker.call::<Release>(&Empty {}).await?;
    format.one(&released, || format!("released {}", counted(released.count, "job")))
}
