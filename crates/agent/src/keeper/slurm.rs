//! What a Slurm script needs on its host: a scratch folder and an `srun`.
//!
//! All of it lies in one folder, which is private to the job's account and is removed with the attempt.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use accelbus_protocol::api::agent::{Ending, Exit};

use super::{files::make_folder, wire::Launch};
use crate::environment::slurm::{SRUN, add_node_list};
use crate::system::shortage::bad_host;

/// Bash reads this after a login shell's profile, which resets PATH. Then it reads the user's own file.
const BASH_ENV: &str = r#"[ -n "${ACCELBUS_SLURM_FOLDER:-}" ] || return 0
case :$PATH in *:"$ACCELBUS_SLURM_FOLDER"/bin:*) ;; *) PATH=$ACCELBUS_SLURM_FOLDER/bin:$PATH ;; esac
if [ -r "${ACCELBUS_BASH_ENV:-}" ]; then . "$ACCELBUS_BASH_ENV"; fi
"#;
/// The longest cause that is taken from `srun`.
const CAUSE_BYTES: u64 = 400;

/// The folder of one attempt of a Slurm script. Dropping it deletes the folder.
pub struct SlurmFolder {
    path: PathBuf,
    /// Where `srun` writes what it refused. It is kept open, since the job could swap the path for a link.
    refusals: File,
}

impl SlurmFolder {
    /// Makes the folder and completes the job's variables. Returns `None` if the job is no Slurm script.
    pub fn make(launch: &mut Launch) -> Result<Option<Self>, Ending> {
        let Some(path) = launch.slurm_folder.clone() else { return Ok(None) };
        let failed = bad_host("make the folder for Slurm's files");
        // A keeper that was killed may have left it.
        let _ = fs::remove_dir_all(&path);
        make_folder(&path, launch.account.as_ref()).map_err(&failed)?;
        let filled = launch.as_the_job(|| fill(&path).map_err(bad_host("write Slurm's files")));
        let refusals = filled.inspect_err(|_| _ = fs::remove_dir_all(&path))?;
        add_node_list(&mut launch.process.env, launch.container.is_some());
        Ok(Some(Self { path, refusals }))
    }

    /// Fails a job in which `srun` refused a command, even if its script went on and exited with 0.
    pub fn fail_if_refused(&self, exit: &mut Exit) {
        let mut written = Vec::new();
        let _ = (&self.refusals).take(CAUSE_BYTES).read_to_end(&mut written);
        if let Some(cause) = String::from_utf8_lossy(&written).lines().next() {
            exit.fail(cause.into());
        }
    }
}

impl Drop for SlurmFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Returns the file of refusals.
fn fill(folder: &Path) -> io::Result<File> {
    let create = |name: &str, mode| {
        File::options().read(true).write(true).create_new(true).mode(mode).open(folder.join(name))
    };
    fs::create_dir(folder.join("tmp"))?;
    fs::create_dir(folder.join("bin"))?;
    create(SRUN, 0o700)?.write_all(include_bytes!("srun.sh"))?;
    create("bash_env", 0o600)?.write_all(BASH_ENV.as_bytes())?;
    create("slurm.conf", 0o600)?;
    create("refusals", 0o600)
}
