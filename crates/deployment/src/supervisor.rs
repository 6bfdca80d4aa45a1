//! Stops and restarts the private server in an order that loses no plain publish.
//!
//! A server drops a message that nobody listens for. So users come in only after the services, and leave
//! before them.

use std::{convert::Infallible, time::Duration};

use accelbus_bus::{Bus, credentials::Role};
use accelbus_protocol::Caller;
use accelbus_service::published::{self, StartupBuffer};
use futures_util::future::join_all;
use tokio::time;

use crate::{monitor::Part, nats::NatsServer};

/// The longest wait for a step that fails only if the server has stopped or hangs.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// How often in a row the server is started without getting as far as letting users in.
const MOST_TRIES: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Opens the account of a server that has just started, once a buffer listens for each of these services. A
/// client that reconnects at once would otherwise publish to nobody. The buffers are in the same order.
pub async fn let_users_in(
    server: &NatsServer,
    services: impl Iterator<Item = &'static str>,
) -> anyhow::Result<Vec<StartupBuffer>> {
    let (authority, role) = (server.authority()?, Role::User(Caller::admin()));
    let access = server.access(authority.issue_for_key_holder(&role)?);
    let (bus, mut buffers) = (Bus::connect(&access, &role).await?, Vec::new());
    for service in services {
        buffers.push(StartupBuffer::start(&bus, service).await?);
    }
    bus.wait_for_server().await;
    authority.open_account(&access).await?;
    Ok(buffers)
}

/// Stops the server, and returns once `services` have carried out all that was published to them.
pub async fn stop(server: &mut NatsServer, services: &[Part]) {
    let connections: Vec<_> = services.iter().map(|service| service.bus.clone()).collect();
    match time::timeout(STEP_TIMEOUT, send_users_away(server, &connections)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!("cannot disconnect nats-server's clients: {error}"),
        Err(_) => tracing::warn!("nats-server takes too long to disconnect its clients"),
    }
    server.stop().await;
    published::finish(&connections).await;
}

/// A server that stops closes its connections in a random order, and meanwhile still accepts messages on
/// those that are left. This closes the users' first.
async fn send_users_away(server: &NatsServer, services: &[Bus]) -> anyhow::Result<()> {
    let system = Bus::connect(&server.system_access()?, &Role::System).await?;
    if system.server_can_disconnect_clients() {
        let disconnected = system.disconnect_all_but(services, || server.enter_lame_duck_mode());
        disconnected.await.map_err(anyhow::Error::from_boxed)?;
    }
    for service in services.iter().filter(|service| service.is_connected()) {
        service.wait_for_server().await;
    }
    Ok(())
}

/// Restarts the server whenever it has died or needs it. Resolves only if it cannot be started again.
pub async fn supervise(server: &mut NatsServer, services: &[Part]) -> anyhow::Result<Infallible> {
    loop {
        let mut reason = server.reason_to_restart().await?;
        let mut tries = 0;
        let buffers = loop {
            tracing::warn!("restarting nats-server: {reason}");
            stop(server, services).await;
            server.start_again().await?;
            tries += 1;
            match let_users_in(server, services.iter().map(|service| service.name)).await {
                Ok(buffers) => break buffers,
                Err(error) if tries == MOST_TRIES => {
                    return Err(error.context("nats-server cannot be opened to users"));
                }
                Err(error) => reason = format!("it cannot be opened to users: {error}"),
            }
        };
        let hand_overs = services.iter().zip(buffers).map(async |(service, buffer)| {
            let _ = time::timeout(STEP_TIMEOUT, reconnection(&service.bus)).await;
            buffer.hand_over(service.leads.as_ref().is_some_and(|leads| *leads.borrow())).await;
        });
        tokio::select! {
            _ = join_all(hand_overs) => {}
            () = server.ended() => {}
        }
    }
}

/// Resolves once the server has this connection's subscriptions again.
async fn reconnection(bus: &Bus) {
    while !bus.is_connected() {
        time::sleep(POLL_INTERVAL).await;
    }
    bus.wait_for_server().await;
}
