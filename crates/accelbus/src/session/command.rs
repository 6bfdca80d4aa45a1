//! Runs one command inside a job, with this process's input, output, signals and status.

use std::{collections::BTreeMap, ffi::OsString, io, path::Path};

use accelbus_bus::user::Keeper;

use accelbus_protocol::{
    api::{
        socket::{NODE_EXEC, NodeCommand, NodeSession},
        tracker::{OpenSessionRequest, SessionKind},
    },
    job::JobId,
};
use accelbus_session::client::{Client, Inputs, Output, Outputs, Signal};
use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::{
    stdio::{self, OutputStream, Printer},
    terminal::{self, RawMode, Sizes},
};
use crate::{
    broker::{BRIEFLY, Broker},
    exit::{SIGNALLED, Status},
};

/// What to run, and where.
pub struct Command {
    pub id: JobId,
    pub node: u32,
    /// The program and its arguments. With none, it is the job's shell.
    pub words: Vec<String>,
    pub has_terminal: bool,
    pub has_input: bool,
}

/// How a command's session has ended.
enum End {
    /// The command has ended with this status, and all of its output has been written.
    Exited(u8),
    /// This process has got a signal, and has hung the command up.
    Left(SignalKind),
    /// The session is over, and no status has come.
    Cut,
}

pub async fn run(broker: &Broker, command: Command) -> Status {
    let id = command.id;
    let request = OpenSessionRequest {
        command: command.words.clone(),
        ..OpenSessionRequest::new(id, command.node, SessionKind::Exec)
    };
    let (session, stream) = super::open(broker, &request).await?;
    let closer = stream.closer();
    let converse = async {
        converse(Client::connect(stream.into_duplex()).await, &command, &BTreeMap::new()).await
    };
    let end = tokio::select! {
        end = converse => end,
        error = broker.revoked() => return Err(error.into()),
    };
    let status = match end {
        Ok(End::Exited(status)) => Ok(status),
        Ok(End::Left(signal)) => Ok(SIGNALLED + signal.as_raw_value() as u8),
        Ok(End::Cut) => Err(super::explain_break(broker, id, &session, &closer).await),
        Err(error) => Err(error),
    };
    let _ = tokio::time::timeout(BRIEFLY, closer.close()).await;
    status
}

/// Runs the command for a process of the job itself, which has no credential, and asks through the job's socket.
pub async fn run_from_inside(socket: &Path, command: Command, is_for_mpi: bool) -> Status {
    let Command { id, node, .. } = command;
    let texts =
        |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
    let env = std::env::vars_os().filter_map(texts).collect();
    let request = NodeCommand { node, command: command.words.clone(), env, is_for_mpi };
    let mut keeper = Keeper::connect(socket).await.context("cannot reach the job's keeper")?;
    let NodeSession { env } = keeper.call(NODE_EXEC, &request).await?;
    match converse(Client::connect_encrypted(keeper.into_stream()).await, &command, &env).await? {
        End::Exited(status) => Ok(status),
        End::Left(signal) => Ok(SIGNALLED + signal.as_raw_value() as u8),
        End::Cut => bail!("the connection to node {node} of job {id} has ended"),
    }
}

/// Starts the command, and passes input, output and signals until it ends.
async fn converse(
    client: io::Result<Client>,
    &Command { has_terminal, has_input, .. }: &Command,
    env: &BTreeMap<String, String>,
) -> anyhow::Result<End> {
    let Ok(client) = client else { return Ok(End::Cut) };
    let kind = terminal::kind();
    let terminal = has_terminal.then(|| (terminal::size(), &*kind));
    let Ok((inputs, outputs)) = client.start(terminal, env).await else { return Ok(End::Cut) };
    let _raw_mode = if has_terminal && has_input { RawMode::enter() } else { None };
    tokio::select! {
        // A Ctrl-C also ends the program that writes the input, and must reach the command before that end does.
        biased;
        signal = pass_signals(&inputs, has_terminal) => Ok(End::Left(signal?)),
        Err(error) = pass_input(&inputs, has_input) => Err(error),
        end = print(outputs) => end,
    }
}

async fn print(mut outputs: Outputs) -> anyhow::Result<End> {
    let printer = Printer::start()?;
    let end = loop {
        let (target, data) = match outputs.next().await {
            Some(Output::Stdout(data)) => (OutputStream::Stdout, data),
            Some(Output::Stderr(data)) => (OutputStream::Stderr, data),
            Some(Output::Exit(status)) => break End::Exited(status),
            None => break End::Cut,
        };
        if !printer.print(target, data).await {
            break End::Cut;
        }
    };
    printer.finish().await?;
    Ok(end)
}

async fn pass_input(inputs: &Inputs, has_input: bool) -> anyhow::Result<()> {
    if has_input {
        let mut chunks = stdio::read_stdin()?;
        while let Some(chunk) = chunks.next().await {
            inputs.write(chunk.context("cannot read standard input")?).await;
        }
    }
    inputs.end_input().await;
    Ok(())
}

/// Passes on the first INT or TERM, and gives the one on which this process is to leave without its command.
async fn pass_signals(inputs: &Inputs, has_terminal: bool) -> io::Result<SignalKind> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut sizes, mut has_passed_one) = (Sizes::listen()?, false);
    loop {
        let (kind, name) = tokio::select! {
            _ = interrupt.recv() => (SignalKind::interrupt(), Signal::INT),
            _ = terminate.recv() => (SignalKind::terminate(), Signal::TERM),
            size = sizes.next() => {
                inputs.resize(size).await;
                continue;
            }
        };
        // A shell on a terminal ignores both, and gets Ctrl-C as a key.
        if has_terminal || std::mem::replace(&mut has_passed_one, true) {
            return Ok(kind);
        }
        inputs.signal(name).await;
    }
}
