//! Submitting, reading and cancelling jobs, and asking what a machine for one costs.

use accelbus_protocol::{
    Error,
    api::{
        mapper::{Found, Offers, OffersRequest},
        tracker::{
            ArrayListRequest, ById, Cancel, CancelArray, Get, ListArrays, Requeue, RequeueRequest,
            SendSignal, SignalRequest, Submit, SubmitRequest, Submitted,
        },
    },
    array::Array,
    job::{Job, JobId},
    signal::SignalName,
};
use uuid::Uuid;

use super::{Client, PAGE, all_pages};

impl Client {
    /// Queues a job or an array, once however often the request has to be sent.
    ///
    /// A submit that ends as `unavailable` may have been carried out. To be able to repeat that one
    /// safely, give it a `request_id` of your own. The job gets this process's umask, unless it names one.
    pub async fn submit(&self, mut request: SubmitRequest) -> Result<Submitted, Error> {
        request.request_id.get_or_insert_with(|| Uuid::new_v4().to_string());
        request.umask = request.umask.or_else(crate::origin::umask);
        self.call::<Submit>(&request).await
    }

    /// The job as it stands.
    pub async fn job(&self, id: JobId) -> Result<Job, Error> {
        self.call::<Get>(&ById { id }).await
    }

    /// The array of this id, or `None` if the id is no array's. A job can ask this of all of its owner's arrays.
    pub async fn find_array(&self, id: JobId) -> Result<Option<Array>, Error> {
        let request = ArrayListRequest { ids: vec![id], ..Default::default() };
        Ok(self.call::<ListArrays>(&request).await?.arrays.pop())
    }

    /// The id of the job that has this index in an array.
    pub async fn member(&self, array: JobId, index: u32) -> Result<JobId, Error> {
        self.find_array(array).await?.ok_or_else(|| Array::not_found(array))?.job_at(index)
    }

    /// Every array that `request` selects.
    pub async fn arrays(&self, request: ArrayListRequest) -> Result<Vec<Array>, Error> {
        let page = async |marker| {
            let request = ArrayListRequest { limit: PAGE, marker, ..request.clone() };
            let page = self.call::<ListArrays>(&request).await?;
            Ok((page.arrays, page.next_marker))
        };
        all_pages(page).await
    }

    /// Answers at once. A job that runs is `stopping` until its processes are gone.
    pub async fn cancel(&self, id: JobId) -> Result<Job, Error> {
        self.call::<Cancel>(&ById { id }).await
    }

    /// Stops the job's present attempt, and has the job queued again. It answers at once.
    pub async fn requeue(&self, id: JobId) -> Result<Job, Error> {
        let attempt = Some(self.job(id).await?.attempt);
        self.call::<Requeue>(&RequeueRequest { id, attempt }).await
    }

    /// Sends a signal to the processes of a running job that handle it or, with `to_command`, to its command.
    pub async fn signal(
        &self,
        id: JobId,
        signal: SignalName,
        to_command: bool,
    ) -> Result<Job, Error> {
        let request_id = Some(Uuid::new_v4().to_string());
        self.call::<SendSignal>(&SignalRequest {
            id,
            signal,
            to_command,
            to_steps: false,
            request_id,
        })
        .await
    }

    /// Answers at once, and the array's jobs follow.
    pub async fn cancel_array(&self, id: JobId) -> Result<Array, Error> {
        self.call::<CancelArray>(&ById { id }).await
    }

    /// The machines for rent that meet the request, cheapest first.
    pub async fn offers(&self, request: &OffersRequest) -> Result<Found, Error> {
        self.call::<Offers>(request).await
    }
}
