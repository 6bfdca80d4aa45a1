//! Reads the end of a failed command's output and says why it failed.

mod log_end;

pub use log_end::LogEnd;
