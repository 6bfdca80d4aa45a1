//! Wakes the requests that wait for a job.
//!
//! A waiter registers first and reads the job second, so no change can fall between the two.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use accelbus_protocol::job::{Job, JobId};
use tokio::sync::mpsc;

pub enum News {
    Changed(Arc<Job>),
    /// A commit failed, and may have applied all the same. Read the jobs again.
    Unsure,
}

type Listeners = HashMap<JobId, HashMap<u64, mpsc::UnboundedSender<News>>>;

#[derive(Default)]
struct Register {
    listeners: Listeners,
    last_key: u64,
}

#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<Register>>);

impl Waiters {
    fn lock(&self) -> MutexGuard<'_, Register> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self, ids: Vec<JobId>) -> Watch {
        // A job changes only a few times, which bounds the channel.
        let (sender, news) = mpsc::unbounded_channel();
        let mut register = self.lock();
        register.last_key += 1;
        let key = register.last_key;
        for &id in &ids {
            register.listeners.entry(id).or_default().insert(key, sender.clone());
        }
        Watch { waiters: self.clone(), ids, key, news }
    }

    pub fn wake(&self, jobs: impl Iterator<Item = Job>) {
        let register = self.lock();
        for job in jobs {
            if let Some(listeners) = register.listeners.get(&job.id) {
                let job = Arc::new(job);
                listeners
                    .values()
                    .for_each(|listener| drop(listener.send(News::Changed(job.clone()))));
            }
        }
    }

    pub fn unsettle(&self) {
        let register = self.lock();
        let listeners: HashMap<_, _> = register.listeners.values().flatten().collect();
        listeners.values().for_each(|listener| drop(listener.send(News::Unsure)));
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
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut register = self.waiters.lock();
        for id in &self.ids {
            if let Some(listeners) = register.listeners.get_mut(id) {
                listeners.remove(&self.key);
                if listeners.is_empty() {
                    register.listeners.remove(id);
                }
            }
        }
    }
}
