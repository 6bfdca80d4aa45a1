//! Sends committed orders to agents. It reads each job's environment here, outside the commit loop.

use std::collections::BTreeMap;

use accelbus_bus::Bus;
use accelbus_protocol::api::agent::{Action, SendOrder};
use accelbus_store::Database;
use tokio::sync::mpsc;

use crate::{db, record::Digest, state::Dispatch};

pub async fn run(bus: Bus, database: Database, mut orders: mpsc::UnboundedReceiver<Dispatch>) {
    // The jobs of a burst share one environment.
    let mut last: Option<(Digest, BTreeMap<String, String>)> = None;
    while let Some(Dispatch { host, mut order, environment, only }) = orders.recv().await {
        if let (Action::Start(start), Some(digest)) = (&mut order.action, environment) {
            let variables = match last.take().filter(|(known, _)| *known == digest) {
                Some((_, variables)) => variables,
                None => match db::environment(database.reader(), &digest).await {
                    Ok(Some(variables)) => variables,
                    // The job has completed since.
                    Ok(None) => continue,
                    Err(error) => {
                        tracing::error!(job = %start.id.job, "cannot read the environment, and will try again: {error}");
                        continue;
                    }
                },
            };
            start.env = variables.clone();
            start.env.retain(|name, _| only.as_ref().is_none_or(|only| only.contains(name)));
            last = Some((digest, variables));
        }
        bus.tell::<SendOrder>(&host, &order).await;
    }
}
