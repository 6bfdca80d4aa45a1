//! The generated files in the repository are what this crate generates.

use std::{env, fs, path::Path};

#[test]
fn the_published_contract_is_not_stale() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut stale = Vec::new();
    for (name, text) in accelbus_contract::files() {
        if env::var_os("ACCELBUS_REGENERATE").is_some() {
            fs::write(folder.join(&name), &text).unwrap();
        }
        if fs::read_to_string(folder.join(&name)).ok() != Some(text) {
            stale.push(name);
        }
    }
    assert!(stale.is_empty(), "{stale:?} are stale; run `scripts/dev regenerate`");
}
