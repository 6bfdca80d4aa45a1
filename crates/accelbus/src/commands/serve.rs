//! `accelbus serve`

use crate::{
    broker::Target,
    exit::{DONE, Status},
    home::Home,
    local::{
        database_flag::DatabaseFlag,
        heartbeat::Heartbeat,
        monitor::MonitorFlags,
        service::{Kind, Replica, greeting},
        tracker_flags::TrackerFlags,
        web_flags::WebFlags,
    },
    print::note,
    signals::Stop,
};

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

pub async fn run(
    Args { service: kind, database, tracker, web, heartbeat, monitor }: Args,
    target: &Target,
) -> Status {
    let mut stop = Stop::listen()?;
    let (home, access) = (Home::find()?, target.access(|home| kind.credentials(home))?);
    let monitor = monitor.start().await?;
    let mut replica = tokio::select! {
        () = stop.requested() => return Ok(DONE),
        started = Replica::start(kind, &home, &access, &database, &tracker, &web) => started?,
    };
    monitor.started(vec![replica.part()]);
    note!("{}", greeting(&replica));
    let (bus, leads) = (replica.bus.clone(), replica.leads());
    let role = || bus.is_connected().then(|| if *leads.borrow() { "leader" } else { "standby" });
    let ended = tokio::select! {
        () = stop.requested() => Ok(DONE),
        error = replica.run() => Err(error),
        error = heartbeat.keep(role) => Err(error),
    };
    replica.stop().await;
    ended
}
