//! A job's properties and progress.

use std::time::Duration;

use accelbus_protocol::{
    Error, Operation,
    api::tracker::{
        ById, GetProperty, GetPropertyRequest, GotProperty, ListProperties, Property, SetProperty,
        SetPropertyRequest,
    },
    job::{JobId, Steps},
    operation::Members,
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Client, own_socket, waits::for_at_most};

/// A report is not worth holding a job up for.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(2);

impl Client {
    /// Sets a property. With `if_version` it must have that version, where 0 means that it must not exist.
    pub async fn set_property(
        &self,
        id: JobId,
        name: &str,
        value: Value,
        if_version: Option<u64>,
    ) -> Result<Property, Error> {
        let request_id = Some(Uuid::new_v4().to_string());
        let request = SetPropertyRequest { id, name: name.into(), value, if_version, request_id };
        self.persist_in_a_job::<SetProperty>(&request).await
    }

    /// Reads a property. The error is `not_found` if it has not been set.
    pub async fn property(&self, id: JobId, name: &str) -> Result<Property, Error> {
        let request =
            GetPropertyRequest { id, name: name.into(), after_version: None, timeout_ms: None };
        Ok(self.persist_in_a_job::<GetProperty>(&request).await?.property)
    }

    /// Waits for a version newer than `after_version`, or until the job has `ended`. 0 waits for any
    /// version.
    pub async fn wait_property(
        &self,
        id: JobId,
        name: &str,
        after_version: u64,
        timeout: Option<Duration>,
    ) -> Result<GotProperty, Error> {
        let after_version = Some(after_version);
        let slice = |timeout_ms| async move {
            let request = GetPropertyRequest { id, name: name.into(), after_version, timeout_ms };
            self.persist::<GetProperty>(&request).await.map(|got| (got.timed_out, got))
        };
        for_at_most(timeout, slice).await
    }

    /// All of the job's properties, by name.
    pub async fn properties(&self, id: JobId) -> Result<Vec<Property>, Error> {
        Ok(self.persist_in_a_job::<ListProperties>(&ById { id }).await?.properties)
    }

    /// Reports how far the job has come. It tries once, briefly: ignore an error that
    /// [`is_transient`](Error::is_transient).
    pub async fn progress(&self, id: JobId, steps: &Steps) -> Result<(), Error> {
        let (name, value) = (Steps::PROPERTY.into(), json!(steps));
        let request = SetPropertyRequest { id, name, value, if_version: None, request_id: None };
        self.call_within::<SetProperty>(&request, PROGRESS_TIMEOUT).await.map(drop)
    }

    /// A restart of the broker must not fail a job.
    async fn persist_in_a_job<O: Operation<Route = Members>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        self.call_or_persist::<O>(request, own_socket().is_some()).await
    }
}
