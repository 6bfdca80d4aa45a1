//! One writer, group commit.
//!
//! One loop feeds a service's [`Machine`] all the inputs that are waiting, commits their changes and
//! their events in one transaction, and only then lets anything be sent or answered. If the commit
//! fails, the machine's memory is ahead of the database, so it is reloaded, and the inputs are tried
//! again one by one: a record that cannot be stored then fails alone.

mod storage;

use std::time::Duration;

use accelbus_protocol::{
    Error, ErrorCode,
    event::{Cursor, Draft, Sealed},
};
use sea_orm::DbErr;
pub use storage::Storage;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{Database, outbox::Outbox};

const MOST_WAITING: usize = 50_000;
const MOST_PER_COMMIT: usize = 1000;
const RELOAD_AFTER: Duration = Duration::from_secs(1);

/// What a [`Machine`] has decided for one group of inputs.
pub struct Step<M: Machine<S>, S: Storage = Database> {
    /// One for each input, in order.
    pub outputs: Vec<M::Output>,
    pub events: Vec<Draft>,
    pub changes: M::Changes,
}

/// A service's state, which the commit loop keeps in step with its storage.
#[allow(async_fn_in_trait, reason = "the simulation's futures are not `Send`")]
pub trait Machine<S: Storage = Database>: Sized {
    /// A commit can fail after it has applied, so a repeated input must do no harm.
    type Input;
    type Output;
    type Changes;

    /// Replaces what is in memory with what is stored.
    async fn reload(&mut self, storage: &S) -> Result<(), DbErr>;

    /// Applies the inputs to what is in memory. It may read the storage, and must send nothing.
    async fn decide(&mut self, storage: &S, inputs: &[Self::Input])
    -> Result<Step<Self, S>, DbErr>;

    /// Adds the changes to a commit. If it adds nothing, and there are no events, no transaction is made.
    fn write(writes: &mut S::Writes, changes: &Self::Changes) -> Result<(), DbErr>;

    /// Acts on changes that are now on disk.
    async fn committed(&mut self, changes: Self::Changes, events: Vec<Sealed>);
}

type Reply<Output> = oneshot::Sender<Result<Output, Error>>;
type Request<M, S> = (<M as Machine<S>>::Input, Reply<<M as Machine<S>>::Output>);

/// A handle through which a service hands inputs to its commit loop.
pub struct Writer<M: Machine<S>, S: Storage = Database>(mpsc::Sender<Request<M, S>>);

impl<M: Machine<S>, S: Storage> Clone for Writer<M, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Machine<S>, S: Storage> Writer<M, S> {
    /// Resolves once the input's changes are on disk.
    pub async fn apply(&self, input: M::Input) -> Result<M::Output, Error> {
        let stopping = || Error::unavailable("the service is stopping");
        let (reply, output) = oneshot::channel();
        self.0.try_send((input, reply)).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => {
                Error::new(ErrorCode::Busy, "too many writes are waiting")
            }
            mpsc::error::TrySendError::Closed(_) => stopping(),
        })?;
        output.await.map_err(|_| stopping())?
    }
}

/// The loop that owns a service's [`Machine`], and commits what it decides.
pub struct CommitLoop<M: Machine<S>, S: Storage = Database> {
    service: &'static str,
    storage: S,
    machine: M,
    /// The last commit failed, so the machine must be reloaded before it decides again.
    stale: bool,
    head: watch::Sender<Cursor>,
    requests: mpsc::Receiver<Request<M, S>>,
}

impl<M: Machine> CommitLoop<M> {
    /// Loads the machine from a database, and also gives the outbox that serves its events.
    pub async fn new(
        service: &'static str,
        database: &Database,
        machine: M,
    ) -> Result<(Self, Writer<M>, Outbox), DbErr> {
        let (commits, writer, head) = Self::load(service, database.clone(), machine).await?;
        Ok((commits, writer, Outbox::new(database.clone(), head)))
    }
}

impl<M: Machine<S>, S: Storage> CommitLoop<M, S> {
    /// Loads the machine, and also gives the position of the newest event that is known to be committed.
    pub async fn load(
        service: &'static str,
        storage: S,
        mut machine: M,
    ) -> Result<(Self, Writer<M, S>, watch::Receiver<Cursor>), DbErr> {
        machine.reload(&storage).await?;
        let (head, heads) = watch::channel(storage.head().await?);
        let (writer, requests) = mpsc::channel(MOST_WAITING);
        Ok((
            Self { service, storage, machine, stale: false, head, requests },
            Writer(writer),
            heads,
        ))
    }

    /// Runs until every [`Writer`] is gone. It must not be cancelled: it may be in a transaction.
    pub async fn run(mut self) {
        let mut waiting = Vec::new();
        while self.receive(&mut waiting).await {
            let (inputs, replies): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
            match self.commit(&inputs).await {
                Ok(outputs) => {
                    for (reply, output) in replies.into_iter().zip(outputs) {
                        let _ = reply.send(Ok(output));
                    }
                }
                Err(_) => self.commit_singly(inputs, replies).await,
            }
        }
        if let Err(error) = self.storage.close().await {
            tracing::warn!("cannot close the {}'s database: {error}", self.service);
        }
    }

    /// Waits for requests, and says whether there are any. Meanwhile it reloads a stale machine: a
    /// failed commit may have applied, and what it changed must not stay unknown until the next request.
    async fn receive(&mut self, waiting: &mut Vec<Request<M, S>>) -> bool {
        while self.stale {
            tokio::select! {
                biased;
                count = self.requests.recv_many(waiting, MOST_PER_COMMIT) => return count > 0,
                () = self.storage.sleep(RELOAD_AFTER) => drop(self.refresh().await),
            }
        }
        self.requests.recv_many(waiting, MOST_PER_COMMIT).await > 0
    }

    /// Commits each input alone. If the database itself is at fault, the remaining inputs fail at once,
    /// rather than each after a wait of its own.
    async fn commit_singly(&mut self, inputs: Vec<M::Input>, replies: Vec<Reply<M::Output>>) {
        let mut outage = None;
        for (input, reply) in inputs.into_iter().zip(replies) {
            if outage.is_none() {
                outage = self.refresh().await.err();
            }
            let output = match &outage {
                Some(error) => Err(error.clone()),
                None => self.commit(&[input]).await,
            };
            let _ = reply.send(output.map(|mut one| one.remove(0)).map_err(crate::unavailable));
        }
    }

    async fn refresh(&mut self) -> Result<(), DbErr> {
        if self.stale {
            // An empty commit fails if another copy of the service has taken over, which spares the load.
            self.storage.commit(self.storage.writes(), &[]).await?;
            self.head.send_replace(self.storage.head().await?);
            self.machine.reload(&self.storage).await?;
            self.stale = false;
        }
        Ok(())
    }

    async fn commit(&mut self, inputs: &[M::Input]) -> Result<Vec<M::Output>, DbErr> {
        let result = async {
            self.refresh().await?;
            let Step { outputs, events, changes } =
                self.machine.decide(&self.storage, inputs).await?;
            self.store(events, changes).await.map(|()| outputs)
        }
        .await;
        self.stale = result.is_err();
        result
            .inspect_err(|error| tracing::error!("the {} could not commit: {error}", self.service))
    }

    /// Numbers the events, commits them with the changes, and then lets the machine act on both.
    async fn store(&mut self, events: Vec<Draft>, changes: M::Changes) -> Result<(), DbErr> {
        let mut head = *self.head.borrow();
        let mut seal = |draft: Draft| {
            head = head.next();
            draft.seal(self.service, head)
        };
        let events: Vec<_> = events.into_iter().map(&mut seal).collect();

        let mut writes = self.storage.writes();
        M::write(&mut writes, &changes)?;
        self.storage.commit(writes, &events).await?;
        self.machine.committed(changes, events).await;
        // The head moves after the events are published, so that a heartbeat does not overtake them.
        self.head.send_if_modified(|known| std::mem::replace(known, head) != head);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
