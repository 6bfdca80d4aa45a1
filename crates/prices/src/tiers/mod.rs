//! Maps a request to a provider's tier, and says what that rule hides. No I/O.

#[cfg(test)]
mod tests;

use accelbus_input::sheet::Sheet;
use accelbus_protocol::{
    Error,
    api::mapper::tiers::{Estimated, Mapping, Tier, Tiers},
    limits,
    money::MicroDollars,
    offer::ProviderName,
    phrase::quoted,
    resources::Resources,
};

/// For one provider's tiers, as JSON.
const TIERS_BYTES: usize = 8 * 1024;

pub fn built_in() -> Result<Tiers, Error> {
    serde_json::from_str(include_str!("tensordock.json")).map_err(Error::internal)
}

/// Gives them with the highest threshold first.
pub fn checked(mut table: Tiers) -> Result<Tiers, Error> {
    limits::check_size("tiers", &table, TIERS_BYTES)?;
    table.tiers.sort_by(|a, b| b.memory_gb.total_cmp(&a.memory_gb));
    let refuse = |complaint: String| Err(Error::field("tiers", complaint));
    for (place, tier) in table.tiers.iter().enumerate() {
        let (name, above) = (quoted(&tier.instance_type), &table.tiers[..place]);
        let is_repriced = |other: &Tier| {
            is_type(other, &tier.instance_type) && other.hourly_cost != tier.hourly_cost
        };
        if tier.instance_type.trim().is_empty() {
            return refuse("has one with no instance type".into());
        } else if ![tier.memory_gb].iter().chain(&tier.gpu_memory_gb).all(|&gb| gb >= 0.0) {
            return refuse(format!("gives {name} a size that is negative or not a number"));
        } else if above.last().is_some_and(|other| other.memory_gb == tier.memory_gb) {
            return refuse(format!("has two with the threshold {}", tier.memory_gb));
        } else if above.iter().any(is_repriced) {
            return refuse(format!("gives {name} two prices"));
        }
    }
    match table.tiers.last() {
        Some(lowest) if lowest.memory_gb == 0.0 => Ok(table),
        _ => refuse("needs one with the threshold 0, so that every request has a tier".into()),
    }
}

/// Reads a table with the columns of a [`Tier`].
pub fn read_tiers(csv: &[u8]) -> Result<Vec<Tier>, Error> {
    const REQUIRED: [&str; 3] = ["memory_gb", "instance_type", "hourly_cost"];
    let mut sheet = Sheet::open(csv, &REQUIRED)?;
    let [threshold, instance_type, cost] = REQUIRED.map(|name| sheet.column(name));
    let (threshold, instance_type, cost) = (threshold?, instance_type?, cost?);
    let size = sheet.column("gpu_memory_gb")?;
    let mut tiers = Vec::new();
    while let Some(row) = sheet.next_row()? {
        let filled =
            |column, name| row.number(column)?.ok_or_else(|| Error::field(name, "is empty"));
        let tier = || match row.surplus() {
            Some(_) => Err(Error::invalid("there are more cells than columns")),
            None => Ok(Tier {
                memory_gb: filled(threshold, "memory_gb")?,
                instance_type: row.text(instance_type).into(),
                hourly_cost: filled(cost, "hourly_cost")?.try_into()?,
                gpu_memory_gb: row.number(size)?,
            }),
        };
        tiers.push(
            tier().map_err(|error| Error::invalid(format!("on line {}, {error}", row.line)))?,
        );
    }
    Ok(tiers)
}

/// `table` has been [`checked`], and `resources` through [`Resources::for_offer`].
pub fn map(table: &Tiers, resources: &Resources) -> Result<Mapping, Error> {
    let (provider, memory_gb) = (&table.provider, resources.memory_gb.unwrap_or(0.0));
    let tier = table.tiers.iter().find(|tier| memory_gb >= tier.memory_gb);
    let tier = tier.ok_or_else(|| Error::internal(format!("{provider} has no lowest tier")))?;
    let total = tier.hourly_cost * resources.gpu_count.unwrap_or(1).max(1);

    let mut warnings = vec![is_an_estimate(provider)];
    let wanted_gb = memory_gb.max(resources.gpu_memory_gb.unwrap_or(0.0));
    if let Some(gb) = tier.gpu_memory_gb.filter(|&gb| gb < wanted_gb) {
        let name = &tier.instance_type;
        warnings.push(format!(
            "{name} has {gb} GB a card, less memory than the {wanted_gb} GB asked for"
        ));
    }
    if resources.allow_spot == Some(true) && !table.spot_capable {
        warnings.push(format!("spot is not offered by {provider}: this is the on-demand price"));
    }
    if resources.gpu_count == Some(0) {
        warnings.push("every tier has a GPU, so the total is for one card".into());
    }
    let cap = resources.max_hourly_cost.map(MicroDollars::try_from).transpose()?;
    if let Some(cap) = cap.filter(|&cap| cap < total) {
        warnings.push(format!("the total of {total}/h is above the cap of {cap}/h"));
    }
    if describes_more(resources) {
        let warning =
            "only `memory_gb` chooses a tier; to choose by the card or the region, ask for offers";
        warnings.push(warning.into());
    }
    Ok(Mapping {
        instance_type: tier.instance_type.clone(),
        spot_capable: table.spot_capable,
        estimated_hourly_cost: tier.hourly_cost,
        total_hourly_cost: total,
        warnings,
    })
}

pub fn estimate(table: &Tiers, instance_type: &str) -> Result<Estimated, Error> {
    let mut warnings = vec![is_an_estimate(&table.provider)];
    let unknown = format!("{} is in none of {}'s tiers", quoted(instance_type), table.provider);
    let tier = table.tiers.iter().find(|tier| is_type(tier, instance_type));
    let estimated_hourly_cost = match (tier, table.default_hourly_cost) {
        (Some(tier), _) => tier.hourly_cost,
        (None, Some(guess)) => {
            warnings.push(format!("{unknown}, so {guess}/h is a guess"));
            guess
        }
        (None, None) => return Err(Error::not_found(unknown).at("instance_type")),
    };
    Ok(Estimated { estimated_hourly_cost, warnings })
}

fn is_type(tier: &Tier, instance_type: &str) -> bool {
    tier.instance_type.eq_ignore_ascii_case(instance_type.trim())
}

fn is_an_estimate(provider: &ProviderName) -> String {
    format!("the price is an estimate from a fixed table, not a quote from {provider}")
}

fn describes_more(resources: &Resources) -> bool {
    let Resources { gpu_memory_gb, gpu_memory_max_gb, gpu_fraction, gpu_slice_gb, .. } = resources;
    [gpu_memory_gb, gpu_memory_max_gb, gpu_fraction, gpu_slice_gb].iter().any(|size| size.is_some())
        || !resources.gpu_models.is_empty()
        || !resources.regions.is_empty()
        || resources.gpu_vendor.is_some()
        || resources.gpu_min_capability.is_some()
}
