//! The requests that the agent serves beside its loop, so that they never delay a job's start or end.

pub mod logs;
pub mod outputs;
pub mod readers;
pub mod relay;
