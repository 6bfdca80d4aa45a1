//! Generates the published contract: an AsyncAPI file, JSON Schemas, reference pages and the Python
//! client's options. All of them follow from the declarations in [`accelbus_protocol::api`], whose doc
//! comments users read there.

mod asyncapi;
mod layout;
mod python;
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

/// The text of each generated file, with its path in the repository.
pub fn files() -> Vec<(String, String)> {
    let schemas = Schemas::generate();
    let requests = schemas.requests_file();
    let published = [
        ("README.md", reference::index(&schemas)),
        ("types.md", reference::types(&schemas)),
        ("asyncapi.json", layout::json(&asyncapi::document(&schemas))),
        (REQUESTS_FILE, layout::json(&requests)),
        (REPLIES_FILE, layout::json(&schemas.replies_file())),
    ];
    let mut files =
        Vec::from(published.map(|(name, text)| (format!("docs/contract/{name}"), text)));
    files.push((
        "python/src/accelbus/_options.py".into(),
        python::options(&requests["definitions"]),
    ));
    files.push((
        "docs/job.schema.json".into(),
        format!("{:#}\n", accelbus_input::job::file::schema()),
    ));
    files
}

/// Each kind of event, with the service whose feed keeps it.
fn kinds() -> impl Iterator<Item = (&'static Kind, &'static str)> {
    fn of<F: Feed>() -> impl Iterator<Item = (&'static Kind, &'static str)> {
        F::KINDS.iter().map(|kind| (kind, F::SERVICE))
    }
    of::<TrackerFeed>().chain(of::<InventoryFeed>()).chain(of::<RenterFeed>())
}
