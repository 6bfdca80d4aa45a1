//! The commands, one to a file. `groups` declares them. Each ends its help with an example, and `help/` has the
//! longer texts.

#[cfg(agent)]
mod agent;
mod attach;
mod audit;
mod backup;
mod cancel;
mod cli;
mod completions;
#[cfg(agent)]
mod demo;
#[cfg(agent)]
mod discover;
#[cfg(agent)]
mod doctor;
mod download;
mod events;
#[cfg(all(test, agent))]
mod examples;
mod exec;
mod forward;
mod gpus;
mod groups;
mod hold;
mod init;
mod inventory;
mod job_flags;
mod jobs;
mod join;
mod logs;
mod manual;
mod nats_setup;
#[cfg(agent)]
mod pretend_cloud;
mod prices;
mod progress;
mod property;
mod remote_shell;
mod renting;
mod replay;
mod requeue;
mod rerun;
mod restore;
mod results;
mod run;
mod serve;
mod show;
pub mod slurm;
mod ssh;
mod submit;
mod subscription;
mod up;
mod update;
mod upload;
mod usage;
mod wait;
mod web;
mod webhook;
mod why;

pub use cli::Cli;
