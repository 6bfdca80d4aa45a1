//! Gives Slurm's commands the broker and its hosts.

use accelbus_bus::user::Client;
use accelbus_protocol::{Error, api::inventory::ListHosts};
use accelbus_slurm::{Cluster, Node};
use tokio::sync::OnceCell;

use crate::{
    broker::{Broker, Target},
    commands::inventory::hosts::{HostStatus, statuses},
};

pub struct Deployment<'a> {
    target: &'a Target,
    broker: OnceCell<Broker>,
}

impl<'a> Deployment<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, broker: OnceCell::new() }
    }

    async fn broker(&self) -> Result<&Broker, Error> {
        let broker = self.broker.get_or_try_init(|| self.target.connect_even_inside()).await;
        broker.map_err(|error| Error::unavailable(format!("{error:#}")))
    }
}

impl Cluster for Deployment<'_> {
    async fn client(&self) -> Result<Client, Error> {
        Ok(Client::clone(self.broker().await?))
    }

    async fn nodes(&self) -> Result<Vec<Node>, Error> {
        let broker = self.broker().await?;
        if broker.own_user().is_none() {
            return Err(Error::invalid("a job holds no credential, so it cannot list the hosts"));
        }
        let node = |status: HostStatus| Node {
            is_online: status.online,
            trouble: (status.state != "ready")
                .then(|| status.sick.or(status.host.reason.clone()).unwrap_or(status.state.into())),
            gpus: status.gpus,
            gpus_held: status.gpus_held,
            gpu_model: status.gpu_model,
            host: status.host,
        };
        Ok(statuses(broker, broker.all::<ListHosts>().await?)
            .await?
            .into_iter()
            .map(node)
            .collect())
    }
}
