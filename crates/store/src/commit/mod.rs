//! One writer, group commit.
//!
//! One loop feeds a service's [`Machine`] all the inputs that are waiting, commits their changes and
//! their events in one transaction, and only then lets anything be sent or answered. If the commit
//! fails, the machine's memory is ahead of the database, so it is reloaded, and the inputs are tried
//! again one by one: a record that cannot be stored then fails alone.

use std::time::Duration;

use accelbus_protocol::{
    Error, ErrorCode,
    event::{Cursor, Draft, Sealed},
};
use sea_orm::DbErr;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time,
};

use crate::{Database, Writes, outbox, outbox::Outbox};

const MOST_WAITING: usize = 50_000;
const MOST_PER_COMMIT: usize = 1000;
const RELOAD_AFTER: Duration = Duration::from_secs(1);

/// What a group of inputs comes to.
pub struct Step<M: Machine> {
    /// One for each input, in order.
    pub outputs: Vec<M::Output>,
    pub events: Vec<Draft>,
    pub changes: M::Changes,
}

pub trait Machine: Sized + Send + Sync + 'static {
    /// A commit can fail after it has applied, so a repeated input must do no harm.
    type Input: Send + Sync + 'static;
    type Output: Send + Sync + 'static;
    type Changes: Send + Sync;

    /// Replaces what is in memory with what is in the database.
    fn reload(&mut self, database: &Database) -> impl Future<Output = Result<(), DbErr>> + Send;

    fn decide(
        &mut self,
        database: &Database,
        inputs: &[Self::Input],
    ) -> impl Future<Output = Result<Step<Self>, DbErr>> + Send;

    /// If it adds nothing, and there are no events, no transaction is made.
    fn write(writes: &mut Writes, changes: &Self::Changes) -> Result<(), DbErr>;

    /// The changes are on disk, and may be acted on.
    fn committed(
        &mut self,
        changes: Self::Changes,
        events: Vec<Sealed>,
    ) -> impl Future<Output = ()> + Send;
}

type Answer<M> = oneshot::Sender<Result<<M as Machine>::Output, Error>>;

/// Hands inputs to the loop.
pub struct Writer<M: Machine>(mpsc::Sender<(M::Input, Answer<M>)>);

impl<M: Machine> Clone for Writer<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Machine> Writer<M> {
    /// Resolves once the input's changes are on disk.
    pub async fn apply(&self, input: M::Input) -> Result<M::Output, Error> {
        let stopping = || Error::unavailable("the service is stopping");
        let (answer, output) = oneshot::channel();
        self.0.try_send((input, answer)).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => {
                Error::new(ErrorCode::Busy, "too many writes are waiting")
            }
            mpsc::error::TrySendError::Closed(_) => stopping(),
        })?;
        output.await.map_err(|_| stopping())?
    }
}

pub struct CommitLoop<M: Machine> {
    service: &'static str,
    database: Database,
    machine: M,
    /// The last commit failed, so the machine must be reloaded before it decides again.
    stale: bool,
    head: watch::Sender<Cursor>,
    inputs: mpsc::Receiver<(M::Input, Answer<M>)>,
}

impl<M: Machine> CommitLoop<M> {
    /// Loads the machine.
    pub async fn new(
        service: &'static str,
        database: &Database,
        mut machine: M,
    ) -> Result<(Self, Writer<M>, Outbox), DbErr> {
        machine.reload(database).await?;
        let (head, heads) = watch::channel(outbox::head(database.reader()).await?);
        let (writer, inputs) = mpsc::channel(MOST_WAITING);
        let commits =
            Self { service, database: database.clone(), machine, stale: false, head, inputs };
        Ok((commits, Writer(writer), Outbox::new(database.clone(), heads)))
    }

    /// Runs until every [`Writer`] is gone. It must not be cancelled: it may be in a transaction.
    pub async fn run(mut self) {
        let mut waiting = Vec::new();
        while self.receive(&mut waiting).await {
            let (inputs, answers): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
            match self.commit(&inputs).await {
                Ok(outputs) => {
                    for (answer, output) in answers.into_iter().zip(outputs) {
                        let _ = answer.send(Ok(output));
                    }
                }
                Err(_) => self.commit_singly(inputs, answers).await,
            }
        }
        if let Err(error) = self.database.close().await {
            tracing::warn!("cannot close the {}'s database: {error}", self.service);
        }
    }

    /// Says whether there are inputs. A failed commit may have applied, and what it changed must not
    /// stay unknown until the next of them comes.
    async fn receive(&mut self, waiting: &mut Vec<(M::Input, Answer<M>)>) -> bool {
        loop {
            tokio::select! {
                count = self.inputs.recv_many(waiting, MOST_PER_COMMIT) => return count > 0,
                () = time::sleep(RELOAD_AFTER), if self.stale => drop(self.refresh().await),
            }
        }
    }

    /// Where the database itself is at fault, the rest fail at once, and not each after its own wait.
    async fn commit_singly(&mut self, inputs: Vec<M::Input>, answers: Vec<Answer<M>>) {
        let mut outage = None;
        for (input, answer) in inputs.into_iter().zip(answers) {
            if outage.is_none() {
                outage = self.refresh().await.err();
            }
            let output = match &outage {
                Some(error) => Err(error.clone()),
                None => self.commit(&[input]).await,
            };
            let _ = answer.send(output.map(|mut one| one.remove(0)).map_err(crate::unavailable));
        }
    }

    async fn refresh(&mut self) -> Result<(), DbErr> {
        if self.stale {
            // A copy that has been replaced need not load anything.
            self.database.commit(self.database.writes()).await?;
            self.head.send_replace(outbox::head(self.database.reader()).await?);
            self.machine.reload(&self.database).await?;
            self.stale = false;
        }
        Ok(())
    }

    async fn commit(&mut self, inputs: &[M::Input]) -> Result<Vec<M::Output>, DbErr> {
        let result = self.try_commit(inputs).await;
        self.stale = result.is_err();
        result
            .inspect_err(|error| tracing::error!("the {} could not commit: {error}", self.service))
    }

    async fn try_commit(&mut self, inputs: &[M::Input]) -> Result<Vec<M::Output>, DbErr> {
        self.refresh().await?;
        let Step { outputs, events, changes } = self.machine.decide(&self.database, inputs).await?;
        let mut head = *self.head.borrow();
        let mut seal = |draft: Draft| {
            head = head.next();
            draft.seal(self.service, head)
        };
        let events: Vec<_> = events.into_iter().map(&mut seal).collect();

        let mut writes = self.database.writes();
        M::write(&mut writes, &changes)?;
        outbox::append(&mut writes, &events);
        self.database.commit(writes).await?;
        self.machine.committed(changes, events).await;
        // After the events are published, so that a heartbeat does not overtake them.
        self.head.send_if_modified(|known| std::mem::replace(known, head) != head);
        Ok(outputs)
    }
}

#[cfg(test)]
mod tests;
