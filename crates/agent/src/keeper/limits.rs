//! The umask and the resource limits that a job starts with.

use accelbus_bus::origin::RESOURCES;
use accelbus_protocol::origin::{Ulimit, Ulimits};
use rustix::{
    fs::Mode,
    process::{Resource, Rlimit},
};

use crate::system::shortage::MOST_DESCRIPTORS;

/// The usual limit of the main thread's stack. A far larger one changes how programs lay out their memory.
const USUAL_STACK_BYTES: u64 = 8 << 20;

/// Every limit of a job. `wanted` has those of a submitter on a host, and the others are generous.
pub fn of_job(wanted: &Ulimits) -> impl Iterator<Item = (Ulimit, Resource, Rlimit)> {
    RESOURCES.into_iter().map(|(name, resource)| {
        let own = rustix::process::getrlimit(resource);
        (name, resource, Rlimit { current: soft_limit(name, wanted, &own), ..own })
    })
}

/// `own` is the keeper's limit. As everywhere, `None` is unlimited.
fn soft_limit(name: Ulimit, wanted: &Ulimits, own: &Rlimit) -> Option<u64> {
    let number = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
    let soft = match (name, wanted.get(&name).map(|&it| number(it.try_into().ok()))) {
        // Logins have low ones, while CUDA pins memory and data loaders fork.
        (Ulimit::Memlock | Ulimit::Nproc, Some(wanted)) => wanted.max(number(own.current)),
        (_, Some(wanted)) => wanted,
        (Ulimit::Core, None) => number(own.current),
        (Ulimit::Stack, None) => number(own.current).max(USUAL_STACK_BYTES),
        (Ulimit::Nofile, None) => MOST_DESCRIPTORS,
        (_, None) => u64::MAX,
    };
    Some(soft.min(number(own.maximum))).filter(|&soft| soft < u64::MAX)
}

/// Does `work` under a job's umask. A keeper creates no other files meanwhile.
pub fn with_umask<T>(umask: u32, work: impl FnOnce() -> T) -> T {
    let before = rustix::process::umask(Mode::from_raw_mode(umask));
    let result = work();
    rustix::process::umask(before);
    result
}
