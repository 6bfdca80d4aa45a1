//! What a researcher does all day: waits, properties, sweeps, limits, files, containers and holds.

mod children;
mod cleaning;
mod containers;
mod deferrals;
pub mod files;
mod holds;
mod limits;
mod logs;
mod ownership;
mod properties;
mod readers;
mod reruns;
mod sweeps;
mod waits;
