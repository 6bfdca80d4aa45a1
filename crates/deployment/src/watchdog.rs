//! Notices that the private server's JetStream has stopped working.
//!
//! One write that fails on a full disk stops it until the server is restarted. nats-server 2.9 deadlocks,
//! and later versions refuse all further writes to that stream.

use std::path::Path;

use accelbus_bus::{Access, Bus, credentials::Role};

/// One failed check may only mean that the disk is slow.
const FAILURES_BEFORE_RESTART: u32 = 2;

pub struct Watchdog {
    system: Access,
    bus: Option<Bus>,
    failures: u32,
}

impl Watchdog {
    /// `system` has a credential of the system account.
    pub fn new(system: Access) -> Self {
        Self { system, bus: None, failures: 0 }
    }

    /// Checks once. Gives what is wrong if a restart would mend it, which takes room in the server's `folder`.
    pub async fn reason_to_restart(&mut self, folder: &Path) -> Option<String> {
        if self.bus.is_none() {
            self.bus = Bus::connect(&self.system, &Role::System).await.ok();
        }
        let fault = self.bus.as_ref()?.jetstream_fault().await;
        self.failures = if fault.is_some() { self.failures + 1 } else { 0 };
        let is_full = accelbus_files::disk_space(folder).is_some_and(|disk| disk.is_full());
        if is_full || self.failures < FAILURES_BEFORE_RESTART {
            return None;
        }
        self.failures = 0;
        fault
    }
}
