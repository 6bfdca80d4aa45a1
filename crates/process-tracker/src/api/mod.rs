//! Turns messages into inputs of the commit loop, or into queries.

mod agents;
mod arrays;
mod children;
mod failures;
mod files;
mod holders;
mod jobs;
mod log_order;
mod logs;
mod matching;
mod ownership;
mod properties;
mod queue;
mod relay;
mod rented;
mod rerun;
mod rerun_order;
mod sessions;
mod signals;
mod snapshot;
mod submit;
mod usage;
mod usage_history;
mod waits;

use std::{path::PathBuf, sync::Arc};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error,
    api::{agent, tracker::*},
    event::Cursor,
};
use accelbus_service::Server;
use accelbus_store::{Database, commit::Writer, outbox::Outbox};
use tokio::sync::{Semaphore, watch};

use crate::{
    db::{self, DbErr, Reader},
    files::Files,
    state::{Input, Question},
    waiters::Waiters,
};

/// What the handlers of requests share.
pub struct Api {
    pub bus: Bus,
    pub database: Database,
    pub writer: Writer<db::Stored>,
    pub outbox: Outbox,
    pub waiters: Waiters,
    /// How far the committed copy of the inventory goes.
    pub inventory_copied: watch::Receiver<Cursor>,
    pub shared_paths: Vec<PathBuf>,
    pub files: Arc<Files>,
    /// Bounds the reads that go on at a time.
    pub reads: Semaphore,
}

impl Api {
    pub async fn mount(self: &Arc<Self>, server: &mut Server) -> Result<(), Error> {
        let api = self;
        server.handle_with_headers::<Submit, _, _>(api, Self::submit).await?;
        server.handle::<Get, _, _>(api, Self::get).await?;
        server.handle::<Cancel, _, _>(api, Self::cancel).await?;
        server.handle::<List, _, _>(api, Self::list).await?;
        server.handle::<Wait, _, _>(api, Self::wait).await?;
        server.handle::<WaitMany, _, _>(api, Self::wait_many).await?;
        server.handle::<Logs, _, _>(api, Self::logs).await?;
        server.handle::<AcknowledgeLogs, _, _>(api, Self::acknowledge_logs).await?;
        server.handle::<GetLogOrder, _, _>(api, Self::log_order).await?;
        server.handle_with_headers::<Rerun, _, _>(api, Self::rerun).await?;
        server.handle_with_headers::<RerunArray, _, _>(api, Self::rerun_array).await?;
        server.handle::<GetSource, _, _>(api, Self::source).await?;
        server.handle::<GetFailures, _, _>(api, Self::failures).await?;
        server.handle::<GetUsageHistory, _, _>(api, Self::usage_history).await?;
        server.handle::<Update, _, _>(api, Self::update).await?;
        server.handle::<Requeue, _, _>(api, Self::requeue).await?;
        server.handle::<SendSignal, _, _>(api, Self::signal).await?;
        server.handle::<Release, _, _>(api, Self::release).await?;
        server.handle::<GetArray, _, _>(api, Self::get_array).await?;
        server.handle::<GetQueuedIndices, _, _>(api, Self::queued_indices).await?;
        server.handle::<CancelArray, _, _>(api, Self::cancel_array).await?;
        server.handle::<UpdateArray, _, _>(api, Self::update_array).await?;
        server.handle::<ListArrays, _, _>(api, Self::list_arrays).await?;
        server.handle::<WaitArray, _, _>(api, Self::wait_array).await?;
        server.handle::<SetProperty, _, _>(api, Self::set_property).await?;
        server.handle::<GetProperty, _, _>(api, Self::get_property).await?;
        server.handle::<ListProperties, _, _>(api, Self::list_properties).await?;
        server.handle::<OpenSession, _, _>(api, Self::open_session).await?;
        server.handle::<Attach, _, _>(api, Self::attach).await?;
        api.mount_files(server).await?;
        server.handle::<ListAvailability, _, _>(api, Self::list_availability).await?;
        server.handle::<ListHostUse, _, _>(api, Self::list_host_use).await?;
        server.handle::<ListHolders, _, _>(api, Self::list_holders).await?;
        server.handle::<GetUsage, _, _>(api, Self::usage).await?;
        server
            .handle::<GetDisk, _, _>(api, |api, _, _| async move { Ok(api.database.disk_status()) })
            .await?;
        accelbus_store::audit::mount::<Audit>(server, &api.database).await?;
        api.outbox.mount::<TrackerFeed, Events>(server).await?;

        server.handle::<agent::Claim, _, _>(api, Self::claim).await?;
        server.handle::<agent::SendReport, _, _>(api, Self::report).await?;
        server.handle::<agent::Relay, _, _>(api, Self::relay).await?;

        server.handle::<Assign, _, _>(api, Self::assign).await?;
        server.handle::<PlaceRented, _, _>(api, Self::place_rented).await?;
        server.handle::<CheckRented, _, _>(api, Self::check_rented).await?;
        server.handle::<CloseRented, _, _>(api, Self::close_rented).await?;
        server.handle::<Settle, _, _>(api, Self::settle).await?;
        server.handle::<ListPaces, _, _>(api, Self::list_paces).await?;
        server
            .handle::<RecentUsage, _, _>(api, |api, (), request| {
                api.usage(Caller::admin(), request)
            })
            .await?;
        server.handle::<Snapshot, _, _>(api, Self::snapshot).await?;
        server.handle::<Inspect, _, _>(api, |api, (), id| api.get(Caller::admin(), id)).await
    }

    /// Returns once the input is committed.
    async fn apply(&self, input: Input) -> Result<(), Error> {
        self.writer.apply(input).await?.map(drop)
    }

    /// Answers once the question, and all that it changed, is committed.
    async fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer, Error> {
        self.writer.apply(question.into()).await?.map(Q::answer)
    }

    /// A query's future takes kilobytes. Made here, it is no part of a waiter that outlasts it, and a
    /// crowd of waiters makes only a few at a time, which also leaves the commit loop its turn to read.
    async fn read<'a, T, F: Future<Output = Result<T, DbErr>>>(
        &'a self,
        query: impl FnOnce(&'a Reader) -> F,
    ) -> Result<T, Error> {
        let _turn = self.reads.acquire().await.map_err(Error::internal)?;
        let query = Box::pin(query(self.database.reader()));
        query.await.map_err(accelbus_store::unavailable)
    }
}
