//! NATS plumbing: connect with a credential, call operations, serve them, and follow feeds.
//!
//! A program that uses Accelbus starts with [`user::Client`].

mod account;
mod client;
pub mod clock;
pub mod credentials;
pub mod feed;
mod lead;
pub mod metrics;
pub mod origin;
mod server;
mod service;
mod tls;
pub mod user;

pub use account::AccountKeys;
pub use client::{Access, Bus, ConnectError};
pub use lead::{Leader, Probe, Term};
pub use server::Server;
pub use service::{End, Service};

use accelbus_protocol::Timestamp;

/// The time, in the milliseconds that records keep.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}
