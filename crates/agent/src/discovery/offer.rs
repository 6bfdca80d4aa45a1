//! The cores and RAM that a host offers to jobs.

use std::io;

use accelbus_protocol::{
    Caller, HostName,
    amount::Mebibytes,
    hardware::{Abilities, HostFacts},
    phrase::shortened,
};
use procfs::Current;

use super::Found;

/// An admin's settings for the cores and RAM that a host offers.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub cpu: f64,
    pub memory: Mebibytes,
}

impl Offer {
    /// All the cores that this process may use, and all the machine's RAM.
    pub fn of_this_machine() -> io::Result<Self> {
        let memory = procfs::Meminfo::current().map_err(io::Error::other)?;
        Ok(Self {
            cpu: std::thread::available_parallelism()?.get() as f64,
            memory: Mebibytes(memory.mem_total >> 20),
        })
    }

    pub(crate) fn facts(
        &self,
        found: &Found,
        abilities: Abilities,
        only_user: Option<&Caller>,
    ) -> HostFacts {
        let machine =
            HostName::of_machine(&rustix::system::uname().nodename().to_string_lossy()).ok();
        HostFacts {
            machine,
            cpu: self.cpu,
            memory_mib: self.memory,
            discovery_error: found.error().map(|error| shortened(&error, 500)),
            linked_gpus: found.linked.clone(),
            numa_gpus: found.numa.clone(),
            abilities: Some(abilities),
            only_user: only_user.cloned(),
        }
    }
}
