//! The clocks and the network, as the long-running loops see them.
//!
//! A loop that uses only a [`Runtime`], channels and `biased` selects runs unchanged in the simulation.

use std::time::{Duration, Instant};

use accelbus_bus::{Bus, CALL_TIMEOUT};
use accelbus_protocol::{Error, Operation, Timestamp, operation::Party};

/// The clocks and the network that a loop runs on: the real ones of a [`Bus`], or the simulation's.
#[allow(async_fn_in_trait, reason = "the simulation's futures are not `Send`")]
pub trait Runtime {
    fn now(&self) -> Timestamp;

    fn instant(&self) -> Instant;

    fn since_boot(&self) -> Duration;

    async fn sleep_until(&self, deadline: Instant);

    async fn sleep(&self, span: Duration) {
        self.sleep_until(self.instant() + span).await;
    }

    fn is_connected(&self) -> bool;

    /// A call that ends as `unavailable` may still have been carried out.
    async fn call_within<O: Operation>(
        &self,
        party: &Party<O>,
        request: &O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error>;

    async fn call<O: Operation>(
        &self,
        party: &Party<O>,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        self.call_within::<O>(party, request, CALL_TIMEOUT).await
    }
}

impl Runtime for Bus {
    fn now(&self) -> Timestamp {
        accelbus_bus::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn since_boot(&self) -> Duration {
        crate::clock::since_boot()
    }

    async fn sleep_until(&self, deadline: Instant) {
        tokio::time::sleep_until(deadline.into()).await;
    }

    fn is_connected(&self) -> bool {
        Bus::is_connected(self)
    }

    async fn call_within<O: Operation>(
        &self,
        party: &Party<O>,
        request: &O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        Bus::call_within::<O>(self, party, request, timeout).await
    }
}
