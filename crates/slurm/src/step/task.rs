//! Runs one task: as a child of this process, or through a session with another node's keeper.

use std::{collections::BTreeMap, ffi::OsString, os::unix::process::ExitStatusExt, process::Stdio};

use accelbus_bus::user::{Keeper, own_socket};
use accelbus_protocol::{
    Error,
    api::socket::{NODE_EXEC, NodeCommand, NodeSession},
    job::Stream,
    signal::SignalName,
    slurm::BIN,
    slurm::WARNING_FILE,
};
use accelbus_session::{
    LINGER,
    client::{Client, Output},
};
use bytes::Bytes;
use futures_util::FutureExt;
use rustix::process::{Pid, Signal};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::{Notify, broadcast, mpsc, watch},
};

use super::{
    JobFolder,
    output::Chunk,
    plan::{Plan, TASK_ARGUMENT},
};

/// This is as much as a pipe holds.
const CHUNK_BYTES: usize = 64 << 10;
/// A shell adds the number of the signal that has killed a command to this.
pub const SIGNALLED: u8 = 128;

/// One task, with its connections to the rest of the step.
pub struct Task {
    pub plan: Plan,
    pub input: mpsc::Receiver<Bytes>,
    pub output: mpsc::Sender<Chunk>,
    pub signals: broadcast::Receiver<Signal>,
}

/// A signal that asks for an end goes to a task's whole group. Any other would kill the processes that do not handle
/// it, such as the shell around a program. For those, this gives the name under which it goes to the handlers.
fn for_the_handlers(signal: Signal) -> Option<SignalName> {
    let ends = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::KILL];
    SignalName::numbered(signal.as_raw()).filter(|_| !ends.contains(&signal))
}

/// Whether the keeper sends this signal to warn the job of its time limit.
fn is_a_warning(job: &JobFolder, name: SignalName) -> bool {
    std::fs::read_to_string(job.path.join(WARNING_FILE)).is_ok_and(|text| text == name.to_string())
}

impl Task {
    /// Gives its status as a shell would, once all of its output has been passed on.
    pub async fn run(self, job: &JobFolder) -> Result<u8, Error> {
        if self.plan.rank == job.allocation.rank {
            self.run_here(job).await
        } else {
            self.run_on_its_node(job).await
        }
    }

    async fn run_here(self, job: &JobFolder) -> Result<u8, Error> {
        let Self { plan, mut input, output, mut signals } = self;
        let failed = |error| Error::internal(format!("cannot start task {}: {error}", plan.task));
        let mut command = Command::new(job.path.join(BIN).join("srun"));
        command.arg(TASK_ARGUMENT).process_group(0);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(failed)?;
        let (pid, first) = (child.id().and_then(|id| Pid::from_raw(id as i32)), plan.to_bytes()?);
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        // The task may have just ended.
        let send = |signal| match (pid, for_the_handlers(signal)) {
            (Some(pid), Some(name)) if is_a_warning(job, name) => {
                accelbus_session::warn_handlers(pid, name)
            }
            (Some(pid), Some(name)) => accelbus_session::signal_handlers(pid, name),
            (Some(pid), None) => _ = rustix::process::kill_process_group(pid, signal),
            (None, _) => {}
        };
        let feed = async {
            let (mut stdin, mut next) = (stdin?, Some(first));
            while let Some(data) = next {
                stdin.write_all(&data).await.ok()?;
                next = input.recv().await;
            }
            Some(())
        };
        let (has_ended, has_killed_leftovers) = (Notify::new(), watch::Sender::new(false));
        let attend = async {
            let kill_leftovers = async {
                has_ended.notified().await;
                tokio::time::sleep(LINGER).await;
                send(Signal::KILL);
                has_killed_leftovers.send_replace(true);
            };
            let pass_signals = async {
                while let Ok(signal) = signals.recv().await {
                    send(signal);
                }
            };
            tokio::join!(feed, pass_signals, kill_leftovers);
            std::future::pending().await
        };
        // The output is read to its end, since `tee` or `sort` may outlive the task's first process.
        let copy = async |pipe: Option<&mut (dyn AsyncRead + Unpin)>, stream| -> Option<()> {
            let (pipe, mut is_given_up) = (pipe?, has_killed_leftovers.subscribe());
            loop {
                // A process outside the group may keep the pipe open, so one last read takes what it holds.
                let (is_last, mut data) = (*is_given_up.borrow(), Vec::with_capacity(CHUNK_BYTES));
                tokio::select! {
                    biased;
                    read = pipe.read_buf(&mut data) => read.ok().filter(|&count| count > 0)?,
                    () = is_given_up.wait_for(|it| *it).map(drop) => return None,
                };
                output.send(Chunk { task: plan.task, stream, data: data.into() }).await.ok()?;
                if is_last {
                    return None;
                }
            }
        };
        let (mut stdout, mut stderr) = (stdout, stderr);
        let end = async {
            tokio::join!(
                child.wait().inspect(|_| has_ended.notify_one()),
                copy(stdout.as_mut().map(|it| it as _), Stream::Stdout),
                copy(stderr.as_mut().map(|it| it as _), Stream::Stderr),
            )
        };
        let (status, ..) = tokio::select! {
            ended = end => ended,
            never = attend => never,
        };
        let status = status.map_err(failed)?;
        Ok(status
            .code()
            .map_or_else(|| SIGNALLED + status.signal().unwrap_or(0) as u8, |code| code as u8))
    }

    async fn run_on_its_node(self, job: &JobFolder) -> Result<u8, Error> {
        let Self { mut plan, mut input, output, mut signals } = self;
        let (task, node) = (plan.task, plan.rank);
        let failed =
            |error| Error::unavailable(format!("cannot start task {task} on node {node}: {error}"));
        let socket = own_socket().ok_or_else(|| {
            Error::invalid("only the job's own processes can reach its other nodes")
        })?;
        let texts = |(name, value): (OsString, OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let env = std::env::vars_os().filter_map(texts).collect();
        let request = NodeCommand {
            node,
            command: vec!["srun".into(), TASK_ARGUMENT.into()],
            env,
            is_for_mpi: false,
        };
        let mut keeper = Keeper::connect(&socket).await.map_err(failed)?;
        let NodeSession { env } = keeper.call(NODE_EXEC, &request).await?;
        for (name, value) in env {
            plan.env.entry(name).or_insert(Some(value));
        }
        let client = Client::connect_encrypted(keeper.into_stream()).await.map_err(failed)?;
        let (inputs, mut outputs) = client.start(None, &BTreeMap::new()).await.map_err(failed)?;
        inputs.kill_leftovers().await;
        inputs.write(plan.to_bytes()?).await;
        let feed = async {
            while let Some(data) = input.recv().await {
                inputs.write(data).await;
            }
            inputs.end_input().await;
        };
        let pass_signals = async {
            while let Ok(signal) = signals.recv().await {
                match for_the_handlers(signal) {
                    Some(name) if is_a_warning(job, name) => inputs.warn_handlers(name).await,
                    Some(name) => inputs.signal_handlers(name).await,
                    None => inputs.signal_by_number(signal.as_raw()).await,
                }
            }
        };
        let copy = async {
            loop {
                let (stream, data) = match outputs.next().await {
                    Some(Output::Stdout(data)) => (Stream::Stdout, data),
                    Some(Output::Stderr(data)) => (Stream::Stderr, data),
                    Some(Output::Exit(status)) => return Ok(status),
                    None => {
                        return Err(Error::unavailable(format!(
                            "lost the connection to task {task} on node {node}"
                        )));
                    }
                };
                // If nothing can be written any more, the step is being killed.
                let _ = output.send(Chunk { task, stream, data }).await;
            }
        };
        let attend = async {
            tokio::join!(feed, pass_signals);
            std::future::pending().await
        };
        tokio::select! {
            status = copy => status,
            never = attend => never,
        }
    }
}
