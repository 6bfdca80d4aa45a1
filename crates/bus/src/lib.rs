//! NATS plumbing: connect with a credential, call operations, serve them, and follow feeds.
//!
//! A program that uses Accelbus starts with [`user::Client`].

mod client;
pub mod credentials;
pub mod feed;
mod server;
mod service;
pub mod user;

pub use client::{Access, Bus, ConnectError};
pub use server::Server;
pub use service::Service;

use accelbus_protocol::Timestamp;

/// The time, in the milliseconds that records keep.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}
