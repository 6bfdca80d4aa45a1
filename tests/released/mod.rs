//! What each release stored and said, from the samples in `tests/data/released`.
//!
//! `keeper_messages.rs` runs among the agent's unit tests, since its types are private.

mod broker_messages;
mod deployments;
mod later;
mod likeness;
mod making;
mod peers;
pub mod sample;
mod traffic;
