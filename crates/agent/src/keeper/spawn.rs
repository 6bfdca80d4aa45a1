//! Starts a job's command, and says whose fault it is if that fails.

use std::{
    fs::File,
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use accelbus_protocol::{api::agent::Ending, job::StartError, phrase::quoted};
use rustix::{fs::Access, io::Errno};

use super::wire::Launch;

/// With a `door` to a cgroup, the process goes through it before it runs anything.
pub fn spawn(
    launch: &Launch,
    door: Option<File>,
    stdout: PipeWriter,
    stderr: PipeWriter,
) -> Result<Child, Ending> {
    let mut command = Command::new(find_program(launch)?);
    command.arg0(&launch.command[0]).args(&launch.command[1..]).env_clear().envs(&launch.env);
    command.current_dir(&launch.cwd).process_group(0);
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    if let Some(door) = door {
        #[allow(unsafe_code, reason = "nothing else runs between fork and exec")]
        // SAFETY: it makes one system call, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || Ok(rustix::io::write(&door, b"0").map(drop)?));
        }
    }
    command.spawn().map_err(|error| blame(&launch.command[0], &error))
}

/// A failed `exec` does not say whether the folder or the program was missing, so both are looked for
/// first.
fn find_program(launch: &Launch) -> Result<PathBuf, Ending> {
    let bad = |error, message| Err(Ending::BadJob { error, message });
    let folder = quoted(&launch.cwd.to_string_lossy());
    match rustix::fs::access(launch.cwd.join("."), Access::EXEC_OK) {
        Ok(()) => {}
        Err(Errno::NOENT) => {
            return bad(StartError::BadFolder, format!("the folder {folder} does not exist"));
        }
        Err(error) => {
            return bad(
                StartError::BadFolder,
                format!("cannot enter the folder {folder}: {error}"),
            );
        }
    }
    if let Some((path, _)) = &launch.script {
        return Ok(path.clone());
    }
    let name = launch.command.first().map_or("", String::as_str);
    let hint = if name.contains(' ') { "; for a shell's command line, use `sh -c`" } else { "" };
    let found = match name.contains('/') {
        true => Some(launch.cwd.join(name)).filter(|path| path.exists()),
        false => which::which_in(name, launch.env.get("PATH"), &launch.cwd).ok(),
    };
    let place = match name {
        _ if name.starts_with('/') => String::new(),
        _ if name.contains('/') => format!(" in {folder}"),
        _ => " on the job's PATH".into(),
    };
    found.map_or_else(
        || {
            bad(
                StartError::ProgramNotFound,
                format!("the program {} was not found{place}{hint}", quoted(name)),
            )
        },
        Ok,
    )
}

fn blame(program: &str, error: &io::Error) -> Ending {
    let cause = match Errno::from_io_error(error) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
            return Ending::BadHost { message: format!("cannot start a process: {error}") };
        }
        Some(Errno::ACCESS) => "it is not an executable file; try chmod +x".into(),
        Some(Errno::NOEXEC) => {
            "it is neither a binary for this machine nor a script with a #! line".into()
        }
        Some(Errno::NOENT) => {
            "the interpreter that it names is missing; check its #! line, and its line ends".into()
        }
        _ => error.to_string(),
    };
    Ending::BadJob {
        error: StartError::CannotExecute,
        message: format!("cannot execute {}: {cause}", quoted(program)),
    }
}
