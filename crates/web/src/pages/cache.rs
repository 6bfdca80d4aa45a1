//! Keeps the answers that are too costly, or too slow, to ask for whenever a live page is drawn.
//!
//! An answer is fetched beside the drawing, which waits only a moment for it and otherwise shows the one
//! before. Each reader has answers of their own, since the services answer each according to their rights.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use accelbus_protocol::{
    Caller, Error,
    api::tracker::{Failures, JobSource, ResultFiles, UsageHistories},
    results::NodeId,
};
use tokio::{sync::watch, time};

use crate::lock;

/// The pause before an answer is fetched again is at least this many times as long as its last fetch took.
const PAUSE_FACTOR: u32 = 25;
const DRAWING_WAITS: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(120);
/// However slow it is to fetch, an answer that is known to be out of date is fetched again after this time.
const LONGEST_OUTDATED: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// An answer that nobody has asked for in this time is dropped.
const KEPT_FOR: Duration = Duration::from_secs(60);
const MOST_ANSWERS: usize = 1000;

/// One cache for each kind of answer.
#[derive(Default)]
pub struct Caches {
    pub(super) failures: Cache<Failures>,
    pub(super) histories: Cache<UsageHistories>,
    pub(super) listings: Cache<ResultFiles>,
    pub(super) sources: Cache<JobSource>,
}

/// `None` while the first answer is still on its way.
pub type Answer<T> = Option<Result<Arc<T>, Error>>;

pub struct Cache<T>(Mutex<HashMap<(Caller, NodeId), Entry<T>>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

struct Entry<T> {
    /// Its sender exists for as long as a fetch is under way.
    last: watch::Receiver<Option<Fetched<T>>>,
    version: u64,
    asked: Instant,
}

struct Fetched<T> {
    answer: Result<Arc<T>, Error>,
    at: Instant,
    took: Duration,
}

impl<T> Clone for Fetched<T> {
    fn clone(&self) -> Self {
        Self { answer: self.answer.clone(), at: self.at, took: self.took }
    }
}

/// When an answer is out of date.
pub struct Freshness {
    version: u64,
    lasts: Duration,
}

impl Freshness {
    /// An answer holds for `lasts`, or until `basis` changes.
    pub fn new(basis: impl Hash, lasts: Duration) -> Self {
        let mut hasher = DefaultHasher::new();
        basis.hash(&mut hasher);
        Self { version: hasher.finish(), lasts }
    }
}

impl<T> Entry<T> {
    fn is_due(&self, freshness: &Freshness, now: Instant) -> bool {
        if self.last.has_changed().is_ok() {
            return false;
        }
        self.last.borrow().as_ref().is_none_or(|last| {
            let pause = match &last.answer {
                Err(_) => RETRY_AFTER,
                Ok(_) if self.version == freshness.version => {
                    freshness.lasts.max(last.took * PAUSE_FACTOR)
                }
                Ok(_) => (last.took * PAUSE_FACTOR).min(LONGEST_OUTDATED),
            };
            now.saturating_duration_since(last.at) >= pause
        })
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// The latest answer about `subject` for this reader. `fetch` runs only if a new one is due.
    pub async fn get(
        &self,
        reader: &Caller,
        subject: NodeId,
        freshness: Freshness,
        fetch: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Answer<T> {
        let mut last = {
            let (mut all, now) = (lock(&self.0), Instant::now());
            all.retain(|_, entry| now < entry.asked + KEPT_FOR);
            if all.len() >= MOST_ANSWERS {
                let oldest = all.values().map(|entry| entry.asked).min();
                all.retain(|_, entry| Some(entry.asked) != oldest);
            }
            let empty = || Entry { last: watch::channel(None).1, version: 0, asked: now };
            let entry = all.entry((reader.clone(), subject)).or_insert_with(empty);
            entry.asked = now;
            let before = entry.last.borrow().clone();
            if !entry.is_due(&freshness, now) {
                return before.map(|last| last.answer);
            }
            let (sender, last) = watch::channel(before);
            entry.last = last.clone();
            entry.version = freshness.version;
            tokio::spawn(async move {
                let answer = time::timeout(FETCH_TIMEOUT, fetch).await;
                let answer = answer.unwrap_or_else(|_| Err(Error::unavailable("it took too long")));
                let (answer, at) = (answer.map(Arc::new), Instant::now());
                sender.send_replace(Some(Fetched { answer, at, took: at - now }));
            });
            last
        };
        let _ = time::timeout(DRAWING_WAITS, last.changed()).await;
        last.borrow().clone().map(|last| last.answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_is_fetched_again_only_for_another_reader_or_once_its_basis_has_changed() {
        let (cache, subject) = (Cache::default(), NodeId { job: 2.try_into().unwrap(), node: 0 });
        let get = async |user: &str, basis: u8, answer: u8| {
            let reader = Caller { project: "lab".parse().unwrap(), user: user.parse().unwrap() };
            let freshness = Freshness::new(basis, Duration::MAX);
            let got = cache.get(&reader, subject, freshness, async move { Ok(answer) }).await;
            got.map(|answer| *answer.unwrap())
        };
        assert_eq!([get("ann", 0, 1).await, get("ann", 0, 2).await], [Some(1), Some(1)]);
        assert_eq!(get("bob", 0, 3).await, Some(3));
        let changed = async {
            while get("ann", 1, 4).await != Some(4) {
                time::sleep(Duration::from_millis(5)).await;
            }
        };
        time::timeout(Duration::from_secs(30), changed).await.unwrap();
    }
}
