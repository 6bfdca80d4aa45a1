//! What a job runs.

use serde::{Deserialize, Serialize};

use crate::{resources::is_absent, trace::Trace};

macro_rules! declare_process_spec {
    (
        process { $($(#[$doc:meta])* $field:ident: $type:ty $(=> $key:ident: $kind:ident, $help:literal)?;)* }
        broker $broker:tt
    ) => {
        /// A job's program, and all that decides how it is started. It travels whole from the submit to
        /// the keeper, and no scheduling decision depends on it.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct ProcessSpec {
            /// The program and its arguments.
            pub command: Vec<String>,
            $($(#[$doc])* #[serde(default, skip_serializing_if = "is_absent")] pub $field: $type,)*
        }
    };
}
crate::with_job_options!(declare_process_spec);

impl ProcessSpec {
    pub fn trace(&self) -> Trace {
        Trace { parent: self.traceparent.clone(), state: self.tracestate.clone() }
    }
}
