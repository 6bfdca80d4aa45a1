//! `accelbus serve`

use std::path::PathBuf;

use crate::{
    broker::Target,
    exit::{DONE, Exit, Status, USAGE},
    home::Home,
    local::{
        service::{self, Kind},
        tracker_flags::TrackerFlags,
    },
    print::note,
    signals::Stop,
};

#[derive(clap::Args)]
pub struct Args {
    service: Kind,
    /// An SQLite file, as sqlite://PATH [default: in the local deployment]
    #[arg(long, env = "ACCELBUS_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    #[command(flatten)]
    tracker: TrackerFlags,
}

pub async fn run(Args { service: kind, database, tracker }: Args, target: &Target) -> Status {
    let database = database.as_deref().map(sqlite_file).transpose()?;
    let mut stop = Stop::listen()?;
    let (home, access) = (Home::find()?, target.access(|home| kind.credentials(home))?);
    let mut service = tokio::select! {
        () = stop.requested() => return Ok(DONE),
        started = service::start(kind, &home, &access, database, &tracker) => started?,
    };
    note!("the {} is ready", kind.name());
    let ended = tokio::select! {
        () = stop.requested() => Ok(DONE),
        () = service.broken() => Err(anyhow::anyhow!("the {} failed", kind.name())),
    };
    service.stop().await;
    ended
}

/// The URL is not repeated in the error, since it may hold a password.
fn sqlite_file(url: &str) -> Result<PathBuf, Exit> {
    let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")).unwrap_or(url);
    let path = path.strip_suffix("?mode=rwc").unwrap_or(path);
    if path.is_empty() || path.contains("://") || path.contains(['?']) || path.starts_with(':') {
        return Err(Exit(
            USAGE,
            "--database must name an SQLite file, as sqlite://PATH with no options".into(),
        ));
    }
    Ok(path.into())
}
