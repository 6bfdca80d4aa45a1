//! `accelbus tiers`

use std::path::PathBuf;

use accelbus_deployment::{files, note};
use accelbus_prices::{Scope, read_tiers};
use accelbus_protocol::{
    Empty,
    api::mapper::tiers::{ByProvider, DeleteTiers, ListTiers, SetTiers, Tiers},
    offer::ProviderName,
};
use anyhow::Context;

use super::desk::Desk;
use crate::{
    broker::Target,
    print::{self, Format, or_dash},
    typed,
};

const FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every provider's tiers
    #[command(after_help = "Example: accelbus tiers list")]
    List(Format),
    /// Add a provider's tiers, or replace them
    #[command(
        after_help = "memory_gb is a tier's threshold, and one must be 0.\n\nExample: accelbus tiers set acme tiers.csv"
    )]
    Set {
        /// Whose tiers
        provider: ProviderName,
        /// CSV with the columns memory_gb, instance_type, hourly_cost and, if known, gpu_memory_gb
        file: PathBuf,
        /// The provider offers spot machines
        #[arg(long)]
        spot: bool,
        /// The estimate for an instance type that is in no tier
        #[arg(long, value_name = "DOLLARS", value_parser = typed::amount)]
        default_price: Option<f64>,
        #[command(flatten)]
        format: Format,
    },
    /// Forget the tiers that were set for a provider; built-in ones apply again
    #[command(after_help = "Example: accelbus tiers delete acme")]
    Delete {
        /// Whose tiers
        provider: ProviderName,
    },
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let desk = Desk::find(target, Scope::All).await?;
    match command {
        Command::List(format) => {
            let all = desk.ask::<ListTiers>(Empty {}).await?.providers;
            if format.json { print::json(&all)? } else { show(&all)? }
        }
        Command::Set { provider, file, spot, default_price, format } => {
            let read = || anyhow::Ok(read_tiers(&files::read_at_most(&file, FILE_BYTES)?)?);
            let tiers = read().with_context(|| format!("cannot use {}", file.display()))?;
            let default_hourly_cost = default_price.map(TryInto::try_into).transpose()?;
            let table = Tiers { provider, spot_capable: spot, default_hourly_cost, tiers };
            let table = desk.ask::<SetTiers>(table).await?;
            if format.json { print::json(&table)? } else { show(&[table])? }
        }
        Command::Delete { provider } => {
            let table = desk.ask::<DeleteTiers>(ByProvider { provider }).await?;
            note!("Deleted the tiers that were set for {}.", table.provider);
        }
    }
    Ok(())
}

fn show(tables: &[Tiers]) -> anyhow::Result<()> {
    let rows = tables.iter().flat_map(|table| {
        table.tiers.iter().map(|tier| {
            [
                table.provider.to_string(),
                format!("{} GB", tier.memory_gb),
                tier.instance_type.clone(),
                or_dash(tier.gpu_memory_gb.map(|gb| format!("{gb} GB"))),
                tier.hourly_cost.to_string(),
            ]
        })
    });
    print::headed(["PROVIDER", "FROM", "TYPE", "CARD", "PER CARD AND HOUR"], rows)
}
