//! Counts and slows a deployment's syncs from outside, with a library that is loaded before all others.

use std::path::PathBuf;

use crate::lab::{Lab, Process, Ran, in_repository};

pub struct Syncs(PathBuf);

impl Syncs {
    /// Starts `accelbus up FLAGS`.
    pub async fn of_up(lab: &Lab, flags: &str, delay_ms: u32) -> Self {
        let tally = lab.write("syncs", "");
        let mut compiler = lab.program("cc");
        compiler.args(["-Wall", "-Werror", "-shared", "-fPIC", "-o", "syncs.so"]);
        compiler.args([format!("-DDELAY_MS={delay_ms}"), format!("-DTALLY={tally:?}")]);
        compiler.arg(in_repository("benches/speed/syncs.c"));
        Ran::of(compiler).await.succeeded();

        let mut up = lab.command(&format!("up --name gpu-1 {flags}"));
        up.env("LD_PRELOAD", lab.path("syncs.so"));
        Process::spawn(up, &lab.path("")).says("ready").await;
        let syncs = Self(tally);
        assert_ne!(syncs.count(), 0, "the library sees no sync");
        syncs
    }

    pub fn count(&self) -> u64 {
        self.0.metadata().unwrap().len()
    }
}
