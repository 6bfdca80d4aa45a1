//! `accelbus events`, from the reliable feeds.

use accelbus_protocol::{
    Error, ErrorCode, Operation,
    api::{
        inventory::{self, InventoryFeed},
        tracker::{self, TrackerFeed},
    },
    array::Array,
    event::{Cursor, Event, EventPage, EventsRequest, Feed},
    operation::Members,
    phrase::quoted,
};
use serde_json::Value;

use super::show::local_time;
use crate::{
    broker::{Broker, WAIT_SLICE},
    exit::{DONE, Status},
    print::{self, Format, note},
};

/// How far back in each feed to begin.
const RECENT: u64 = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Only these, such as job.completed
    #[arg(long = "type", value_name = "TYPES", value_delimiter = ',', value_parser = event_type)]
    types: Vec<String>,
    /// Begin with the oldest event that is kept
    #[arg(long)]
    all: bool,
    /// Stop at the present
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    format: Format,
}

fn event_type(typed: &str) -> Result<String, String> {
    let known = || InventoryFeed::event_types().chain(TrackerFeed::event_types());
    let short = |name: &str| name.trim_start_matches("accelbus.").to_owned();
    known().find(|name| short(name) == short(typed)).ok_or_else(|| {
        let names: Vec<_> = known().map(|name| short(&name)).collect();
        format!("{} is none of {}", quoted(typed), names.join(", "))
    })
}

pub async fn run(args: Args, broker: &Broker) -> Status {
    // The past of one feed and then of the other; after that, both as they come.
    let hardware = past::<InventoryFeed, inventory::Events>(&args, broker).await?;
    let work = past::<TrackerFeed, tracker::Events>(&args, broker).await?;
    if !args.no_follow {
        tokio::try_join!(
            follow::<inventory::Events>(&args, broker, hardware),
            follow::<tracker::Events>(&args, broker, work)
        )?;
    }
    Ok(DONE)
}

trait Events: Operation<Route = Members, Request = EventsRequest, Reply = EventPage> {}
impl Events for inventory::Events {}
impl Events for tracker::Events {}

/// Gives the request with which to go on, or `None` if this feed has none of the wanted types.
async fn past<F: Feed, O: Events>(
    args: &Args,
    broker: &Broker,
) -> anyhow::Result<Option<EventsRequest>> {
    let types: Vec<_> = F::event_types().filter(|name| args.types.contains(name)).collect();
    if types.is_empty() && !args.types.is_empty() {
        return Ok(None);
    }
    let mut request = EventsRequest { after: None, types, limit: Some(1000), timeout_ms: Some(0) };
    if !args.all {
        let now = EventsRequest { after: Some("now".into()), ..request.clone() };
        let head: Cursor = broker.call::<O>(&now).await?.next.parse()?;
        request.after =
            Some(Cursor { sequence: head.sequence.saturating_sub(RECENT), ..head }.to_string());
    }
    while show(args, broker.call::<O>(&request).await?, &mut request)? {}
    Ok(Some(request))
}

async fn follow<O: Events>(
    args: &Args,
    broker: &Broker,
    request: Option<EventsRequest>,
) -> anyhow::Result<()> {
    let Some(mut request) = request else { return Ok(()) };
    request.timeout_ms = Some(WAIT_SLICE.as_millis() as u64);
    loop {
        match broker.persist::<O>(&request).await {
            Err(Error { code: ErrorCode::CursorExpired, .. }) => {
                note!("warning: events were missed; going on from the oldest that is kept");
                request.after = None;
            }
            page => _ = show(args, page?, &mut request)?,
        }
    }
}

/// Prints the page and moves `request` past it. Says whether it held anything.
fn show(args: &Args, page: EventPage, request: &mut EventsRequest) -> std::io::Result<bool> {
    for event in &page.events {
        if args.format.json { print::json(event)? } else { print::line(&describe(event))? }
    }
    request.after = Some(page.next);
    Ok(!page.events.is_empty())
}

fn describe(event: &Event) -> String {
    let data: Value = event.record().unwrap_or_default();
    let text = |field: &str| data[field].as_str().unwrap_or_default();
    let mut tokens = event.subject.rsplit('.');
    let (what, id) = (tokens.next().unwrap_or_default(), tokens.next().unwrap_or_default());
    let news = match (event.kind(), what) {
        ("job", "completed") => {
            format!("job {id} completed, {}: {}", text("outcome"), text("message"))
        }
        ("job", "requeued") => format!("job {id} {}", text("message")),
        ("job", "degraded") => format!("job {id} degraded: {}", text("message")),
        ("job", "queued") => format!("job {id} queued by {}", text("user")),
        ("job", "ready" | "updated") => format!("job {id} {what}"),
        ("array", "queued") => {
            format!("array {id} queued by {}, with {} jobs", text("user"), data["count"])
        }
        ("array", "completed") => {
            let counts = event.record().map(|array: Array| array.tally.describe());
            format!("array {id} completed: {}", counts.unwrap_or_default())
        }
        ("job", _) => format!("job {id} {what} on {}", text("host")),
        ("accelerator", _) => {
            format!("accelerator {} {what}: {}, {}", data["id"], text("name"), text("status"))
        }
        ("availability", _) if data["sick"].is_string() => {
            format!("host {id} is sick: {}", text("sick"))
        }
        ("availability", _) => {
            format!("host {id} is {}", if data["online"] == true { "online" } else { "offline" })
        }
        (kind, _) => format!("{kind} {id} {what}"),
    };
    format!("{}  {news}", local_time(event.time))
}
