//! What an admin does over a year: limits, maintenance, departures, backups and TLS.

mod backups;
mod departures;
mod limits;
mod maintenance;
mod tls;
