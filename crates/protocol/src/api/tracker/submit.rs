//! Submitting a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    job::{JobId, WarningCode},
    operation::operations,
    resources::is_absent,
};

operations! {
    /// Queues a job or an array, and answers once it is on disk.
    Submit = "tracker.submit" by Members: SubmitRequest => Submitted, class Write;
}

macro_rules! declare_submit_request {
    ($($group:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty $(=> $key:ident: $kind:ident, $help:literal)?;)*
    })*) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct SubmitRequest {
            /// The program and its arguments. No shell is involved.
            pub command: Vec<String>,
            $($($(#[$doc])* #[serde(default, skip_serializing_if = "is_absent")] pub $field: $type,)*)*
        }
    };
}
crate::with_job_options!(declare_submit_request);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    /// An array's is that of its first job.
    pub id: JobId,
    /// How many jobs, with consecutive ids.
    pub count: u32,
    /// For people. Their wording may change.
    pub warnings: Vec<String>,
    /// For programs: the code of each of `warnings`, in the same order.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub warning_codes: Vec<WarningCode>,
}
