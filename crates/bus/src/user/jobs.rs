//! Submitting, reading and cancelling jobs, and asking what a machine for one costs.

use accelbus_protocol::{
    Error,
    api::{
        mapper::{Found, Offers, OffersRequest},
        tracker::{ById, Cancel, CancelArray, Get, Submit, SubmitRequest, Submitted},
    },
    array::Array,
    job::{Job, JobId},
};
use uuid::Uuid;

use super::Client;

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

    /// Answers at once. A job that runs is `stopping` until its processes are gone.
    pub async fn cancel(&self, id: JobId) -> Result<Job, Error> {
        self.call::<Cancel>(&ById { id }).await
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
