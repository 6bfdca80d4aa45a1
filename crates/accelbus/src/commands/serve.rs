//! `accelbus serve`

use accelbus_bus::credentials::{Credentials, Role};
use accelbus_deployment::{
    database_flag::DatabaseFlag, heartbeat::Heartbeat, home::Home, monitor::MonitorFlags, note,
    replica::Replica, services::Kind, tracker_flags::TrackerFlags, web_flags::WebFlags,
};
use anyhow::ensure;

use crate::{broker::Target, signals::Stop};

#[derive(clap::Args)]
pub struct Args {
    /// Which one
    service: Kind,
    #[command(flatten)]
    database: DatabaseFlag,
    #[command(flatten)]
    tracker: TrackerFlags,
    #[command(flatten)]
    web: WebFlags,
    #[command(flatten)]
    heartbeat: Heartbeat,
    #[command(flatten)]
    pub(super) monitor: MonitorFlags,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<()> {
    let Args { service: kind, database, tracker, web, heartbeat, monitor } = args;
    let mut stop = Stop::listen()?;
    let (home, access) = (Home::find()?, target.access(|home| kind.credentials(home))?);
    if let Some(credentials) = &access.credentials {
        check_credential(credentials, kind)?;
    }
    let monitor = monitor.start().await?;
    let mut replica = tokio::select! {
        () = stop.requested() => return Ok(()),
        started = Replica::start(kind, &home, &access, &database, &tracker, &web) => started?,
    };
    monitor.started(vec![replica.part()]);
    note!("{}", replica.greeting());
    let (bus, leads) = (replica.bus.clone(), replica.leads());
    let role = || bus.is_connected().then(|| if *leads.borrow() { "leader" } else { "standby" });
    let ended = tokio::select! {
        () = stop.requested() => Ok(()),
        error = replica.run() => Err(error),
        error = heartbeat.keep(role) => Err(error),
    };
    replica.stop().await;
    ended
}

/// Refuses a service's credential that lacks rights which this service needs. The server would
/// accept some of them, and the service would then run without hearing its requests.
fn check_credential(credentials: &Credentials, kind: Kind) -> anyhow::Result<()> {
    let Some(role @ Role::Service(_)) = credentials.role() else { return Ok(()) };
    let name = kind.name();
    ensure!(
        role == kind.role(),
        "this credential is for {}, not for the {name}; use {name}/service.creds",
        role.name()
    );
    ensure!(
        credentials.has_the_rights_of(&role),
        "this credential is from another release of Accelbus. On the machine that has the keys, \
         run this release's `accelbus up`, `accelbus init` or `accelbus nats-setup` as before, and \
         use the {name}/service.creds that it writes"
    );
    Ok(())
}
