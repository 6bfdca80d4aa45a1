//! Arrays as wholes.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::*,
    array::Array,
    job::{JobId, State},
    limits,
};
use tokio::time::Instant;

use super::{Api, jobs::check_changes};
use crate::{
    db,
    state::{Input, QueuedInArray, Target},
    waiters::News,
};

impl Api {
    pub(super) async fn array(&self, caller: &Caller, id: JobId) -> Result<Array, Error> {
        self.read(|reader| db::array(reader, caller, id)).await?.ok_or_else(|| Array::not_found(id))
    }

    async fn controlled_array(&self, caller: &Caller, id: JobId) -> Result<Array, Error> {
        let array = self.array(caller, id).await?;
        let owner = Caller { project: array.project.clone(), user: array.user.clone() };
        self.check_control(caller, id, &owner).await?;
        Ok(array)
    }

    pub(super) async fn get_array(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<Array, Error> {
        self.array(&caller, id).await
    }

    pub(super) async fn queued_indices(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<QueuedIndices, Error> {
        self.array(&caller, id).await?;
        self.ask(QueuedInArray(id)).await
    }

    pub(super) async fn cancel_array(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<Array, Error> {
        let ids = id..=self.controlled_array(&caller, id).await?.last();
        self.apply(Input::CancelArray { caller: caller.clone(), ids }).await?;
        self.array(&caller, id).await
    }

    pub(super) async fn update_array(
        self: Arc<Self>,
        caller: Caller,
        UpdateRequest { id, changes }: UpdateRequest,
    ) -> Result<Array, Error> {
        check_changes(changes)?;
        let updated = self
            .apply(Input::Update { caller: caller.clone(), target: Target::Array(id), changes })
            .await;
        let array = self.controlled_array(&caller, id).await?;
        match updated {
            Err(error) if error.code == ErrorCode::NotFound => Err(Error::new(
                ErrorCode::Conflict,
                format!("array {id} is complete, and can only be read"),
            )),
            updated => updated.map(|()| array),
        }
    }

    pub(super) async fn list_arrays(
        self: Arc<Self>,
        caller: Caller,
        request: ArrayListRequest,
    ) -> Result<ArrayPage, Error> {
        let length = limits::page_length(request.limit)?;
        limits::check_ids(&request.ids)?;
        let found = self.read(|reader| db::arrays(reader, &caller, &request, length + 1)).await?;
        let (arrays, more) = limits::fill_page(found, length);
        Ok(ArrayPage { next_marker: arrays.last().filter(|_| more).map(|array| array.id), arrays })
    }

    pub(super) async fn wait_array(
        self: Arc<Self>,
        caller: Caller,
        ArrayWaitRequest { id, timeout_ms }: ArrayWaitRequest,
    ) -> Result<WaitedArray, Error> {
        let deadline = Instant::now() + limits::timeout(timeout_ms)?;
        let mut watch = self.waiters.watch(vec![id]);
        loop {
            {
                let _turn = watch.turn(&caller, deadline).await?;
                let array = self.array(&caller, id).await?;
                let is_complete = array.tally.state == State::Completed;
                if is_complete || Instant::now() >= deadline {
                    return Ok(WaitedArray { timed_out: !is_complete, array });
                }
            }
            watch.until(deadline, |news| matches!(news, News::ArrayCompleted)).await;
        }
    }
}
