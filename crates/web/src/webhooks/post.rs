//! One signed request, in the manner of Standard Webhooks.

use std::{sync::OnceLock, time::Duration};

use accelbus_protocol::{Error, limits, phrase::span};
use accelbus_service::http::{client_builder, root_cause};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Url, header::RETRY_AFTER, redirect::Policy};
use sha2::Sha256;
use uuid::Uuid;

use super::{Hook, message::Message, reach::Reach};

/// Checks a destination, and gives what anyone may know of it. No error repeats it, since it may be a secret.
pub fn origin(url: &str) -> Result<String, Error> {
    limits::check_size("url", &url, limits::TEXT_BYTES)?;
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let origin = url.map(|url| url.origin().ascii_serialization());
    origin.ok_or_else(|| Error::field("url", "must be a URL that starts with https:// or http://"))
}

pub fn secret(key: &[u8]) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(key))
}

fn signature(key: &[u8], id: Uuid, second: i64, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    let mac = mac.chain_update(format!("{id}.{second}.{body}")).finalize();
    format!("v1,{}", BASE64_STANDARD.encode(mac.into_bytes()))
}

/// A post that the receiver did not take.
pub struct Failure {
    pub problem: String,
    pub retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(problem: String) -> Self {
        Self { problem, retry_after: None }
    }
}

/// Posts to receivers. A client is made at its first post, since that reads all system certificates.
pub struct Poster {
    pub reach: Reach,
    for_admins: OnceLock<Client>,
    for_members: OnceLock<Client>,
}

impl Poster {
    pub fn new(reach: Reach) -> Self {
        Self { reach, for_admins: OnceLock::new(), for_members: OnceLock::new() }
    }

    fn client(&self, hook: &Hook) -> Result<&Client, String> {
        let is_member_webhook = hook.shown.user.is_some();
        let slot = if is_member_webhook { &self.for_members } else { &self.for_admins };
        if is_member_webhook {
            self.reach.check_url(&hook.url)?;
        }
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        // One URL has been vouched for or checked, and not wherever its owner may point.
        let mut builder = client_builder().redirect(Policy::none());
        if is_member_webhook {
            builder = builder.dns_resolver(self.reach);
        }
        let client = builder.build().map_err(root_cause)?;
        Ok(slot.get_or_init(|| client))
    }

    pub async fn post(
        &self,
        hook: &Hook,
        id: Uuid,
        Message { headers, body }: Message,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let second = accelbus_bus::now().as_second();
        let mut request = (self.client(hook)?.post(&hook.url).timeout(timeout))
            .header("webhook-id", id.to_string())
            .header("webhook-timestamp", second)
            .header("webhook-signature", signature(&hook.key, id, second, &body));
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let response =
            request.body(body).send().await.map_err(|error| match error.is_timeout() {
                true => format!("the receiver did not answer within {}", span(timeout)),
                false => format!("cannot reach the receiver: {}", root_cause(error)),
            })?;
        let problem = match response.status() {
            status if status.is_success() => return Ok(()),
            status if status.is_redirection() => {
                format!(
                    "the receiver answered {status}, and redirects are not followed; give the final URL"
                )
            }
            status => format!("the receiver answered {status}"),
        };
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        Err(Failure { problem, retry_after: asked.map(Duration::from_secs) })
    }
}
