//! The cores and RAM that a host offers to jobs.

use std::io;

use accelbus_protocol::{
    HostName,
    amount::Mebibytes,
    hardware::{Abilities, HostFacts},
};
use procfs::Current;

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

    pub(crate) fn facts(&self, discovery_error: Option<String>, abilities: Abilities) -> HostFacts {
        let machine =
            HostName::of_machine(&rustix::system::uname().nodename().to_string_lossy()).ok();
        HostFacts {
            machine,
            cpu: self.cpu,
            memory_mib: self.memory,
            discovery_error,
            abilities: Some(abilities),
        }
    }
}
