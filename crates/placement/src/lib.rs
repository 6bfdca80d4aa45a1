//! Whether a job fits a host.
//!
//! The mapper places jobs by these rules. The tracker checks each assignment, and warns of a job that
//! fits nowhere, by the same ones, so the two cannot disagree about what a request means.

mod choose;
mod demand;
mod fleet;
mod unschedulable;

pub use demand::{Demand, Part};
pub use fleet::{Fleet, UserAccount};
pub use unschedulable::UnschedulableReason;
