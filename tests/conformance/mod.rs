//! Checks against real files from outside the project. `scripts/dev conformance` runs them.

mod catalogs;
mod discovery;
mod packing;
mod providers;
