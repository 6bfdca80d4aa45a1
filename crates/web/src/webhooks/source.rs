//! Reads a webhook's events from the reliable feeds.

use std::time::Duration;

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error,
    api::{feeds::Source, inventory, renter, tracker, web::Webhook},
    event::{Event, EventPage, EventsRequest},
};
use serde_json::Value;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The kinds of event that are about one user's jobs, and so the only ones that a member's webhook can have.
pub const OWN_KINDS: [&str; 5] = ["job", "array", "results", "rental", "request"];

/// Reads as a member of the webhook's project. It does not wait for events, since the service would then
/// search again after each of its commits, for each webhook.
pub async fn read(
    source: Source,
    bus: &Bus,
    hook: &Webhook,
    after: Option<String>,
) -> Result<EventPage, Error> {
    let reader = &Caller { project: hook.project.clone(), user: crate::SERVICE.parse()? };
    let request = &EventsRequest {
        after,
        types: source.among(&hook.types),
        limit: None,
        timeout_ms: Some(0),
    };
    match source {
        Source::Tracker => bus.call_as::<tracker::Events>(reader, request, CALL_TIMEOUT).await,
        Source::Renter => bus.call_as::<renter::Events>(reader, request, CALL_TIMEOUT).await,
        Source::Inventory => bus.call_as::<inventory::Events>(reader, request, CALL_TIMEOUT).await,
    }
}

/// Whether the webhook gets this event of its project. A member's gets only those of their own jobs.
pub fn is_for(hook: &Webhook, event: &Event) -> bool {
    hook.user.as_ref().is_none_or(|user| match event.kind() {
        "request" => event.subject.rsplit('.').nth(1) == Some(user.as_str()),
        _ => event.record::<Value>().is_ok_and(|record| record["user"] == user.as_str()),
    })
}
