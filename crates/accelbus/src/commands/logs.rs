//! `accelbus logs`

use accelbus_protocol::{
    api::tracker::{ById, Get},
    limits::NODES_PER_JOB,
};

use crate::{
    broker::Broker,
    log_reader::{LogReader, printing_nodes},
    typed::Id,
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    /// Go on until the job is complete
    #[arg(short, long)]
    follow: bool,
    /// Only this node's logs, byte for byte [default: all nodes', with the rank before each line]
    #[arg(long, value_name = "R", value_parser = clap::value_parser!(u32).range(..i64::from(NODES_PER_JOB)))]
    node: Option<u32>,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let id = broker.resolve(args.id).await?;
    let nodes = match args.node {
        Some(rank) => rank..rank + 1,
        None => printing_nodes(&broker.call_or_persist::<Get>(&ById { id }, args.follow).await?),
    };
    LogReader::new(broker, id, nodes, args.follow).copy_both().await
}
