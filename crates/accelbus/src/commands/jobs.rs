//! `accelbus jobs`

use accelbus_deployment::note;
use accelbus_protocol::{
    Timestamp, UserName,
    api::tracker::{ArrayListRequest, ListRequest},
    array::Array,
    job::{Job, JobId, Outcome, State},
    phrase::{shortened, span},
    tags::Tags,
};

use crate::{
    bar,
    broker::Broker,
    exit::usage,
    print::{self, Format, or_dash},
    selection::Selection,
    typed::{Id, Ids},
    words::{cards, range, standing},
};

const HEADER: [&str; 8] = ["ID", "STATE", "USER", "HOST", "CARDS", "TIME", "NAME", "PROGRESS"];

#[derive(clap::Args)]
pub struct Args {
    /// Only these, complete or not: numbers, ranges such as 7-12, jobs of an array as 7_3, or `last`
    #[arg(value_delimiter = ',')]
    ids: Vec<Ids>,
    /// Completed jobs too
    #[arg(short, long)]
    all: bool,
    /// Each job of the array that this job belongs to, in place of one line for it
    #[arg(long, value_name = "ID", value_parser = first_id)]
    array: Option<Id>,
    /// Only completed jobs that ended so, such as failed
    #[arg(long, value_parser = outcome)]
    outcome: Option<Outcome>,
    /// Only this user's jobs
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// Only jobs that have this tag; a name alone stands for any value; may be repeated
    #[arg(long = "tag", value_name = "NAME[=VALUE]")]
    tag_pairs: Vec<String>,
    #[command(flatten)]
    format: Format,
}

/// So that what `submit` printed can be pasted.
fn first_id(typed: &str) -> Result<Id, accelbus_protocol::Error> {
    typed.split('-').next().unwrap_or_default().parse()
}

fn outcome(typed: &str) -> Result<Outcome, &'static str> {
    let known = serde_json::from_value(typed.to_lowercase().replace('-', "_").into()).ok();
    let known = known.filter(|outcome| *outcome != Outcome::Unknown);
    known.ok_or("write succeeded, failed, cancelled, timed_out, lost, skipped or unschedulable")
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let Args { ids, all, array, outcome, user, tag_pairs, format } = args;
    let mut tags = Tags::default();
    tag_pairs.iter().try_for_each(|pair| tags.add(pair)).map_err(|error| usage(error.message))?;
    let array = match array {
        Some(id) => Some(broker.job_named(id).await?),
        None => None,
    };
    let array = array
        .map(|job| job.array.map(|array| array.id).ok_or_else(|| Array::not_found(job.id)))
        .transpose()?;
    let ids = Selection::of(ids, broker).await?.each_job()?;
    let is_narrowed = !ids.is_empty() || array.is_some() || outcome.is_some();
    let (unfinished, without_arrays) = (!all && !is_narrowed, !is_narrowed && !format.json);
    let request = ListRequest {
        ids,
        unfinished,
        outcome,
        array,
        without_arrays,
        user: user.clone(),
        tags: tags.clone(),
        ..Default::default()
    };
    let jobs = broker.jobs(request).await?;
    if format.json {
        return print::json(&jobs);
    }

    let now = Timestamp::now();
    let mut rows: Vec<_> = jobs.iter().map(|job| job_row(job, now)).collect();
    if without_arrays {
        let request = ArrayListRequest {
            unfinished,
            user: user.clone(),
            tags: tags.clone(),
            ..Default::default()
        };
        rows.extend(broker.arrays(request).await?.iter().map(|array| array_row(array, now)));
    }
    rows.sort();
    let rows: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
    if let Some(user) = user.filter(|_| rows.is_empty()) {
        if broker.projects_with(&user).await.is_ok_and(|projects| projects.is_empty()) {
            note!("You can see no user {user}; `accelbus user list` has their names.");
        } else {
            note!("{user} has no {} jobs.", if unfinished { "queued or running" } else { "such" });
        }
    } else if rows.is_empty() {
        match (is_narrowed, all) {
            (false, false) if !tags.is_empty() => {
                note!("No such job is queued or running. --all includes completed ones.")
            }
            _ if is_narrowed || !tags.is_empty() => note!("There are no such jobs."),
            (_, true) => note!("There are no jobs. Try `accelbus run -- echo hello`."),
            _ => note!("No job is queued or running. `accelbus jobs --all` shows completed ones."),
        }
    } else {
        let mut header = HEADER;
        if rows.iter().all(|[.., progress]| progress.is_empty()) {
            header[HEADER.len() - 1] = "";
        }
        print::headed(header, rows.into_iter())?;
    }
    Ok(())
}

fn name(name: &Option<String>, command: &[String]) -> String {
    shortened(&name.clone().unwrap_or_else(|| print::command(command)), 50)
}

fn job_row(job: &Job, now: Timestamp) -> (JobId, [String; 8]) {
    let index = job.array.map_or(String::new(), |array| format!(" [{array}]"));
    let row = [
        job.id.to_string(),
        standing(job),
        job.user.to_string(),
        or_dash(job.hosts_in_words()),
        or_dash(cards(job)),
        or_dash(job.run_time(now).map(span)),
        name(&job.name, &job.command) + &index,
        job.progress
            .as_ref()
            .map(|progress| shortened(&bar::cell(progress, now), 80))
            .unwrap_or_default(),
    ];
    (job.id, row)
}

fn array_row(array: &Array, now: Timestamp) -> (JobId, [String; 8]) {
    let tally = &array.tally;
    let state = match (tally.state, array.each_job.waits_for, &tally.first_failure) {
        (State::Completed, _, None) => Outcome::Succeeded.to_string(),
        (State::Completed, _, Some(failure)) => failure.outcome.to_string(),
        (State::Queued, Some(awaited), _) => format!("{} ({awaited})", tally.state),
        (state, ..) => state.to_string(),
    };
    let time = tally
        .started_at
        .and_then(|start| tally.completed_at.unwrap_or(now).duration_since(start).try_into().ok());
    let row = [
        range(array.id..=array.last()),
        state,
        array.user.to_string(),
        "-".into(),
        "-".into(),
        or_dash(time.map(span)),
        format!(
            "{} [{}]",
            name(&array.name, &array.command),
            shortened(&array.indices.to_string(), 20)
        ),
        bar::cell(&bar::of_array(array, now), now),
    ];
    (array.id, row)
}
