//! The calling side of Accelbus on NATS: credentials, connections, typed calls and byte streams.
//!
//! A program that uses Accelbus starts with [`user::Client`].

mod account;
mod client;
pub mod credentials;
mod echo;
mod health;
pub mod join;
pub mod origin;
mod shutdown;
pub mod stream;
pub mod tls;
pub mod user;

pub use account::AccountKeys;
pub use client::{Access, Bus, CALL_TIMEOUT, ConnectError};
pub use echo::{is_answer_of_the_server, is_echo};

use accelbus_protocol::Timestamp;

/// The current time, cut to the milliseconds that records keep.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}
