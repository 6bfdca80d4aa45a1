//! What the agent and its keepers use of the Linux system: accounts, processes, cgroups and containers.

pub mod account;
pub mod cgroup;
pub mod engine;
pub mod fence;
pub mod job_folder;
pub mod libraries;
pub mod network;
pub mod ports;
pub mod processes;
pub mod run_as;
pub mod scope;
pub mod shortage;
