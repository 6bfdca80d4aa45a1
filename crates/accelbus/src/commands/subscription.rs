//! `accelbus subscription`

use std::time::Duration;

use accelbus_deployment::note;
use accelbus_protocol::{
    Empty, ProjectName,
    api::tracker::{
        BySubscription, CreateSubscription, DeleteSubscription, ListSubscriptions, NewSubscription,
        Subscription,
    },
    millis,
    name::SubscriptionName,
    phrase::{counted, listed},
};

use super::inventory::login;
use crate::{
    broker::Target,
    print::{Format, local_time, or_dash},
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a subscription, which keeps the project's new events until a worker acknowledges them
    #[command(
        alias = "add",
        after_help = "Workers pull from the JetStream consumer NAME on the stream ACCELBUS_<project>.\n\nExample: accelbus subscription create evaluate --type job.completed"
    )]
    Create {
        #[command(flatten)]
        which: Named,
        /// Only events of these types [default: all of the project's]
        #[arg(long = "type", value_name = "TYPES", value_delimiter = ',')]
        types: Vec<String>,
        /// How long a worker has to acknowledge an event before it is delivered again [default: 30s]
        #[arg(long, value_name = "DURATION", value_parser = typed::duration)]
        ack_wait: Option<Duration>,
    },
    /// List the subscriptions, and how far each lags
    #[command(
        after_help = "LAG counts the events that no worker has acknowledged, and IN FLIGHT those of them that a worker has.\n\nExample: accelbus subscription list"
    )]
    List(Format),
    /// Delete a subscription, with the events that wait in it
    #[command(alias = "remove", after_help = "Example: accelbus subscription delete evaluate")]
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The subscription's name
    name: SubscriptionName,
    /// The project that it belongs to [default: your own]
    #[arg(long)]
    project: Option<ProjectName>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let access = target.user_access()?;
    let broker = Target::connect_with(&access).await?;
    match command {
        Command::Create { which: Named { name, project, format }, types, ack_wait } => {
            let new =
                NewSubscription { name, project, types, ack_wait_ms: ack_wait.map(millis::of) };
            let created = broker.call::<CreateSubscription>(&new).await?;
            if access.credentials.as_ref().is_some_and(login::is_outdated) {
                note!(
                    "warning: this credential is from an earlier release, and cannot pull from a subscription; `accelbus login FILE` renews it"
                );
            }
            let Subscription { name, stream, project, .. } = &created;
            format.one(&created, || {
                format!(
                    "{} of project {project} now go to the consumer {name} on the stream {stream}",
                    types_of(&created)
                )
            })
        }
        Command::List(format) => {
            let header = ["NAME", "STREAM", "TYPES", "LAG", "IN FLIGHT", "REDELIVERED", "PROBLEM"];
            let none = "There are no subscriptions. Make one with `accelbus subscription create`.";
            format.list(
                &broker.call::<ListSubscriptions>(&Empty {}).await?.subscriptions,
                none,
                header,
                row,
            )
        }
        Command::Delete(Named { name, project, format }) => {
            let deleted =
                broker.call::<DeleteSubscription>(&BySubscription { name, project }).await?;
            format.one(&deleted, || {
                format!(
                    "deleted the subscription {}, with {}",
                    deleted.name,
                    counted(deleted.lag, "unacknowledged event")
                )
            })
        }
    }
}

fn types_of(subscription: &Subscription) -> String {
    match subscription.types.as_slice() {
        [] => "all events".into(),
        types => listed(types.iter().map(|name| name.trim_start_matches("accelbus.")), "and"),
    }
}

fn row(subscription: &Subscription) -> [String; 7] {
    let missed = subscription
        .missed_events_at
        .map(|at| format!("it may have missed events before {}", local_time(at)));
    [
        subscription.name.to_string(),
        subscription.stream.clone(),
        types_of(subscription),
        subscription.lag.to_string(),
        subscription.in_flight.to_string(),
        subscription.redelivered.to_string(),
        or_dash(subscription.problem.clone().or(missed)),
    ]
}
