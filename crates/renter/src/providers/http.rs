//! Requests to a provider's API: at its pace, with its `Retry-After` kept, and its key kept out of all
//! that comes back.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use accelbus_protocol::{Error, Timestamp, phrase::span};
use accelbus_service::http::{client_builder, root_cause};
use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER},
    redirect,
};
use serde_json::Value;
use tokio::time::{self, Instant};

use super::{Fault, FaultKind};
use crate::account::Account;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A request that would have to wait longer for its turn fails.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// After a 429 that names no time.
const USUAL_PAUSE: Duration = Duration::from_secs(12);
const TRIES: usize = 3;
const LARGEST_ANSWER: usize = 16 << 20;

/// The HTTP client for one provider's API.
pub struct Api {
    pub account: Arc<Account>,
    client: Client,
    base: Url,
    between: Duration,
    /// No request leaves before then.
    next: Mutex<Instant>,
}

/// The response to a request.
pub struct Answer {
    pub status: StatusCode,
    /// The JSON body, or a string if the body is not JSON.
    pub body: Value,
}

impl Api {
    pub fn new(account: Arc<Account>, between: Duration) -> Result<Self, Error> {
        let client = client_builder()
            .timeout(TIMEOUT)
            .connect_timeout(TIMEOUT / 4)
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            // On a connection that the server has just closed, a request would be in doubt.
            .pool_max_idle_per_host(0);
        let base = account.settings.url.as_deref().unwrap_or_default();
        Ok(Self {
            client: client.build().map_err(Error::internal)?,
            base: Url::parse(base).map_err(Error::internal)?,
            between,
            next: Instant::now().into(),
            account,
        })
    }

    /// Each of `path` stays one segment, whatever it holds.
    pub fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut all) = url.path_segments_mut() {
            all.pop_if_empty().extend(path);
        }
        url
    }

    /// A 429 says that nothing was done, so only then is a request sent again.
    pub async fn send(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<Answer, Fault> {
        let settings = &self.account.settings;
        for _ in 0..TRIES {
            self.take_turn().await?;
            let mut request =
                self.client.request(method.clone(), url.clone()).bearer_auth(settings.key.reveal());
            if let Some(body) = body {
                request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
            }
            let response = request.send().await.map_err(|error| self.broken(error))?;
            let (status, asked) = (response.status(), retry_after(response.headers()));
            let is_limited = status == StatusCode::TOO_MANY_REQUESTS;
            if let Some(pause) =
                asked.filter(|_| !status.is_success()).or(is_limited.then_some(USUAL_PAUSE))
            {
                let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
                *next = (*next).max(Instant::now() + pause);
            }
            if !is_limited {
                let text =
                    settings.key.redact(&String::from_utf8_lossy(&self.body(response).await?));
                return Ok(Answer {
                    status,
                    body: serde_json::from_str(&text).unwrap_or(text.into()),
                });
            }
        }
        Err(Fault::declined(format!("{} limits the rate of requests", self.account.name)))
    }

    /// What an answer that is no success means, by its status alone.
    pub fn refusal(&self, status: StatusCode, said: &str) -> Fault {
        let (kind, what) = match status.as_u16() {
            401 | 403 => (FaultKind::Fatal, "refused the key or the account"),
            402 => (FaultKind::Fatal, "says that the balance is too low"),
            400..500 if status != StatusCode::REQUEST_TIMEOUT => (FaultKind::Declined, "declined"),
            _ => (FaultKind::Unsure, "failed"),
        };
        Fault::new(kind, format!("{} {what} ({}): {said}", self.account.name, status.as_u16()))
    }

    async fn take_turn(&self) -> Result<(), Fault> {
        let give_up = Instant::now() + LONGEST_WAIT;
        loop {
            let turn = {
                let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
                if *next <= Instant::now() {
                    *next = Instant::now() + self.between;
                    return Ok(());
                }
                *next
            };
            if turn > give_up {
                let (name, left) = (&self.account.name, span(turn - Instant::now()));
                return Err(Fault::declined(format!("{name} takes no request for {left}")));
            }
            time::sleep_until(turn).await;
        }
    }

    async fn body(&self, mut response: Response) -> Result<Vec<u8>, Fault> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_ANSWER {
                return Err(Fault::unsure(format!(
                    "the answer of {} has no end",
                    self.account.name
                )));
            }
        }
        Ok(body)
    }

    fn broken(&self, error: reqwest::Error) -> Fault {
        let kind = if error.is_connect() { FaultKind::Declined } else { FaultKind::Unsure };
        let cause = self.account.settings.key.redact(&root_cause(error));
        Fault::new(kind, format!("no answer came from {}: {cause}", self.account.name))
    }
}

/// In seconds, or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    const LONGEST: Duration = Duration::from_secs(24 * 3600);
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    };
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Some(seconds.or_else(until)?.min(LONGEST))
}

impl Answer {
    /// The first of these fields that is a text, or else all of it.
    pub fn said(&self, pointers: &[&str]) -> String {
        let texts =
            pointers.iter().chain([&""]).filter_map(|pointer| self.body.pointer(pointer)?.as_str());
        texts.map(String::from).next().unwrap_or_else(|| self.body.to_string())
    }
}
