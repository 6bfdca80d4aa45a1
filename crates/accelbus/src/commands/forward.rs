//! `accelbus forward`

use std::cell::Cell;

use accelbus_deployment::note;
use accelbus_input::forward::PortPair;
use anyhow::ensure;
use futures_util::future::try_join_all;

use crate::{
    broker::Broker,
    print::{Format, plain},
    session::forward::{Forward, JobEnded, Listening},
    typed::Id,
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    /// The job's port, as a number or as the name that --port gave it. LOCAL is the port to listen on here, or 0 for any
    #[arg(required = true, value_name = "[LOCAL:]PORT")]
    ports: Vec<PortPair>,
    /// Which of the job's hosts, counted from 0
    #[arg(long, value_name = "R", default_value_t = 0)]
    node: u32,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { id, ports, node, format }: Args, broker: &Broker) -> anyhow::Result<()> {
    let id = broker.resolve(id).await?;
    let has_listened = Cell::new(false);
    let announce = |listening: &Listening| {
        has_listened.set(true);
        // The forward is of use even if nobody reads this.
        let _ = format.one(listening, || listening.describe());
    };
    let forward = async |PortPair { local, port }| {
        Forward { id, node, port, local }.run(broker, announce).await
    };
    let ends = tokio::select! {
        ends = try_join_all(ports.into_iter().map(forward)) => ends?,
        never = broker.explain_wait(id) => match never {},
    };
    let JobEnded(how) = &ends[0];
    ensure!(has_listened.get(), "{how}");
    note!("{}", plain(&how.message));
    Ok(())
}
