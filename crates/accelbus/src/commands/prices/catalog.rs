//! `accelbus catalog`

use accelbus_deployment::note;
use accelbus_prices::Scope;
use accelbus_protocol::{
    Empty, Error,
    api::mapper::catalog::{
        CatalogId, CatalogInfo, DeleteCatalog, ListCatalogs, ListSkipped, Origin, SkippedRequest,
        SkippedRow,
    },
    offer::ProviderName,
};
use anyhow::bail;

use super::{desk::Desk, import, show_catalogs, sync};
use crate::{
    broker::{Target, all_pages},
    exit::{DONE, Status},
    print::{self, Format, plain},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Download the public catalogs; a broker then keeps them fresh
    #[command(after_help = include_str!("../help/catalog-sync.txt"))]
    Sync(sync::Args),
    /// Add prices of your own, beside the synced ones
    #[command(after_help = include_str!("../help/catalog-import.txt"))]
    Import(import::Args),
    /// List the catalogs, their age, and why a download failed
    #[command(after_help = "Example: accelbus catalog list")]
    List(Format),
    /// List the rows of a catalog that gave no offer, and why
    #[command(after_help = "The first 50,000 are kept.\n\nExample: accelbus catalog skipped aws")]
    Skipped {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Forget a catalog, and stop refreshing it
    #[command(after_help = "Example: accelbus catalog delete aws --imported")]
    Delete(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// Whose catalog
    provider: ProviderName,
    /// The imported one, where the provider has two
    #[arg(long, conflicts_with = "synced")]
    imported: bool,
    /// The synced one, where the provider has two
    #[arg(long)]
    synced: bool,
}

pub async fn run(command: Command, target: &Target) -> Status {
    let desk = &Desk::find(target, Scope::All).await?;
    match command {
        Command::Sync(args) => return sync::run(args, desk).await,
        Command::Import(args) => return import::run(args, desk).await,
        Command::List(format) => {
            let catalogs = desk.ask::<ListCatalogs>(Empty {}).await?.catalogs;
            show_catalogs(&catalogs, &format)?;
            if catalogs.is_empty() {
                note!("There is no catalog. Get some with `accelbus catalog sync`.");
            }
            for CatalogInfo { provider, error, .. } in &catalogs {
                error.iter().for_each(|error| note!("warning: {provider}: {}", plain(error)));
            }
        }
        Command::Skipped { which, format } => {
            skipped(desk, which.find(desk).await?, format).await?
        }
        Command::Delete(which) => {
            let CatalogInfo { provider, origin, .. } = which.find(desk).await?;
            let deleted = desk.ask::<DeleteCatalog>(CatalogId { provider, origin }).await?;
            note!("Deleted the {origin} catalog of {}.", deleted.provider);
        }
    }
    Ok(DONE)
}

impl Which {
    async fn find(self, desk: &Desk) -> anyhow::Result<CatalogInfo> {
        let Self { provider, imported, synced } = self;
        let mut all =
            desk.ask::<ListCatalogs>(Empty {}).await?.catalogs.into_iter().filter(|info| {
                let is_excluded = if info.origin == Origin::Synced { imported } else { synced };
                info.provider == provider && !is_excluded
            });
        match (all.next(), all.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => bail!("{provider} has no such catalog; see `accelbus catalog list`"),
            _ => bail!("{provider} has two catalogs; add --imported or --synced"),
        }
    }
}

async fn skipped(desk: &Desk, catalog: CatalogInfo, format: Format) -> anyhow::Result<()> {
    let page = async |marker| {
        let (provider, origin) = (catalog.provider.clone(), catalog.origin);
        let request = SkippedRequest { provider, origin, limit: Some(1000), marker };
        let page = desk.ask::<ListSkipped>(request).await?;
        Ok::<_, Error>((page.rows, page.next_marker))
    };
    let rows = all_pages(page).await?;
    match (format.json, rows.len() as u64) {
        (true, _) => print::json(&rows)?,
        (_, 0) => note!("No row was skipped."),
        _ => {
            let row = |SkippedRow { line, reason }: &_| [line.to_string(), String::clone(reason)];
            print::headed(["LINE", "REASON"], rows.iter().map(row))?;
        }
    }
    if (rows.len() as u64) < catalog.skipped {
        note!("These are {} of the {} rows that were skipped.", rows.len(), catalog.skipped);
    }
    Ok(())
}
