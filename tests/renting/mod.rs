//! Renting, from providers whose machines are real agents on this host.

pub mod apis;
mod budgets;
pub mod cloud;
mod crashes;
mod joining;
mod life;
mod troubles;
mod upgrades;
