//! The serving side of Accelbus on NATS: endpoints, feeds, leadership and metrics.
//!
//! A service registers a [`Server`], adds a handler for each of its operations, and starts it. That
//! gives a [`Service`], which owns the running tasks. The calling side is in [`accelbus_bus`].

pub mod clock;
pub mod feed;
pub mod headers;
pub mod http;
pub mod jetstream;
mod lead;
pub mod metrics;
pub mod published;
mod runtime;
mod server;
mod service;
pub mod ticks;

pub use lead::{Leader, Probe, Term, probe, vacancy};
pub use runtime::Runtime;
pub use server::{Server, serve_host};
pub use service::{End, Service};
