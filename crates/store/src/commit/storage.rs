//! What the commit loop needs of a database.

use std::time::Duration;

use accelbus_protocol::event::{Cursor, Sealed};
use sea_orm::DbErr;

use crate::{Database, Writes, outbox};

/// Where a commit loop stores its changes and events: a [`Database`], or the simulation's model of one.
#[allow(async_fn_in_trait, reason = "the simulation's futures are not `Send`")]
pub trait Storage {
    /// The changes of one commit.
    type Writes;

    fn writes(&self) -> Self::Writes;

    /// Stores the writes and the events, all or none. After an error they may still have been stored.
    async fn commit(&self, writes: Self::Writes, events: &[Sealed]) -> Result<(), DbErr>;

    /// The position of the newest stored event.
    async fn head(&self) -> Result<Cursor, DbErr>;

    async fn sleep(&self, span: Duration);

    async fn close(self) -> Result<(), DbErr>;
}

impl Storage for Database {
    type Writes = Writes;

    fn writes(&self) -> Writes {
        Database::writes(self)
    }

    async fn commit(&self, mut writes: Writes, events: &[Sealed]) -> Result<(), DbErr> {
        outbox::append(&mut writes, events);
        Database::commit(self, writes).await
    }

    async fn head(&self) -> Result<Cursor, DbErr> {
        outbox::head(self.reader()).await
    }

    async fn sleep(&self, span: Duration) {
        tokio::time::sleep(span).await;
    }

    async fn close(self) -> Result<(), DbErr> {
        Database::close(self).await
    }
}
