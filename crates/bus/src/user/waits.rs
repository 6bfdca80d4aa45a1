//! Waiting, a slice at a time, so that a restart of the broker costs one slice at most.
//!
//! A `timeout` of `None` waits for ever. One that runs out is a normal reply with `timed_out`, or
//! `unavailable` if the broker does not answer by then.

use std::time::Duration;

use accelbus_protocol::{
    Error,
    api::tracker::{
        ArrayWaitRequest, Until, Wait, WaitArray, WaitMany, WaitManyRequest, WaitRequest, Waited,
        WaitedArray, WaitedMany,
    },
    job::{JobId, State},
};
use tokio::time::{self, Instant};

use super::Client;

/// How long one request waits at the broker. A request that died with a service costs this much.
pub const WAIT_SLICE: Duration = Duration::from_secs(5);
/// How long after a timeout a broker that does not answer is given up on.
const LAST_WORD: Duration = Duration::from_secs(2);

impl Client {
    /// Waits until the job is complete, whatever its outcome. Running out of time sets `timed_out`.
    pub async fn wait(&self, id: JobId, timeout: Option<Duration>) -> Result<Waited, Error> {
        self.wait_until(id, State::Completed, timeout).await
    }

    /// Waits until any attempt of the job has reached or passed `state`.
    pub async fn wait_until(
        &self,
        id: JobId,
        state: State,
        timeout: Option<Duration>,
    ) -> Result<Waited, Error> {
        let slice = |timeout_ms| async move {
            let request = WaitRequest { id, state: Some(state), timeout_ms };
            self.persist::<Wait>(&request).await.map(|waited| (waited.timed_out, waited))
        };
        for_at_most(timeout, slice).await
    }

    /// Waits until all of the jobs are complete, or any.
    pub async fn wait_many(
        &self,
        ids: &[JobId],
        until: Until,
        timeout: Option<Duration>,
    ) -> Result<WaitedMany, Error> {
        let slice = |timeout_ms| async move {
            let request = WaitManyRequest { ids: ids.into(), until, timeout_ms };
            self.persist::<WaitMany>(&request).await.map(|waited| (waited.timed_out, waited))
        };
        for_at_most(timeout, slice).await
    }

    /// Waits until all of the array's jobs are complete.
    pub async fn wait_array(
        &self,
        id: JobId,
        timeout: Option<Duration>,
    ) -> Result<WaitedArray, Error> {
        let slice = |timeout_ms| async move {
            let request = ArrayWaitRequest { id, timeout_ms };
            self.persist::<WaitArray>(&request).await.map(|waited| (waited.timed_out, waited))
        };
        for_at_most(timeout, slice).await
    }
}

pub(super) async fn for_at_most<T, F: Future<Output = Result<(bool, T), Error>>>(
    timeout: Option<Duration>,
    slice: impl Fn(Option<u64>) -> F,
) -> Result<T, Error> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let waited = within(timeout, in_slices(deadline, slice)).await;
    waited.unwrap_or_else(|| Err(Error::unavailable("timed out, and the broker does not answer")))
}

/// Waits until `deadline`, a slice at a time. `wait` takes a `timeout_ms`, and says whether that ran out.
pub async fn in_slices<T, F: Future<Output = Result<(bool, T), Error>>>(
    deadline: Option<Instant>,
    wait: impl Fn(Option<u64>) -> F,
) -> Result<T, Error> {
    loop {
        let left = deadline
            .map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let (timed_out, answer) = wait(Some(left.min(WAIT_SLICE).as_millis() as u64)).await?;
        if !timed_out || left <= WAIT_SLICE {
            return Ok(answer);
        }
    }
}

/// Makes a wait's `timeout` hold even if the broker does not answer, in which case it gives `None`.
pub async fn within<T>(timeout: Option<Duration>, waiting: impl Future<Output = T>) -> Option<T> {
    match timeout {
        Some(timeout) => time::timeout(timeout.saturating_add(LAST_WORD), waiting).await.ok(),
        None => Some(waiting.await),
    }
}
