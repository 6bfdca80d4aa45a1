//! Getting inside a job: its input, commands, terminals, ports and SSH.

mod exec;
mod forward;
mod input;
mod jupyter;
mod laptop;
mod rights;
mod ssh;
mod terminals;

use tokio::process::Command;

use crate::lab::{ACCELBUS, Lab, Process, Ran};

impl Lab {
    /// A script for bash, in which `$0` is `accelbus`, and a pipeline fails if any part of it does.
    fn script(&self, script: &str) -> Command {
        let mut bash = self.program("bash");
        bash.args(["-eo", "pipefail", "-c", script, ACCELBUS]);
        bash
    }

    pub async fn sh(&self, script: &str) -> Ran {
        Ran::of(self.script(script)).await
    }

    fn spawn_script(&self, script: &str) -> Process {
        Process::spawn(self.script(script), &self.path(""))
    }

    /// Writes a file of random bytes, and gives what `cksum` prints for them.
    async fn random_file(&self, name: &str, megabytes: u32) -> String {
        self.sh(&format!("head -c {megabytes}MB /dev/urandom | tee {name} | cksum"))
            .await
            .succeeded()
    }
}
