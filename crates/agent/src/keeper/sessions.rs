//! Starts the server of each session as a process of the job.
//!
//! The server gets the session's connection as its standard input and output, so the keeper carries none of its bytes.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Child, Command, Stdio},
};

use accelbus_protocol::{
    Error, ErrorCode,
    api::{agent::Ending, tracker::Destination},
    phrase::listed,
    port::Port,
};
use accelbus_session::server::Permit;

use super::{container, session_listener::SessionConnection, spawn, wire::Launch};
use crate::system::{cgroup::Confinement, shortage};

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
        connection: &SessionConnection,
    ) -> Result<(), Error> {
        let started = match container {
            Some(container) => {
                spawn_on(container.session_command(permit.arguments(".".into())), connection)
            }
            None => start_on_the_host(launch, confinement, permit, connection),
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
    connection: &SessionConnection,
) -> io::Result<Child> {
    let mut command = Command::new(&launch.session_binary);
    // The server enters the folder itself, since a folder on the network could hang the keeper.
    command.args(permit.arguments(launch.session_folder.clone()));
    let procs_file = confinement.procs_file()?;
    let start = || {
        spawn::under_the_jobs_settings(launch, procs_file, command, |command| {
            spawn_on(command, connection)
        })
    };
    launch
        .as_the_job(|| Ok::<_, Ending>(start()))
        .map_err(|_| io::Error::other("cannot act as its account"))?
}

fn spawn_on(
    mut command: Command,
    SessionConnection(connection): &SessionConnection,
) -> io::Result<Child> {
    connection.set_nonblocking(false)?;
    command
        .stdin(OwnedFd::from(connection.try_clone()?))
        .stdout(OwnedFd::from(connection.try_clone()?));
    command.stderr(Stdio::null()).process_group(0).spawn()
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
