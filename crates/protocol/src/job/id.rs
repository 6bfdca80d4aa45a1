//! What jobs and their attempts are known by.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::Error;

/// Ids start at 2 and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct JobId(u64);

impl JobId {
    pub const FIRST: Self = Self(2);
    /// The databases keep ids as signed numbers.
    pub const LAST: Self = Self(i64::MAX as u64);
    /// The environment variable in which a job finds its own id.
    pub const VARIABLE: &str = "ACCELBUS_JOB_ID";

    /// The id of the job that a process belongs to, given its value of [`Self::VARIABLE`].
    pub fn own(variable: Option<String>) -> Result<Self, Error> {
        variable.and_then(|id| id.parse::<u64>().ok()).ok_or_else(Self::outside_a_job)?.try_into()
    }

    pub fn get(self) -> u64 {
        self.0
    }

    pub fn next(self) -> Self {
        self.plus(1)
    }

    pub fn plus(self, offset: u32) -> Self {
        Self(self.0 + u64::from(offset))
    }

    /// The answer to 1 or `self` from anyone but a job.
    pub fn outside_a_job() -> Error {
        Error::invalid(
            "1, or `self`, means the job that is asking, so it works only inside a job; other ids start at 2",
        )
    }

    /// Also the answer for another project's job.
    pub fn not_found(self) -> Error {
        Error::not_found(format!("there is no job {self}"))
    }
}

impl TryFrom<u64> for JobId {
    type Error = Error;

    fn try_from(id: u64) -> Result<Self, Error> {
        match id {
            0 => Err(Error::invalid("0 is no job id: ids start at 2")),
            1 => Err(Self::outside_a_job()),
            _ if id > Self::LAST.0 => Err(Error::invalid(format!("{id} is no job id"))),
            _ => Ok(Self(id)),
        }
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = JobId;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a job's id, which is a whole number from 2")
            }

            fn visit_u64<E: de::Error>(self, id: u64) -> Result<JobId, E> {
                id.try_into().map_err(E::custom)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<JobId, E> {
                Err(match text {
                    "self" => E::custom(JobId::outside_a_job()),
                    _ => E::invalid_type(de::Unexpected::Str(text), &self),
                })
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One try at running a job. No pair is ever started twice.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct AttemptId {
    pub job: JobId,
    /// From 1.
    pub attempt: u32,
}
