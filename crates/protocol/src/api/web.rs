//! The web service: signing in to the dashboard, and webhooks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inventory::{ByName, Page};
use crate::{
    ProjectName, Timestamp, UserName,
    audit::{AuditPage, AuditRequest},
    contract::Time,
    name::WebhookName,
    operation::{operations, paged},
};

operations! {
    /// A link that signs one browser in to the dashboard, as the caller.
    CreateLink = "web.link" by Members: LinkRequest => Link;

    /// From now on, the project's events of these types are posted to the URL. A member's webhook gets only the events of their own jobs, and only they and admins can change it.
    CreateWebhook = "web.webhook.create" by Members: NewWebhook => CreatedWebhook;
    /// By name. A member sees their own project's.
    ListWebhooks = "web.webhook.list" by Members: Page<WebhookName> => WebhookPage;
    /// Moves it to another URL, or gives up what it has not delivered. It tries again at once.
    UpdateWebhook = "web.webhook.update" by Members: WebhookUpdate => Webhook;
    /// Posts one event of type `accelbus.webhook.tested`, and says how the receiver answered.
    TestWebhook = "web.webhook.test" by Members: ByName<WebhookName> => Tested;
    /// What it has not delivered never will be.
    DeleteWebhook = "web.webhook.delete" by Members: ByName<WebhookName> => Webhook;
    /// Who changed webhooks.
    Audit = "web.audit" by Members: AuditRequest => AuditPage;

    /// Deletes all webhooks of a deleted project, and gives their names.
    DeleteProjectWebhooks = "web.project.delete" by Internal: super::inventory::ProjectDeletion => Vec<WebhookName>;
}

paged! {
    ListWebhooks => WebhookPage: webhooks of Webhook, by WebhookName;
}

/// A request for a link to the dashboard.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LinkRequest {
    pub request_id: Option<String>,
}

/// A link that signs a browser in to the dashboard.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    /// It works once, and is as secret as a credential until then.
    pub url: String,
    #[schemars(with = "Time")]
    pub expires_at: Timestamp,
}

/// The form in which a webhook posts an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    /// The event as the feed has it.
    #[default]
    Cloudevents,
    /// A sentence, for an incoming webhook of Slack.
    Slack,
    /// A sentence, for a topic of ntfy.
    Ntfy,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

display_as_on_the_wire!(WebhookFormat);

/// A request to create a webhook.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewWebhook {
    pub name: WebhookName,
    /// By default the caller's. An admin's webhook gets what a member of this project may read, so `admin` gets every project's events.
    pub project: Option<ProjectName>,
    /// Over http or https. A user and a password in it are sent as basic authentication.
    pub url: String,
    #[serde(default)]
    pub format: WebhookFormat,
    /// Of any feed, such as `job.completed`. Empty means that and `array.completed`.
    #[serde(default)]
    pub types: Vec<String>,
    pub request_id: Option<String>,
}

/// A receiver of a project's events, and how its deliveries are going.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Webhook {
    pub name: WebhookName,
    pub project: ProjectName,
    /// The member who added it, and whose jobs it tells of. It is absent if an admin added it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<UserName>,
    /// The URL's scheme, host and port. The rest of it is often a secret.
    pub origin: String,
    pub format: WebhookFormat,
    pub types: Vec<String>,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    /// How many events its receiver has taken.
    pub delivered: u64,
    #[schemars(with = "Option<Time>")]
    pub delivered_at: Option<Timestamp>,
    /// Since when its next event has been failing.
    #[schemars(with = "Option<Time>")]
    pub failing_since: Option<Timestamp>,
    /// How the last try failed, while it is failing.
    pub problem: Option<String>,
}

/// A new webhook, with its secret.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct CreatedWebhook {
    #[serde(flatten)]
    pub webhook: Webhook,
    /// `whsec_...`, with which a Standard Webhooks library verifies what is posted. No other reply has it.
    pub secret: String,
}

/// Changes to one webhook.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct WebhookUpdate {
    pub name: WebhookName,
    pub url: Option<String>,
    /// Go on from now, without the events that are waiting.
    #[serde(default)]
    pub skip: bool,
}

/// How a webhook's receiver answered a test.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tested {
    /// The receiver answered with a status from 200 to 299.
    pub delivered: bool,
    pub problem: Option<String>,
}
