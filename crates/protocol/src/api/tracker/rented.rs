//! Work on rented hosts. The renter proposes it, since each attempt there needs its share of a budget.

use serde::{Deserialize, Serialize};

use crate::{Empty, HostName, api::inventory::ByName, job::AttemptId, operation::operations};

operations! {
    /// The tracker chooses the cards. `conflict` says why the host cannot take the job.
    PlaceRented = "tracker.rented.place" by Internal: RentedAssignment => Empty;
    /// Whether anything would be lost with this host.
    CheckRented = "tracker.rented.check" by Internal: ByName<HostName> => Occupancy;
    /// The machine is gone, and every attempt on it is over.
    CloseRented = "tracker.rented.close" by Internal: Closure => Empty;
}

/// The renter's proposal to put an attempt on a rented host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RentedAssignment {
    pub attempt: AttemptId,
    pub host: HostName,
    /// What is paid for. A job whose limit has been raised past it is refused.
    pub time_limit_ms: u64,
}

/// What is left on a rented host.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Occupancy {
    pub has_jobs: bool,
    /// Results or logs are still to be saved from it.
    pub has_unsaved: bool,
    /// Its agent is online, so whatever is unsaved can still be saved.
    pub is_online: bool,
}

/// The news that a rented machine is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closure {
    pub host: HostName,
    /// Its provider or a person has ended it. That preempts the jobs of a spot machine, and preemptible ones.
    pub was_taken_away: bool,
    pub is_spot: bool,
    pub story: String,
}
