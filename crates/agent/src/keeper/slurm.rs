//! What a Slurm script needs on its host: Slurm's commands, and what they must know of the job.
//!
//! All of it lies in one folder, which is private to the job's account and is removed with the attempt.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, OpenOptionsExt, symlink},
    path::Path,
};

use accelbus_protocol::{
    api::agent::{Ending, Exit},
    signal::SignalName,
    slurm::{
        ALLOCATION_FILE, Allocation, BIN, COMMANDS, REFUSALS_FILE, STOPPING_FILE, WARNING_FILE,
    },
};

use super::{
    container,
    private_folder::PrivateFolder,
    reusable_folders::ReusableFolders,
    wire::{self, Launch},
};
use crate::environment::slurm::{add_node_list, fallback_function};
use crate::system::shortage::bad_host;

/// The longest cause that is taken from `srun`.
const CAUSE_BYTES: u64 = 400;

/// The folder of one attempt of a Slurm script. Dropping it deletes the folder.
pub struct SlurmFolder {
    _folder: PrivateFolder,
    /// Where `srun` writes what it refused. It is kept open, since the job could swap the path for a link.
    refusals: File,
    stopping: File,
    warning: File,
}

impl SlurmFolder {
    /// Makes the folder and completes the job's variables. Returns `None` if the job is no Slurm script.
    pub fn make(launch: &mut Launch) -> Result<Option<Self>, Ending> {
        let Some((path, mut allocation)) =
            launch.slurm_folder.clone().zip(launch.slurm_allocation.take())
        else {
            return Ok(None);
        };
        add_node_list(&mut launch.process.env, &mut allocation.nodes, launch.container.is_some());
        let folder = PrivateFolder::make(path.clone(), launch, &mut ReusableFolders::default())
            .map_err(bad_host("make the folder for Slurm's files"))?;
        let [refusals, stopping, warning] = launch.as_the_job(|| {
            fill(&path, launch, &allocation).map_err(bad_host("write Slurm's files"))
        })?;
        Ok(Some(Self { _folder: folder, refusals, stopping, warning }))
    }

    /// Tells `srun` that the signal which follows is a warning, and so must not kill a task that has no handler yet.
    pub fn announce_warning(&self, name: SignalName) {
        // On a full disk, it is passed on like any other signal.
        let _ = self.warning.write_all_at(name.to_string().as_bytes(), 0);
    }

    /// Tells `srun` that the signals which follow are no warnings.
    pub fn end_warning(&self) {
        let _ = self.warning.set_len(0);
    }

    /// Tells `srun` that the TERM which follows reaches its tasks too, so that it sends them no second one.
    pub fn announce_stop(&self) {
        // On a full disk, they get a second one.
        let _ = (&self.stopping).write_all(b"\n");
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

/// Returns the file of refusals, and those that announce a stop and a warning.
fn fill(folder: &Path, launch: &Launch, allocation: &Allocation) -> io::Result<[File; 3]> {
    let create = |name: &str, mode| {
        File::options().read(true).write(true).create_new(true).mode(mode).open(folder.join(name))
    };
    fs::create_dir(folder.join(BIN))?;
    for name in COMMANDS {
        let path = format!("{BIN}/{name}");
        match &launch.container {
            // An image may lack the libraries that the binary needs, so it runs with the host's.
            Some(container) => {
                let binary = container::own_binary(container.libraries.is_some()).join(" ");
                write!(create(&path, 0o700)?, "#!/bin/sh\nexec {binary} slurm {name} \"$@\"\n")?;
            }
            None => symlink(&launch.process.env["ACCELBUS_BIN"], folder.join(path))?,
        }
    }
    create(ALLOCATION_FILE, 0o600)?.write_all(&wire::line(allocation))?;
    create("bash_env", 0o600)?.write_all(bash_env().as_bytes())?;
    create("slurm.conf", 0o600)?;
    Ok([create(REFUSALS_FILE, 0o600)?, create(STOPPING_FILE, 0o600)?, create(WARNING_FILE, 0o600)?])
}

/// Bash reads this after a login shell's profile, which resets PATH. Then it reads the user's own file.
///
/// A script or a module may reset PATH later, or put a real Slurm first. So bash ignores the other programs of these
/// names, and falls back on ours. Functions would not do: after `srun ... &`, `$!` would name a subshell.
fn bash_env() -> String {
    let ignored = COMMANDS.map(|name| format!("*bin/{name}")).join(":");
    let fallback = fallback_function();
    format!(
        r#"[ -n "${{ACCELBUS_SLURM_FOLDER:-}}" ] || return 0
case :$PATH in *:"$ACCELBUS_SLURM_FOLDER"/{BIN}:*) ;; *) PATH=$ACCELBUS_SLURM_FOLDER/{BIN}:$PATH ;; esac
EXECIGNORE='{ignored}'
command_not_found_handle{fallback}
if [ -r "${{ACCELBUS_BASH_ENV:-}}" ]; then . "$ACCELBUS_BASH_ENV"; fi
"#
    )
}
