//! Generates the published contract: an AsyncAPI file, JSON Schemas and reference pages. All of them
//! follow from the declarations in [`accelbus_protocol::api`], whose doc comments users read there.

mod asyncapi;
mod layout;
mod reference;
mod schemas;

use accelbus_protocol::{
    api::{inventory::InventoryFeed, renter::RenterFeed, tracker::TrackerFeed},
    contract::operations,
    event::{Feed, Kind},
};
use schemas::Schemas;

const REQUESTS_FILE: &str = "requests.schema.json";
const REPLIES_FILE: &str = "replies.schema.json";

/// The name and the text of each file in `docs/contract/`.
pub fn files() -> [(&'static str, String); 5] {
    let schemas = Schemas::generate();
    [
        ("README.md", reference::index(&schemas)),
        ("types.md", reference::types(&schemas)),
        ("asyncapi.json", layout::json(&asyncapi::document(&schemas))),
        (REQUESTS_FILE, layout::json(&schemas.requests_file())),
        (REPLIES_FILE, layout::json(&schemas.replies_file())),
    ]
}

/// Each kind of event, with the service whose feed keeps it.
fn kinds() -> impl Iterator<Item = (&'static Kind, Option<&'static str>)> {
    fn of<F: Feed>() -> impl Iterator<Item = (&'static Kind, Option<&'static str>)> {
        F::KINDS.iter().map(|kind| (kind, Some(F::SERVICE)))
    }
    of::<TrackerFeed>()
        .chain(of::<InventoryFeed>())
        .chain(of::<RenterFeed>())
        .chain([(&Kind::REQUEST, None)])
}
