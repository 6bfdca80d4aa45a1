//! The rules of which job fits which host.
//!
//! The mapper places jobs by these rules. The tracker uses them too, to check each assignment and to
//! warn of a job that fits nowhere, so the two cannot disagree about what a request means.

mod choose;
mod demand;
mod fleet;
mod pool;
mod too_few_hosts;
mod unschedulable;

pub use demand::{CARD_LABEL, Demand, Part};
pub use fleet::{Fleet, UserAccount};
pub use pool::{CardKind, Pool, fabric_of};
pub use unschedulable::UnschedulableReason;
