//! Starts the server of each session as a process of the job, and ends the shells that would outstay the job.
//!
//! The server gets the session's connection as its standard input and output, so the keeper carries none of its bytes.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use accelbus_protocol::{
    Error, ErrorCode,
    api::{agent::Ending, tracker::Destination},
    phrase::listed,
    port::Port,
};
use accelbus_session::server::Permit;
use procfs::process::{Process, Stat};
use rustix::process::Signal;

use super::{container, entrance::Visitor, spawn, wire::Launch};
use crate::system::{cgroup::Confinement, processes, shortage};

/// Started without a script, these ignore TERM.
const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh"];

/// The sessions of one attempt, apart from the one that feeds its input.
#[derive(Default)]
pub struct Sessions {
    /// The keeper's child for each: its server, or the engine's client that runs that.
    servers: BTreeSet<i32>,
    has_had_any: bool,
}

impl Sessions {
    pub fn start(
        &mut self,
        launch: &Launch,
        container: Option<&container::Running>,
        confinement: &Confinement,
        permit: Permit,
        visitor: &Visitor,
    ) -> Result<(), Error> {
        let started = match container {
            Some(container) => {
                spawn_on(container.session_command(permit.arguments(".".into())), visitor)
            }
            None => start_on_the_host(launch, confinement, permit, visitor),
        };
        let server = started.map_err(|error| {
            let code =
                if shortage::is_cause_of(&error) { ErrorCode::Busy } else { ErrorCode::Internal };
            Error::new(code, format!("cannot start a session in job {}: {error}", launch.id.job))
        })?;
        self.servers.insert(server.id() as i32);
        self.has_had_any = true;
        Ok(())
    }

    pub fn on_child_exit(&mut self, pid: i32) {
        self.servers.remove(&pid);
    }

    pub fn is_any_open(&self) -> bool {
        !self.servers.is_empty()
    }

    pub fn has_had_any(&self) -> bool {
        self.has_had_any
    }
}

fn start_on_the_host(
    launch: &Launch,
    confinement: &Confinement,
    permit: Permit,
    visitor: &Visitor,
) -> io::Result<Child> {
    let mut command = Command::new(&launch.session_binary);
    // The server enters the folder itself, since a folder on the network could hang the keeper.
    command.args(permit.arguments(folder_of(launch)));
    let procs_file = confinement.procs_file()?;
    let start = || {
        spawn::under_the_jobs_settings(launch, procs_file, command, |command| {
            spawn_on(command, visitor)
        })
    };
    launch
        .as_the_job(|| Ok::<_, Ending>(start()))
        .map_err(|_| io::Error::other("cannot act as its account"))?
}

fn spawn_on(mut command: Command, Visitor(connection): &Visitor) -> io::Result<Child> {
    connection.set_nonblocking(false)?;
    command
        .stdin(OwnedFd::from(connection.try_clone()?))
        .stdout(OwnedFd::from(connection.try_clone()?));
    command.stderr(Stdio::null()).process_group(0).spawn()
}

/// A hold that names no folder runs in `/`, which every host has. Its user would rather work in their home.
fn folder_of(launch: &Launch) -> PathBuf {
    let home = launch.process.env.get("HOME").map(PathBuf::from);
    let is_used = |home: &PathBuf| launch.cwd == Path::new("/") && home.is_dir();
    home.filter(is_used).unwrap_or(launch.cwd.clone())
}

pub fn exec_permit(command: Vec<String>) -> Permit {
    Permit::Exec(command.into_iter().map(OsString::from).collect())
}

/// Where a forward to this port of the job leads.
pub fn destination(launch: &Launch, port: &Port) -> Result<Destination, Error> {
    let names = &launch.process.ports;
    let number = match port {
        Port::Number(number) => Some(number.get()),
        Port::Name(name) => {
            let given = launch.process.env.get(&name.variable()).filter(|_| names.contains(name));
            given.and_then(|number| number.parse().ok())
        }
    };
    let Some(port) = number else {
        let known = match names.is_empty() {
            true => "it was submitted without --port".into(),
            false => format!("it has {}", listed(names, "and")),
        };
        let message = format!("job {} has no port named `{port}`; {known}", launch.id.job);
        return Err(Error::invalid(message).at("port"));
    };
    let network = accelbus_bus::origin::network_id().filter(|_| launch.container.is_none());
    Ok(Destination { port, network })
}

/// Hangs up each of these processes that is a shell at its prompt. Such a shell would keep a stopping job's cards
/// for the whole grace. One that is running a command is left alone, since it would pass the hang-up on, and so
/// take that command's grace away.
pub fn hang_up_idle_shells(job_processes: &[Stat]) {
    let has_no_script = |stat: &&Stat| {
        let words = Process::new(stat.pid).and_then(|process| process.cmdline());
        words.is_ok_and(|words| words.iter().skip(1).all(|word| word.starts_with('-')))
    };
    let in_the_foreground = job_processes.iter().filter(|stat| stat.tpgid == stat.pid);
    let shells =
        in_the_foreground.filter(|stat| SHELLS.contains(&stat.comm.as_str())).filter(has_no_script);
    processes::signal(&Vec::from_iter(shells.map(|stat| stat.pid)), Signal::HUP);
}
