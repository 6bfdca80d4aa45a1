//! Forwards a port on this machine's loopback address to a port of a job, through all of the job's attempts.

use std::{io, net::Ipv4Addr, time::Duration};

use accelbus_deployment::note;
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::tracker::{Destination, OpenSessionRequest, SessionKind},
    job::JobId,
    limits::CHANNELS_PER_SESSION,
    port::Port,
};
use accelbus_session::client::Client;
use anyhow::{Context, ensure};
use futures_util::{StreamExt, future::select_all, stream::FuturesUnordered};
use serde::Serialize;
use tokio::{net::TcpListener, time};

use crate::{broker::Broker, print::plain};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// After this many sessions in a row whose server did not answer, it is taken that none will.
const MOST_FAILED_STARTS: u32 = 5;

/// A port to forward.
pub struct Forward {
    pub id: JobId,
    pub node: u32,
    pub port: Port,
    /// The port to listen on, where 0 is any free one. By default it is the port's number in the job.
    pub local: Option<u16>,
}

/// The broker's word that the job is complete, and how it has ended.
pub struct JobEnded(pub Error);

struct Listener {
    port: u16,
    socket: TcpListener,
}

/// A forward that has begun to listen.
#[derive(Serialize)]
pub struct Listening {
    pub id: JobId,
    pub host: HostName,
    pub port: Port,
    /// The number of the job's port, in its present attempt.
    pub remote: u16,
    pub local: u16,
    pub address: String,
}

impl Listening {
    pub fn describe(&self) -> String {
        let Self { id, host, port, remote, address, .. } = self;
        let number =
            if matches!(port, Port::Name(_)) { format!(" ({remote})") } else { String::new() };
        format!("{address} leads to port {port}{number} of job {id} on {host}")
    }
}

impl Forward {
    /// Runs until the job is complete. It waits out any break of its session, and meanwhile new connections wait.
    /// It calls `announce` whenever it has begun to lead somewhere new.
    pub async fn run(
        &self,
        broker: &Broker,
        announce: impl Fn(&Listening),
    ) -> anyhow::Result<JobEnded> {
        let Self { id, node, port, .. } = self;
        let request = OpenSessionRequest {
            port: Some(port.clone()),
            ..OpenSessionRequest::new(*id, *node, SessionKind::Forward)
        };
        let (mut listeners, mut last_attempt, mut failed_starts) = (Vec::new(), None, 0);
        let mut has_told_of_a_break = false;
        loop {
            let (session, stream) = match broker.open_session(&request, true).await {
                Err(error) if error.code == ErrorCode::Conflict => return Ok(JobEnded(error)),
                opened => opened?,
            };
            let destination = session.destination.as_ref().context("the broker named no port")?;
            if last_attempt.replace(session.attempt) != Some(session.attempt) {
                let local = self.listen(destination, &mut listeners).await?;
                let (host, address) = (session.host.clone(), format!("http://127.0.0.1:{local}"));
                announce(&Listening {
                    id: *id,
                    host,
                    port: port.clone(),
                    remote: destination.port,
                    local,
                    address,
                });
            } else if has_told_of_a_break {
                note!("connected to job {id} again");
            }
            let closer = stream.closer();
            let serve = async {
                Some(
                    self.serve(&Client::connect(stream.into_duplex()).await.ok()?, &listeners)
                        .await,
                )
            };
            let served = tokio::select! {
                served = serve => served,
                error = broker.revoked() => return Err(error.into()),
            };
            match served {
                Some(Err(error)) => return Err(error).context("cannot accept connections"),
                Some(Ok(())) => failed_starts = 0,
                None => failed_starts += 1,
            }
            if failed_starts == MOST_FAILED_STARTS {
                return Err(super::explain_break(broker, *id, &session, &closer).await);
            }
            has_told_of_a_break = closer.fault().is_some();
            if let Some(fault) = closer.fault() {
                note!("the connection to job {id} broke: {fault}; connecting again");
            }
            time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Listens for an attempt, and gives the local port to tell the user of.
    ///
    /// By default that is the number which the port has in the job, so that the links which the job prints work
    /// here too. A named port has a new number in each attempt, and the earlier `listeners` stay beside the new one.
    /// But where the job has this very loopback interface, its number is left for the job itself to listen on.
    async fn listen(
        &self,
        Destination { port: remote, network }: &Destination,
        listeners: &mut Vec<Listener>,
    ) -> anyhow::Result<u16> {
        let Self { id, port, .. } = self;
        let is_here = network.is_some() && *network == accelbus_bus::origin::network_id();
        if is_here {
            ensure!(
                self.local != Some(*remote),
                "job {id} runs on this machine, so port {remote} is its own already"
            );
            listeners.retain(|listener| listener.port != *remote);
        }
        let wanted = self.local.unwrap_or(if is_here { 0 } else { *remote });
        if let Some(listener) =
            listeners.iter().find(|listener| wanted == 0 || listener.port == wanted)
        {
            return Ok(listener.port);
        }
        let bind = async |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let socket = match bind(wanted).await {
            // The user has chosen no number, so any free one will do.
            Err(_) if self.local.is_none() && matches!(port, Port::Name(_)) => {
                note!("port {remote} is taken on this machine, so in the job's own links, use the number below");
                bind(0).await?
            }
            bound => bound.with_context(|| {
                format!("cannot listen on port {wanted} here; name another, or 0 for any, as in `accelbus forward {id} 0:{port}`")
            })?,
        };
        let port = socket.local_addr()?.port();
        listeners.push(Listener { port, socket });
        Ok(port)
    }

    /// Carries connections until the session is over.
    async fn serve(&self, client: &Client, listeners: &[Listener]) -> io::Result<()> {
        let (mut connections, mut was_refused) = (FuturesUnordered::new(), false);
        loop {
            let accept =
                select_all(listeners.iter().map(|listener| Box::pin(listener.socket.accept())));
            tokio::select! {
                (accepted, ..) = accept, if connections.len() < CHANNELS_PER_SESSION / 2 => match accepted {
                    Ok((socket, _)) => connections.push(client.forward(socket)),
                    // Out of descriptors, until a connection ends.
                    Err(_) if !connections.is_empty() => time::sleep(RETRY_PAUSE).await,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => return Err(error),
                },
                Some(outcome) = connections.next() => {
                    if outcome.is_err() && !was_refused {
                        note!("nothing listens on port {} of job {} yet", plain(&self.port.to_string()), self.id);
                    }
                    was_refused = outcome.is_err();
                }
                () = client.ended() => break,
            }
        }
        // What has arrived is still to be delivered, but a program that does not read must not hold up the next session.
        let _ = time::timeout(Duration::from_secs(5), connections.count()).await;
        Ok(())
    }
}
