//! `accelbus map`

use accelbus_prices::Scope;
use accelbus_protocol::{
    amount::Mebibytes,
    api::mapper::tiers::{Estimate, EstimateRequest, Map, MapRequest},
    offer::ProviderName,
    resources::Resources,
};

use super::desk::Desk;
use crate::{
    broker::Target,
    print::{Format, warn},
    typed,
};

#[derive(clap::Args)]
pub struct Args {
    /// Whose tiers to use
    #[arg(long, value_name = "NAME", default_value = "tensordock")]
    provider: ProviderName,
    /// The memory that chooses the tier, such as 80G [default: 0]
    #[arg(long, value_name = "SIZE", value_parser = typed::size, allow_hyphen_values = true)]
    memory: Option<Mebibytes>,
    /// The number of cards; the tier goes by --memory alone [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gpu: Option<String>,
    /// Ask for a spot machine
    #[arg(long)]
    spot: bool,
    /// Only estimate the price of one card of this type
    #[arg(long, value_name = "TYPE", conflicts_with_all = ["memory", "gpu", "spot"])]
    instance_type: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<()> {
    let Args { provider, memory, gpu, spot, instance_type, format } = args;
    let desk = Desk::find(target, Scope::All).await?;
    if let Some(instance_type) = instance_type {
        let estimate = desk.ask::<Estimate>(EstimateRequest { provider, instance_type }).await?;
        warn(&estimate.warnings);
        return format.one(&estimate, || format!("{}/h a card", estimate.estimated_hourly_cost));
    }

    let memory_gb = memory.map(Mebibytes::as_gb);
    let resources = Resources { gpu, memory_gb, allow_spot: Some(spot), ..Default::default() };
    let mapping = desk.ask::<Map>(MapRequest { provider, resources }).await?;
    warn(&mapping.warnings);
    format.one(&mapping, || {
        format!(
            "{} at {}/h a card, {}/h in all",
            mapping.instance_type, mapping.estimated_hourly_cost, mapping.total_hourly_cost
        )
    })
}
