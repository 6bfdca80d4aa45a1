//! `accelbus events`, from the reliable feeds.

use accelbus_bus::user::{Events, Source};
use accelbus_deployment::note;
use accelbus_protocol::{
    Error, ErrorCode,
    api::{
        inventory::{self, InventoryFeed},
        renter::{self, RenterFeed},
        tracker::{self, TrackerFeed},
    },
    array::Array,
    event::{Cursor, Event, Feed},
    hardware::Accelerator,
    phrase::counted,
    phrase::quoted,
    rental::Budget,
};
use serde_json::Value;

use crate::{
    broker::Broker,
    print::{self, Format, local_time},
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
    let known = || {
        InventoryFeed::event_types()
            .chain(TrackerFeed::event_types())
            .chain(RenterFeed::event_types())
    };
    let short = |name: &str| name.trim_start_matches("accelbus.").to_owned();
    known().find(|name| short(name) == short(typed)).ok_or_else(|| {
        let names: Vec<_> = known().map(|name| short(&name)).collect();
        format!("{} is none of {}", quoted(typed), names.join(", "))
    })
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let mut hardware = reader::<InventoryFeed, inventory::Events>(&args, broker).await?;
    let mut work = reader::<TrackerFeed, tracker::Events>(&args, broker).await?;
    let is_named = RenterFeed::event_types().any(|name| args.types.contains(&name));
    let mut rentals = match is_named || super::renting::has_a_renter(broker).await {
        true => reader::<RenterFeed, renter::Events>(&args, broker).await?,
        false => None,
    };

    // Each feed is in time order, so the earliest of their next events is the next of all.
    let mut next = [past(&mut hardware).await?, past(&mut work).await?, past(&mut rentals).await?];
    while let Some((_, feed)) =
        (0..).zip(&next).filter_map(|(feed, it)| Some((it.as_ref()?.time, feed))).min()
    {
        next[feed].iter().try_for_each(|event| show(&args, event))?;
        next[feed] = match feed {
            0 => past(&mut hardware).await?,
            1 => past(&mut work).await?,
            _ => past(&mut rentals).await?,
        };
    }
    if !args.no_follow {
        tokio::try_join!(follow(&args, hardware), follow(&args, work), follow(&args, rentals))?;
    }
    Ok(())
}

/// `None` if this feed has none of the wanted types.
async fn reader<'a, F: Feed, S: Source>(
    args: &Args,
    broker: &'a Broker,
) -> anyhow::Result<Option<Events<'a, S>>> {
    let types: Vec<_> = F::event_types().filter(|name| args.types.contains(name)).collect();
    if types.is_empty() && !args.types.is_empty() {
        return Ok(None);
    }
    let mut after = None;
    if !args.all {
        let head = broker.cursor::<S>().await?;
        after = Some(Cursor { sequence: head.sequence.saturating_sub(RECENT), ..head });
    }
    Ok(Some(broker.events(after, types)))
}

/// The feed's next event, if it has happened already.
async fn past(events: &mut Option<Events<'_, impl Source>>) -> Result<Option<Event>, Error> {
    match events {
        Some(events) => events.next_past().await,
        None => Ok(None),
    }
}

async fn follow(args: &Args, events: Option<Events<'_, impl Source>>) -> anyhow::Result<()> {
    let Some(mut events) = events else { return Ok(()) };
    loop {
        match events.next().await {
            Err(Error { code: ErrorCode::CursorExpired, .. }) => {
                note!("warning: events were missed; going on from the oldest that is kept");
                events.start_over();
            }
            event => show(args, &event?)?,
        }
    }
}

fn show(args: &Args, event: &Event) -> anyhow::Result<()> {
    if args.format.json { print::json(event) } else { print::line(&describe(event)) }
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
        ("job", "degraded" | "idle" | "overrun") => format!("job {id} {what}: {}", text("message")),
        ("job", "stopping") if data["stop_cause"].is_string() => {
            format!("job {id} stopping: {}", text("message"))
        }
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
            let notes = event.record().map(|card: Accelerator| card.outage_notes());
            let notes: String = notes.iter().flatten().map(|note| format!("; {note}")).collect();
            format!(
                "accelerator {} {what}: {}, {}{notes}",
                data["id"],
                text("name"),
                text("status")
            )
        }
        ("availability", _) if data["needs_upgrade"] == true && data["online"] == true => {
            format!("host {id} needs an upgrade: {}", text("sick"))
        }
        ("availability", _) if data["sick"].is_string() && data["needs_upgrade"] != true => {
            format!("host {id} is sick: {}", text("sick"))
        }
        ("availability", _) => {
            let outside = data["outsiders"]
                .as_array()
                .map(|all| format!(", with {} in outside use", counted(all.len(), "card")));
            format!(
                "host {id} is {}{}",
                if data["online"] == true { "online" } else { "offline" },
                outside.unwrap_or_default()
            )
        }
        ("rental", "returning" | "ended") => format!("rental {id} {what}: {}", text("message")),
        ("rental", _) => {
            format!("rental {id} {what}: {} {}", text("provider"), text("instance_type"))
        }
        ("budget", _) => {
            let left = event
                .record()
                .map(|it: Budget| format!("{} of {} is left", it.left.rounded(), it.amount));
            format!("budget of {id} {what}: {}", left.unwrap_or_default())
        }
        ("provider", "stopped") => format!("provider {id} stopped: {}", text("problem")),
        ("stray", _) => format!("{} at {id} has no rental, and is given back", text("name")),
        ("request", _) => format!(
            "a submit of {id}{} was refused: {}",
            data["request_id"]
                .as_str()
                .map(|id| format!(" with the request_id {id:?}"))
                .unwrap_or_default(),
            data["error"]["message"].as_str().unwrap_or_default()
        ),
        (kind, _) => format!("{kind} {id} {what}"),
    };
    // The first event of a job or an array, and a refusal, name their user already.
    let actor = event.authid.as_ref().filter(|_| !["queued", "refused"].contains(&what));
    let actor = actor.map(|actor| format!(" (by {actor})")).unwrap_or_default();
    format!("{}  {news}{actor}", local_time(event.time))
}
