//! A job's time limit, and the warning that comes before it.

use std::time::Duration;

use accelbus_protocol::signal::WarningSignal;
use tokio::time::Instant;

use super::wire::Launch;
use crate::environment::DEADLINE_VARIABLE;

/// How often a warning is tried again while no process handles it.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The times at which a running attempt is warned and stopped.
pub struct Deadline {
    start: Instant,
    limit: Option<Duration>,
    warning: Option<WarningSignal>,
    /// `None` once the warning has been sent, and if there is none to send.
    warn_at: Option<Instant>,
    has_warned: bool,
    has_found_no_handler: bool,
}

impl Deadline {
    /// Starts the attempt's time, and tells the job when that ends.
    pub fn start(launch: &mut Launch) -> Self {
        if let Some(end) =
            launch.time_limit.and_then(|limit| accelbus_bus::now().checked_add(limit).ok())
        {
            let variable = || (DEADLINE_VARIABLE.to_owned(), end.as_second().to_string());
            launch.process.env.extend([variable()]);
            if !launch.shared_env.is_empty() {
                launch.shared_env.extend([variable()]);
            }
        }
        // Where only node 0 runs the command, its launcher passes the warning on.
        let is_idle =
            launch.node.as_ref().is_some_and(|it| it.facts.head_only && it.facts.rank > 0);
        let mut deadline = Self {
            start: Instant::now(),
            limit: None,
            warning: launch.process.signal.filter(|_| !is_idle),
            warn_at: None,
            has_warned: false,
            has_found_no_handler: false,
        };
        deadline.set_limit(launch.time_limit);
        deadline
    }

    /// A job that has been warned is warned again only if the new limit makes the warning due later than now.
    pub fn set_limit(&mut self, limit: Option<Duration>) {
        // The tracker repeats the limit with every list.
        if limit == self.limit {
            return;
        }
        self.limit = limit;
        let due =
            self.warning.zip(limit).map(|(warning, limit)| self.start + warning.due_after(limit));
        self.warn_at = due.filter(|at| !self.has_warned || *at > Instant::now());
    }

    pub fn has_passed(&self) -> bool {
        self.end().is_some_and(|end| end <= Instant::now())
    }

    /// When there is next something to do.
    pub fn next(&self) -> Option<Instant> {
        self.end().into_iter().chain(self.warn_at).min()
    }

    pub fn due_warning(&self) -> Option<WarningSignal> {
        self.warning.filter(|_| self.warn_at.is_some_and(|at| at <= Instant::now()))
    }

    pub fn has_warned(&self) -> bool {
        self.has_warned
    }

    pub fn note_warned(&mut self) {
        self.warn_at = None;
        self.has_warned = true;
    }

    /// Has the warning tried again soon. Says whether this is the first time.
    pub fn note_no_handler(&mut self) -> bool {
        self.warn_at = Some(Instant::now() + RETRY_INTERVAL);
        !std::mem::replace(&mut self.has_found_no_handler, true)
    }

    fn end(&self) -> Option<Instant> {
        self.limit.map(|limit| self.start + limit)
    }
}
