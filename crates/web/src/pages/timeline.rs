//! A job's waits and attempts, from its submit until its end, or until now.

use accelbus_protocol::{
    Timestamp,
    job::{EndCause, Job},
    phrase::{plain, span},
};

use super::{
    row::Badge,
    words::{between, percent},
};

/// One wait or attempt on the timeline.
pub struct Stretch {
    pub label: String,
    pub class: &'static str,
    /// In percent of the whole.
    pub left: f64,
    pub width: f64,
    pub length: String,
    pub message: String,
}

pub fn timeline(job: &Job, now: Timestamp) -> Vec<Stretch> {
    let end = job.completed_at.unwrap_or(now);
    let share = |from, to| {
        percent(between(from, to).as_secs_f64(), between(job.submitted_at, end).as_secs_f64())
    };
    let stretch = |label: String, class, (from, to), message: &str| Stretch {
        label,
        class,
        left: share(job.submitted_at, from),
        width: share(from, to),
        length: span(between(from, to)),
        message: plain(message),
    };
    let (mut stretches, mut queued_at) = (Vec::new(), job.submitted_at);
    for earlier in &job.earlier_attempts {
        let start = earlier.started_at.unwrap_or(earlier.ended_at);
        let class = match earlier.end_cause {
            EndCause::Preempted | EndCause::TimeLimit | EndCause::Requeued => "warn",
            _ => "bad",
        };
        let label = format!("Attempt {} on {}", earlier.attempt, earlier.host);
        stretches.push(stretch("Queued".into(), "calm", (queued_at, start), ""));
        stretches.push(stretch(label, class, (start, earlier.ended_at), &earlier.message));
        queued_at = earlier.ended_at;
    }
    let start = job.started_at.unwrap_or(end);
    let ending = job.message.as_deref().filter(|_| job.outcome.is_some()).unwrap_or_default();
    stretches.push(stretch(
        "Queued".into(),
        "calm",
        (queued_at, start),
        if job.host.is_some() { "" } else { ending },
    ));
    if let Some(host) = job.hosts_in_words() {
        stretches.push(stretch(
            format!("Attempt {} on {host}", job.attempt),
            Badge::of(job).class,
            (start, end),
            ending,
        ));
    }
    stretches
}
