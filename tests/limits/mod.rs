//! Input past a limit, and more requests than the broker can take. The services run under a memory cap.

mod documented;
mod floods;
mod ports;
mod sizes;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::lab::{Lab, Process, peak_memory_mib};

const CAP_MIB: u64 = 384;

/// `accelbus up`, which dies of an allocation past the cap.
struct Capped(Process);

impl Capped {
    async fn up(lab: &Lab, flags: &str) -> Self {
        let up = lab.up(flags).await;
        let cap = Some(CAP_MIB << 20);
        prlimit(Pid::from_raw(up.pid), Resource::Data, Rlimit { current: cap, maximum: cap })
            .unwrap();
        Self(up)
    }

    /// Also where the kernel does not enforce the cap.
    fn has_kept_within_it(&self) {
        let peak = peak_memory_mib(self.0.pid);
        assert!(peak < CAP_MIB as f64, "it took {peak} MiB");
    }
}
