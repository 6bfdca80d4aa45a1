//! How far a job or an array has come, in words and, on a terminal, as a bar.

use std::{
    cell::RefCell,
    io::{self, IsTerminal},
    time::Duration,
};

use accelbus_protocol::{
    ErrorCode, Timestamp,
    api::tracker::{ById, GetArray, GetProperty, GetPropertyRequest},
    array::Array,
    job::{JobId, JobProgress, Outcome, Steps},
    phrase::span,
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::{Itertools, chain};
use tokio::time;

use crate::{broker::Broker, print::plain};

/// A job may report far more often than anyone can read.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// The time left goes down between reports too.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Its completed jobs, with the pace of those that ran to their end.
pub fn of_array(array: &Array, now: Timestamp) -> JobProgress {
    let (done, total) = (array.tally.completed(), u64::from(array.count));
    let ran = [Outcome::Succeeded, Outcome::Failed, Outcome::TimedOut];
    let ran: u64 = ran.iter().filter_map(|outcome| array.tally.outcomes.get(outcome)).sum();
    let expected_end = array.tally.started_at.filter(|_| done < total).and_then(|start| {
        let left = now.duration_since(start).as_secs_f64() * (total - done) as f64 / ran as f64;
        now.checked_add(Duration::try_from_secs_f64(left).ok()?).ok()
    });
    JobProgress { steps: Steps { done, total, text: Some(array.tally.describe()) }, expected_end }
}

/// "40/100, 3m left, loss 0.2"
pub fn words(JobProgress { steps, expected_end }: &JobProgress, now: Timestamp) -> String {
    let left = expected_end.and_then(|end| Duration::try_from(end.duration_since(now)).ok());
    let left = left.filter(|_| steps.done < steps.total);
    let left = left.map(|left| format!("{} left", span(Duration::from_secs(left.as_secs() + 1))));
    let done = format!("{}/{}", steps.done, steps.total);
    chain!([done], left, steps.visible_text().map(String::from)).join(", ")
}

fn drawn(Steps { done, total, .. }: &Steps, width: usize) -> String {
    let filled = (u128::from(*done) * width as u128 / u128::from(*total).max(1)) as usize;
    format!("[{:-<width$}]", "#".repeat(filled.min(width)))
}

/// For a table on standard output.
pub fn cell(progress: &JobProgress, now: Timestamp) -> String {
    match io::stdout().is_terminal() {
        true => format!("{} {}", drawn(&progress.steps, 10), words(progress, now)),
        false => words(progress, now),
    }
}

/// One line on standard error, under whatever else is printed. It goes when this is dropped.
#[derive(Default)]
pub struct Bar(RefCell<Shown>);

#[derive(Default)]
struct Shown {
    text: Option<String>,
    line: Option<ProgressBar>,
    /// Other output has begun a line and not ended it, so drawing would wipe that out.
    is_line_taken: bool,
}

impl Bar {
    pub fn show(&self, progress: Option<&JobProgress>) {
        let text = |it: &JobProgress| {
            format!("{} {}", drawn(&it.steps, 24), plain(&words(it, Timestamp::now())))
        };
        self.0.borrow_mut().text = progress.map(text);
        self.draw();
    }

    /// Call it with `true` before other output, and after it with whether that stopped within a line.
    pub fn give_way(&self, is_line_taken: bool) {
        self.0.borrow_mut().is_line_taken = is_line_taken;
        self.draw();
    }

    fn draw(&self) {
        let Shown { text, line, is_line_taken } = &mut *self.0.borrow_mut();
        let new_line = || {
            let style =
                ProgressStyle::with_template("{wide_msg}").unwrap_or(ProgressStyle::default_bar());
            ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
        };
        match text.clone().filter(|_| !*is_line_taken) {
            Some(text) => line.get_or_insert_with(new_line).set_message(text),
            None => *line = None,
        }
    }

    /// Keeps it up to date, and never resolves. Off a terminal it asks the broker nothing.
    pub async fn follow_job<Never>(&self, broker: &Broker, id: JobId) -> Never {
        let timeout_ms = Some(LONGEST_PAUSE.as_millis() as u64);
        let mut next = GetPropertyRequest {
            id,
            name: Steps::PROPERTY.into(),
            after_version: Some(0),
            timeout_ms,
        };
        while io::stderr().is_terminal() {
            let (has_reported, pause) = match broker.call::<GetProperty>(&next).await {
                Ok(got) => {
                    next.after_version = Some(got.property.version);
                    (got.property.version > 0, LEAST_PAUSE)
                }
                // The properties of a colleague's job cannot be waited for, but its record has the counts.
                Err(error) => (error.code == ErrorCode::Forbidden, LONGEST_PAUSE),
            };
            if has_reported && let Ok(job) = broker.job(id).await {
                self.show(job.progress.as_ref());
            }
            time::sleep(pause).await;
        }
        std::future::pending().await
    }

    /// Likewise.
    pub async fn follow_array<Never>(&self, broker: &Broker, id: JobId) -> Never {
        while io::stderr().is_terminal() {
            if let Ok(array) = broker.call::<GetArray>(&ById { id }).await {
                self.show(Some(&of_array(&array, Timestamp::now())));
            }
            time::sleep(LONGEST_PAUSE / 2).await;
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_reads_as_a_share_and_a_time_left_that_is_never_negative() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let steps = Steps { done: 40, total: 100, text: Some("loss 0.2".into()) };
        let progress = JobProgress { steps, expected_end: Some(at(179)) };
        assert_eq!(drawn(&progress.steps, 10), "[####------]");
        assert_eq!(words(&progress, at(0)), "40/100, 3m left, loss 0.2");
        assert_eq!(words(&progress, at(200)), "40/100, loss 0.2");
    }
}
