//! The requests that the agent serves beside its loop, so that they never delay a job's start or end.

mod files;
mod logs;
mod readers;
mod relay;
mod sessions;

use accelbus_bus::Bus;
use accelbus_protocol::api::agent::{
    Enter, IdentifyFolder, NoteLogPosition, ReadLog, ReadLogOrder,
};
use accelbus_service::{Service, serve_host};
use tokio::sync::mpsc;

use self::{files::HostFiles, readers::Readers, sessions::Sessions};
use crate::{config::Config, error::Error, event::Event, system::job_folder};

/// Adds to `tasks` one task for each kind of request.
pub async fn serve(
    bus: &Bus,
    config: &Config,
    events: &mpsc::UnboundedSender<Event>,
    tasks: &mut Service,
) -> Result<(), Error> {
    let Config { host, folder, .. } = config;
    let logs = folder.clone();
    let read_log = move |request| logs::read(logs.clone(), request);
    tasks.spawn(serve_host::<ReadLog, _, _>(bus, host, read_log).await?);
    let logs = folder.clone();
    let read_order = move |request| logs::read_order(logs.clone(), request);
    tasks.spawn(serve_host::<ReadLogOrder, _, _>(bus, host, read_order).await?);

    let readers = Readers::new(folder.clone());
    tasks.spawn(readers.clone().expire(bus.clone(), host.clone(), config.reader_timeout));
    let note_position = move |position| {
        readers.hear(position);
        std::future::ready(Ok(Default::default()))
    };
    tasks.spawn(serve_host::<NoteLogPosition, _, _>(bus, host, note_position).await?);

    HostFiles::new(bus, config, events).serve(tasks).await?;

    let sessions = Sessions::new(bus, config, events);
    tasks.spawn(serve_host::<Enter, _, _>(bus, host, move |it| sessions.clone().enter(it)).await?);

    let accounts = config.accounts.clone();
    let identify = move |request| job_folder::identify(accounts.clone(), request);
    tasks.spawn(serve_host::<IdentifyFolder, _, _>(bus, host, identify).await?);

    let relay = relay::listen(bus.clone(), host.clone(), folder);
    tasks.spawn(relay.map_err(|error| Error::File(folder.keepers(), error))?);
    Ok(())
}
