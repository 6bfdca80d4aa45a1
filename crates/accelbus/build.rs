//! Sets `cfg(agent)` where the binary has the agent, which runs only on Linux.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(agent)");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if is_linux && env::var_os("CARGO_FEATURE_AGENT").is_some() {
        println!("cargo::rustc-cfg=agent");
    }
}
