//! The common setup of outgoing HTTP clients.

use std::error::Error;

use reqwest::{Client, ClientBuilder};

/// A builder with TLS and Accelbus's user agent set up.
pub fn client_builder() -> ClientBuilder {
    // This fails only if a provider is installed already.
    #[allow(deprecated, reason = "NATS uses ring too, and its successor needs a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().user_agent(concat!("accelbus/", env!("CARGO_PKG_VERSION")))
}

/// The innermost cause of a failed request. The URL is left out, as it may hold a secret.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}
