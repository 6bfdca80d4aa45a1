//! All the I/O that the supervisor does on its host.

use std::{collections::BTreeMap, io};

use accelbus_protocol::{
    api::agent::{Ending, Start},
    job::AttemptId,
};

use crate::{
    attempts::{Effect, Entry},
    keeper::{lease::Lease, wire::KeeperId},
};

/// The host that a supervisor runs on: this machine, or one of the simulation's.
#[allow(async_fn_in_trait, reason = "the simulation's futures are not `Send`")]
pub trait Outside {
    /// All that a keeper needs to run an attempt.
    type Launch;

    /// An id that differs after every start of the machine.
    fn boot(&self) -> &str;

    /// Once this returns, the `changed` entries survive the agent's death, but not yet the machine's.
    fn write_journal(
        &mut self,
        changed: &[AttemptId],
        entries: &BTreeMap<AttemptId, Entry>,
    ) -> io::Result<()>;

    async fn sync_journal(&mut self) -> io::Result<()>;

    /// Whether the card with this `device_uuid` is there, and is not faulty.
    fn is_usable(&self, card: &str) -> bool;

    /// Says whether the attempt has all its files on the host. If not, they are fetched, and an event follows.
    fn stage(&mut self, start: &Start) -> bool;

    /// Turns an order, with the notice from its staging, into a launch. Also gives the name of its container, if it has one.
    fn prepare(
        &mut self,
        start: Start,
        lease: Option<Lease>,
        notice: Option<String>,
    ) -> Result<(Self::Launch, Option<String>), Ending>;

    /// Starts a keeper, whose first status says that it is ready.
    fn start_keeper(&mut self) -> io::Result<KeeperId>;

    fn launch(&mut self, keeper: KeeperId, launch: Self::Launch);

    fn perform(&mut self, effect: Effect);

    fn has_spare_descriptors(&self) -> bool;

    /// Whether the host has the processes and descriptors for more jobs.
    fn has_headroom(&self) -> bool;

    /// Moves the files of an earlier deployment aside, if there are any. An error says why the host
    /// can take no work yet.
    fn change_deployment(&mut self, has_attempts: bool) -> Result<(), String>;
}
