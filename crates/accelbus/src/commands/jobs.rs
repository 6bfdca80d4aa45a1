//! `accelbus jobs`

use std::cmp::Reverse;

use accelbus_deployment::note;
use accelbus_protocol::{
    Timestamp, UserName,
    api::tracker::{ArrayListRequest, Failures, ListRequest, is_found_by},
    array::Array,
    diagnosis::DiagnosisCode,
    job::{Job, JobId, Outcome, State},
    phrase::{shortened, span},
    tags::Tags,
};
use itertools::Itertools;

use crate::{
    bar,
    broker::Broker,
    exit::usage,
    print::{self, Format, or_dash},
    selection::Selection,
    typed::{self, Id, Ids},
    words::{cards, cause, range, standing},
};

const HEADER: [&str; COLUMNS] =
    ["ID", "STATE", "USER", "HOST", "CARDS", "TIME", "SUBMITTED", "NAME", "PROGRESS", "DIAGNOSIS"];
const COLUMNS: usize = 10;
/// The causes of an array's failures take a request of their own, so only the newest arrays show them.
const MOST_ARRAYS_WITH_CAUSES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Only these, complete or not: numbers, ranges such as 7-12, jobs of an array as 7_3, or `last`
    #[arg(value_delimiter = ',')]
    ids: Vec<Ids>,
    /// Completed jobs too
    #[arg(short, long)]
    all: bool,
    /// List each job of this array on a line of its own
    #[arg(long, value_name = "ID", value_parser = first_id)]
    array: Option<Id>,
    /// Only completed jobs with this outcome, such as failed
    #[arg(long, value_parser = outcome)]
    outcome: Option<Outcome>,
    /// Only this user's jobs
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// Only jobs that were queued or running at or after TIME, such as 2027-03-01, yesterday or 2h
    #[arg(long, value_name = "TIME", value_parser = typed::past_start)]
    since: Option<Timestamp>,
    /// Only jobs whose name contains this text, including completed ones; a job without a name is matched by its command, and * matches any text
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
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
    let Args { ids, all, array, outcome, user, since, name, tag_pairs, format } = args;
    let all = all || since.is_some() || name.is_some();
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
        name: name.clone(),
        ..Default::default()
    };
    let mut jobs = Vec::new();
    if since.is_some() {
        // These come first, so that a job which completes in between is in one of the two lists at least.
        jobs = broker.jobs(ListRequest { unfinished: true, ..request.clone() }).await?;
    }
    jobs.splice(..0, broker.jobs(ListRequest { completed_since: since, ..request }).await?);
    jobs.sort_by_key(|job| job.id);
    jobs.dedup_by_key(|job| job.id);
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
        let mut arrays = broker.arrays(request).await?;
        arrays.retain(|array| {
            name.as_ref()
                .is_none_or(|name| is_found_by(name, array.name.as_deref(), &array.command))
                && array.tally.completed_at.is_none_or(|at| Some(at) >= since)
        });
        let mut lookups = 0..MOST_ARRAYS_WITH_CAUSES;
        for array in arrays.iter().rev() {
            let failures = match array.tally.failures() > 0 && lookups.next().is_some() {
                true => broker.failures(array).await?,
                false => None,
            };
            rows.push(array_row(array, failures, now));
        }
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
            _ if is_narrowed || !tags.is_empty() || since.is_some() || name.is_some() => {
                note!("There are no such jobs.")
            }
            (_, true) => note!("There are no jobs. Try `accelbus run -- echo hello`."),
            _ => note!("No job is queued or running. `accelbus jobs --all` shows completed ones."),
        }
    } else {
        let is_shown = |column: &usize| match HEADER[*column] {
            "SUBMITTED" => !unfinished,
            "PROGRESS" | "DIAGNOSIS" => rows.iter().any(|row| !row[*column].is_empty()),
            _ => true,
        };
        let shown = Vec::from_iter((0..COLUMNS).filter(is_shown));
        let lines = [HEADER.map(String::from)].into_iter().chain(rows);
        print::table(
            lines.map(|line| Vec::from_iter(shown.iter().map(|column| line[*column].clone()))),
        )?;
    }
    Ok(())
}

fn name(name: &Option<String>, command: &[String]) -> String {
    shortened(&name.clone().unwrap_or_else(|| print::command(command)), 50)
}

/// In local time, to the minute.
fn day_and_time(time: Timestamp) -> String {
    print::local_time(time)[.."2027-03-01 09:00".len()].into()
}

/// `None` where the job's state has said it all.
fn job_cause(job: &Job) -> Option<String> {
    let diagnosis = job.diagnosis.as_ref().filter(|it| it.code != DiagnosisCode::Cancelled)?;
    Some(shortened(&cause(diagnosis), 90))
}

/// "4 gpu_out_of_memory, 2 exception"
fn array_causes(failures: Failures) -> String {
    let by_code = failures.groups.iter().map(|group| (group.diagnosis.code, group.count));
    let counts = by_code.into_grouping_map().sum().into_iter();
    let largest_first = counts.sorted_by_key(|(code, count)| (Reverse(*count), *code));
    largest_first.map(|(code, count)| format!("{count} {code}")).join(", ")
}

fn with_change(cause: Option<String>, has_changed_code: bool) -> String {
    cause
        .into_iter()
        .chain(has_changed_code.then(|| "code changed after the submit".into()))
        .join("; ")
}

fn job_row(job: &Job, now: Timestamp) -> (JobId, [String; COLUMNS]) {
    let index = job.array.map_or(String::new(), |array| format!(" [{array}]"));
    let row = [
        job.id.to_string(),
        standing(job),
        job.user.to_string(),
        or_dash(job.hosts_in_words()),
        or_dash(cards(job)),
        or_dash(job.run_time(now).map(span)),
        day_and_time(job.submitted_at),
        name(&job.name, &job.command) + &index,
        job.progress
            .as_ref()
            .map(|progress| shortened(&bar::cell(progress, now), 80))
            .unwrap_or_default(),
        with_change(job_cause(job), job.source.as_ref().is_some_and(|source| source.changed)),
    ];
    (job.id, row)
}

fn array_row(
    array: &Array,
    failures: Option<Failures>,
    now: Timestamp,
) -> (JobId, [String; COLUMNS]) {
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
        day_and_time(array.submitted_at),
        format!(
            "{} [{}]",
            name(&array.name, &array.command),
            shortened(&array.indices.to_string(), 20)
        ),
        bar::cell(&bar::of_array(array, now), now),
        with_change(failures.map(array_causes), tally.with_changed_code > 0),
    ];
    (array.id, row)
}
