//! A job, or a whole array, as a row of a table.

use accelbus_placement::Demand;
use accelbus_protocol::{
    Timestamp,
    array::Array,
    job::{Job, JobId, JobProgress, Outcome, State},
    phrase::{plain, shortened, span},
};

use super::words::{Moment, between, name, number, percent};

/// A job or an array, ready for the template.
pub struct Row {
    pub id: JobId,
    /// "7", or "7–106"
    pub ids: String,
    pub link: String,
    pub name: String,
    pub user: String,
    pub project: String,
    pub badge: Badge,
    /// Where it runs or ran, or else what it needs.
    pub place: String,
    pub time: String,
    /// Of its end, or else of its submit.
    pub when: Moment,
    pub bar: Option<Bar>,
    pub message: String,
    pub may_rent: bool,
    pub position: Option<u64>,
    pub start: Option<Moment>,
}

/// A short coloured label.
pub struct Badge {
    pub class: &'static str,
    pub text: String,
}

/// A bar of coloured parts.
pub struct Bar {
    /// Each with its class and its width in percent.
    pub parts: Vec<(&'static str, f64)>,
    pub text: String,
}

impl Badge {
    fn new(state: State, outcome: Option<Outcome>) -> Self {
        let class = match (outcome, state) {
            (Some(Outcome::Succeeded), _) => "good",
            (Some(Outcome::Cancelled | Outcome::Skipped), _) | (None, State::Queued) => "calm",
            (Some(_), _) => "bad",
            (None, State::Stopping) => "warn",
            (None, _) => "busy",
        };
        Self {
            class,
            text: outcome
                .map_or(state.to_string(), |outcome| outcome.to_string().replace('_', " ")),
        }
    }

    pub fn of(job: &Job) -> Self {
        let warning = |text: &str| Self { class: "warn", text: format!("{}, {text}", job.state) };
        match job.outcome {
            None if job.unreachable => warning("unreachable"),
            None if job.idle_since.is_some() => warning("idle"),
            outcome => Self::new(job.state, outcome),
        }
    }
}

impl Bar {
    pub fn of(
        JobProgress { steps, expected_end }: &JobProgress,
        job: &Job,
        now: Timestamp,
    ) -> Self {
        let mut text = format!("{} of {}", number(steps.done), number(steps.total));
        text.extend(steps.visible_text().map(|text| format!(", {}", shortened(&plain(text), 200))));
        let end = expected_end.filter(|_| job.state == State::Running && steps.done < steps.total);
        text.extend(end.map(|end| format!(", done {}", Moment::ahead(end, now).text)));
        Self { parts: vec![("busy", percent(steps.done as f64, steps.total as f64))], text }
    }

    fn of_array(array: &Array) -> Self {
        let tally = &array.tally;
        let ended = tally
            .outcomes
            .iter()
            .map(|(&outcome, &count)| (Badge::new(State::Completed, Some(outcome)).class, count));
        let parts = ended.chain([("busy", tally.running.into())]);
        let parts = parts.map(|(class, count)| (class, percent(count as f64, array.count.into())));
        Self { parts: parts.collect(), text: tally.describe().replace('_', " ") }
    }
}

/// "2 × H100"
pub fn cards(job: &Job) -> Option<String> {
    if job.placements.len() > 1 {
        return job.cards_of_nodes_in_words();
    }
    let kinds = job.accelerators.chunk_by(|a, b| a.product_id == b.product_id).map(|kind| {
        let count = kind[0].share.map_or(kind.len().to_string(), |share| share.to_string());
        format!("{count} × {}", plain(&kind[0].product_id))
    });
    Some(kinds.collect::<Vec<_>>().join(", ")).filter(|cards| !cards.is_empty())
}

impl Row {
    pub fn of_job(job: &Job, now: Timestamp) -> Self {
        let index = job.array.map_or(String::new(), |array| format!(" [{}]", array.index));
        let has_failed =
            !matches!(job.outcome, None | Some(Outcome::Succeeded | Outcome::Cancelled));
        let progress = job.progress.as_ref().filter(|_| job.outcome.is_none());
        let cause = job.diagnosis.as_ref().map(|it| it.message.as_str()).or(job.message.as_deref());
        let failure = cause.filter(|_| has_failed).unwrap_or_default();
        Self {
            id: job.id,
            ids: job.id.to_string(),
            link: format!("/jobs/{}", job.id),
            name: name(&job.name, &job.command) + &index,
            user: job.user.to_string(),
            project: job.project.to_string(),
            badge: Badge::of(job),
            place: match (job.hosts_in_words(), cards(job)) {
                (Some(host), Some(cards)) => format!("{cards} on {host}"),
                (Some(host), None) => host.to_string(),
                (None, _) => plain(&Demand::of(job).describe()),
            },
            time: job.run_time(now).map(span).unwrap_or_default(),
            when: Moment::past(job.completed_at.unwrap_or(job.submitted_at), now),
            bar: progress.map(|progress| Bar::of(progress, job, now)),
            message: shortened(&plain(failure), 200),
            may_rent: job.rent_after_ms.is_some(),
            position: None,
            start: None,
        }
    }

    pub fn of_array(array: &Array, now: Timestamp) -> Self {
        let tally = &array.tally;
        let outcome =
            tally.first_failure.as_ref().map_or(Outcome::Succeeded, |failure| failure.outcome);
        Self {
            id: array.id,
            ids: format!("{}–{}", array.id, array.last()),
            link: format!("/jobs?array={}", array.id),
            name: name(&array.name, &array.command),
            user: array.user.to_string(),
            project: array.project.to_string(),
            badge: Badge::new(tally.state, tally.completed_at.map(|_| outcome)),
            place: format!("{} per job", plain(&Demand::of_outline(&array.each_job).describe())),
            time: tally
                .started_at
                .map(|start| span(between(start, tally.completed_at.unwrap_or(now))))
                .unwrap_or_default(),
            when: Moment::past(tally.completed_at.unwrap_or(array.submitted_at), now),
            bar: Some(Bar::of_array(array)),
            message: String::new(),
            may_rent: array.each_job.rent_after_ms.is_some(),
            position: None,
            start: None,
        }
    }
}
