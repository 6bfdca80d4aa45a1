//! Tells the lab, which the benchmarks share with the tests, where the release binary is. The benchmarks are a package
//! of their own so that cargo builds that binary as users get it, without the features and the unwinding that they need.

use std::{env, path::PathBuf};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    // That folder is `<target>/<profile>/build/<package>/out`.
    let target = out.ancestors().nth(4).expect("it is in the target folder");
    println!("cargo::rustc-env=CARGO_BIN_EXE_accelbus={}/release/accelbus", target.display());
    println!("cargo::rerun-if-changed=build.rs");
}
