//! Wakes the requests that wait for a job, an array or a property.
//!
//! A waiter registers first and reads the database second, so no change can fall between the two.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::Property,
    job::{Job, JobId},
    limits::LATEST_FIRST_READ,
};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

/// How many requests read the database at a time.
pub const MOST_READS: usize = 8;
/// How many of one user's waiters do.
const TURNS: usize = MOST_READS / 2;

#[derive(Clone)]
pub enum News {
    Changed(Arc<Job>),
    Set(Arc<Property>),
    /// The array with this id is complete.
    ArrayCompleted,
    /// A commit failed, and may have applied all the same. Read the database again.
    Unsure,
}

impl News {
    pub fn is_of_a_job_that(&self, is: impl Fn(&Job) -> bool) -> bool {
        matches!(self, Self::Changed(job) if is(job))
    }
}

/// A channel would take a kilobyte for each waiter. One takes its news between any two commits, which
/// bounds this.
#[derive(Default)]
struct Inbox {
    news: Mutex<VecDeque<News>>,
    arrived: Notify,
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, VecDeque<News>> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn put(&self, news: News) {
        self.lock().push_back(news);
        self.arrived.notify_one();
    }

    async fn take(&self) -> News {
        loop {
            if let Some(news) = self.lock().pop_front() {
                return news;
            }
            self.arrived.notified().await;
        }
    }
}

#[derive(Default)]
struct Register {
    /// By job, and by a key for each watch.
    listeners: BTreeMap<(JobId, u64), Arc<Inbox>>,
    last_key: u64,
    turns: HashMap<Caller, Weak<Semaphore>>,
}

#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<Register>>);

impl Waiters {
    fn lock(&self) -> MutexGuard<'_, Register> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self, ids: Vec<JobId>) -> Watch {
        let inbox = Arc::<Inbox>::default();
        let mut register = self.lock();
        register.last_key += 1;
        let key = register.last_key;
        register.listeners.extend(ids.iter().map(|&id| ((id, key), inbox.clone())));
        Watch { waiters: self.clone(), ids, key, inbox, has_read: false }
    }

    fn turns_of(&self, caller: &Caller) -> Arc<Semaphore> {
        let all = &mut self.lock().turns;
        all.get(caller).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(TURNS));
            all.retain(|_, other| other.strong_count() > 0);
            all.insert(caller.clone(), Arc::downgrade(&turns));
            turns
        })
    }

    pub fn wake(&self, id: JobId, news: impl FnOnce() -> News) {
        let register = self.lock();
        let mut listeners = register.listeners.range((id, 0)..=(id, u64::MAX)).peekable();
        if listeners.peek().is_some() {
            let news = news();
            listeners.for_each(|(_, listener)| listener.put(news.clone()));
        }
    }

    pub fn unsettle(&self) {
        let register = self.lock();
        let each_once: BTreeMap<_, _> =
            register.listeners.iter().map(|((_, key), listener)| (key, listener)).collect();
        each_once.values().for_each(|listener| listener.put(News::Unsure));
    }
}

pub struct Watch {
    waiters: Waiters,
    ids: Vec<JobId>,
    key: u64,
    inbox: Arc<Inbox>,
    has_read: bool,
}

impl Watch {
    /// A waiter holds this while it reads, so that a crowd of them queues behind their own user's.
    ///
    /// One whose first turn has not come soon after its `deadline` is refused. Its client is about to
    /// give up and ask again, and a queue that is read for clients who have left only grows.
    pub async fn turn(
        &mut self,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<OwnedSemaphorePermit, Error> {
        let turn = self.waiters.turns_of(caller).acquire_owned();
        let turn = match std::mem::replace(&mut self.has_read, true) {
            true => turn.await,
            false => timeout_at(deadline + LATEST_FIRST_READ, turn).await.map_err(|_| {
                let cause =
                    "your waits come faster than they can be read; open fewer, or longer ones";
                Error::new(ErrorCode::Busy, cause)
            })?,
        };
        turn.map_err(Error::internal)
    }

    /// `None` at the deadline.
    pub async fn next(&mut self, deadline: Instant) -> Option<News> {
        timeout_at(deadline, self.inbox.take()).await.ok()
    }

    /// Waits for news that `matters`, or that is unsure. `None` at the deadline.
    pub async fn until(
        &mut self,
        deadline: Instant,
        matters: impl Fn(&News) -> bool,
    ) -> Option<News> {
        while let Some(news) = self.next(deadline).await {
            if matches!(news, News::Unsure) || matters(&news) {
                return Some(news);
            }
        }
        None
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut register = self.waiters.lock();
        self.ids.iter().for_each(|&id| drop(register.listeners.remove(&(id, self.key))));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_that_is_still_unread_after_its_timeout_is_busy_and_one_that_was_read_ends() {
        let (waiters, ann) = (Waiters::default(), Caller::admin());
        let bob = Caller { user: "bob".parse().unwrap(), ..Caller::admin() };
        let (start, watch) = (Instant::now(), || waiters.watch(Vec::new()));
        let deadline = start + Duration::from_secs(5);
        let mut read = watch();
        drop(read.turn(&ann, deadline).await.unwrap());
        let mut backlog = Vec::new();
        for _ in 0..TURNS {
            backlog.push(watch().turn(&ann, deadline).await.unwrap());
        }

        let refusal = watch().turn(&ann, deadline).await.unwrap_err();
        assert_eq!((refusal.code, start.elapsed()), (ErrorCode::Busy, Duration::from_secs(8)));
        assert!(watch().turn(&bob, deadline).await.is_ok());

        let clears = async {
            sleep(Duration::from_secs(60)).await;
            drop(backlog);
        };
        assert!(tokio::join!(read.turn(&ann, deadline), clears).0.is_ok());
    }
}
