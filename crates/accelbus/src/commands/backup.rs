//! `accelbus backup`

use std::path::{Path, PathBuf};

use accelbus_bus::{Bus, ConnectError, credentials::Role};
use accelbus_deployment::{
    bundle::Bundle, database_flag::DatabaseFlag, home::Home, note, queues, services::Kind,
    tracker_flags::FilesFlag,
};
use accelbus_process_tracker::{BackedUpFiles, QueuedSubmit, read_queues};
use accelbus_protocol::{Caller, phrase::bytes};
use accelbus_store::outbox;
use anyhow::{Context, ensure};

use crate::broker::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write
    file: PathBuf,
    /// Replace a file that is there
    #[arg(long)]
    force: bool,
    /// Leave out the file store and jobs' variables, as the daily backup of `up` does
    #[arg(long)]
    records_only: bool,
    #[command(flatten)]
    database: DatabaseFlag,
    #[command(flatten)]
    files: FilesFlag,
}

pub async fn run(
    Args { file, force, records_only, database, files }: Args,
    target: &Target,
) -> anyhow::Result<()> {
    let (home, file) = (Home::find()?, std::path::absolute(file)?);
    ensure!(!file.is_dir(), "{} is a folder; name a file in it", file.display());
    ensure!(
        force || !file.exists(),
        "{} exists; name another file, or add --force",
        file.display()
    );
    let has_records =
        database.for_all(&home)?.is_some() || home.path().join(Kind::Tracker.name()).exists();
    ensure!(
        has_records,
        "there is no deployment in {}; run this where the services run, or give --database",
        home.path().display()
    );

    let place = file.parent().unwrap_or(&file);
    let bundle = Bundle::new_in(place)?;
    let from = |kind| database.location(&home, kind);
    // First, so that no webhook is ahead of what the feeds had.
    accelbus_web::back_up(&from(Kind::Web)?, &bundle.database(Kind::Web)).await?;
    let copy = bundle.database(Kind::Tracker);
    if records_only {
        accelbus_process_tracker::back_up_without_variables(&from(Kind::Tracker)?, &copy).await?;
    } else {
        let waiting = waiting_submits(&home, target, place).await.unwrap_or_else(|error| {
            note!("it leaves out the durable submits that wait in their queues: {error:#}");
            Vec::new()
        });
        accelbus_process_tracker::back_up(&from(Kind::Tracker)?, waiting, &copy).await?;
    }
    // After the tracker, and the keys last, so that each knows all that the one before refers to.
    accelbus_inventory::back_up(&from(Kind::Inventory)?, &bundle.database(Kind::Inventory)).await?;
    // A deployment need not have a renter.
    if outbox::head_at(&from(Kind::Renter)?, Kind::Renter.name()).await?.is_some() {
        accelbus_renter::back_up(&from(Kind::Renter)?, &bundle.database(Kind::Renter)).await?;
    }
    bundle.take_files_from(&home)?;
    let has_keys = bundle.keys().is_some();
    let mut stored = None;
    if !records_only {
        let store = files.location(&[&home], &home, &from(Kind::Tracker)?)?;
        stored = Some(BackedUpFiles::of(&bundle.database(Kind::Tracker), &store).await?);
    }
    bundle
        .pack(&file, stored.as_mut())
        .with_context(|| format!("cannot write {}", file.display()))?;

    let keys = match has_keys {
        true => "It holds the signing keys, so keep it as secret as they are".into(),
        false => format!("It holds no keys, since there are none in {}", home.path().display()),
    };
    let size = bytes(file.metadata()?.len());
    note!("wrote {} ({size}) from {}. {keys}", file.display(), database.describe(&home)?);
    let files_and_variables =
        vec!["the file store, jobs' variables and the submits that wait".into()];
    for part in stored.map_or(files_and_variables, |stored| stored.left_out) {
        note!("it leaves out {part}");
    }
    Ok(())
}

/// Asks the deployment's server. If that is the one of a stopped `up`, its files are read in `place`.
async fn waiting_submits(
    home: &Home,
    target: &Target,
    place: &Path,
) -> anyhow::Result<Vec<QueuedSubmit>> {
    let access = target.key_holder_access().or_else(|_| target.access(Home::admin_credentials))?;
    match Bus::connect(&access, &Role::User(Caller::admin())).await {
        Err(ConnectError::Unreachable { .. } | ConnectError::Refused(_))
            if queues::has_private_server(home) =>
        {
            queues::read_at_rest(home, place).await
        }
        connected => Ok(read_queues(&connected?).await?),
    }
}
