//! One job. Its log is filled in by the page's script.

use std::time::Duration;

use accelbus_placement::Demand;
use accelbus_protocol::{
    Caller, Error, Timestamp,
    api::{
        mapper::{Explain, ExplainRequest},
        tracker::{ById, Get, GetSource, Property},
    },
    job::{Job, JobId, JobNode, Outcome, State, Steps},
    phrase::{command, plain, shortened, span},
    results::NodeId,
};
use askama::Template;
use serde_json::Value;

use super::{
    A_MOMENT, Page, Visit,
    cache::Freshness,
    diagnosis::Cause,
    files::{Files, files},
    history::{History, history},
    row::{Badge, Bar, cards},
    spending,
    timeline::{Stretch, timeline},
    words::{Moment, amount, between, name, sentence},
};

/// The most that is shown of a command or a value. The command line shows all of it.
const MOST_CHARACTERS: usize = 4000;
const MOST_SCRIPT_CHARACTERS: usize = 20_000;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    id: JobId,
    name: String,
    whose: String,
    badge: Badge,
    /// The visitor sees the job's record, but not its log, properties, plots, files or script.
    is_private: bool,
    can_cancel: bool,
    cause: Option<Cause>,
    /// The command that runs it again, unless `cause` has that.
    rerun: Option<String>,
    changed_code: Option<String>,
    sizing_advice: Vec<String>,
    history: Option<History>,
    files: Option<Files>,
    script: Option<String>,
    wait: Option<Wait>,
    bar: Option<Bar>,
    figures: Vec<(&'static str, String)>,
    timeline: Vec<Stretch>,
    command: String,
    /// The commands that get inside it, for a visitor who may.
    ways_in: Vec<(&'static str, String)>,
    facts: Vec<(&'static str, String)>,
    times: Vec<(&'static str, Moment)>,
    links: Vec<(&'static str, String, String)>,
    properties: Vec<(String, String)>,
    has_several_nodes: bool,
    nodes: Vec<JobNode>,
    failed_node: Option<u32>,
    /// The rank of the node whose log, plots and files are shown.
    log_node: u32,
}

impl JobPage {
    fn has_failed_first(&self, node: &JobNode) -> bool {
        self.failed_node == Some(node.rank)
    }
}

#[derive(serde::Deserialize)]
struct Query {
    node: Option<u32>,
}

#[derive(Default)]
struct Wait {
    reasons: Vec<String>,
    blocked_by: Vec<JobId>,
    position: Option<u64>,
    start: Option<Moment>,
}

pub async fn job(visit: Visit) -> Result<Page, Error> {
    let which = ById { id: visit.job()? };
    let (job, properties) = tokio::try_join!(visit.ask::<Get>(&which), visit.properties(which.id))?;
    let now = accelbus_bus::now();
    let wait =
        if job.state == State::Queued { Some(wait(&visit, job.id, now).await) } else { None };
    let times = [
        ("Submitted", Some(job.submitted_at)),
        ("Started", job.started_at),
        ("Finished", job.completed_at),
    ];
    let is_private = properties.is_none();
    let properties = properties.into_iter().flatten();
    let node = visit.query::<Query>()?.node.or(job.failed_node).unwrap_or(0);
    let (history, files, script) = match is_private {
        true => (None, None, None),
        false => tokio::join!(
            history(&visit, &job, node),
            files(&visit, &job, node),
            script(&visit, &job)
        ),
    };
    let is_owner = visit.is(&job.project, &job.user);
    // A cancelled job has a diagnosis too, but nothing went wrong with it.
    let diagnosis = job.diagnosis.as_ref().filter(|_| job.outcome != Some(Outcome::Cancelled));
    let changed_code = job.source.as_ref().and_then(|source| source.change_in_words());
    let page = JobPage {
        id: job.id,
        name: name(&job.name, &job.command),
        whose: format!("{} of {}", job.user, job.project),
        badge: Badge::of(&job),
        is_private,
        can_cancel: !is_private && job.state != State::Completed && !job.is_called_off(),
        cause: diagnosis.map(|diagnosis| Cause::of(diagnosis, is_owner)),
        rerun: job.rerun_command().filter(|_| is_owner && diagnosis.is_none()),
        changed_code: changed_code.map(|change| sentence(&change)),
        sizing_advice: job.sizing_advice().iter().map(|advice| sentence(advice)).collect(),
        history,
        files,
        script,
        wait,
        bar: job.progress.as_ref().map(|progress| Bar::of(progress, &job, now)),
        figures: figures(&job, spending::of_job(&visit, &job).await, now),
        timeline: timeline(&job, now),
        command: shortened(&plain(&command(&job.command)), MOST_CHARACTERS),
        ways_in: ways_in(&job, &visit.caller),
        facts: facts(&job),
        times: times
            .into_iter()
            .filter_map(|(label, time)| Some((label, Moment::past(time?, now))))
            .collect(),
        links: links(&job),
        has_several_nodes: job.node_count() > 1,
        nodes: job.placements.clone(),
        failed_node: job.failed_node,
        log_node: node,
        properties: properties
            .filter(|it| it.name != Steps::PROPERTY || job.progress.is_none())
            .map(property)
            .collect(),
    };
    Page::new(format!("Job {}", job.id), A_MOMENT, &page)
}

async fn script(visit: &Visit, job: &Job) -> Option<String> {
    job.source.as_ref().filter(|source| source.has_script)?;
    let (id, asker) = (job.id, visit.clone());
    let fetch = async move {
        let mut source = asker.ask::<GetSource>(&ById { id }).await?;
        source.script = source.script.map(|script| shortened(&script, MOST_SCRIPT_CHARACTERS));
        Ok(source)
    };
    let (subject, freshness) = (NodeId { job: id, node: 0 }, Freshness::new((), Duration::MAX));
    let source = visit.caches.sources.get(&visit.caller, subject, freshness, fetch).await?.ok()?;
    let lines = source.script.as_ref()?.lines().map(|line| plain(&line.replace('\t', "    ")));
    Some(lines.collect::<Vec<_>>().join("\n"))
}

fn ways_in(job: &Job, visitor: &Caller) -> Vec<(&'static str, String)> {
    let owner = Caller { project: job.project.clone(), user: job.user.clone() };
    if job.state == State::Completed || !visitor.may_enter_jobs_of(&owner) {
        return Vec::new();
    }
    let id = job.id;
    let mut ways = vec![("Shell", format!("accelbus exec {id}"))];
    ways.extend(job.ports.iter().map(|name| ("Port", format!("accelbus forward {id} {name}"))));
    if job.ports.is_empty() {
        ways.push(("Port", format!("accelbus forward {id} 8888")));
    }
    ways.push(("SSH", format!("ssh job-{id}")));
    ways
}

async fn wait(visit: &Visit, id: JobId, now: Timestamp) -> Wait {
    let safe = |lines: Vec<String>| lines.iter().map(|line| plain(line)).collect();
    match visit
        .ask::<Explain>(&ExplainRequest { id: Some(id), quick: true, ..Default::default() })
        .await
    {
        Ok(why) => Wait {
            reasons: safe(why.reasons),
            blocked_by: why.blocked_by.into_iter().take(12).collect(),
            position: why.queue_position,
            start: why.estimated_start.map(|start| Moment::ahead(start, now)),
        },
        Err(error) => Wait {
            reasons: safe(vec![format!("The reason is unknown: {error}.")]),
            ..Default::default()
        },
    }
}

fn figures(job: &Job, cost: String, now: Timestamp) -> Vec<(&'static str, String)> {
    if job.host.is_none() && job.earlier_attempts.is_empty() {
        return Vec::new();
    }
    let earlier =
        job.earlier_attempts.iter().filter_map(|it| Some(between(it.started_at?, it.ended_at)));
    let ran: Duration = earlier.chain(job.run_time(now)).sum();
    let asked =
        job.resources.gpu_fraction.or(job.resources.gpu_count.map(Into::into)).unwrap_or(0.0)
            * f64::from(job.node_count());
    let cards = if job.accelerators.is_empty() { asked } else { job.cards_held().into() };
    let limit = job
        .time_limit_ms
        .map_or(String::new(), |ms| format!(" of {}", span(Duration::from_millis(ms))));
    vec![
        ("Run time", job.run_time(now).map_or("–".into(), |time| span(time) + &limit)),
        ("GPU-hours", amount(cards * ran.as_secs_f64() / 3600.0)),
        ("Cost", cost),
        ("Cards", self::cards(job).unwrap_or("–".into())),
    ]
}

fn facts(job: &Job) -> Vec<(&'static str, String)> {
    let millis = |ms| span(Duration::from_millis(ms));
    let facts = [
        ("Needs", Some(Demand::of(job).describe())),
        ("Folder", job.upload.as_ref().map(|_| "a copy of its upload".into()).or(job.cwd.clone())),
        ("Commit", job.source.as_ref().and_then(|source| source.commit_in_words())),
        ("Image", job.image.as_ref().map(ToString::to_string)),
        (
            "Priority",
            Some(format!("{}{}", job.priority, if job.preemptible { ", preemptible" } else { "" })),
        ),
        ("Time limit", job.time_limit_ms.map(millis)),
        (
            "Continued",
            (job.r#continue > 0)
                .then(|| format!("{} of {} times", job.continuations, job.r#continue)),
        ),
        ("Retries", (job.retries > 0).then(|| job.retries.to_string())),
        ("CPU time", job.usage.map(|usage| millis(usage.cpu_ms))),
        ("Peak RAM", job.usage.map(|usage| usage.peak_memory_mib.to_string())),
        ("Peak GPU memory", job.usage.and_then(|usage| usage.gpu_memory_in_words())),
        ("Mean GPU load", job.usage.and_then(|it| Some(format!("{}%", it.gpu_load_mean_percent?)))),
        ("Output", job.output.as_ref().map(|output| format!("{} on {}", output.path, output.host))),
    ];
    facts.into_iter().filter_map(|(label, text)| Some((label, plain(&text?)))).collect()
}

/// Each with its label, its address and its text.
fn links(job: &Job) -> Vec<(&'static str, String, String)> {
    let host = job
        .host
        .iter()
        .filter(|_| job.placements.is_empty())
        .map(|host| ("Host", format!("/?host={host}"), host.to_string()));
    let array = job
        .array
        .iter()
        .map(|array| ("Array", format!("/jobs?array={}", array.id), array.to_string()));
    let after = job
        .after
        .iter()
        .chain(&job.after_any)
        .chain(&job.after_failure)
        .chain(&job.after_start)
        .chain(&job.after_matching)
        .take(8)
        .map(|id| ("After", format!("/jobs/{id}"), format!("job {id}")));
    let parent = job.parent.map(|id| ("Submitted by", format!("/jobs/{id}"), format!("job {id}")));
    let original = job.rerun_of.map(|id| match job.array {
        Some(_) => ("Rerun of", format!("/jobs?array={id}"), format!("array {id}")),
        None => ("Rerun of", format!("/jobs/{id}"), format!("job {id}")),
    });
    host.chain(array).chain(original).chain(parent).chain(after).collect()
}

fn property(Property { name, value, .. }: Property) -> (String, String) {
    let text = match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    (plain(&name), shortened(&plain(&text), MOST_CHARACTERS))
}
