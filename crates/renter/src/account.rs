//! A provider as an admin has set it up. No I/O.

use std::{fmt, path::Path, time::Duration};

use accelbus_protocol::{
    Error,
    api::renter::NewProvider,
    limits::{self, TEXT_BYTES},
    millis,
    offer::ProviderName,
    rental::ProviderKind as Kind,
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::network::is_loopback;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const LONGEST: Duration = Duration::from_hours(24);

/// A provider that is configured, as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: ProviderName,
    pub settings: Settings,
    /// Why nothing more is rented from the provider, until it is added again.
    pub stopped: Option<String>,
    /// How many of its last machines in a row were paid for, and could take no work.
    pub duds: u32,
}

/// A provider's settings, with the defaults of its kind filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub kind: Kind,
    pub key: Key,
    pub command: Option<String>,
    pub url: Option<String>,
    pub broker_url: Option<String>,
    pub agent_url: Option<String>,
    pub image: Option<String>,
    pub ssh_key: Option<String>,
    #[serde(rename = "boot_timeout_ms", with = "millis")]
    pub boot_timeout: Duration,
    #[serde(rename = "idle_ms", with = "millis")]
    pub idle: Duration,
    #[serde(rename = "billing_step_ms", with = "millis")]
    pub billing_step: Duration,
}

/// A provider's API key. It is empty for a command that needs none.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Key(String);

impl Key {
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Hides the key in `text`. All that a provider says goes through this, as it may repeat the key.
    pub fn redact(&self, text: &str) -> String {
        if self.0.is_empty() {
            return text.into();
        }
        let in_json = serde_json::json!(self.0).to_string();
        let text = text.replace(&self.0, "[key]").replace(&in_json[1..in_json.len() - 1], "[key]");
        // A command's key may be a whole file, of which it repeats one value.
        let words = self.0.split(|c: char| c.is_whitespace() || "\"'=:,".contains(c));
        words.filter(|word| word.len() >= 12).fold(text, |text, word| text.replace(word, "[key]"))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[key]")
    }
}

/// The typical delays of a kind of provider, and how often it is polled.
pub struct Timings {
    /// A guess at how long a machine takes to join.
    pub startup: Duration,
    /// How long the provider's list may lack a machine that exists.
    pub list_lag: Duration,
    pub between_creates: Duration,
    /// How often its machines are listed while it has rentals.
    pub list_every: Duration,
    pub offers_every: Duration,
}

impl Settings {
    fn usual(kind: Kind) -> Self {
        let (url, boot_timeout, idle, billing_step) = match kind {
            Kind::Tensordock => {
                (Some("https://dashboard.tensordock.com/api/v2"), 20 * MINUTE, 2 * MINUTE, MINUTE)
            }
            Kind::Lambda => {
                (Some("https://cloud.lambda.ai/api/v1"), 20 * MINUTE, 2 * MINUTE, MINUTE)
            }
            Kind::Runpod => (Some("https://api.runpod.io/v2"), 15 * MINUTE, 2 * MINUTE, SECOND),
            Kind::Command | Kind::Unknown => (None, 10 * MINUTE, 30 * SECOND, SECOND),
        };
        Self {
            kind,
            key: Key::default(),
            command: None,
            url: url.map(Into::into),
            broker_url: None,
            agent_url: None,
            image: None,
            ssh_key: None,
            boot_timeout,
            idle,
            billing_step,
        }
    }

    pub fn timings(&self) -> Timings {
        let seconds = match self.kind {
            Kind::Tensordock => [360, 60, 0, 10, 60],
            Kind::Lambda => [300, 60, 12, 10, 60],
            Kind::Runpod => [180, 60, 0, 10, 60],
            Kind::Command | Kind::Unknown => [120, 5, 0, 2, 30],
        };
        let [startup, list_lag, between_creates, list_every, offers_every] =
            seconds.map(Duration::from_secs);
        Timings { startup, list_lag, between_creates, list_every, offers_every }
    }
}

impl Account {
    /// What `new` leaves out is taken from `old`.
    pub fn new(new: NewProvider, old: Option<&Self>) -> Result<Self, Error> {
        let kind = kind_of(&new, old)?;
        let base = old.map(|old| old.settings.clone()).filter(|old| old.kind == kind);
        let base = base.unwrap_or_else(|| Settings::usual(kind));
        let url = new.url.map(|url| web_address("url", &url)).transpose()?;
        if url.is_some() && url != base.url && new.key.is_none() && base.key != Key::default() {
            return Err(Error::field("key", "must be given again with another `url`"));
        }
        let agent_url = new.agent_url.map(|url| web_address("agent_url", &url)).transpose()?;
        let settings = Settings {
            kind,
            key: new.key.map(|key| checked_key(&key, kind)).transpose()?.unwrap_or(base.key),
            command: line("command", new.command)?.or(base.command),
            url: url.or(base.url),
            broker_url: line("broker_url", new.broker_url)?.or(base.broker_url),
            agent_url: agent_url.or(base.agent_url),
            image: line("image", new.image)?.or(base.image),
            ssh_key: line("ssh_key", new.ssh_key)?.or(base.ssh_key),
            boot_timeout: span("boot_timeout_ms", new.boot_timeout_ms, SECOND)?
                .unwrap_or(base.boot_timeout),
            idle: span("idle_ms", new.idle_ms, Duration::ZERO)?.unwrap_or(base.idle),
            billing_step: span("billing_step_ms", new.billing_step_ms, Duration::from_millis(1))?
                .unwrap_or(base.billing_step),
        };
        check_together(&settings)?;
        Ok(Self { name: new.name, settings, stopped: None, duds: 0 })
    }

    /// What its offers name as their source.
    pub fn source(&self) -> String {
        self.settings.url.clone().unwrap_or_else(|| format!("the command of {}", self.name))
    }
}

fn kind_of(new: &NewProvider, old: Option<&Account>) -> Result<Kind, Error> {
    let named = serde_json::from_value(new.name.as_str().into()).ok();
    let kind = new.kind.or(new.command.as_ref().map(|_| Kind::Command));
    match kind.or(old.map(|old| old.settings.kind)).or(named) {
        None | Some(Kind::Unknown) => Err(Error::invalid(format!(
            "{} is none of tensordock, lambda and runpod; name one of those as its kind, or give a command",
            new.name
        ))
        .at("kind")),
        Some(kind) => Ok(kind),
    }
}

fn check_together(settings: &Settings) -> Result<(), Error> {
    let is_command = settings.kind == Kind::Command;
    let (field, complaint) = match &settings.command {
        Some(_) if !is_command => ("command", "is only for the kind `command`"),
        Some(path) if !Path::new(path).is_absolute() => ("command", "must be an absolute path"),
        Some(_) if settings.url.is_some() => ("url", "is not for a command"),
        Some(_) if settings.image.is_some() => ("image", "is not for a command"),
        Some(_) if settings.ssh_key.is_some() => ("ssh_key", "is not for a command"),
        None if is_command => ("command", "is missing: name an executable"),
        None if settings.key == Key::default() => ("key", "is missing: give it with --key-file"),
        _ if settings.ssh_key.as_ref().is_some_and(|key| key.contains("PRIVATE KEY")) => {
            ("ssh_key", "must be the public key")
        }
        _ => return Ok(()),
    };
    Err(Error::field(field, complaint))
}

/// Checks the form of a key. No error repeats the key.
fn checked_key(key: &str, kind: Kind) -> Result<Key, Error> {
    let key = key.trim();
    limits::check_size("key", &key, 4 * TEXT_BYTES)?;
    let complaint = match kind {
        _ if key.is_empty() => "is empty",
        Kind::Command if key.contains('\0') => "must be text",
        Kind::Command => return Ok(Key(key.into())),
        _ if key.bytes().all(|byte| byte.is_ascii_graphic()) => return Ok(Key(key.into())),
        _ => "must be the key alone: one word, with no name before it and no line after it",
    };
    Err(Error::field("key", complaint))
}

fn line(field: &str, text: Option<String>) -> Result<Option<String>, Error> {
    limits::check_size(field, &text, TEXT_BYTES)?;
    match text.as_deref().map(str::trim) {
        Some(text) if text.is_empty() || text.contains(char::is_control) => {
            Err(Error::field(field, "must be one line of text"))
        }
        text => Ok(text.map(Into::into)),
    }
}

/// Checks a URL. It must be HTTPS unless it is on loopback, since it carries a key or an executable.
fn web_address(field: &str, text: &str) -> Result<String, Error> {
    limits::check_size(field, &text, TEXT_BYTES)?;
    let is_safe = |url: &Url| {
        (url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)))
            && url.username().is_empty()
            && url.password().is_none()
            && (field != "url" || (url.query().is_none() && url.as_str().len() <= 200))
    };
    let url = Url::parse(text.trim()).ok().filter(is_safe);
    let url = url.ok_or_else(|| Error::field(field, "must be an https URL, with no password"))?;
    Ok(url.as_str().trim_end_matches('/').into())
}

fn span(field: &str, ms: Option<u64>, least: Duration) -> Result<Option<Duration>, Error> {
    match ms.map(Duration::from_millis) {
        Some(span) if !(least..=LONGEST).contains(&span) => {
            Err(Error::field(field, format!("must be from {} ms to a day", least.as_millis())))
        }
        span => Ok(span),
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub fn account(request: Value) -> Result<Account, Error> {
        Account::new(serde_json::from_value(request).unwrap(), None)
    }

    #[test]
    fn one_value_of_a_key_file_is_hidden_too() {
        let key = Key("id = lab\nsecret = \"0123456789abcdef\"".into());
        assert_eq!(key.redact("lab: bad 0123456789abcdef"), "lab: bad [key]");
    }

    #[test]
    fn what_could_not_work_is_refused_by_field_and_never_with_the_key() {
        for (request, field) in [
            (json!({"name": "acme", "key": "s3cret"}), "kind"),
            (json!({"name": "lambda"}), "key"),
            (json!({"name": "lambda", "key": " \n"}), "key"),
            (json!({"name": "lambda", "key": "API key: s3cret"}), "key"),
            (json!({"name": "lambda", "key": "s3cret", "url": "http://example.org"}), "url"),
            (json!({"name": "lambda", "key": "k", "url": "https://a:s3cret@example.org"}), "url"),
            (json!({"name": "lambda", "key": "s3cret", "agent_url": "ftp://a"}), "agent_url"),
            (json!({"name": "lambda", "key": "s3cret", "idle_ms": u64::MAX}), "idle_ms"),
            (json!({"name": "acme", "command": "cloud.sh"}), "command"),
            (json!({"name": "acme", "command": "/a", "billing_step_ms": 0}), "billing_step_ms"),
        ] {
            let error = account(request).unwrap_err();
            assert_eq!(error.field.as_deref(), Some(field), "{error}");
            assert!(!error.message.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn adding_again_keeps_the_rest_and_sends_the_old_key_to_no_new_address() {
        let mut old = account(json!({"name": "runpod", "key": "s3cret\n", "idle_ms": 5})).unwrap();
        let settings = old.settings.clone();
        old.stopped = Some("no balance".into());
        let again = |request| Account::new(serde_json::from_value(request).unwrap(), Some(&old));

        let new = again(json!({"name": "runpod"})).unwrap();

        assert_eq!((new.settings, new.stopped), (settings, None));
        assert!(!format!("{old:?}").contains("s3cret"));
        let moved = again(json!({"name": "runpod", "url": "https://example.org"}));
        assert_eq!(moved.unwrap_err().field.as_deref(), Some("key"));
    }
}
