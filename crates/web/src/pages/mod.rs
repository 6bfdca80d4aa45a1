//! The pages. Each asks the services as its reader, makes rows of the answers, and fills a template, which
//! escapes whatever it is given.

mod cache;
mod card;
mod diagnosis;
mod files;
mod fleet;
mod hardware;
mod history;
mod job;
mod jobs;
mod plot;
mod prices;
mod row;
mod search;
mod spending;
mod timeline;
mod usage;
mod words;

use std::{str::FromStr, sync::Arc, time::Duration};

use accelbus_bus::{
    Bus,
    user::{PAGE, all_pages},
};
use accelbus_protocol::{
    Caller, Error, ErrorCode, Operation, ProjectName, UserName,
    api::{
        inventory,
        tracker::{ById, ListProperties, Property},
    },
    job::JobId,
    operation::{Members, Paged},
    phrase::quoted,
};
use askama::Template;
use axum::http::Uri;
pub use cache::Caches;
pub use fleet::fleet;
pub use hardware::Hardware;
pub use job::job;
pub use jobs::jobs;
pub use prices::prices;
use serde::de::DeserializeOwned;
pub use usage::usage;

const CALL_TIMEOUT: Duration = Duration::from_secs(8);
/// A little under the second after which a browser asks again.
const A_MOMENT: Duration = Duration::from_millis(800);

/// A request of someone who is signed in.
#[derive(Clone)]
pub struct Visit {
    pub caller: Caller,
    pub uri: Uri,
    pub bus: Bus,
    pub hardware: Arc<Hardware>,
    pub caches: Arc<Caches>,
}

impl Visit {
    pub async fn ask<O: Operation<Route = Members>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        self.bus.call_as::<O>(&self.caller, request, CALL_TIMEOUT).await
    }

    /// Whether the visitor is this user.
    fn is(&self, project: &ProjectName, user: &UserName) -> bool {
        self.caller.project == *project && self.caller.user == *user
    }

    /// A job's properties, or `None` if the visitor does not control the job. The tracker gives them to
    /// exactly those who may also read the job's log and cancel it.
    async fn properties(&self, id: JobId) -> Result<Option<Vec<Property>>, Error> {
        match self.ask::<ListProperties>(&ById { id }).await {
            Ok(found) => Ok(Some(found.properties)),
            Err(error) if error.code == ErrorCode::Forbidden => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every record of a list.
    async fn all<O: Paged<Route = Members>>(&self) -> Result<Vec<O::Record>, Error> {
        let page = |marker| async move {
            self.ask::<O>(&inventory::Page { limit: PAGE, marker }).await.map(O::open)
        };
        all_pages(page).await
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_urlencoded::from_str(self.uri.query().unwrap_or_default())
            .map_err(|error| Error::invalid(format!("the address is wrong: {error}")))
    }

    /// The one in `/jobs/ID/...`.
    pub fn job(&self) -> Result<JobId, Error> {
        job_id(self.uri.path().split('/').nth(2).unwrap_or_default())
    }

    /// This address with one field of its query set, or left out if `value` is empty.
    fn link(&self, field: &str, value: impl ToString) -> String {
        let mut fields: Vec<(String, String)> = self.query().unwrap_or_default();
        fields.retain(|(name, _)| name != field);
        fields.push((field.into(), value.to_string()));
        fields.retain(|(_, value)| !value.is_empty());
        let query = serde_urlencoded::to_string(fields).unwrap_or_default();
        format!("{}{}{query}", self.uri.path(), if query.is_empty() { "" } else { "?" })
    }
}

fn job_id(text: &str) -> Result<JobId, Error> {
    let id = text.trim().parse::<u64>().ok().and_then(|id| id.try_into().ok());
    id.ok_or_else(|| Error::not_found(format!("there is no job {}", quoted(text))))
}

/// A form's field, which may have been left empty.
fn filled<T: FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .map(|text| text.to_lowercase().parse())
        .transpose()
}

/// The content of a page.
pub struct Page {
    pub title: String,
    pub html: String,
    /// For how long it need not be drawn again.
    pub lasts: Duration,
}

impl Page {
    fn new(
        title: impl Into<String>,
        lasts: Duration,
        content: &impl Template,
    ) -> Result<Self, Error> {
        Ok(Self { title: title.into(), html: content.render().map_err(Error::internal)?, lasts })
    }
}

/// What stands around the content.
#[derive(Template)]
#[template(path = "frame.html")]
pub struct Frame<'a> {
    pub title: &'a str,
    pub visit: Option<&'a Visit>,
    pub body: &'a str,
    /// Of content that is to be kept up to date.
    pub version: Option<u64>,
}

impl Frame<'_> {
    /// Each with its path, and whether this page is under it.
    fn tabs(&self) -> [(&'static str, &'static str, bool); 4] {
        let first = self.visit.and_then(|visit| visit.uri.path().split('/').nth(1));
        [("Fleet", "/"), ("Jobs", "/jobs"), ("Prices", "/prices"), ("Usage", "/usage")]
            .map(|(name, path)| (name, path, Some(&path[1..]) == first))
    }
}

/// Stands in place of a page.
#[derive(Template)]
#[template(path = "notice.html")]
pub struct Notice {
    pub title: &'static str,
    pub text: String,
    pub command: Option<&'static str>,
}

impl Notice {
    pub fn of(error: &Error) -> Self {
        let title = match error.code {
            ErrorCode::NotFound => "Not found",
            ErrorCode::Forbidden => "Not allowed",
            ErrorCode::Busy | ErrorCode::Unavailable => "Not available right now",
            ErrorCode::Internal => "Something has failed",
            _ => "That does not work",
        };
        Self { title, text: words::sentence(&error.message), command: None }
    }
}
