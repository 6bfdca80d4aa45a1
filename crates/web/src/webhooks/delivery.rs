//! One webhook's task: it posts each event until the receiver takes it, and only then moves on.
//!
//! The stored position never runs ahead of what was taken. It may lag by a second, so a crash repeats
//! a few events, under the same ids.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use accelbus_bus::Bus;
use accelbus_protocol::{Caller, Error, ErrorCode, api::feeds::Source, event::Event};
use accelbus_service::metrics::Counters;
use accelbus_store::commit::Writer;
use tokio::time::{self, Instant};
use tracing::field::display;

use super::{
    Hook,
    message::{self, Message},
    post::{Failure, Poster},
    source,
};
use crate::{BaseUrl, db::Stored, directory::Directory, lock};

const POLL_EVERY: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// For a position that has only passed events of other types.
const SAVE_IDLE_EVERY: Duration = Duration::from_secs(60);
const RECEIVER_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For a pause that the receiver asks for.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);

static POSTS: LazyLock<Counters> =
    LazyLock::new(|| Counters::new("webhook_posts", "Tries to deliver an event"));

/// What the delivery tasks of all webhooks share.
pub struct Courier {
    pub bus: Bus,
    pub site: BaseUrl,
    pub writer: Writer<Stored>,
    pub poster: Poster,
    pub directory: Directory,
}

impl Courier {
    pub async fn save(&self, hook: Hook) -> Result<(), Error> {
        self.writer.apply(hook.write()).await
    }

    pub async fn post(&self, hook: &Hook, event: &Event, timeout: Duration) -> Result<(), Failure> {
        if let Some(user) = hook.shown.user.clone() {
            let owner = Caller { project: hook.shown.project.clone(), user };
            let welcome =
                self.directory.await_welcome(&owner).await.map_err(|error| error.message)?;
            if welcome.map(|it| it.revocations) != Some(hook.owner_revocations) {
                let user = owner.user;
                return Err(
                    format!("its owner, {user}, was revoked after adding it; remove it").into()
                );
            }
        }
        let Some(mut message) = Message::new(hook.shown.format, event, &self.site) else {
            return Ok(());
        };
        message.headers.extend(event.trace().headers().map(|(name, value)| (name, value.into())));
        self.poster.post(hook, event.id, message, timeout).await
    }

    pub async fn deliver(self: Arc<Self>, hook: Arc<Mutex<Hook>>) {
        let saved = lock(&hook).clone();
        let sources: Vec<_> = saved.positions.keys().copied().collect();
        let mut round = Round { courier: self, hook, saved, saved_at: Instant::now() };
        loop {
            let mut is_busy = false;
            for &source in &sources {
                is_busy |= round.take_page(source).await;
            }
            if !is_busy {
                time::sleep(POLL_EVERY).await;
            }
        }
    }
}

struct Round {
    courier: Arc<Courier>,
    hook: Arc<Mutex<Hook>>,
    saved: Hook,
    saved_at: Instant,
}

impl Round {
    fn hook(&self) -> Hook {
        lock(&self.hook).clone()
    }

    fn move_to(&self, source: Source, position: Option<String>) {
        lock(&self.hook).positions.insert(source, position);
    }

    /// Says whether there were any events.
    async fn take_page(&mut self, source: Source) -> bool {
        let Hook { shown, positions, .. } = self.hook();
        let after = positions.get(&source).cloned().flatten();
        let page = match source::read(source, &self.courier.bus, &shown, after).await {
            Ok(page) => page,
            Err(error) if error.code == ErrorCode::CursorExpired => {
                tracing::warn!(webhook = %shown.name, "a webhook's feed was restored or has outrun it, so it goes on from the oldest event kept");
                self.move_to(source, None);
                let shown = &mut lock(&self.hook).shown;
                (shown.failing_since, shown.problem) = (None, None);
                return false;
            }
            Err(error) => {
                tracing::debug!(webhook = %shown.name, "cannot read its events yet: {error}");
                return false;
            }
        };
        for event in &page.events {
            if source::is_for(&shown, event) && message::is_told(shown.format, event) {
                self.insist(event).await;
            }
            if let Some(cursor) = event.cursor() {
                self.move_to(source, Some(cursor.to_string()));
            }
            self.save_after(SAVE_EVERY).await;
        }
        self.move_to(source, Some(page.next));
        let has_news = self.hook().shown != self.saved.shown;
        self.save_after(if has_news { Duration::ZERO } else { SAVE_IDLE_EVERY }).await;
        !page.events.is_empty()
    }

    /// Posts an event again and again, until the receiver has taken it.
    async fn insist(&mut self, event: &Event) {
        let (hook, job) = (self.hook(), message::job_of(event));
        let (webhook, traceparent) = (&hook.shown.name, event.traceparent.as_ref().map(display));
        for failures in 0.. {
            let posted = self.courier.post(&hook, event, RECEIVER_TIMEOUT).await;
            let result = if posted.is_ok() { "delivered" } else { "failed" };
            POSTS.count(&[("webhook", webhook), ("result", &result)]);
            let Err(Failure { problem, retry_after }) = posted else { break };
            if failures == 0 {
                tracing::warn!(job, traceparent, %webhook, "cannot deliver {}, and will keep trying: {problem}", event.event_type);
            }
            {
                let shown = &mut lock(&self.hook).shown;
                shown.failing_since.get_or_insert_with(accelbus_bus::now);
                shown.problem = Some(problem);
            }
            self.save_after(Duration::ZERO).await;
            time::sleep(pause(failures, retry_after)).await;
        }
        tracing::info!(job, traceparent, %webhook, "delivered {}", event.event_type);
        let shown = &mut lock(&self.hook).shown;
        (shown.delivered, shown.delivered_at) = (shown.delivered + 1, Some(accelbus_bus::now()));
        (shown.failing_since, shown.problem) = (None, None);
    }

    /// A failure is logged, and the next save does this one's work.
    async fn save_after(&mut self, span: Duration) {
        let hook = self.hook();
        let is_saved = (&hook.shown, &hook.positions) == (&self.saved.shown, &self.saved.positions);
        if !is_saved && self.saved_at.elapsed() >= span {
            if self.courier.save(hook.clone()).await.is_ok() {
                self.saved = hook;
            }
            self.saved_at = Instant::now();
        }
    }
}

fn pause(earlier_failures: u32, asked: Option<Duration>) -> Duration {
    let doubled = Duration::from_secs(2_u64.saturating_pow(earlier_failures)).min(LONGEST_PAUSE);
    doubled.max(asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_minute_unless_the_receiver_asks_for_more() {
        assert_eq!(
            [0, 1, 2, 5, 6, 9999].map(|failures| pause(failures, None).as_secs()),
            [1, 2, 4, 32, 60, 60]
        );
        let asked = |seconds| pause(2, Some(Duration::from_secs(seconds))).as_secs();
        assert_eq!([0, 90, u64::MAX].map(asked), [4, 90, 3600]);
    }
}
