//! The flags of `web`, which `up` and `serve` share. `up` saves its own, so that a `web` run alone
//! beside it needs none.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use accelbus_web::{BaseUrl, Identity, Settings};
use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{
    UsageError,
    files::{saved, write_secret},
    home::Home,
    listen::{ListenFlags, PublicAddress},
    services::Kind,
    tls::{CERTIFICATE, KEY, Tls},
};

const DEFAULT_PORT: u16 = 4280;

#[derive(Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct WebFlags {
    /// The dashboard's port; 0 takes any [default: the last one used, or 4280, or any that is free]
    #[arg(long, env = "ACCELBUS_WEB_PORT", value_name = "N")]
    web_port: Option<u16>,
    /// The address on which the dashboard listens [default: 127.0.0.1]
    #[arg(long, env = "ACCELBUS_WEB_BIND", value_name = "ADDR")]
    web_bind: Option<IpAddr>,
    /// The dashboard as browsers reach it, such as https://gpus.example behind a proxy
    #[arg(long, env = "ACCELBUS_WEB_URL", value_name = "URL")]
    web_url: Option<BaseUrl>,
    /// Serve HTTPS, under the deployment's own CA [default: true if other machines can connect, unless --web-url begins with http://]
    #[arg(long, env = "ACCELBUS_WEB_TLS", value_name = "true|false", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    web_tls: Option<bool>,
    /// The names that `up` advertises.
    #[arg(skip)]
    #[serde(default)]
    names: Vec<String>,
}

fn file(home: &Home, name: &str) -> PathBuf {
    home.path().join(Kind::Web.name()).join(name)
}

impl WebFlags {
    pub fn save(&self, home: &Home, listen: &ListenFlags) -> anyhow::Result<()> {
        let flags = Self { names: listen.advertised().into(), ..self.clone() };
        write_secret(&file(home, "flags.json"), &serde_json::to_string(&flags)?)
    }

    /// What is not given is as it was saved, or else the default.
    pub fn settings(&self, home: &Home) -> anyhow::Result<Settings> {
        let known: Self = saved(&file(home, "flags.json"))?;
        let address = self.web_bind.or(known.web_bind).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let site = self.web_url.clone().or(known.web_url);
        let is_public = !address.is_loopback() && site.as_ref().is_none_or(BaseUrl::is_secure);
        let has_tls = self.web_tls.or(known.web_tls).unwrap_or(is_public);
        let advertised = known.names.into_iter().filter(|_| !address.is_loopback());
        let names = site.iter().filter_map(BaseUrl::host).chain(advertised).collect();
        let tls =
            has_tls.then(|| identity(home, PublicAddress::new(address, names))).transpose()?;
        if address.is_unspecified() && site.is_none() && tls.is_none() {
            let message = format!(
                "with --web-bind {address}, say in --web-url where browsers find the dashboard"
            );
            return Err(UsageError(message).into());
        }
        let ports = match (self.web_port.or(known.web_port), &site) {
            (Some(port), _) => vec![port],
            // Whatever leads there from that URL would not find another port.
            (None, Some(_)) => vec![DEFAULT_PORT],
            (None, None) => {
                let last: Option<u16> = saved(&file(home, "port.json"))?;
                last.into_iter().chain([DEFAULT_PORT, 0]).collect()
            }
        };
        Ok(Settings {
            listen: ports.into_iter().map(|port| SocketAddr::new(address, port)).collect(),
            site,
            tls,
        })
    }
}

/// Issues the dashboard's certificate. In a container, which has no CA, it is the one that `init` has written.
fn identity(home: &Home, public: PublicAddress) -> anyhow::Result<Identity> {
    let name = public.names()?.swap_remove(0);
    if Tls::exists(home) || !file(home, CERTIFICATE).exists() {
        Tls::open(home, public)?.issue_into(&home.folder(Kind::Web.name())?)?;
    }
    let read = |name| {
        let file = file(home, name);
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
    };
    Ok(Identity { name, certificate: read(CERTIFICATE)?, key: read(KEY)? })
}

/// So that bookmarks and open pages work after a restart. Without it they are only sent elsewhere.
pub fn remember_port(home: &Home, port: u16) {
    if let Err(error) = write_secret(&file(home, "port.json"), &port.to_string()) {
        tracing::debug!("cannot remember the dashboard's port: {error:#}");
    }
}
