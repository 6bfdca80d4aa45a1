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

/// By default each GPU is kept this many cores, as long as all of them together get at most half of the host.
const USUAL_CORES_PER_GPU: f64 = 4.0;
/// On a smaller host nothing is kept by default, since that would leave other jobs a single core.
const FEWEST_CORES_TO_KEEP_ANY: f64 = 4.0;

/// An admin's settings for the cores and RAM that a host offers.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub cpu: f64,
    pub memory: Mebibytes,
    /// What jobs without cards leave for each free GPU. By default it follows from the cores and the cards.
    pub cores_per_gpu: Option<f64>,
}

impl Offer {
    /// All the cores that this process may use, and all the machine's RAM.
    pub fn of_this_machine() -> io::Result<Self> {
        let memory = procfs::Meminfo::current().map_err(io::Error::other)?;
        Ok(Self {
            cpu: std::thread::available_parallelism()?.get() as f64,
            memory: Mebibytes(memory.mem_total >> 20),
            cores_per_gpu: None,
        })
    }

    fn cores_per_gpu(&self, gpus: usize) -> f64 {
        match self.cores_per_gpu {
            Some(cores) => cores,
            None if gpus == 0 || self.cpu < FEWEST_CORES_TO_KEEP_ANY => 0.0,
            None => USUAL_CORES_PER_GPU.min(self.cpu / 2.0 / gpus as f64),
        }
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
            cores_per_gpu: self.cores_per_gpu(found.all_usable().filter(|it| it.is_gpu()).count()),
            discovery_error: found.error().map(|error| shortened(&error, 500)),
            linked_gpus: found.linked.clone(),
            numa_gpus: found.numa.clone(),
            abilities: Some(abilities),
            only_user: only_user.cloned(),
        }
    }
}
