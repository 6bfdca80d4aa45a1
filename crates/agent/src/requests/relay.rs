//! Passes jobs' own requests from their keepers to the tracker.

use std::{fs, io, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    HostName, Operation,
    api::{
        agent::{Relay, Relayed},
        tracker::{Logs, Wait, WaitArray, WaitMany},
    },
    error::ErrorBody,
    limits,
};
use serde_json::json;
use tokio::{net::UnixListener, task::JoinSet, time};

use crate::{
    folder::Folder,
    keeper::wire::{AGENT_SOCKET, Channel},
};

const MARGIN: Duration = Duration::from_secs(10);

pub fn listen(
    bus: Bus,
    host: HostName,
    folder: &Folder,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let path = folder.keepers_short_path().join(AGENT_SOCKET);
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(path)?;
    Ok(async move {
        let mut open = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => _ = open.spawn(answer(bus.clone(), host.clone(), Channel::new(stream))),
                    // Out of descriptors, until a request ends.
                    Err(_) => time::sleep(Duration::from_millis(100)).await,
                },
                Some(_) = open.join_next() => {}
            }
        }
    })
}

async fn answer(bus: Bus, host: HostName, mut keeper: Channel) {
    let Some(request) = keeper.receive::<Relayed>().await else { return };
    let waits = request.body["after_version"].is_u64()
        || [Wait::NAME, WaitMany::NAME, WaitArray::NAME, Logs::NAME]
            .contains(&request.operation.as_str());
    let wait = limits::timeout(request.body["timeout_ms"].as_u64()).ok().filter(|_| waits);
    let reply = bus.call_within::<Relay>(&host, &request, wait.unwrap_or_default() + MARGIN).await;
    keeper.send(&reply.unwrap_or_else(|error| json!(ErrorBody { error }))).await;
}
