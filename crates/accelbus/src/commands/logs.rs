//! `accelbus logs`

use crate::{broker::Broker, log_reader::LogReader, typed::Id};

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    /// Go on until the job is complete
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    LogReader::new(broker, broker.resolve(args.id).await?, args.follow).copy_both().await
}
