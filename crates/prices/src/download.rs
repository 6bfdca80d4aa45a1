//! Fetches one catalog, from a site or else its mirror, and takes nothing but a whole, readable file.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Error,
    offer::ProviderName,
    phrase::{shortened, span},
};
use accelbus_service::http::{client_builder, root_cause};
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
};
use serde::{Deserialize, Serialize};
use tokio::time::{self, Instant};

use super::catalog::{self, Catalog};

const SKYPILOT: &str =
    "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8";
const SKYPILOT_MIRROR: &str = "https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs/v8";
const LONGEST_URL: usize = 200;

/// Where catalogs are downloaded from: the URLs that stand before `/<provider>/vms.csv`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogSite {
    url: String,
    mirror: Option<String>,
}

impl Default for CatalogSite {
    fn default() -> Self {
        Self { url: SKYPILOT.into(), mirror: Some(SKYPILOT_MIRROR.into()) }
    }
}

impl CatalogSite {
    /// Another URL does not inherit this one's mirror.
    pub fn changed(self, url: Option<&str>, mirror: Option<&str>) -> Result<Self, Error> {
        let mut site = match url.map(|url| checked("url", url)).transpose()? {
            Some(url) if url == SKYPILOT => Self::default(),
            Some(url) if url != self.url => Self { url, mirror: None },
            _ => self,
        };
        if let Some(mirror) = mirror {
            site.mirror = Some(checked("mirror", mirror)?);
        }
        Ok(site)
    }
}

/// The URL is not repeated in the error, since it may hold a password.
fn checked(field: &str, text: &str) -> Result<String, Error> {
    let is_folder = |url: &Url| url.query().is_none() && url.fragment().is_none();
    match Url::parse(text.trim()) {
        Ok(url)
            if ["http", "https"].contains(&url.scheme())
                && is_folder(&url)
                && url.as_str().len() <= LONGEST_URL =>
        {
            Ok(url.as_str().trim_end_matches('/').into())
        }
        _ => Err(Error::field(
            field,
            format!(
                "must be the http or https URL of a folder with <provider>/vms.csv, in up to {LONGEST_URL} bytes"
            ),
        )),
    }
}

/// Identifies the downloaded version of a file, for conditional requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    /// The file's URL, without a password.
    pub source: String,
    etag: Option<String>,
    last_modified: Option<String>,
    /// Once a file has ended in a line end, one that does not has been cut off.
    ends_a_line: bool,
}

/// The result of a successful download.
pub enum Fetched {
    New { csv: Vec<u8>, catalog: Arc<Catalog>, version: Version },
    Unchanged,
}

/// A failed download.
pub struct Failure {
    pub message: String,
    /// The site has no such file.
    pub is_absent: bool,
    pub timed_out: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { message: error.message, is_absent: false, timed_out: false }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let (timed_out, is_cut_off) = (error.is_timeout(), error.is_body() || error.is_decode());
        let cause = root_cause(error);
        let message = match is_cut_off {
            _ if timed_out => "the server fell silent".into(),
            true => format!("the file was cut off: {cause}"),
            false => cause,
        };
        Self { message, is_absent: false, timed_out }
    }
}

/// An HTTP client whose downloads share one deadline.
pub struct Downloader {
    client: Client,
    limit: Duration,
    deadline: Instant,
}

impl Downloader {
    /// All its downloads end within `limit` from now.
    pub fn new(limit: Duration) -> Result<Self, Error> {
        let client = client_builder()
            // A silent site leaves half of the time to its mirror.
            .read_timeout(limit / 2)
            .build()
            .map_err(|error| {
                Error::internal(format!("cannot download: {}", Failure::from(error).message))
            })?;
        Ok(Self { client, limit, deadline: Instant::now() + limit })
    }

    pub async fn fetch(
        &self,
        site: &CatalogSite,
        provider: &ProviderName,
        held: Option<&Version>,
    ) -> Result<Fetched, Failure> {
        match (self.fetch_from(&site.url, provider, held).await, &site.mirror) {
            (Err(first), Some(mirror)) if !first.is_absent && Instant::now() < self.deadline => {
                self.fetch_from(mirror, provider, held).await.map_err(|second| Failure {
                    message: format!("{}; and {}", first.message, second.message),
                    is_absent: false,
                    timed_out: first.timed_out || second.timed_out,
                })
            }
            (settled, _) => settled,
        }
    }

    async fn fetch_from(
        &self,
        folder: &str,
        provider: &ProviderName,
        held: Option<&Version>,
    ) -> Result<Fetched, Failure> {
        let url = Url::parse(&format!("{folder}/{provider}/vms.csv")).map_err(Error::internal)?;
        let mut source = url.clone();
        // These fail only for a URL that can have neither.
        let _ = (source.set_username(""), source.set_password(None));
        let fetched = time::timeout_at(self.deadline, self.get(url, source.as_str(), held)).await;
        let late = |_| {
            let message = format!("it did not arrive within {}", span(self.limit));
            Err(Failure { message, is_absent: false, timed_out: true })
        };
        fetched.unwrap_or_else(late).map_err(|failure| Failure {
            message: format!("{source}: {}", shortened(&failure.message, 300)),
            ..failure
        })
    }

    async fn get(
        &self,
        url: Url,
        source: &str,
        held: Option<&Version>,
    ) -> Result<Fetched, Failure> {
        let mut request = self.client.get(url);
        let same = held.filter(|held| held.source == source);
        if let Some(etag) = same.and_then(|held| held.etag.as_ref()) {
            request = request.header(IF_NONE_MATCH, etag);
        }
        if let Some(time) = same.and_then(|held| held.last_modified.as_ref()) {
            request = request.header(IF_MODIFIED_SINCE, time);
        }
        let response = request.send().await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED if same.is_some() => return Ok(Fetched::Unchanged),
            status => {
                let (message, is_absent) =
                    (format!("the server answered {status}"), status == StatusCode::NOT_FOUND);
                return Err(Failure { message, is_absent, timed_out: false });
            }
        }
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (etag, last_modified) = (header(ETAG), header(LAST_MODIFIED));
        let (csv, catalog) = super::parse(body(response).await?).await?;
        let ends_a_line = csv.ends_with(b"\n");
        if !ends_a_line && held.is_some_and(|held| held.ends_a_line) {
            let message = "the file is cut off, for its last line has no end; if it is whole, delete the catalog and sync again";
            return Err(Error::invalid(message).into());
        }
        let version = Version { source: source.into(), etag, last_modified, ends_a_line };
        Ok(Fetched::New { csv, catalog, version })
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, Failure> {
    catalog::check_size(response.content_length().unwrap_or(0))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        catalog::check_size((body.len() + chunk.len()) as u64)?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
