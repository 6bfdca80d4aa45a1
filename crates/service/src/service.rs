//! A running part of Accelbus, as its starter sees it.

use futures_util::FutureExt;
use tokio::task::{JoinHandle, JoinSet};

/// The tasks of one service. None of them ends by itself while all is well.
#[derive(Default)]
pub struct Service {
    tasks: JoinSet<End>,
    last: Option<JoinHandle<()>>,
}

/// Why a service has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Failed,
    /// Another copy has taken over.
    Replaced,
}

impl Service {
    /// Adds a task that may be cut off at any point.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_until(End::Failed, task);
    }

    pub(crate) fn spawn_until(
        &mut self,
        end: End,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        // With one type for all tasks, the runtime's code for a task is compiled once.
        self.tasks.spawn(task.map(move |()| end).boxed());
    }

    /// Adds the task that must not be cut off, and that ends by itself once the others are gone.
    pub fn spawn_last(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.last = Some(tokio::spawn(task));
    }

    /// Resolves if a task ends, after which the service can only be stopped.
    pub async fn ended(&mut self) -> End {
        let ended = match &mut self.last {
            Some(last) => tokio::select! {
                ended = self.tasks.join_next() => ended,
                _ = last => self.last.take().and(None),
            },
            None => self.tasks.join_next().await,
        };
        ended.and_then(Result::ok).unwrap_or(End::Failed)
    }

    /// Like [`Self::ended`], for a part that has no standby.
    pub async fn broken(&mut self) {
        self.ended().await;
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        if let Some(last) = self.last {
            // A panic has already been printed.
            let _ = last.await;
        }
    }
}
