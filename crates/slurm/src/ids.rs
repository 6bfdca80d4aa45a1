//! Jobs as Slurm's users name them.

use accelbus_bus::user::{Client, own_job};
use accelbus_input::job::slurm::hostlist::split_outside_brackets;
use accelbus_protocol::{Error, array::Array, indices::Indices, job::JobId, phrase::quoted};

/// `7` is a job or a whole array, `7_3` one job of an array, and `7_[1-3]` several.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRef {
    pub id: JobId,
    pub indices: Option<Indices>,
    /// It was written as `7.0`, which names one step of the job.
    pub is_step: bool,
    /// It is the caller's own job, even if an array has that id.
    is_own: bool,
}

/// What a [`JobRef`] turns out to name.
pub enum Named {
    Array(Box<Array>),
    Jobs(Vec<JobId>),
}

impl JobRef {
    /// They are joined by commas or spaces.
    pub fn read_list(text: &str) -> Result<Vec<Self>, Error> {
        split_outside_brackets(text).map(Self::read).collect()
    }

    /// For a command that acts on jobs. The first job of an array has the array's id, and means itself by that.
    pub fn read_targets(text: &str) -> Result<Vec<Self>, Error> {
        let mark =
            |job: Self| Self { is_own: job.indices.is_none() && own_job() == Ok(job.id), ..job };
        Ok(Self::read_list(text)?.into_iter().map(mark).collect())
    }

    fn read(text: &str) -> Result<Self, Error> {
        let invalid = || Error::invalid(format!("Invalid job id {}", quoted(text)));
        let (job, step) =
            text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let (id, indices) =
            job.split_once('_').map_or((job, None), |(id, indices)| (id, Some(indices)));
        let indices = indices
            .filter(|&indices| indices != "*")
            .map(|indices| indices.trim_matches(['[', ']']).parse());
        Ok(Self {
            id: id.parse::<u64>().ok().and_then(|id| id.try_into().ok()).ok_or_else(invalid)?,
            indices: indices.transpose().map_err(|_| invalid())?,
            is_step: step.is_some(),
            is_own: false,
        })
    }

    /// `array` is the one that has this id, if there is any. Indices that it lacks are passed over.
    pub(crate) fn within(&self, array: Option<&Array>) -> Named {
        match (array, &self.indices) {
            _ if self.is_own => Named::Jobs(vec![self.id]),
            (Some(array), None) => Named::Array(array.clone().into()),
            (Some(array), Some(indices)) => {
                let indices = (0..).map_while(|offset| indices.at(offset));
                Named::Jobs(indices.filter_map(|index| array.job_at(index).ok()).collect())
            }
            (None, Some(_)) => Named::Jobs(Vec::new()),
            (None, None) => Named::Jobs(vec![self.id]),
        }
    }

    pub async fn resolve(&self, client: &Client) -> Result<Named, Error> {
        match self.within(client.find_array(self.id).await?.as_ref()) {
            Named::Jobs(ids) if ids.is_empty() => Err(invalid_id()),
            named => Ok(named),
        }
    }

    /// The one job that is meant. An array's own id then stands for its first job.
    pub async fn one_job(text: &str, client: &Client) -> Result<JobId, Error> {
        match Self::read(text)?.resolve(client).await? {
            Named::Array(array) => Ok(array.id),
            Named::Jobs(ids) => Ok(ids[0]),
        }
    }
}

/// Tools look for these very words.
pub fn invalid_id() -> Error {
    Error::not_found("Invalid job id specified")
}
