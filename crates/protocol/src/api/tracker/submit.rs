//! Submitting a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    job::{JobId, ProcessSpec, WarningCode},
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
        /// A job, or an array of jobs, that is to be queued.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct SubmitRequest {
            /// The program and its arguments. No shell is involved.
            pub command: Vec<String>,
            $($($(#[$doc])* #[serde(default, skip_serializing_if = "is_absent")] pub $field: $type,)*)*
        }
    };
}
crate::with_job_options!(declare_submit_request);

macro_rules! declare_broker_options {
    (
        process { $($(#[$process_doc:meta])* $process:ident: $process_type:ty $(=> $process_key:ident: $process_kind:ident, $process_help:literal)?;)* }
        broker { $($(#[$doc:meta])* $field:ident: $type:ty $(=> $key:ident: $kind:ident, $help:literal)?;)* }
    ) => {
        /// The fields of a submit on which the broker acts itself. The rest are its [`ProcessSpec`].
        pub struct BrokerOptions {
            $(pub $field: $type,)*
        }

        impl SubmitRequest {
            pub fn split(self) -> (ProcessSpec, BrokerOptions) {
                let process = ProcessSpec { command: self.command, $($process: self.$process,)* };
                (process, BrokerOptions { $($field: self.$field,)* })
            }

            /// The opposite of [`Self::split`].
            pub fn join(process: ProcessSpec, options: BrokerOptions) -> Self {
                Self { command: process.command, $($process: process.$process,)* $($field: options.$field,)* }
            }
        }
    };
}
crate::with_job_options!(declare_broker_options);

/// The answer to a submit that was accepted.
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
