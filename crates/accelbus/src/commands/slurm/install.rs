//! `accelbus slurm install`

use std::{fs, os::unix::fs::symlink, path::Path};

use accelbus_deployment::note;
use accelbus_protocol::{phrase::listed, slurm::COMMANDS};
use anyhow::{Context, bail};

use crate::print;

pub fn run(dir: &Path) -> anyhow::Result<()> {
    let binary = std::env::current_exe().context("cannot tell where this program is")?;
    // A link to any `accelbus` is from an earlier install.
    let is_foreign = |name: &&str| {
        let path = dir.join(name);
        path.symlink_metadata().is_ok()
            && !fs::read_link(path).is_ok_and(|target| target.file_name() == binary.file_name())
    };
    let foreign: Vec<_> = COMMANDS.into_iter().filter(is_foreign).collect();
    if !foreign.is_empty() {
        bail!(
            "{} already has {}, and nothing was changed; choose another folder",
            dir.display(),
            listed(foreign, "and")
        );
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for name in COMMANDS {
        let link = dir.join(name);
        // There is none at the first install.
        let _ = fs::remove_file(&link);
        symlink(&binary, &link).with_context(|| format!("cannot make {}", link.display()))?;
    }
    print::line(&format!("Put {} in {}", COMMANDS.join(", "), dir.display()))?;

    let path = std::env::var_os("PATH").unwrap_or_default();
    let first =
        std::env::split_paths(&path).find_map(|folder| folder.join("sbatch").canonicalize().ok());
    if first != binary.canonicalize().ok() {
        let dir = std::path::absolute(dir)?.to_string_lossy().into_owned();
        note!(
            "to use them, put that folder first on your PATH: export PATH={}:$PATH",
            print::command(&[dir])
        );
    }
    Ok(())
}
