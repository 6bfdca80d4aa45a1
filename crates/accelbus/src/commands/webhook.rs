//! `accelbus webhook`

use accelbus_deployment::note;
use accelbus_protocol::{
    ProjectName,
    api::{inventory::ByName, web::*},
    name::WebhookName,
    phrase::listed,
};
use uuid::Uuid;

use crate::{
    broker::Broker,
    exit::{DONE, REFUSED, Status},
    print::{Format, local_time, or_dash},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Post a project's events to a URL from now on, and print the secret that signs them
    #[command(alias = "create", after_help = include_str!("help/webhook-add.txt"))]
    Add {
        /// The webhook's name
        name: WebhookName,
        /// Whose events; `admin` gets every project's. A member gets those of their own jobs [default: your own]
        #[arg(long)]
        project: Option<ProjectName>,
        /// Where to post them
        #[arg(long)]
        url: String,
        /// cloudevents, slack or ntfy
        #[arg(long = "format", value_name = "FORMAT", default_value = "cloudevents", value_parser = body_format)]
        body: WebhookFormat,
        /// Events of these types [default: job.completed,array.completed]
        #[arg(long = "type", value_name = "TYPES", value_delimiter = ',')]
        types: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the webhooks, and how each is doing
    #[command(after_help = "Example: accelbus webhook list")]
    List(Format),
    /// Change a webhook's URL, or skip its undelivered events; delivery is retried at once
    #[command(after_help = "Example: accelbus webhook update ci --url https://ci.example/new")]
    Update {
        /// The webhook's name
        name: WebhookName,
        /// Post to this URL, also the events that are waiting
        #[arg(long)]
        url: Option<String>,
        /// Go on from now, without the events that are waiting
        #[arg(long)]
        skip: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Post one made-up event now; the status is 0 if the receiver took it
    #[command(after_help = "The receiver has 5 s to answer.\n\nExample: accelbus webhook test ci")]
    Test(Named),
    /// Stop posting, and forget the secret
    #[command(alias = "delete", after_help = "Example: accelbus webhook remove ci")]
    Remove(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The webhook's name
    name: WebhookName,
    #[command(flatten)]
    format: Format,
}

fn body_format(typed: &str) -> Result<WebhookFormat, &'static str> {
    let known = serde_json::from_value(typed.to_lowercase().into()).ok();
    known.filter(|it| *it != WebhookFormat::Unknown).ok_or("write cloudevents, slack or ntfy")
}

pub async fn run(command: Command, broker: &Broker) -> Status {
    match command {
        Command::Add { name, project, url, body, types, format } => {
            let request_id = Some(Uuid::new_v4().to_string());
            let new = NewWebhook { name, project, url, format: body, types, request_id };
            let created = broker.call::<CreateWebhook>(&new).await?;
            format.one(&created, || created.secret.clone())?;
            let Webhook { name, project, user, origin, .. } = &created.webhook;
            let whose = match *project == ProjectName::admin() {
                _ if user.is_some() => "your jobs".into(),
                true => "every project".into(),
                false => format!("project {project}"),
            };
            note!(
                "{} of {whose} now go to {origin}, signed with that secret, which is shown only this once. Try `accelbus webhook test {name}`",
                types_of(&created.webhook)
            );
        }
        Command::List(format) => {
            let header =
                ["NAME", "PROJECT", "TO", "FORMAT", "TYPES", "DELIVERED", "LAST", "PROBLEM"];
            let none = "There are no webhooks. Add one with `accelbus webhook add`.";
            format.list(&broker.all::<ListWebhooks>().await?, none, header, row)?;
        }
        Command::Update { name, url, skip, format } => {
            let done = match (&url, skip) {
                (Some(_), false) => "now goes to",
                (Some(_), true) => "has given up what was waiting, and now goes to",
                (None, true) => "has given up what was waiting, and still goes to",
                (None, false) => "is unchanged, and tries again at once to reach",
            };
            let hook = broker.call::<UpdateWebhook>(&WebhookUpdate { name, url, skip }).await?;
            format.one(&hook, || format!("webhook {} {done} {}", hook.name, hook.origin))?;
        }
        Command::Test(Named { name, format }) => {
            let tested = broker.call::<TestWebhook>(&ByName { name }).await?;
            format.one(&tested, || match &tested.problem {
                Some(problem) => format!("not delivered: {problem}"),
                None => "delivered".into(),
            })?;
            return Ok(if tested.delivered { DONE } else { REFUSED });
        }
        Command::Remove(Named { name, format }) => {
            let hook = broker.call::<DeleteWebhook>(&ByName { name }).await?;
            format.one(&hook, || format!("removed webhook {}", hook.name))?;
        }
    }
    Ok(DONE)
}

fn types_of(hook: &Webhook) -> String {
    listed(hook.types.iter().map(|name| name.trim_start_matches("accelbus.")), "and")
}

fn row(hook: &Webhook) -> [String; 8] {
    let problem = hook.problem.as_ref().zip(hook.failing_since);
    [
        hook.name.to_string(),
        hook.user
            .as_ref()
            .map_or(hook.project.to_string(), |user| format!("{} ({user}'s jobs)", hook.project)),
        hook.origin.clone(),
        hook.format.to_string(),
        types_of(hook),
        hook.delivered.to_string(),
        or_dash(hook.delivered_at.map(local_time)),
        or_dash(problem.map(|(problem, since)| format!("since {}: {problem}", local_time(since)))),
    ]
}
