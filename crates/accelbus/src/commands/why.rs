//! `accelbus why`

use accelbus_protocol::api::mapper::{Explain, ExplainRequest};

use crate::{
    broker::Broker,
    exit::{DONE, Status},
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

pub async fn run(args: Args, broker: &Broker) -> Status {
    let id = Some(broker.resolve(args.id).await?);
    let explanation = broker.call::<Explain>(&ExplainRequest { id, ..Default::default() }).await?;
    match args.format.json {
        true => print::json(&explanation)?,
        false => explanation.reasons.iter().try_for_each(|reason| print::line(reason))?,
    }
    Ok(DONE)
}
