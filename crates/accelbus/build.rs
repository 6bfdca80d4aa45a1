//! Sets `cfg(agent)` where the binary has the agent, which runs only on Linux, and trims the release binary.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(agent)");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if is_linux && env::var_os("CARGO_FEATURE_AGENT").is_some() {
        println!("cargo::rustc-cfg=agent");
    }
    // The release build aborts on a panic, so only a debugger would read its 3 MB of unwind tables. With
    // link-time optimisation, rustc's own flag for leaving them out has no effect.
    let is = |name, value| env::var(name).is_ok_and(|set| set == value);
    if is_linux && is("PROFILE", "release") && is("DEBUG", "false") {
        let folder = env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
        println!("cargo::rustc-link-arg-bins=-Wl,-T,{folder}/no-unwind-tables.ld");
    }
}
