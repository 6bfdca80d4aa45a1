//! The commands that `accelbus attach` runs on a job's cards.
//!
//! They are not the keeper's descendants. They are known as descendants of an `attach` that is still
//! connected, as members of the job's cgroups, or by the job's mark in their environment.

use std::path::Path;

use tokio::sync::mpsc;

use super::socket::Attachment;
use crate::system::{cgroup::Confinement, processes};

/// Each `attach` that there has been, with a channel that closes with its connection.
#[derive(Default)]
pub struct Attached(Vec<(i32, mpsc::Receiver<()>)>);

impl Attached {
    pub fn admit(&mut self, Attachment { pid, admit }: Attachment, confinement: &Confinement) {
        confinement.adopt(pid);
        let (while_connected, connection) = mpsc::channel(1);
        let _ = admit.send(while_connected);
        self.0.retain(|(_, connection)| !connection.is_closed());
        self.0.push((pid, connection));
    }

    /// The `attach` processes themselves, which end with their commands.
    pub fn connected(&self) -> Vec<i32> {
        self.0
            .iter()
            .filter(|(_, connection)| !connection.is_closed())
            .map(|(pid, _)| *pid)
            .collect()
    }

    /// Their commands, and all that those started. The job's own processes may be among them.
    pub fn processes(&self, confinement: &Confinement, output: &Path, attempt: u32) -> Vec<i32> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let (connected, keeper) = (self.connected(), std::process::id() as i32);
        let descendants = processes::descendants(&connected).into_iter().map(|stat| stat.pid);
        let known: Vec<_> = descendants.chain(confinement.members()).collect();
        let others = processes::all().into_iter().map(|stat| stat.pid);
        let others = others.filter(|pid| *pid != keeper && !connected.contains(pid));
        others
            .filter(|&pid| known.contains(&pid) || processes::is_marked(pid, output, attempt))
            .collect()
    }
}
