//! Points the lab at `target/release/accelbus`, which `scripts/dev bench` builds first. As a package of their own, the
//! benchmarks add no features and no unwinding to that binary.

use std::{env, path::PathBuf};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    // That folder is `<target>/<profile>/build/<package>/out`.
    let target = out.ancestors().nth(4).expect("it is in the target folder");
    println!("cargo::rustc-env=CARGO_BIN_EXE_accelbus={}/release/accelbus", target.display());
    println!("cargo::rerun-if-changed=build.rs");
}
