//! Turns messages into inputs of the commit loop, or into queries.

mod agents;
mod holders;
mod jobs;
mod logs;
mod snapshot;
mod waits;

use std::{path::PathBuf, sync::Arc};

use accelbus_bus::{Bus, Server};
use accelbus_protocol::{
    Caller, Error,
    api::{agent, tracker::*},
    event::Cursor,
};
use accelbus_store::{Database, commit::Writer, outbox::Outbox};
use tokio::sync::watch;

use crate::{
    db,
    state::{Input, Output},
    waiters::Waiters,
};

pub struct Api {
    pub bus: Bus,
    pub database: Database,
    pub writer: Writer<db::Stored>,
    pub outbox: Outbox,
    pub waiters: Waiters,
    /// How far the committed copy of the inventory goes.
    pub inventory_copied: watch::Receiver<Cursor>,
    pub shared_paths: Vec<PathBuf>,
}

impl Api {
    pub async fn mount(self, server: &mut Server) -> Result<(), Error> {
        let api = &Arc::new(self);
        server.handle::<Submit, _, _>(api, Self::submit).await?;
        server.handle::<Get, _, _>(api, Self::get).await?;
        server.handle::<Cancel, _, _>(api, Self::cancel).await?;
        server.handle::<List, _, _>(api, Self::list).await?;
        server.handle::<Wait, _, _>(api, Self::wait).await?;
        server.handle::<WaitMany, _, _>(api, Self::wait_many).await?;
        server.handle::<Logs, _, _>(api, Self::logs).await?;
        server.handle::<ListAvailability, _, _>(api, Self::list_availability).await?;
        server.handle::<ListHolders, _, _>(api, Self::list_holders).await?;
        server.handle::<Events, _, _>(api, Self::events).await?;

        server.handle::<agent::Claim, _, _>(api, Self::claim).await?;
        server.handle::<agent::SendReport, _, _>(api, Self::report).await?;

        server.handle::<Assign, _, _>(api, Self::assign).await?;
        server.handle::<Settle, _, _>(api, Self::settle).await?;
        server.handle::<Snapshot, _, _>(api, Self::snapshot).await?;
        server.handle::<Inspect, _, _>(api, |api, (), id| api.get(Caller::admin(), id)).await?;
        server
            .handle::<CatchUp, _, _>(api, |api, (), request| api.events(Caller::admin(), request))
            .await
    }

    async fn apply(&self, input: Input) -> Result<Output, Error> {
        self.writer.apply(input).await?
    }
}

fn unexpected(output: Output) -> Error {
    Error::internal(format!("the tracker gave the wrong kind of answer: {output:?}"))
}
