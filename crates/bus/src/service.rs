//! A running part of Accelbus, as its starter sees it.

use tokio::task::{JoinHandle, JoinSet};

/// The tasks of one service. None of them ends by itself while all is well.
#[derive(Default)]
pub struct Service {
    tasks: JoinSet<()>,
    last: Option<JoinHandle<()>>,
}

impl Service {
    /// Adds a task that may be cut off at any point.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Adds the task that must not be cut off, and that ends by itself once the others are gone.
    pub fn spawn_last(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.last = Some(tokio::spawn(task));
    }

    /// Resolves if a task ends, after which the service can only be stopped.
    pub async fn broken(&mut self) {
        match &mut self.last {
            Some(last) => tokio::select! {
                _ = self.tasks.join_next() => {}
                _ = last => self.last = None,
            },
            None => drop(self.tasks.join_next().await),
        }
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        if let Some(last) = self.last {
            // A panic has already been printed.
            let _ = last.await;
        }
    }
}
