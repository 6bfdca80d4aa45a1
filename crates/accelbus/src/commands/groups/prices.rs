//! The commands for prices, budgets and rented machines.

use crate::{
    broker::Target,
    commands::{prices, renting},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List machines for rent, cheapest first
    #[command(after_help = include_str!("../help/offers.txt"))]
    Offers(prices::offers::Args),
    /// List the rented machines, or give one back
    #[command(after_help = include_str!("../help/rentals.txt"))]
    Rentals(renting::rentals::Args),
    /// Show or set what each project may spend on renting
    #[command(after_help = "Example: accelbus budget set 200 --project vision --per month")]
    Budget(renting::budget::Args),
    /// Add, list and remove cloud providers
    #[command(
        subcommand,
        after_help = "Example: accelbus provider add lambda --key-file lambda.key"
    )]
    Provider(Box<renting::provider::Command>),
    /// Download and import the price lists that `offers` searches
    #[command(subcommand, after_help = include_str!("../help/catalog.txt"))]
    Catalog(prices::catalog::Command),
    /// Estimate a price from a fixed table of tiers
    #[command(after_help = include_str!("../help/map.txt"))]
    Map(prices::map::Args),
    /// Manage the tiers that `map` uses
    #[command(subcommand, after_help = "Example: accelbus tiers set acme tiers.csv")]
    Tiers(prices::tiers::Command),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Offers(args) => return prices::offers::run(args, target).await,
            Self::Rentals(args) => renting::rentals::run(args, &target.connect().await?).await,
            Self::Budget(args) => renting::budget::run(args, &target.connect().await?).await,
            Self::Provider(command) => renting::provider::run(*command, target).await,
            Self::Catalog(command) => return prices::catalog::run(command, target).await,
            Self::Map(args) => prices::map::run(args, target).await,
            Self::Tiers(command) => prices::tiers::run(command, target).await,
        }?;
        Ok(DONE)
    }
}
