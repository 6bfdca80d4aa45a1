//! The jobs page: what runs, the queue in its order, and what has finished.

use accelbus_protocol::{
    Error, ErrorCode,
    api::{
        inventory::{ByName, GetProject, ListUsers},
        tracker::{ById, GetArray},
    },
    array::Array,
    job::{JobId, Outcome, State},
    phrase::quoted,
};
use askama::Template;
use serde::Deserialize;

use super::{
    A_MOMENT, Page, Visit,
    diagnosis::{Failures, failures},
    filled, job_id,
    row::Row,
    search::{Part, Search},
    words::sentence,
};

/// Of each part while all three are shown, and of one alone.
const FEW_ROWS: usize = 15;
const ROWS: usize = 100;
const CHOICES: [(&str, &str); 11] = [
    ("", "All"),
    ("running", "Running"),
    ("queued", "Queued"),
    ("completed", "Finished"),
    ("succeeded", "Succeeded"),
    ("failed", "Failed"),
    ("cancelled", "Cancelled"),
    ("timed_out", "Timed out"),
    ("lost", "Lost"),
    ("skipped", "Skipped"),
    ("unschedulable", "Unschedulable"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    show: String,
    name: String,
    project: String,
    user: String,
    array: String,
    after: String,
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct Jobs {
    query: Query,
    is_admin: bool,
    is_narrowed: bool,
    /// Why nothing matches, if a name in the filter is nobody's.
    mistake: Option<String>,
    array: Option<ArrayHeading>,
    parts: Vec<Part>,
}

/// What stands above the jobs of one array.
struct ArrayHeading {
    row: Row,
    can_cancel: bool,
    rerun_of: Option<JobId>,
    changed_code: Option<String>,
    failures: Option<Failures>,
}

impl ArrayHeading {
    async fn of(array: &Array, Search { visit, now, .. }: &Search<'_>) -> Result<Self, Error> {
        Ok(Self {
            row: Row::of_array(array, *now),
            can_cancel: array.tally.state < State::Stopping
                && visit.properties(array.id).await?.is_some(),
            rerun_of: array.rerun_of,
            changed_code: array.tally.change_in_words().map(|change| sentence(&change)),
            failures: failures(visit, array).await,
        })
    }
}

pub async fn jobs(visit: Visit) -> Result<Page, Error> {
    let query: Query = visit.query()?;
    let show = query.show.as_str();
    if !CHOICES.iter().any(|(choice, _)| *choice == show) {
        return Err(Error::invalid(format!("{} is no state or outcome", quoted(show))));
    }
    let search = Search {
        visit: &visit,
        project: filled(&query.project)?,
        user: filled(&query.user)?,
        name: Some(query.name.trim()).filter(|name| !name.is_empty()).map(String::from),
        array: (!query.array.is_empty()).then(|| job_id(&query.array)).transpose()?,
        outcome: serde_json::from_value(show.into()).ok().filter(|it| *it != Outcome::Unknown),
        after: filled(&query.after).map_err(|_| Error::field("after", "must be a number"))?,
        rows: if show.is_empty() { FEW_ROWS } else { ROWS },
        now: accelbus_bus::now(),
    };
    let array = match search.array {
        Some(id) => {
            Some(ArrayHeading::of(&visit.ask::<GetArray>(&ById { id }).await?, &search).await?)
        }
        None => None,
    };
    let mut parts = match show {
        "" => {
            let (running, queue, finished) =
                tokio::try_join!(search.running(), search.queue(), search.finished())?;
            vec![running, queue, finished]
        }
        "running" => vec![search.running().await?],
        "queued" => vec![search.queue().await?],
        _ => vec![search.finished().await?],
    };
    for part in &mut parts {
        part.more = part.more.take().map(|marker| match show {
            "" => visit.link("show", part.key),
            _ => visit.link("after", marker),
        });
    }
    let is_narrowed = visit.link("", "").contains('?');
    let is_admin = visit.caller.is_admin();
    let mut page = Jobs { is_admin, is_narrowed, mistake: None, array, parts, query };
    if page.is_empty() {
        page.mistake = mistake(&search).await.map(|cause| sentence(&cause));
    }
    let title = search.array.map_or("Jobs".into(), |id| format!("Array {id}"));
    Page::new(title, A_MOMENT, &page)
}

/// Without the inventory it finds none.
async fn mistake(Search { visit, project, user, .. }: &Search<'_>) -> Option<String> {
    let own = Some(&visit.caller.project).filter(|_| !visit.caller.is_admin());
    match (project, own) {
        (Some(project), Some(own)) if project != own => {
            return Some(format!("you see only the jobs of project {own}"));
        }
        (Some(name), None) => {
            let found = visit.ask::<GetProject>(&ByName { name: name.clone() }).await;
            if found.is_err_and(|error| error.code == ErrorCode::NotFound) {
                return Some(format!("there is no project {name}"));
            }
        }
        _ => {}
    }
    let (user, project) = (user.as_ref()?, project.as_ref().or(own));
    let users = visit.all::<ListUsers>().await.ok()?;
    let is_known =
        users.iter().any(|it| it.name == *user && project.is_none_or(|one| it.project == *one));
    let place = project.map_or(String::new(), |project| format!(" in project {project}"));
    (!is_known).then(|| format!("there is no user {user}{place}"))
}

impl Jobs {
    fn is_empty(&self) -> bool {
        self.parts.iter().all(|part| part.rows.is_empty() && part.more.is_none())
    }
}
