//! `accelbus why`

use crate::{
    broker::Broker,
    print::{self, Format},
    typed::Id,
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let explanation = broker.explain(broker.resolve(args.id).await?).await?;
    match args.format.json {
        true => print::json(&explanation),
        false => print::lines(&explanation.reasons),
    }
}
