//! `accelbus offers`

use std::{collections::BTreeMap, fs, path::PathBuf};

use accelbus_deployment::{home::Home, note};
use accelbus_prices::Scope;
use accelbus_protocol::{
    Empty, ProfileName,
    amount::Mebibytes,
    api::mapper::{Offers, OffersRequest, catalog::ListCatalogs},
    offer::Offer,
    resources::Resources,
};
use anyhow::bail;

use super::{
    age,
    desk::{CACHE, Desk},
    sync,
};
use crate::{
    broker::Target,
    exit::{DONE, REFUSED, Status},
    print::{self, Format, or_dash, plain},
    typed,
};

const LONGEST_PAGE: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The cards: 2, A100, H100:4, 80GB:4, 24GB..48GB, sm80, amd, 0.5
    #[arg(long, value_name = "SPEC", allow_negative_numbers = true)]
    gpu: Option<String>,
    /// The least number of cores
    #[arg(long, value_name = "N", value_parser = typed::amount, allow_negative_numbers = true)]
    cpus: Option<f64>,
    /// The least RAM, such as 64G
    #[arg(long, value_name = "SIZE", value_parser = typed::size, allow_hyphen_values = true)]
    memory: Option<Mebibytes>,
    /// Take the hardware flags from a profile, such as recommended
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
    /// Only these providers
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    provider: Vec<String>,
    /// Only this region; repeat the flag for several, since a name may hold commas
    #[arg(long, value_name = "NAME")]
    region: Vec<String>,
    /// The highest price of the whole machine, in dollars an hour
    #[arg(long, value_name = "DOLLARS", value_parser = typed::dollars, allow_negative_numbers = true)]
    max_price: Option<f64>,
    /// Take the spot price where it is lower
    #[arg(long)]
    spot: bool,
    /// No more cards than were asked for
    #[arg(long)]
    exact: bool,
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(LONGEST_PAGE)))]
    limit: u32,
    /// Read DIR/<provider>/vms.csv, and use no broker
    #[arg(long, value_name = "DIR")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "The first download, where there is no broker")]
    download: sync::Flags,
}

pub async fn run(args: Args, target: &Target) -> Status {
    let resources = Resources {
        gpu: args.gpu,
        cpu: args.cpus,
        memory_gb: args.memory.map(Mebibytes::as_gb),
        providers: args.provider,
        regions: args.region,
        max_hourly_cost: args.max_price,
        allow_spot: args.spot.then_some(true),
        profile: args.profile,
        ..Default::default()
    };
    let scope = Scope::of(&resources.clone().for_offer()?);
    let desk = match &args.catalog {
        Some(folder) => Desk::read(folder, scope)?,
        None => Desk::find(target, scope).await?,
    };
    if let Desk::Cache(_) = desk {
        fill_cache(&desk, &args.download).await?;
    }

    // A line of the table may stand for many offers.
    let limit = Some(if args.format.json { args.limit } else { LONGEST_PAGE });
    let found = desk.ask::<Offers>(OffersRequest { resources, exact: args.exact, limit }).await?;
    print::warn(&found.warnings);
    found.reasons.iter().for_each(|reason| note!("{}", plain(reason)));
    if args.format.json {
        print::json(&found.offers)?;
    } else if !found.offers.is_empty() {
        show(&found.offers, args.limit as usize)?;
    }
    Ok(if found.offers.is_empty() { REFUSED } else { DONE })
}

/// On first use, and again if that was cut off: with only some providers, a cheaper offer may be missed.
async fn fill_cache(desk: &Desk, flags: &sync::Flags) -> anyhow::Result<()> {
    let unfinished = Home::find()?.folder(CACHE)?.join("unfinished");
    if unfinished.exists() || !has_prices(desk).await? {
        note!("Downloading the catalogs, once. `accelbus catalog sync` renews them.");
        fs::write(&unfinished, "")?;
        let results = sync::download(desk, &[], flags, None).await?;
        fs::remove_file(unfinished)?;
        sync::report(&results, false);
        if !has_prices(desk).await? {
            bail!("there are no prices to search; try again, or give a folder with --catalog");
        }
    }
    Ok(())
}

async fn has_prices(desk: &Desk) -> anyhow::Result<bool> {
    Ok(desk.ask::<ListCatalogs>(Empty {}).await?.catalogs.iter().any(|info| info.offers > 0))
}

/// Offers that differ only in their region share a line.
fn show(offers: &[Offer], limit: usize) -> anyhow::Result<()> {
    let placeless = |offer: &Offer| Offer { region: "".into(), zone: None, ..offer.clone() };
    let mut lines: Vec<(Offer, Vec<&str>)> = Vec::new();
    for offer in offers {
        let machine = placeless(offer);
        match (lines.len() < limit, lines.iter_mut().find(|(other, _)| *other == machine)) {
            (_, Some((_, regions))) => regions.push(&offer.region),
            (true, None) => lines.push((machine, vec![&offer.region])),
            (false, None) => {}
        }
    }
    let row = |(offer, regions): &(Offer, Vec<&str>)| {
        [
            format!("{}{}", offer.hourly_cost, if offer.spot { " spot" } else { "" }),
            or_dash(offer.gpu_model.as_ref().map(|model| format!("{} x {model}", offer.gpu_count))),
            or_dash(offer.gpu_memory_gb.map(|gb| format!("{gb} GB"))),
            or_dash((offer.cpu > 0.0).then_some(offer.cpu)),
            or_dash((offer.memory_gb > 0.0).then(|| format!("{} GB", offer.memory_gb))),
            offer.provider.to_string(),
            offer.instance_type.to_string(),
            match regions.len() - 1 {
                0 => regions[0].into(),
                more => format!("{} (+{more})", regions[0]),
            },
            format!("{}{}", age(offer.as_of), if offer.in_stock { ", in stock" } else { "" }),
        ]
    };
    let header = ["PER HOUR", "CARDS", "EACH", "CORES", "RAM", "PROVIDER", "TYPE", "REGION", "AGE"];
    print::headed(header, lines.iter().map(row))?;

    // Sources that differ only in the provider are named once.
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for (Offer { source, provider, .. }, _) in &lines {
        let pattern = source.replace(&format!("/{provider}/vms.csv"), "/<provider>/vms.csv");
        sources.entry(pattern).or_default().push(source);
    }
    let sources = sources.iter().map(|(pattern, all)| match all.iter().all(|one| *one == all[0]) {
        true => plain(all[0]),
        false => plain(pattern),
    });
    note!("\nFrom {}", sources.collect::<Vec<_>>().join("\n     "));
    if !offers.iter().all(|offer| offer.in_stock) {
        note!("Prices leave out the disk, and a listing is no proof of stock.");
    }
    Ok(())
}
