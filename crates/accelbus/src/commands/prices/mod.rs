//! The commands about prices. They work with a broker and without one.

pub mod catalog;
mod desk;
mod import;
pub mod map;
pub mod offers;
mod sync;
pub mod tiers;

use accelbus_protocol::{Timestamp, api::mapper::catalog::CatalogInfo, phrase::span};

use crate::print::{self, Format, or_dash};

fn age(as_of: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(as_of).as_secs().max(1);
    span(std::time::Duration::from_secs(seconds.unsigned_abs()))
}

fn show_catalogs(catalogs: &[CatalogInfo], format: &Format) -> anyhow::Result<()> {
    let row = |info: &CatalogInfo| {
        [
            info.provider.to_string(),
            info.origin.to_string(),
            info.rows.to_string(),
            info.skipped.to_string(),
            info.offers.to_string(),
            or_dash(info.as_of.map(age)),
            or_dash(info.source.as_ref()),
        ]
    };
    let header = ["PROVIDER", "ORIGIN", "ROWS", "SKIPPED", "OFFERS", "AGE", "SOURCE"];
    match (format.json, catalogs) {
        (true, _) => print::json(&catalogs),
        (_, []) => Ok(()),
        _ => print::headed(header, catalogs.iter().map(row)),
    }
}
