//! Calling any operation, and how long to keep asking.

use std::{sync::atomic::Ordering, time::Duration};

use accelbus_protocol::{
    Caller, Error, Operation,
    api::{
        inventory::Page,
        tracker::{List, ListRequest},
    },
    decode,
    job::Job,
    operation::{Members, Paged, Route},
};
use bytes::Bytes;
use serde_json::Value;
use tokio::time::{self, Instant};

use super::{Client, Keeper, Line};
use crate::client::garbled;

/// The longest page that there is.
pub const PAGE: Option<u32> = Some(1000);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);

/// A request for a list names at most this many ids.
pub const IDS_PER_LIST: usize = 1000;

/// An encoded request. The code that sends and repeats it is not generic, so all operations share it.
struct Encoded {
    operation: &'static str,
    subject: String,
    body: Vec<u8>,
}

fn read_reply<O: Operation>(reply: &[u8]) -> Result<O::Reply, Error> {
    decode::leniently(reply).map_err(|error| garbled(O::NAME, error))
}

impl Client {
    fn encode<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        request: &O::Request,
    ) -> Result<Encoded, Error> {
        let body = serde_json::to_vec(request).map_err(Error::internal)?;
        Ok(Encoded { operation: O::NAME, subject: O::subject(&self.caller), body })
    }

    /// Tries once. A call that ends as `unavailable` may still have been carried out.
    pub async fn call_within<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        request: &O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        read_reply::<O>(&self.send_once(&self.encode::<O>(request)?, timeout).await?)
    }

    /// Any public operation, tried again for the client's patience while the broker is away.
    ///
    /// Each can be repeated without harm, provided that what creates something has a `request_id`.
    pub async fn call<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        read_reply::<O>(&self.send_patiently(&self.encode::<O>(request)?).await?)
    }

    /// For waits, which ride out an outage of any length.
    pub async fn persist<O: Operation<Route = Members>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        read_reply::<O>(&self.send_until_answered(&self.encode::<O>(request)?).await?)
    }

    async fn send_once(&self, request: &Encoded, timeout: Duration) -> Result<Bytes, Error> {
        let Encoded { operation, subject, body } = request;
        match &self.line {
            Line::Bus(bus) => {
                let body = bus.check_length(body.clone())?;
                bus.exchange(operation, subject.clone(), body, timeout, None).await
            }
            Line::Job(socket) => {
                let gone = |error| {
                    Error::not_found(format!(
                        "cannot reach the job's keeper at {}: {error}",
                        socket.display()
                    ))
                };
                let call = async {
                    let body: Value = decode::leniently(body).map_err(Error::internal)?;
                    let mut keeper = Keeper::connect(socket).await.map_err(gone)?;
                    let reply: Value = keeper.call(operation, &body).await?;
                    Ok(reply.to_string().into())
                };
                let late = |_| Error::unavailable(format!("`{operation}` got no answer in time"));
                time::timeout(timeout, call).await.map_err(late)?
            }
        }
    }

    async fn send_patiently(&self, request: &Encoded) -> Result<Bytes, Error> {
        let mut give_up = None;
        loop {
            match self.send_once(request, CALL_TIMEOUT).await {
                Err(error)
                    if error.is_transient()
                        && Instant::now()
                            < *give_up.get_or_insert(Instant::now() + self.patience) =>
                {
                    time::sleep(RETRY).await;
                }
                result => return result,
            }
        }
    }

    async fn send_until_answered(&self, request: &Encoded) -> Result<Bytes, Error> {
        loop {
            match self.send_patiently(request).await {
                Err(error) if error.is_transient() => {
                    if !self.is_away.swap(true, Ordering::Relaxed) {
                        (self.on_outage)(&error);
                    }
                    time::sleep(RETRY).await;
                }
                result => {
                    self.is_away.store(false, Ordering::Relaxed);
                    return result;
                }
            }
        }
    }

    /// [`persist`](Self::persist) or [`call`](Self::call).
    pub async fn call_or_persist<O: Operation<Route = Members>>(
        &self,
        request: &O::Request,
        persists: bool,
    ) -> Result<O::Reply, Error> {
        if persists { self.persist::<O>(request).await } else { self.call::<O>(request).await }
    }

    /// Every record of a list.
    pub async fn all<O: Paged<Route = Members>>(&self) -> Result<Vec<O::Record>, Error> {
        all_pages(async |marker| self.call::<O>(&Page { limit: PAGE, marker }).await.map(O::open))
            .await
    }

    /// Every job that `request` selects.
    pub async fn jobs(&self, request: ListRequest) -> Result<Vec<Job>, Error> {
        let mut lists = Vec::from_iter(request.ids.chunks(IDS_PER_LIST));
        if lists.is_empty() {
            lists.push(&[]);
        }
        let mut jobs = Vec::new();
        for ids in lists {
            let page = async |marker| {
                let request =
                    ListRequest { marker, limit: PAGE, ids: ids.into(), ..request.clone() };
                let page = self.call::<List>(&request).await?;
                Ok((page.jobs, page.next_marker))
            };
            jobs.extend(all_pages(page).await?);
        }
        Ok(jobs)
    }
}

/// `page` gives the records after a marker, and the next marker.
pub async fn all_pages<T, M, F>(page: impl Fn(Option<M>) -> F) -> Result<Vec<T>, Error>
where
    // With `AsyncFn`, the compiler cannot tell that a caller's future is `Send`.
    F: Future<Output = Result<(Vec<T>, Option<M>), Error>>,
{
    let (mut all, mut marker) = page(None).await?;
    while marker.is_some() {
        let (records, next) = page(marker).await?;
        all.extend(records);
        marker = next;
    }
    Ok(all)
}
