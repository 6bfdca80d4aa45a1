//! `accelbus audit`, which merges the services' audit trails.

use accelbus_deployment::note;
use accelbus_protocol::{
    Error, Operation, ProjectName, Timestamp,
    api::{inventory, renter, tracker, tracker::SortDir, web},
    audit::{AuditEntry, AuditPage, AuditRequest, FieldChange},
    operation::Members,
    phrase::{quoted, shortened},
};

use crate::{
    broker::{BRIEFLY, Broker, PAGE},
    print::{Format, local_time},
    typed,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the changes by this user: a name, or an actor in full, such as vision.ann or _policy.preemption
    #[arg(long, visible_alias = "actor", value_name = "NAME")]
    user: Option<String>,
    /// Only the changes to this project and to what it owns
    #[arg(long)]
    project: Option<ProjectName>,
    /// Only these actions, such as job.cancelled, or all of a kind, such as project
    #[arg(long = "action", visible_alias = "type", value_name = "ACTIONS", value_delimiter = ',')]
    actions: Vec<String>,
    /// Only the changes to the job, host or other record that has this id or name
    #[arg(long)]
    id: Option<String>,
    /// From this time: 2027-03-01, '2027-03-01 09:00', or 7d for seven days ago
    #[arg(long, visible_alias = "from", value_name = "TIME", value_parser = typed::past_start)]
    since: Option<Timestamp>,
    /// Until this time
    #[arg(long, visible_alias = "to", value_name = "TIME", value_parser = typed::past_end)]
    until: Option<Timestamp>,
    /// Only the last N [default: 1000, or all with --since]
    #[arg(long, value_name = "N", conflicts_with = "all")]
    limit: Option<usize>,
    /// Every entry that is kept
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

const USUAL_LIMIT: usize = 1000;
/// What can be done to each kind of record. An array has the actions of a job.
const ACTIONS: &[(&str, &[&str])] = &[
    ("job", &["submitted", "updated", "cancelled", "released", "preempted", "stopped"]),
    ("job", &["timed_out", "unschedulable", "skipped", "leftovers_stopped", "entered"]),
    ("results", &["removed", "lost", "left_behind"]),
    ("accelerator", &["created", "updated", "reassigned", "deleted"]),
    ("host", &["created", "updated", "deleted", "credential_issued", "invited"]),
    ("user", &["created", "updated", "credential_issued"]),
    ("project", &["created", "updated", "deleted"]),
    ("profile", &["created", "updated", "deleted"]),
    ("booking", &["created", "updated", "deleted"]),
    ("budget", &["updated"]),
    ("provider", &["added", "stopped", "removed"]),
    ("rental", &["requested", "returning"]),
    ("tiers", &["updated", "deleted"]),
    ("catalog", &["synced", "imported", "deleted"]),
    ("subscription", &["created", "deleted"]),
    ("webhook", &["created", "updated", "deleted"]),
];

/// The end of the command's help, which lists the actions.
pub fn help() -> String {
    let rows: Vec<_> =
        ACTIONS.iter().map(|(kind, actions)| format!("  {kind:14}{}", actions.join(" "))).collect();
    include_str!("help/audit.txt").replace("{actions}", &rows.join("\n"))
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let Args { user, project, actions, id, since, until, limit, all, format } = args;
    let most = limit.unwrap_or(if all || since.is_some() { usize::MAX } else { USUAL_LIMIT });
    let authid = user.clone().filter(|user| user.contains('.'));
    let user = user.filter(|_| authid.is_none()).map(|name| name.parse()).transpose()?;
    let actions = checked_actions(&actions)?;
    let request = AuditRequest {
        limit: PAGE,
        marker: None,
        sort_dir: SortDir::Desc,
        since,
        until,
        authid,
        user,
        project,
        actions,
        id,
    };

    let trails = [
        newest::<inventory::Audit>(broker, &request, most).await?,
        newest::<tracker::Audit>(broker, &request, most).await?,
        of_its_array(broker, &request, most).await?,
        newest_if_running::<renter::Audit>(broker, &request, most).await?,
        newest_if_running::<web::Audit>(broker, &request, most).await?,
    ];
    // The sort keeps the order of entries that have the same time.
    let mut entries: Vec<_> =
        trails.into_iter().flat_map(|trail| trail.into_iter().rev()).collect();
    entries.sort_by_key(|entry| entry.time);
    if entries.len() > most {
        entries.drain(..entries.len() - most);
        note!("These are the last {most} entries; --all gives every one.");
    }
    format.list(
        &entries,
        "There are no such entries.",
        ["TIME", "WHO", "ACTION", "ID", "PROJECT", "CHANGES"],
        row,
    )
}

/// Whether `action` is a kind of record, or KIND.WHAT.
fn is_known(action: &str) -> bool {
    let (kind, what) = action.split_once('.').map_or((action, None), |(kind, it)| (kind, Some(it)));
    let kind = if kind == "array" { "job" } else { kind };
    ACTIONS.iter().any(|(of, actions)| *of == kind && what.is_none_or(|it| actions.contains(&it)))
}

/// Refuses an unknown action, and adds the array's to each of a job.
fn checked_actions(typed: &[String]) -> Result<Vec<String>, Error> {
    let mut actions = Vec::new();
    for action in typed {
        let action = action.trim().trim_start_matches("accelbus.").to_lowercase();
        if !is_known(&action) {
            let message = format!(
                "there is no action {}; `accelbus audit --help` lists them",
                quoted(&action)
            );
            return Err(Error::invalid(message));
        }
        actions.extend(action.strip_prefix("job").map(|what| format!("array{what}")));
        actions.push(action);
    }
    Ok(actions)
}

/// If the request names a later job of an array, the entries about that whole array.
async fn of_its_array(
    broker: &Broker,
    request: &AuditRequest,
    most: usize,
) -> Result<Vec<AuditEntry>, Error> {
    let Some(id) = request.id.as_ref().and_then(|id| serde_json::from_str(id).ok()) else {
        return Ok(Vec::new());
    };
    let job = broker.call::<tracker::Get>(&tracker::ById { id }).await.ok();
    let Some(array) = job.and_then(|job| job.array).filter(|array| array.id != id) else {
        return Ok(Vec::new());
    };
    let request = AuditRequest { id: Some(array.id.to_string()), ..request.clone() };
    let mut entries = newest::<tracker::Audit>(broker, &request, most).await?;
    entries.retain(|entry| entry.action.starts_with("array."));
    Ok(entries)
}

/// One service's entries, the newest first. It gives more than `most` if there are more.
async fn newest<O>(
    broker: &Broker,
    request: &AuditRequest,
    most: usize,
) -> Result<Vec<AuditEntry>, Error>
where
    O: Operation<Route = Members, Request = AuditRequest, Reply = AuditPage>,
{
    let (mut entries, mut request) = (Vec::new(), request.clone());
    loop {
        let page = broker.call::<O>(&request).await?;
        entries.extend(page.entries);
        request.marker = page.next_marker;
        if request.marker.is_none() || entries.len() > most {
            return Ok(entries);
        }
    }
}

/// The same for a service that a deployment need not have.
async fn newest_if_running<O>(
    broker: &Broker,
    request: &AuditRequest,
    most: usize,
) -> Result<Vec<AuditEntry>, Error>
where
    O: Operation<Route = Members, Request = AuditRequest, Reply = AuditPage>,
{
    let probe = AuditRequest { limit: Some(1), ..Default::default() };
    match broker.call_within::<O>(&probe, BRIEFLY).await {
        Ok(_) => newest::<O>(broker, request, most).await,
        Err(error) => {
            note!("warning: one service's entries are left out, since {error}");
            Ok(Vec::new())
        }
    }
}

fn row(entry: &AuditEntry) -> [String; 6] {
    let change = |(name, FieldChange { old, new }): (&String, &FieldChange)| {
        let [old, new] = [old, new].map(|value| shortened(&value.to_string(), 60));
        format!("{name}: {old} -> {new}")
    };
    [
        local_time(entry.time),
        entry.authid.to_string(),
        entry.action.clone(),
        entry.id.clone(),
        entry.project.to_string(),
        entry.changes.iter().map(change).collect::<Vec<_>>().join(", "),
    ]
}
