//! Runs one command inside a job, with this process's input, output, signals and status.

use accelbus_protocol::{
    api::tracker::{OpenSessionRequest, SessionKind},
    job::JobId,
};
use accelbus_session::client::{Client, Inputs, Output, Outputs, Signal};
use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    stdio::{self, Printer, Target},
    terminal::{self, RawMode, Sizes},
};
use crate::{
    broker::{BRIEFLY, Broker},
    exit::{Exit, SIGNALLED, Status},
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

pub async fn run(
    broker: &Broker,
    Command { id, node, words, has_terminal, has_input }: Command,
) -> Status {
    let request = OpenSessionRequest {
        command: words,
        ..OpenSessionRequest::new(id, node, SessionKind::Exec)
    };
    let (session, stream) = super::open(broker, &request).await?;
    let closer = stream.closer();
    let converse = async {
        let Ok(client) = Client::connect(stream.into_duplex()).await else { return Ok(None) };
        let kind = terminal::kind();
        let Ok((inputs, outputs)) =
            client.start(has_terminal.then(|| (terminal::size(), &*kind))).await
        else {
            return Ok(None);
        };
        let _raw_mode = if has_terminal && has_input { RawMode::enter() } else { None };
        tokio::select! {
            // A Ctrl-C also ends the program that writes the input, and must reach the command before that end does.
            biased;
            error = pass_signals(&inputs, has_terminal) => Err(error),
            error = pass_input(&inputs, has_input) => Err(error),
            status = print(outputs) => status,
        }
    };
    let status = tokio::select! {
        status = converse => status,
        error = broker.revoked() => return Err(error.into()),
    };
    let status = match status {
        Ok(None) => Err(super::explain_break(broker, id, &session, &closer).await),
        Ok(Some(status)) => Ok(status),
        Err(error) => Err(error),
    };
    let _ = tokio::time::timeout(BRIEFLY, closer.close()).await;
    status
}

/// Gives the command's status once all of its output is written. `None` if the session ended without one.
async fn print(mut outputs: Outputs) -> anyhow::Result<Option<u8>> {
    let printer = Printer::start()?;
    let status = loop {
        let (target, data) = match outputs.next().await {
            Some(Output::Stdout(data)) => (Target::Stdout, data),
            Some(Output::Stderr(data)) => (Target::Stderr, data),
            Some(Output::Exit(status)) => break Some(status),
            None => break None,
        };
        if !printer.print(target, data).await {
            break None;
        }
    };
    printer.finish().await?;
    Ok(status)
}

/// Resolves only if the input cannot be read.
async fn pass_input(inputs: &Inputs, has_input: bool) -> anyhow::Error {
    let pass = async {
        if has_input {
            let mut chunks = stdio::read_stdin()?;
            while let Some(chunk) = chunks.recv().await {
                inputs.write(chunk.context("cannot read standard input")?).await;
            }
        }
        inputs.end_input().await;
        std::future::pending::<anyhow::Result<std::convert::Infallible>>().await
    };
    let Err(error) = pass.await;
    error
}

/// Resolves only if this process is to end before its command does.
async fn pass_signals(inputs: &Inputs, has_terminal: bool) -> anyhow::Error {
    let pass = async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut sizes = Sizes::listen()?;
        loop {
            tokio::select! {
                _ = interrupt.recv() => inputs.signal(Signal::INT).await,
                _ = terminate.recv() => match has_terminal {
                    // A shell ignores TERM, so the terminal is hung up.
                    true => break,
                    false => inputs.signal(Signal::TERM).await,
                },
                size = sizes.next() => inputs.resize(size).await,
            }
        }
        let status = SIGNALLED + rustix::process::Signal::TERM.as_raw() as u8;
        std::io::Result::Ok(Exit(status, "the session was terminated".into()))
    };
    pass.await.map_or_else(Into::into, Into::into)
}
