//! Serves a page whole, and then its new content to the script that asks each second.
//!
//! Open pages must not slow the broker, with which they may share a thread. So browsers that are sure to
//! get the same content share a drawing, and the drawings together get a fixed share of the time: the
//! more there are, and the longer one takes, the less often it is redone. Loading a page always draws it.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use accelbus_protocol::{Error, ErrorCode, ProjectName, UserName};
use askama::Template;
use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{Html, IntoResponse, Response},
    routing::{MethodRouter, get},
};

use super::{Dashboard, refusal, status};
use crate::{
    lock,
    pages::{Frame, Page, Visit},
};

/// Asks for the content alone, unless it is still of this version.
const VERSION: &str = "accelbus-version";
/// Drawing may take one part in this many of the time.
const SHARE: u32 = 25;
/// A busy machine makes a cheap drawing take long, and a few pages must stay live all the same.
const LONGEST_PAUSE_EACH: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A drawing that nobody has asked for in this time is dropped.
const OPEN_FOR: Duration = Duration::from_secs(4);
/// One that takes longer was cut off with its request.
const LONGEST_DRAWING: Duration = Duration::from_secs(10);
const MOST_OPEN: usize = 1000;
/// The most open drawings of one project, so that no project takes all the time.
const MOST_OPEN_EACH: usize = 200;

/// Who shares the drawing of a page.
#[derive(Clone, Copy)]
pub enum Audience {
    /// One user's browsers. What a page shows of a job depends on whether its reader controls that job.
    User,
    /// All members of a project. The page must neither name its reader nor show anything that only some
    /// members may see.
    Project,
}

/// The project, the user unless the whole project shares the drawing, and the address.
type Key = (ProjectName, Option<UserName>, String);

struct Drawing {
    content: Result<Content, Error>,
    begun: Instant,
    took: Duration,
    least_pause: Duration,
}

#[derive(Clone)]
struct Content {
    html: Bytes,
    version: u64,
}

struct Open {
    last: Option<Drawing>,
    asked: Instant,
    /// When the next drawing was begun, while one is under way.
    begun: Option<Instant>,
}

impl Open {
    fn is_under_way(&self, now: Instant) -> bool {
        self.begun.is_some_and(|begun| now < begun + LONGEST_DRAWING)
    }
}

/// The drawings of the pages that are open.
#[derive(Default)]
pub struct Live(Mutex<HashMap<Key, Open>>);

enum Answer {
    Known(Result<Content, Error>),
    /// Another request is making the first drawing.
    Soon,
    Draw,
}

impl Live {
    fn ask(&self, key: &Key, now: Instant) -> Answer {
        let mut all = lock(&self.0);
        all.retain(|_, open| now < open.asked + OPEN_FOR || open.is_under_way(now));
        let of_its_project = || all.keys().filter(|(project, ..)| *project == key.0).count();
        if !all.contains_key(key) && (all.len() >= MOST_OPEN || of_its_project() >= MOST_OPEN_EACH)
        {
            return Answer::Known(Err(Error::new(ErrorCode::Busy, "too many pages are open")));
        }
        let count = all.len() + usize::from(!all.contains_key(key));
        let open = all.entry(key.clone()).or_insert(Open { last: None, asked: now, begun: None });
        open.asked = now;
        let is_under_way = open.is_under_way(now);
        match &open.last {
            Some(last) if is_under_way || now < last.begun + last.pause(count) => {
                Answer::Known(last.content.clone())
            }
            None if is_under_way => Answer::Soon,
            _ => {
                open.begun = Some(now);
                Answer::Draw
            }
        }
    }

    /// A page that was just loaded must not go back to an older drawing.
    fn keep(&self, key: &Key, drawing: Drawing) {
        if let Some(open) = lock(&self.0).get_mut(key) {
            open.asked = open.asked.max(drawing.begun + drawing.took);
            open.begun = open.begun.filter(|begun| *begun > drawing.begun);
            if open.last.as_ref().is_none_or(|last| last.begun <= drawing.begun) {
                open.last = Some(drawing);
            }
        }
    }
}

impl Drawing {
    fn new(page: &Result<Page, Error>, begun: Instant) -> Self {
        let content = page.as_ref().map_err(Clone::clone).map(|page| {
            let mut hasher = DefaultHasher::new();
            page.html.hash(&mut hasher);
            Content { html: page.html.clone().into(), version: hasher.finish() }
        });
        let least_pause = page.as_ref().map_or(Duration::ZERO, |page| page.lasts);
        Self { content, begun, took: begun.elapsed(), least_pause }
    }

    /// Each of the `open` drawings gets an equal part of the time, so a cheap one stays quick.
    fn pause(&self, open: usize) -> Duration {
        ((self.took * SHARE).min(LONGEST_PAUSE_EACH) * open as u32)
            .min(LONGEST_PAUSE)
            .max(self.least_pause)
    }
}

pub fn page<F: Future<Output = Result<Page, Error>> + Send + 'static>(
    audience: Audience,
    draw: fn(Visit) -> F,
) -> MethodRouter<Arc<Dashboard>> {
    get(async move |State(dashboard): State<Arc<Dashboard>>, headers: HeaderMap, visit: Visit| {
        let (live, begun) = (&dashboard.live, Instant::now());
        let user = match audience {
            Audience::User => Some(visit.caller.user.clone()),
            Audience::Project => None,
        };
        let key = (visit.caller.project.clone(), user, visit.uri.to_string());
        let held =
            headers.get(VERSION).map(|held| held.to_str().ok().and_then(|it| it.parse().ok()));
        match held.map(|_| live.ask(&key, begun)) {
            Some(Answer::Known(content)) => return update(content, held.flatten()),
            Some(Answer::Soon) => return StatusCode::NO_CONTENT.into_response(),
            Some(Answer::Draw) | None => {}
        }
        let page = draw(visit.clone()).await;
        let drawing = Drawing::new(&page, begun);
        let content = drawing.content.clone();
        live.keep(&key, drawing);
        match (held, page) {
            (Some(held), _) => update(content, held),
            (None, Err(error)) => refusal(&visit, error).into_response(),
            (None, Ok(page)) => {
                let version = content.ok().map(|content| content.version);
                let frame =
                    Frame { title: &page.title, visit: Some(&visit), body: &page.html, version };
                Html(frame.render().unwrap_or_default()).into_response()
            }
        }
    })
}

fn update(content: Result<Content, Error>, held: Option<u64>) -> Response {
    match content {
        Ok(content) if Some(content.version) == held => StatusCode::NO_CONTENT.into_response(),
        Ok(Content { html, version }) => {
            ([(VERSION, version.to_string())], Html(html)).into_response()
        }
        Err(error) => (status(&error), error.message).into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(project: &str, path: &str) -> Key {
        (project.parse().unwrap(), None, path.into())
    }

    fn drawing(version: u64, begun: Instant, took_ms: u64) -> Drawing {
        let content = Ok(Content { html: Bytes::new(), version });
        Drawing {
            content,
            begun,
            took: Duration::from_millis(took_ms),
            least_pause: Duration::ZERO,
        }
    }

    #[test]
    fn many_open_pages_together_keep_to_their_share_of_the_time() {
        let (live, start, mut spent_ms) = (Live::default(), Instant::now(), 0);
        for second in 0..600 {
            for page in 0..50 {
                let (key, now) =
                    (key("lab", &format!("/{}", page % 10)), start + Duration::from_secs(second));
                if let Answer::Draw = live.ask(&key, now) {
                    live.keep(&key, drawing(second, now, 40));
                    spent_ms += 40;
                }
            }
        }
        assert_eq!(spent_ms, 600_000 / SHARE);
    }

    #[test]
    fn a_project_with_too_many_open_pages_shuts_out_no_other() {
        let (live, now) = (Live::default(), Instant::now());
        let draws = |project, page| {
            matches!(live.ask(&key(project, &format!("/{page}")), now), Answer::Draw)
        };
        assert_eq!((0..MOST_OPEN).filter(|page| draws("lab", *page)).count(), MOST_OPEN_EACH);
        assert!(draws("other", 0));
    }

    #[test]
    fn a_drawing_is_shared_within_a_project_alone_and_never_goes_back() {
        let (live, now, ours) = (Live::default(), Instant::now(), key("lab", "/"));
        assert!(matches!(live.ask(&ours, now), Answer::Draw));
        assert!(matches!(live.ask(&ours, now), Answer::Soon));
        live.keep(&ours, drawing(2, now + Duration::from_millis(1), 40));
        live.keep(&ours, drawing(1, now, 40));

        assert!(matches!(live.ask(&ours, now), Answer::Known(Ok(Content { version: 2, .. }))));
        assert!(matches!(live.ask(&key("other", "/"), now), Answer::Draw));
    }
}
