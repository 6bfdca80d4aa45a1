//! `accelbus project`

use std::time::Duration;

use accelbus_protocol::{
    Error, ErrorCode, ProjectName,
    api::inventory::{
        AcceleratorQuery, ByName, CreateProject, GetProject, ListProjects, NewProject,
        ProjectFields, ProjectUpdate, UpdateProject,
    },
    api::tracker::CardsHeld,
    people::Project,
    phrase::{counted, span},
};
use uuid::Uuid;

use super::{accelerators, confirm::confirm_reuse, holders};
use crate::{
    broker::{BRIEFLY, Broker},
    print::{self, Format, or_dash},
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a project, which can then own accelerators
    #[command(
        alias = "add",
        after_help = "Example: accelbus project create vision --description 'The vision group'"
    )]
    Create {
        /// The project's name
        name: ProjectName,
        /// A few words about it, for lists
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// Do not ask about the name of a deleted project
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List the projects
    #[command(after_help = "Example: accelbus project list")]
    List(Format),
    /// Show one project, with its policy and the cards that it holds
    #[command(alias = "show", after_help = "Example: accelbus project get vision")]
    Get {
        /// The project's name
        name: ProjectName,
        #[command(flatten)]
        format: Format,
    },
    /// Set a project's quotas, priority, time limits and other policies
    #[command(
        alias = "set",
        after_help = include_str!("../help/project-update.txt")
    )]
    Update {
        /// The project's name
        name: ProjectName,
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a project that has no users, with its bookings, webhooks, subscriptions and budget; its cards go to the shared pool
    #[command(
        alias = "remove",
        after_help = "Its finished jobs and their results stay, for admins and for a later project of the same name.\n\nExample: accelbus project delete vision"
    )]
    Delete {
        /// The project's name
        name: ProjectName,
        #[command(flatten)]
        format: Format,
    },
}

/// A value, or `none` for its default.
type OrNone<T> = Option<T>;

#[derive(clap::Args)]
#[group(required = true)]
pub struct Changes {
    /// The most cards that its jobs hold at once, apart from preemptible ones; or none
    #[arg(long, value_name = "CARDS", value_parser = or_none(whole_cards), allow_negative_numbers = true)]
    quota: Option<OrNone<u32>>,
    /// The same for the jobs of each of its users; or none
    #[arg(long, value_name = "CARDS", value_parser = or_none(whole_cards), allow_negative_numbers = true)]
    user_quota: Option<OrNone<u32>>,
    /// The most cores that its jobs may reserve at once, apart from preemptible ones; or none
    #[arg(long, value_name = "CORES", value_parser = or_none(|text| text.parse::<u32>().map_err(|_| "write a whole number of cores, or none".into())), allow_negative_numbers = true)]
    core_quota: Option<OrNone<u32>>,
    /// The jobs of a project with a higher priority always go first; initially 0
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Among projects of one priority, twice the weight earns twice the cards; initially 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    weight: Option<u32>,
    /// For a job that names no time limit; or none
    #[arg(long, value_name = "DURATION", value_parser = or_none(typed::duration))]
    default_time_limit: Option<OrNone<Duration>>,
    /// The longest that a job may ask for; or none
    #[arg(long, alias = "max-time-limit", value_name = "DURATION", value_parser = or_none(typed::duration))]
    longest_time_limit: Option<OrNone<Duration>>,
    /// Flag a job that leaves its cards idle this long; initially 30m
    #[arg(long, value_name = "DURATION", value_parser = typed::duration)]
    idle_after: Option<Duration>,
    /// Whether a job that is flagged as idle is also stopped; initially no
    #[arg(long, value_name = "yes|no", num_args = 0..=1, default_missing_value = "yes", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    stop_idle: Option<bool>,
    /// Whether every member may stop and change the project's jobs, and read their logs, outputs and
    /// properties; initially false, so that only a job's owner and admins may
    #[arg(long, value_name = "true|false", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    share_jobs: Option<bool>,
    /// A few words about it, for lists
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

fn whole_cards(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| "write a whole number of cards, or none".into())
}

fn or_none<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<OrNone<T>, String> + Clone {
    move |text| {
        if text.trim().eq_ignore_ascii_case("none") { Ok(None) } else { parse(text).map(Some) }
    }
}

impl From<Changes> for ProjectFields {
    fn from(changes: Changes) -> Self {
        let ms = |span: OrNone<Duration>| span.map(|span| span.as_millis() as u64);
        Self {
            description: changes.description.map(Some),
            quota: changes.quota,
            user_quota: changes.user_quota,
            core_quota: changes.core_quota,
            priority: changes.priority.map(Some),
            weight: changes.weight.map(Some),
            default_time_limit_ms: changes.default_time_limit.map(ms),
            longest_time_limit_ms: changes.longest_time_limit.map(ms),
            idle_after_ms: changes.idle_after.map(Some).map(ms),
            stop_idle: changes.stop_idle.map(Some),
            share_jobs: changes.share_jobs.map(Some),
        }
    }
}

pub async fn run(command: Command, broker: &Broker) -> anyhow::Result<()> {
    match command {
        Command::Create { name, description, yes, format } => {
            let create = async |reuse_name| {
                let (name, description) = (name.clone(), description.clone());
                let request_id = Some(Uuid::new_v4().to_string());
                broker
                    .call::<CreateProject>(&NewProject {
                        name,
                        description,
                        reuse_name,
                        request_id,
                    })
                    .await
            };
            let project = confirm_reuse(yes, create).await?;
            format.one(&project, || format!("created project {} ({})", project.name, project.uuid))
        }
        Command::List(format) => {
            let header = ["PROJECT", "UUID", "QUOTA", "PRIORITY", "WEIGHT", "DESCRIPTION"];
            let projects = broker.all::<ListProjects>().await?;
            format.list(&projects, "There are no projects.", header, |project| {
                [
                    project.name.to_string(),
                    project.uuid.to_string(),
                    or_dash(project.policy.quota),
                    project.policy.priority.to_string(),
                    project.policy.weight.to_string(),
                    or_dash(project.description.as_ref()),
                ]
            })
        }
        Command::Get { name, format } => {
            let project = broker.call::<GetProject>(&ByName { name }).await?;
            // The policy is worth showing even while the tracker is away.
            let held =
                if format.json { None } else { cards_held(broker, &project.name).await.ok() };
            show(&project, held, format)
        }
        Command::Delete { name, format } => super::delete_project::run(name, format, broker).await,
        Command::Update { name, changes, format } => {
            let update = ProjectUpdate { name, changes: changes.into() };
            show(&broker.call::<UpdateProject>(&update).await?, None, format)
        }
    }
}

/// As the quota counts them, and in words.
async fn cards_held(broker: &Broker, project: &ProjectName) -> Result<String, Error> {
    let mut cards = accelerators(broker, &AcceleratorQuery::default()).await?;
    cards.retain(|card| card.device.is_gpu());
    let held = CardsHeld::by(project, &holders(broker, &cards).await?);
    Ok(held.describe(counted(held.against_quota, "card")))
}

/// False if the inventory does not answer.
pub async fn is_unknown(broker: &Broker, name: &ProjectName) -> bool {
    let found = broker.call_within::<GetProject>(&ByName { name: name.clone() }, BRIEFLY).await;
    found.is_err_and(|error| error.code == ErrorCode::NotFound)
}

/// What to say in place of an empty list that `--project` has narrowed.
pub async fn why_none(broker: &Broker, name: Option<&ProjectName>, usual: &str) -> String {
    match name {
        Some(name) if is_unknown(broker, name).await => {
            format!("You can see no project {name}; `accelbus project list` has their names.")
        }
        _ => usual.into(),
    }
}

fn show(project: &Project, held: Option<String>, format: Format) -> anyhow::Result<()> {
    if format.json {
        return print::json(project);
    }
    let (policy, ms) = (project.policy, |ms| span(Duration::from_millis(ms)));
    let or_none = |value: Option<String>| value.or(Some("none".into()));
    let fate = if policy.stop_idle { "stopped" } else { "flagged" };
    print::record([
        ("project", Some(project.name.to_string())),
        ("description", project.description.clone()),
        ("quota", or_none(policy.quota.map(|quota| counted(quota, "card")))),
        ("in use", held),
        ("user quota", policy.user_quota.map(|quota| counted(quota, "card"))),
        ("core quota", policy.core_quota.map(|quota| counted(quota, "core"))),
        ("priority", Some(policy.priority.to_string())),
        ("weight", Some(policy.weight.to_string())),
        ("default time limit", or_none(policy.time_limit(None).map(ms))),
        ("longest time limit", or_none(policy.longest_time_limit_ms.map(ms))),
        ("idle jobs", Some(format!("{fate} after {}", ms(policy.idle_after_ms)))),
        ("shares jobs", Some(if policy.share_jobs { "yes" } else { "no" }.into())),
    ])
}
