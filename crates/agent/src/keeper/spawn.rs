//! Starts a job's command, and says whose fault it is if that fails.

use std::{
    fs::File,
    io::{self, PipeWriter},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use accelbus_protocol::{api::agent::Ending, job::StartError, origin::Ulimit, phrase::quoted};
use accelbus_session::terminal;
use rustix::io::Errno;

use super::{limits, wire::Launch};
use crate::system::{
    job_folder,
    shortage::{self, bad_host},
};

/// The standard streams of a job's command.
pub enum Streams {
    /// Without `stdin`, its input is empty.
    Pipes {
        stdin: Option<OwnedFd>,
        stdout: PipeWriter,
        stderr: PipeWriter,
    },
    Terminal(OwnedFd),
}

impl Streams {
    /// Gives them to `command`, which becomes the leader of a process group.
    pub fn give_to(self, command: &mut Command) -> io::Result<()> {
        match self {
            Self::Pipes { stdin, stdout, stderr } => {
                command
                    .stdin(stdin.map_or(Stdio::null(), Into::into))
                    .stdout(stdout)
                    .stderr(stderr);
                command.process_group(0);
                Ok(())
            }
            Self::Terminal(commands_side) => terminal::run_on(command, commands_side),
        }
    }
}

pub fn spawn(launch: &Launch, procs_file: Option<File>, streams: Streams) -> Result<Child, Ending> {
    let mut command = Command::new(find_program(launch)?);
    command.arg0(&launch.process.command[0]).args(&launch.process.command[1..]);
    command.current_dir(&launch.cwd);
    streams.give_to(&mut command).map_err(bad_host("give the job its terminal"))?;
    under_the_jobs_settings(launch, procs_file, command, |mut command| command.spawn())
        .map_err(|error| blame(launch, error))
}

/// Has `start` start the command with the job's variables, limits and umask. Given a cgroup's `procs_file`, the
/// process joins that cgroup before it runs anything.
pub fn under_the_jobs_settings(
    launch: &Launch,
    procs_file: Option<File>,
    mut command: Command,
    start: impl FnOnce(Command) -> io::Result<Child>,
) -> io::Result<Child> {
    command.env_clear().envs(&launch.process.env);
    let mut limits: Vec<_> = limits::of_job(&launch.process.ulimits).collect();
    limits.retain(|(_, resource, limit)| rustix::process::getrlimit(*resource) != *limit);
    // Without a hook, the process is started in a faster way.
    if procs_file.is_some() || !limits.is_empty() {
        let prepare = move || {
            if let Some(procs_file) = &procs_file {
                rustix::io::write(procs_file, b"0")?;
            }
            for (_, resource, limit) in &limits {
                rustix::process::setrlimit(*resource, *limit)?;
            }
            Ok(())
        };
        #[allow(unsafe_code, reason = "nothing else runs between fork and exec")]
        // SAFETY: it only makes system calls, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(prepare);
        }
    }
    limits::with_umask(launch.umask(), || start(command))
}

/// A failed `exec` does not say whether the folder or the program was missing, so both are looked for
/// first.
pub fn find_program(launch: &Launch) -> Result<PathBuf, Ending> {
    let folder = quoted(&launch.cwd.to_string_lossy());
    job_folder::check(&launch.cwd, launch.cwd_identity.as_ref())?;
    if let Some(path) = &launch.script {
        return Ok(path.clone());
    }
    let name = launch.process.command.first().map_or("", String::as_str);
    let hint = if name.contains(' ') { "; for a shell's command line, use `sh -c`" } else { "" };
    let found = match name.contains('/') {
        true => Some(launch.cwd.join(name)).filter(|path| path.exists()),
        false => which::which_in(name, launch.process.env.get("PATH"), &launch.cwd).ok(),
    };
    let place = match name {
        _ if name.starts_with('/') => String::new(),
        _ if name.contains('/') => format!(" in {folder}"),
        _ => " on the job's PATH".into(),
    };
    let message = format!("the program {} was not found{place}{hint}", quoted(name));
    found.ok_or_else(|| Ending::bad_job(StartError::ProgramNotFound, message))
}

fn blame(launch: &Launch, error: io::Error) -> Ending {
    let program = &launch.process.command[0];
    let limits_memory = |name| launch.process.ulimits.get(&name).is_some_and(|&limit| limit >= 0);
    let cause = match Errno::from_io_error(&error) {
        Some(Errno::NOMEM) if limits_memory(Ulimit::As) || limits_memory(Ulimit::Data) => {
            "it does not fit within the submitter's `ulimit -v` or `ulimit -d`".into()
        }
        _ if shortage::is_cause_of(&error) => return bad_host("start a process")(error),
        Some(Errno::ACCESS) => "it is not an executable file; try chmod +x".into(),
        Some(Errno::NOEXEC) => {
            "it is neither a binary for this machine nor a script with a #! line".into()
        }
        Some(Errno::NOENT) => {
            "the interpreter that it names is missing; check its #! line, and its line ends".into()
        }
        _ => error.to_string(),
    };
    let message = format!("cannot execute {}: {cause}", quoted(program));
    Ending::bad_job(StartError::CannotExecute, message)
}
