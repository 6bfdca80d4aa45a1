//! What a Slurm script needs on its host: a node list that resolves, a scratch folder, and an `srun`.
//!
//! All of it lies in one folder, which is private to the job's account and is removed with the attempt.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{SocketAddr, ToSocketAddrs, UdpSocket},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use accelbus_protocol::api::agent::{Ending, Exit};

use super::{
    container::inside,
    files::{SRUN, make_folder},
    wire::Launch,
};
use crate::system::shortage::bad_host;

/// Bash reads this after a login shell's profile, which resets PATH. Then it reads the user's own file.
const BASH_ENV: &str = r#"[ -n "${ACCELBUS_SLURM_FOLDER:-}" ] || return 0
case :$PATH in *:"$ACCELBUS_SLURM_FOLDER"/bin:*) ;; *) PATH=$ACCELBUS_SLURM_FOLDER/bin:$PATH ;; esac
if [ -r "${ACCELBUS_BASH_ENV:-}" ]; then . "$ACCELBUS_BASH_ENV"; fi
"#;
/// The longest cause that is taken from `srun`.
const CAUSE_BYTES: u64 = 400;

/// Open MPI would allow one rank for each Slurm task, and a job cannot ask for more than one task. It
/// would also bind the first rank of every job to the host's first core. Versions 4 and 5 name the
/// settings differently.
const OPEN_MPI_DEFAULTS: [(&str, &str); 4] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];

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
        set_variables(launch, &path);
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

fn set_variables(launch: &mut Launch, folder: &Path) {
    let is_contained = launch.container.is_some();
    let folder = if is_contained { inside("slurm") } else { folder.to_string_lossy().into() };
    // A container has a network of its own, in which the host's name leads elsewhere.
    let node = if is_contained { None } else { resolvable_name() };
    let node = node.unwrap_or_else(|| "localhost".into());
    let gid = launch.account.as_ref().map_or(rustix::process::getegid().as_raw(), |it| it.gid);
    let variables = [
        ("SLURM_JOB_NODELIST", node.clone()),
        ("SLURM_NODELIST", node),
        ("SLURM_JOB_UID", launch.uid().to_string()),
        ("SLURM_JOB_GID", gid.to_string()),
        ("SLURM_TMPDIR", format!("{folder}/tmp")),
        ("ENVIRONMENT", "BATCH".into()),
        // With an empty configuration, the commands of a real Slurm on this host find no cluster. They
        // would otherwise act on the job that has the same id there.
        ("SLURM_CONF", format!("{folder}/slurm.conf")),
        // Bash imports this function, which still works after a login shell or a module resets PATH.
        ("BASH_FUNC_srun%%", format!("() {{ \"$ACCELBUS_SLURM_FOLDER/{SRUN}\" \"$@\"; }}")),
        ("ACCELBUS_SLURM_FOLDER", folder.clone()),
    ];
    let cwd = match &launch.container {
        Some(container) => container.cwd.clone(),
        None => Some(launch.cwd.to_string_lossy().into()),
    };
    let env = &mut launch.env;
    env.extend(variables.map(|(name, value)| (name.into(), value)));
    if let Some(own) = env.insert("BASH_ENV".into(), format!("{folder}/bash_env")) {
        env.insert("ACCELBUS_BASH_ENV".into(), own);
    }
    env.entry("TMPDIR".into()).or_insert_with(|| "/tmp".into());
    for (name, value) in OPEN_MPI_DEFAULTS {
        env.entry(name.into()).or_insert_with(|| value.into());
    }
    // The command line does not know where the copy of an upload will be.
    if let (Some(folder), Some(cwd)) =
        (env.get_mut("SLURM_SUBMIT_DIR").filter(|it| *it == "."), cwd)
    {
        *folder = cwd;
    }
    if let Some(path) = env.get_mut("PATH") {
        *path = format!("{folder}/bin:{path}");
    }
    if !is_contained {
        env.insert("HOSTNAME".into(), machine_name());
    }
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The machine's own name, if it resolves to one of the machine's addresses. Only those can be bound.
fn resolvable_name() -> Option<String> {
    let name = machine_name();
    let mut addresses = (name.as_str(), 0).to_socket_addrs().ok()?;
    addresses.any(|address: SocketAddr| UdpSocket::bind(address).is_ok()).then_some(name)
}
