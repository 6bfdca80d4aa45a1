//! What travels between the parts of Accelbus.
//!
//! Nothing here does I/O or reads a clock. [`api`] declares every operation once; the server's
//! routing and the typed client in `accelbus-bus` follow from those declarations, and so does
//! the published [`contract`].

#[macro_use]
mod macros;

pub mod allocation;
pub mod amount;
pub mod api;
pub mod array;
pub mod audit;
pub mod booking;
pub mod bytes;
pub mod container;
pub mod contract;
pub mod decode;
pub mod diagnosis;
pub mod digest;
pub mod error;
pub mod event;
pub mod gpu;
pub mod hardware;
pub mod indices;
pub mod item;
pub mod jetstream;
pub mod job;
pub mod labels;
pub mod limits;
pub mod maintenance;
pub mod millis;
pub mod money;
pub mod name;
pub mod offer;
pub mod operation;
pub mod origin;
pub mod people;
pub mod phrase;
pub mod policy;
pub mod port;
pub mod profile;
pub mod rental;
pub mod resources;
pub mod results;
pub mod share;
pub mod signal;
pub mod slurm;
pub mod stream;
pub mod tags;
pub mod trace;
pub mod wanted;

pub use error::{Error, ErrorCode};
pub use jiff::{SignedDuration, Timestamp};
pub use name::{BookingName, Caller, HostName, ProfileName, ProjectName, UserName};
pub use operation::{Empty, Operation};
