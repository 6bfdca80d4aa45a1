//! Real cards, as far as stand-ins go: the fence, faults, names, and the test computation.

mod doctor;
mod faults;
mod fence;
mod names;
mod suspects;

use std::{fs::File, io::Write};

use serde_json::{Value, json};

use crate::lab::{Lab, Process, Ran, in_repository, until};

/// NVIDIA's driver, by the stand-ins of `scripts/gpu-check`, in the lab's `bin`.
struct Driver<'a>(&'a Lab);

impl<'a> Driver<'a> {
    async fn with_cards(lab: &'a Lab, count: u32) -> Self {
        let from = in_repository("scripts/gpu-check/stand-in");
        for index in 0..count {
            lab.write(&format!("bin/card-{index}"), "");
        }
        lab.write("sys/empty", "");
        lab.write("kernel.log", "");
        // Another process copies it. A file that this one had open could not be run at once.
        let mut build = lab.program("sh");
        build.args([
            "-ec",
            "cp $0/nvidia-smi bin; cc -O1 -shared -fPIC -o bin/libcuda.so.1 $0/libcuda.c -ldl",
        ]);
        build.arg(from);
        Ran::of(build).await.succeeded();
        Self(lab)
    }

    async fn up(&self, flags: &str) -> Process {
        let line = format!("up --name gpu-1 --sysfs sys --kernel-log kernel.log {flags}");
        let mut up = self.0.command(&line);
        up.env("LD_LIBRARY_PATH", self.0.path("bin"));
        self.0.launch(up).await
    }

    /// Sets the elements that a card has beside the usual ones.
    fn report(&self, index: u32, elements: &str) {
        self.0.write(&format!("bin/card-{index}"), elements);
    }

    fn log_xid(&self, index: u32, xid: u32) {
        let line = format!("NVRM: Xid (PCI:0000:0{}:00): {xid}, pid=1, name=python\n", index + 1);
        let mut log = File::options().append(true).open(self.0.path("kernel.log")).unwrap();
        log.write_all(line.as_bytes()).unwrap();
    }
}

async fn states(lab: &Lab) -> Value {
    lab.json("gpus").await.as_array().unwrap().iter().map(|card| card["state"].clone()).collect()
}

async fn until_the_states_are(lab: &Lab, expected: &[&str]) {
    until(&format!("the states are {expected:?}"), async || states(lab).await == json!(expected))
        .await
}

/// Runs an array of a shell script on one card each, and counts its jobs' outcomes.
async fn sweep(lab: &Lab, jobs: u64, script: &str) -> Value {
    let first = lab.submit(&format!("--gpu 1 --array 1-{jobs} -- sh -c '{script}'")).await;
    lab.admin().await.outcomes(&Vec::from_iter(first..first + jobs)).await
}
