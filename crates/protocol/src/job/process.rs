//! What a job runs.

use schemars::JsonSchema;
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

/// What a job's standard input is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stdin {
    /// The content of a file or a pipe. If it is cut short, a job that reads to its end fails.
    Data,
    /// A pipe that has no data yet, and may merely be inherited. It is like `data`, but a job that is sent nothing keeps its input open.
    EmptyPipe,
    /// What a person types. If the reader goes, a job that reads on waits for it to come back.
    Typed,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}
