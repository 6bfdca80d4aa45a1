//! Why a job has failed, or why the jobs of an array have. The tracker has already taken out the log's text
//! for a reader who may not read the log.

use std::time::Duration;

use accelbus_protocol::{
    api::tracker::{ById, GetFailures},
    array::Array,
    diagnosis::{Diagnosis, FailureGroup},
    job::JobId,
    phrase::{counted, plain, shortened},
    results::NodeId,
};

use super::{
    Visit,
    cache::Freshness,
    words::{capitalized, number, sentence},
};

/// An array's failures are also asked for again whenever there are more of them.
const LASTS: Duration = Duration::from_secs(60);
const LONGEST_INDICES: usize = 120;

/// A diagnosis, ready for the template.
pub struct Cause {
    pub code: String,
    pub message: String,
    pub line: Option<String>,
    /// Prose and commands in turn, starting with prose.
    pub advice: Vec<String>,
    pub command: Option<String>,
}

impl Cause {
    /// Only a job's owner can run it again, so nobody else is given the command.
    pub fn of(diagnosis: &Diagnosis, is_owner: bool) -> Self {
        let Diagnosis { code, message, advice, remedy, command, line } = diagnosis;
        Self {
            code: code.to_string(),
            message: capitalized(message),
            line: line.as_deref().map(plain),
            advice: remedy.as_ref().unwrap_or(advice).split('`').map(plain).collect(),
            command: command.as_deref().filter(|_| is_owner).map(plain),
        }
    }
}

/// The failed jobs of an array, by their causes.
pub struct Failures {
    /// "3 of 100 jobs failed"
    pub title: String,
    pub groups: Vec<Group>,
    /// Says which failures are in no group, or why there are no groups.
    pub note: Option<String>,
}

/// The jobs that have failed for one cause.
pub struct Group {
    /// "3 jobs"
    pub count: String,
    /// "Indices 3,17,40"
    pub indices: String,
    pub example: JobId,
    pub cause: Cause,
}

/// `None` if none of its jobs has failed.
pub async fn failures(visit: &Visit, array: &Array) -> Option<Failures> {
    let failed = Some(array.tally.failures()).filter(|failed| *failed > 0)?;
    let (id, asker) = (array.id, visit.clone());
    let fetch = async move { asker.ask::<GetFailures>(&ById { id }).await };
    let (subject, freshness) = (NodeId { job: id, node: 0 }, Freshness::new(failed, LASTS));
    let is_owner = visit.is(&array.project, &array.user);
    let group = |FailureGroup { count, indices, example, diagnosis }: &FailureGroup| Group {
        count: counted(number(*count), "job"),
        indices: format!(
            "{} {}",
            if *count == 1 { "Index" } else { "Indices" },
            shortened(indices, LONGEST_INDICES)
        ),
        example: *example,
        cause: Cause::of(diagnosis, is_owner),
    };
    let answer = visit.caches.failures.get(&visit.caller, subject, freshness, fetch).await;
    let (groups, note) = match answer {
        None => (Vec::new(), Some("The causes are being read.".into())),
        Some(Err(error)) => {
            (Vec::new(), Some(sentence(&format!("the causes are unknown: {error}"))))
        }
        Some(Ok(found)) => {
            let others = counted(number(found.others), "more failed job");
            let note = (found.others > 0).then(|| format!("These causes leave out {others}."));
            (found.groups.iter().map(group).collect(), note)
        }
    };
    let title = format!("{} of {} failed", number(failed), counted(number(array.count), "job"));
    Some(Failures { title, groups, note })
}
