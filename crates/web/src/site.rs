//! Where browsers find the dashboard.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use axum::http::uri::Authority;
use reqwest::Url;
use serde::{Deserialize, Serialize};

/// The dashboard's address: a scheme, a host and perhaps a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BaseUrl(String);

impl BaseUrl {
    pub(crate) fn at(address: SocketAddr) -> Self {
        Self(format!("http://{address}"))
    }

    pub(crate) fn secure(host: &str, port: u16) -> Self {
        match host.parse() {
            Ok(ip) => Self(format!("https://{}", SocketAddr::new(ip, port))),
            Err(_) => Self(format!("https://{host}:{port}")),
        }
    }

    /// Its host's name or address.
    pub fn host(&self) -> Option<String> {
        Some(Url::parse(&self.0).ok()?.host_str()?.trim_matches(['[', ']']).into())
    }

    pub fn is_secure(&self) -> bool {
        self.0.starts_with("https:")
    }
}

/// A stranger's page can point a name of its own at our address, and then counts as our origin. It
/// cannot do that with an address or with `localhost`. Any port will do, as behind a tunnel.
impl tower_allowed_hosts::matcher::Matcher for BaseUrl {
    fn matches_value(&self, header: &str) -> bool {
        let Ok(authority) = header.parse::<Authority>() else { return false };
        let host = authority.host().to_ascii_lowercase();
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || Url::parse(&self.0).is_ok_and(|own| own.host_str() == Some(&host))
    }
}

impl FromStr for BaseUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let origin = |url: &Url| url.origin().ascii_serialization();
        match url {
            Some(url) if url.as_str() == origin(&url) + "/" => Ok(Self(origin(&url))),
            _ => Err("write it as https://HOST or http://HOST:PORT, with no path"),
        }
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use tower_allowed_hosts::matcher::Matcher;

    use super::*;

    #[test]
    fn it_answers_to_its_own_name_and_to_addresses() {
        let site: BaseUrl = "https://GPUs.example/".parse().unwrap();
        assert_eq!(site.to_string(), "https://gpus.example");
        for own in ["gpus.example", "GPUS.example:443", "localhost:9", "10.0.0.1:4280", "[::1]:80"]
        {
            assert!(site.matches_value(own), "{own}");
        }
        for other in ["", "other.example", "gpus.example.other.example", "localhost.example", "a b"]
        {
            assert!(!site.matches_value(other), "{other}");
        }
    }

    #[test]
    fn a_site_is_an_origin_and_no_more() {
        for wrong in ["gpus.example", "ftp://a", "https://a/gpus", "https://u@a", "https://a/?b"] {
            assert!(wrong.parse::<BaseUrl>().is_err(), "{wrong}");
        }
    }
}
