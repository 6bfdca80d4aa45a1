//! The list of public operations and their schemas, from which the published contract is generated.

mod scalars;

pub(crate) use scalars::{Bytes, Day, Shorthand, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{Operation, api, operation::Public};

pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// The operations of one module, with `None` for each that is not public.
pub(crate) type Declarations = &'static [Option<Declared>];

/// A public operation.
pub struct Declared {
    pub name: &'static str,
    pub about: &'static str,
    pub admins_only: bool,
    pub request: SchemaOf,
    pub reply: SchemaOf,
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

    pub fn service(&self) -> &'static str {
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

/// Every public operation.
pub fn operations() -> impl Iterator<Item = &'static Declared> {
    api::ALL.iter().copied().flatten().copied().flatten().flatten()
}
