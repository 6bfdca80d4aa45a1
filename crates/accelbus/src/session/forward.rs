//! Leads a port on this machine's loopback address to a port of a job, through all of the job's attempts.

use std::{io, net::Ipv4Addr, time::Duration};

use accelbus_deployment::note;
use accelbus_protocol::{
    ErrorCode, HostName,
    api::tracker::{Destination, OpenSessionRequest, SessionKind},
    job::JobId,
    limits::CHANNELS_PER_SESSION,
    port::Port,
};
use accelbus_session::client::{Client, Refusal};
use anyhow::{Context, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};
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
    /// The port to listen on, where 0 is any free one. By default it is the job's own number.
    pub local: Option<u16>,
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
    /// Runs until the job is complete, and gives the words for that. It waits out any break of its session, and
    /// meanwhile new connections wait. Once it listens, it calls `announce`.
    pub async fn run(
        &self,
        broker: &Broker,
        announce: impl Fn(&Listening),
    ) -> anyhow::Result<String> {
        let Self { id, node, port, .. } = self;
        let request = OpenSessionRequest {
            port: Some(port.clone()),
            ..OpenSessionRequest::new(*id, *node, SessionKind::Forward)
        };
        let (mut listener, mut failed_starts) = (None, 0);
        loop {
            let (session, stream) = match broker.open_session(&request, true).await {
                Err(error) if error.code == ErrorCode::Conflict => return Ok(error.message),
                opened => opened?,
            };
            let destination = session.destination.as_ref().context("the broker named no port")?;
            let closer = stream.closer();
            let listener = match &mut listener {
                Some(listener) => listener,
                None => {
                    let bound = self.listen(destination).await?;
                    let local = bound.local_addr()?.port();
                    announce(&Listening {
                        id: *id,
                        host: session.host.clone(),
                        port: port.clone(),
                        remote: destination.port,
                        local,
                        address: format!("http://127.0.0.1:{local}"),
                    });
                    listener.insert(bound)
                }
            };
            let serve = async {
                Some(self.serve(&Client::connect(stream.into_duplex()).await.ok()?, listener).await)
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
            if let Some(fault) = closer.fault() {
                note!("the connection to job {id} broke: {fault}; connecting again");
            }
            time::sleep(RETRY_PAUSE).await;
        }
    }

    /// With the job's own number, the addresses that the job prints work here too. But where the job has this very
    /// loopback interface, that number is for the job itself to listen on.
    async fn listen(
        &self,
        Destination { port: remote, network }: &Destination,
    ) -> anyhow::Result<TcpListener> {
        let bind = async |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let is_here = network.is_some() && *network == accelbus_bus::origin::network_id();
        let Self { id, port, .. } = self;
        let local = match self.local {
            Some(local) if is_here && local == *remote => {
                bail!("job {id} runs on this machine, so port {local} is its own already")
            }
            Some(local) => local,
            None if is_here => 0,
            None => *remote,
        };
        match bind(local).await {
            // Nobody has asked for this number.
            Err(_) if self.local.is_none() && matches!(port, Port::Name(_)) => Ok(bind(0).await?),
            bound => bound.with_context(|| {
                format!("cannot listen on port {local} here; name another, or 0 for any, as in `accelbus forward {id} 0:{port}`")
            }),
        }
    }

    /// Carries connections until the session is over.
    async fn serve(&self, client: &Client, listener: &TcpListener) -> io::Result<()> {
        let (mut connections, mut last_refusal) = (FuturesUnordered::new(), None);
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < CHANNELS_PER_SESSION / 2 => match accepted {
                    Ok((socket, _)) => connections.push(client.forward(socket)),
                    // Out of descriptors, until a connection ends.
                    Err(_) if !connections.is_empty() => time::sleep(RETRY_PAUSE).await,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => return Err(error),
                },
                Some(outcome) = connections.next() => {
                    if outcome == Err(Refusal::NothingListens) && last_refusal != outcome.err() {
                        note!("nothing listens on port {} of job {} yet", plain(&self.port.to_string()), self.id);
                    }
                    last_refusal = outcome.err();
                }
                () = client.ended() => break,
            }
        }
        // What has arrived is still to be delivered, but a program that does not read must not hold up the next session.
        let _ = time::timeout(Duration::from_secs(5), connections.count()).await;
        Ok(())
    }
}
