//! Wakes the requests that wait for a job, an array or a property.
//!
//! A waiter registers first and reads the database second, so no change can fall between the two.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use accelbus_protocol::{
    api::tracker::Property,
    job::{Job, JobId},
};
use tokio::sync::mpsc;

#[derive(Clone)]
pub enum News {
    Changed(Arc<Job>),
    Set(Arc<Property>),
    /// The array with this id is complete.
    ArrayCompleted,
    /// A commit failed, and may have applied all the same. Read the database again.
    Unsure,
}

#[derive(Default)]
struct Register {
    /// By job, and by a key for each watch.
    listeners: BTreeMap<(JobId, u64), mpsc::UnboundedSender<News>>,
    last_key: u64,
}

#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<Register>>);

impl Waiters {
    fn lock(&self) -> MutexGuard<'_, Register> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self, ids: Vec<JobId>) -> Watch {
        // A waiter takes its news between any two commits, which bounds the channel.
        let (sender, news) = mpsc::unbounded_channel();
        let mut register = self.lock();
        register.last_key += 1;
        let key = register.last_key;
        register.listeners.extend(ids.iter().map(|&id| ((id, key), sender.clone())));
        Watch { waiters: self.clone(), ids, key, news }
    }

    pub fn wake(&self, id: JobId, news: impl FnOnce() -> News) {
        let register = self.lock();
        let mut listeners = register.listeners.range((id, 0)..=(id, u64::MAX)).peekable();
        if listeners.peek().is_some() {
            let news = news();
            listeners.for_each(|(_, listener)| drop(listener.send(news.clone())));
        }
    }

    pub fn unsettle(&self) {
        let register = self.lock();
        let each_once: BTreeMap<_, _> =
            register.listeners.iter().map(|((_, key), listener)| (key, listener)).collect();
        each_once.values().for_each(|listener| drop(listener.send(News::Unsure)));
    }
}

pub struct Watch {
    waiters: Waiters,
    ids: Vec<JobId>,
    key: u64,
    news: mpsc::UnboundedReceiver<News>,
}

impl Watch {
    /// `None` at the deadline.
    pub async fn next(&mut self, deadline: tokio::time::Instant) -> Option<News> {
        tokio::time::timeout_at(deadline, self.news.recv()).await.ok().flatten()
    }

    /// Waits for news that `matters`, or that is unsure. `false` at the deadline.
    pub async fn until(
        &mut self,
        deadline: tokio::time::Instant,
        matters: impl Fn(&News) -> bool,
    ) -> bool {
        while let Some(news) = self.next(deadline).await {
            if matches!(news, News::Unsure) || matters(&news) {
                return true;
            }
        }
        false
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut register = self.waiters.lock();
        self.ids.iter().for_each(|&id| drop(register.listeners.remove(&(id, self.key))));
    }
}
