//! The providers, behind one trait. None of them offers an idempotency key, so no `create` is repeated
//! once it may have arrived.

mod command;
mod http;
mod lambda;
mod runnable;
mod runpod;
mod tensordock;

use std::{path::Path, sync::Arc, time::Duration};

use accelbus_protocol::{
    Error, HostName, money::MicroDollars, offer::Offer, phrase::shortened, rental::ProviderKind,
};
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::DeserializeOwned;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    account::Account,
    market::{Listing, Shape},
};

/// An admin's build for rented machines, in the renter's folder.
pub const GIVEN_AGENT: &str = "agent";

#[async_trait]
/// A cloud from which machines can be rented.
pub trait Provider: Send + Sync {
    /// What it has in stock.
    async fn offers(&self) -> Result<Vec<Listing>, Fault>;

    async fn create(&self, order: &Order) -> Result<Created, Fault>;

    /// Lists every machine of the account, or fails. An incomplete list would end rentals.
    async fn list(&self) -> Result<Vec<Machine>, Fault>;

    /// Deletes a machine. It is no fault if the machine is gone already.
    async fn delete(&self, id: &str) -> Result<(), Fault>;

    /// Whether a `create` that an earlier renter began is still going on.
    fn is_creating(&self, _name: &HostName) -> bool {
        false
    }
}

pub fn open(account: &Arc<Account>, folder: &Path) -> Result<Arc<dyn Provider>, Error> {
    let api = |ms_between_requests| {
        http::Api::new(account.clone(), Duration::from_millis(ms_between_requests))
    };
    let provider: Box<dyn Provider> = match account.settings.kind {
        ProviderKind::Tensordock => Box::new(tensordock::TensorDock(api(650)?)),
        ProviderKind::Lambda => Box::new(lambda::Lambda(api(1050)?)),
        ProviderKind::Runpod => Box::new(runpod::RunPod(api(250)?)),
        ProviderKind::Command => Box::new(command::Executable {
            account: account.clone(),
            folder: folder.join("creating"),
        }),
        ProviderKind::Unknown => {
            return Err(Error::internal("a later release added this provider"));
        }
    };
    let (account, given_agent) = (account.clone(), folder.join(GIVEN_AGENT));
    Ok(Arc::new(runnable::Runnable { provider, account, given_agent }))
}

/// A request for one machine.
pub struct Order {
    pub name: HostName,
    pub offer: Offer,
    pub shape: Shape,
    /// A shell script that runs the agent, in the foreground.
    pub bootstrap: String,
}

/// A provider's answer to an [`Order`].
pub struct Created {
    pub id: String,
    /// If the provider says what it charges.
    pub hourly_cost: Option<MicroDollars>,
}

/// A machine in a provider's list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub id: String,
    pub name: String,
    pub status: Status,
}

/// The state of a [`Machine`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The machine is running, starting, or being deleted.
    Up,
    /// It runs nothing, and may still cost something.
    Stopped,
    Gone,
}

/// A failed call to a provider. The message never holds the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// What a [`Fault`] says about the request and the provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// Nothing was done, and another offer may work.
    Declined,
    /// Nothing was done, and nothing will work: a bad key, or an empty balance.
    Fatal,
    /// The request may have been carried out.
    Unsure,
}

impl Fault {
    fn new(kind: FaultKind, message: impl AsRef<str>) -> Self {
        let message = message.as_ref().split_whitespace().collect::<Vec<_>>().join(" ");
        let message = shortened(&message.replace(char::is_control, ""), 400);
        Self { kind, message: message.trim_end_matches('.').into() }
    }

    fn declined(message: impl AsRef<str>) -> Self {
        Self::new(FaultKind::Declined, message)
    }

    fn unsure(message: impl AsRef<str>) -> Self {
        Self::new(FaultKind::Unsure, message)
    }

    /// For the failure of a step before the request that makes a machine.
    fn before_creating(self) -> Self {
        let kind = if self.kind == FaultKind::Fatal { self.kind } else { FaultKind::Declined };
        Self { kind, ..self }
    }
}

fn read<T: DeserializeOwned>(account: &Account, answer: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(answer).map_err(|error| {
        Fault::unsure(format!("cannot read the answer of {}: {error}", account.name))
    })
}

/// Shell commands for cloud-init, which put the bootstrap in place and keep it running, also after a reboot.
/// With `driver`, the bootstrap installs that package unless NVIDIA's driver works already.
fn first_boot(bootstrap: &str, driver: Option<&str>) -> [String; 3] {
    const PATH: &str = "/root/accelbus-bootstrap";
    const UNIT: &str = "accelbus-rented.service";
    let driver = driver.unwrap_or_default();
    let lines = format!(
        "[Unit] Wants=network-online.target After=network-online.target \
         [Service] 'ExecStart=/bin/sh {PATH}' User=root Environment=ACCELBUS_DRIVER_PACKAGE={driver} \
         Restart=on-failure RestartSec=5 KillMode=process [Install] WantedBy=multi-user.target"
    );
    [
        format!("(umask 077 && echo {} | base64 -d > {PATH})", BASE64_STANDARD.encode(bootstrap)),
        format!("(set -f && printf '%s\\n' {lines} > /etc/systemd/system/{UNIT})"),
        format!("systemctl enable --now --no-block {UNIT}"),
    ]
}

/// For a provider that insists on an SSH key. Nobody has its private half.
fn unusable_ssh_key() -> String {
    let (first, second) = (Uuid::new_v4(), Uuid::new_v4());
    let blob =
        [b"\0\0\0\x0bssh-ed25519\0\0\0\x20", &first.as_bytes()[..], second.as_bytes()].concat();
    format!("ssh-ed25519 {} accelbus", BASE64_STANDARD.encode(blob))
}
