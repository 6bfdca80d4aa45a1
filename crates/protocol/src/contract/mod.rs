//! The published contract: an AsyncAPI file, JSON Schemas and reference pages. All of them follow
//! from the declarations in [`crate::api`], and what their doc comments say is what users read.

mod asyncapi;
mod layout;
mod reference;
mod scalars;
mod schemas;

pub(crate) use scalars::{Bytes, Day, Shorthand, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{
    Operation,
    api::{self, inventory::InventoryFeed, renter::RenterFeed, tracker::TrackerFeed},
    event::{Feed, Kind},
    operation::Public,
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

pub(crate) type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// The operations of one module, with `None` for each that is not public.
pub(crate) type Declarations = &'static [Option<Declared>];

/// A public operation.
pub(crate) struct Declared {
    name: &'static str,
    about: &'static str,
    admins_only: bool,
    request: SchemaOf,
    reply: SchemaOf,
}

impl Declared {
    pub(crate) const fn of<O, const ADMINS_ONLY: bool>(about: &'static str) -> Self
    where
        O: Operation<Route = Public<ADMINS_ONLY>, Request: JsonSchema, Reply: JsonSchema>,
    {
        assert!(!about.is_empty(), "a public operation needs a doc comment");
        Self {
            name: O::NAME,
            about: about.trim_ascii(),
            admins_only: ADMINS_ONLY,
            request: SchemaGenerator::subschema_for::<O::Request>,
            reply: SchemaGenerator::subschema_for::<O::Reply>,
        }
    }

    fn service(&self) -> &'static str {
        self.name.split('.').next().unwrap_or_default()
    }
}

/// Names every route, so that a new one does not compile until it is said to be public or not.
macro_rules! if_public {
    (Members, $operation:ty, $about:expr) => {
        Some($crate::contract::Declared::of::<$operation, false>($about))
    };
    (Admins, $operation:ty, $about:expr) => {
        Some($crate::contract::Declared::of::<$operation, true>($about))
    };
    (Internal, $($rest:tt)*) => {
        None
    };
    (FromAgent, $($rest:tt)*) => {
        None
    };
    (FromMachine, $($rest:tt)*) => {
        None
    };
    (ToAgent, $($rest:tt)*) => {
        None
    };
}
pub(crate) use if_public;

fn operations() -> impl Iterator<Item = &'static Declared> {
    api::ALL.iter().copied().flatten().copied().flatten().flatten()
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
