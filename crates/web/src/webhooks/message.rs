//! What is posted for an event, in each format. Users' text goes only into the body, and as text.

use accelbus_protocol::{
    api::web::WebhookFormat,
    array::Array,
    event::Event,
    job::{Job, Outcome},
    phrase::{command, plain, shortened, span},
};
use serde_json::{Value, json};

use crate::BaseUrl;

/// The headers and the body of one post.
#[derive(Debug, PartialEq)]
pub struct Message {
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

/// People hear of an array as a whole, and not of each of its jobs.
pub fn is_told(format: WebhookFormat, event: &Event) -> bool {
    let is_of_an_array = || event.record::<Value>().is_ok_and(|job| job["array"].is_object());
    format == WebhookFormat::Cloudevents || event.kind() != "job" || !is_of_an_array()
}

/// The `<id>` and the `<what>` of its subject, which are names, numbers and words of ours.
fn id_and_what(event: &Event) -> (&str, &str) {
    let mut tokens = event.subject.rsplit('.');
    let what = tokens.next().unwrap_or_default();
    (tokens.next().unwrap_or_default(), what)
}

pub fn job_of(event: &Event) -> Option<u64> {
    id_and_what(event).0.parse().ok().filter(|_| ["job", "array"].contains(&event.kind()))
}

impl Message {
    pub fn new(format: WebhookFormat, event: &Event, site: &BaseUrl) -> Option<Self> {
        let typed = |content_type: &str| vec![("content-type", content_type.into())];
        Some(match format {
            WebhookFormat::Slack => {
                let News { title, details, path, .. } = News::of(event);
                // These three are all that make a mention or a link.
                let text = format!("{title}: {details}\n{site}{path}");
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                let body = json!({"text": text, "mrkdwn": false, "link_names": false, "unfurl_links": false, "unfurl_media": false});
                Self { headers: typed("application/json"), body: body.to_string() }
            }
            WebhookFormat::Ntfy => {
                let News { title, details, path, is_good } = News::of(event);
                let mut headers = typed("text/plain; charset=utf-8");
                headers.extend([("title", title), ("click", format!("{site}{path}"))]);
                headers.extend(is_good.map(|good| {
                    ("tags", if good { "white_check_mark" } else { "warning" }.into())
                }));
                Self { headers, body: details }
            }
            _ => Self {
                headers: typed("application/cloudevents+json"),
                body: serde_json::to_string(event).ok()?,
            },
        })
    }
}

/// An event, for people.
struct News {
    /// With no text of a user's, since it may go into a header.
    title: String,
    /// One line, short enough for ntfy to show.
    details: String,
    path: String,
    is_good: Option<bool>,
}

impl News {
    fn of(event: &Event) -> Self {
        let news = match event.kind() {
            "job" => event.record().ok().map(|job| Self::of_job(event, &job)),
            "array" => event.record().ok().map(|array| Self::of_array(event, &array)),
            _ => None,
        };
        let news = news.unwrap_or_else(|| Self::of_any(event));
        Self { details: shortened(&plain(&news.details), 900), ..news }
    }

    fn of_job(event: &Event, job: &Job) -> Self {
        let what =
            job.outcome.map_or(id_and_what(event).1.into(), |it| it.to_string().replace('_', " "));
        let mut details = whose(&job.name, &job.command, &job.user, &job.project);
        details.extend(job.hosts_in_words().map(|host| format!(", on {host}")));
        if let Some(time) = job.run_time(event.time).filter(|_| job.outcome.is_some()) {
            details += &format!(", after {}", span(time));
        }
        details.extend(job.message.iter().map(|message| format!(": {message}")));
        let is_good = job.outcome.map(|outcome| outcome == Outcome::Succeeded);
        Self {
            title: format!("Job {} {what}", job.id),
            details,
            path: format!("/jobs/{}", job.id),
            is_good,
        }
    }

    fn of_array(event: &Event, array: &Array) -> Self {
        let Array { id, name, command, user, project, tally, .. } = array;
        Self {
            title: format!("Array {id}-{} {}", array.last(), id_and_what(event).1),
            details: format!("{}: {}", whose(name, command, user, project), tally.describe()),
            path: format!("/jobs?array={id}"),
            is_good: tally.completed_at.map(|_| tally.first_failure.is_none()),
        }
    }

    /// The record's telling fields, whatever its kind.
    fn of_any(event: &Event) -> Self {
        const TELLING: [&str; 16] = [
            "name",
            "project",
            "host",
            "status",
            "online",
            "sick",
            "cordoned",
            "reason",
            "provider",
            "instance_type",
            "amount",
            "spent",
            "left",
            "cost",
            "problem",
            "message",
        ];
        let ((id, what), record) =
            (id_and_what(event), event.record::<Value>().unwrap_or_default());
        let fields = TELLING.iter().filter_map(|field| match &record[field] {
            Value::Null => None,
            _ if *field == "sick" && record["needs_upgrade"] == true => {
                Some("needs upgrade".into())
            }
            Value::String(text) => Some(format!("{field} {}", shortened(text, 200))),
            value => Some(format!("{field} {value}")),
        });
        let (first, rest) = event.kind().split_at_checked(1).unwrap_or_default();
        let path = if event.kind() == "budget" { "/usage" } else { "/" };
        Self {
            title: format!("{}{rest} {id} {what}", first.to_uppercase()),
            details: fields.collect::<Vec<_>>().join(", "),
            path: path.into(),
            is_good: None,
        }
    }
}

fn whose(
    name: &Option<String>,
    words: &[String],
    user: &impl std::fmt::Display,
    project: &impl std::fmt::Display,
) -> String {
    let name = name.clone().unwrap_or_else(|| shortened(&command(words), 80));
    format!("{name}, by {user} of {project}")
}
