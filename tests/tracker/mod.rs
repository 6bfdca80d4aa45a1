//! What a researcher does all day: waits, properties, sweeps, limits, files, containers and holds.

mod cleaning;
mod containers;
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
