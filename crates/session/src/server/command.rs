//! Runs the command of one channel, on pipes or on a terminal.
//!
//! The exit status is sent after all of the output, so a client that has the status has every byte. If the client
//! goes away first, the command is hung up before its input is closed. Otherwise it would take input that was
//! cut short for the whole.

use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_protocol::{
    job::{JobId, TerminalSize},
    phrase::quoted,
};
use nix::unistd::{Uid, User};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig, server::Msg};
use rustix::process::{Pid, Signal};
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe::{Receiver, Sender},
    process::Child,
    sync::{Notify, mpsc, watch},
    time,
};

use crate::{
    AS_WARNING, KILL_LEFTOVERS, LINGER, STDERR, TO_HANDLERS, read_packet, signal_handlers,
    terminal::{self, Terminal},
    warn_handlers,
};

pub const CANNOT_EXECUTE: u32 = 126;
const NOT_FOUND: u32 = 127;
const SIGNALLED: i32 = 128;
/// A process that the command has left behind may keep its output open. So once that has been given up, it is
/// read only until it has been quiet for this long, and for at most [`MOST_LAST_BYTES`].
const QUIET: Duration = Duration::from_millis(50);
const MOST_LAST_BYTES: usize = 256 << 10;

/// What a client has asked to run, and how.
#[derive(Default)]
pub struct Invocation {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    pub terminal: Option<TerminalSize>,
    /// Variables that are added to the job's.
    pub env: Vec<(OsString, OsString)>,
}

/// What a client does to a running command, other than giving it input.
pub enum Control {
    Resize(TerminalSize),
    Signal(Sig),
}

/// The job's `SHELL` or else its account's, as far as those are here and allow a login.
pub fn shell() -> OsString {
    let of_the_job = std::env::var_os("SHELL").map(PathBuf::from);
    let of_the_account = || Some(User::from_uid(Uid::effective()).ok()??.shell);
    let is_usable =
        |path: &PathBuf| path.is_file() && !path.ends_with("nologin") && !path.ends_with("false");
    let usual = if Path::new("/bin/bash").is_file() { "/bin/bash" } else { "/bin/sh" };
    let shell = of_the_job.filter(is_usable).or_else(|| of_the_account().filter(is_usable));
    shell.map_or(usual.into(), Into::into)
}

/// Runs the command to its end, or until the client has closed the channel.
pub async fn run(
    channel: Channel<Msg>,
    invocation: Invocation,
    controls: mpsc::UnboundedReceiver<Control>,
    is_stopping: watch::Receiver<bool>,
) {
    let mut running = match Running::start(&invocation) {
        Ok(running) => running,
        Err(error) => {
            let status =
                if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
            let program = quoted(&invocation.words[0].to_string_lossy());
            return refuse(channel, status, format!("cannot run {program} in the job: {error}"))
                .await;
        }
    };
    let (mut incoming, outgoing) = channel.split();
    let Some(mut status) = running.run_to_exit(&mut incoming, &outgoing, controls).await else {
        return;
    };
    // If the job's TERM has ended the command, this process got it first. The runtime notices it only when it waits.
    time::sleep(Duration::from_millis(1)).await;
    if *is_stopping.borrow() {
        // It was stopped, and may have left in good order. That is still no success.
        status = status.max(1);
        let job = std::env::var(JobId::VARIABLE).unwrap_or_default();
        tell(
            &outgoing,
            format!("job {job} is stopping, and takes its commands with it"),
            invocation.terminal.is_some(),
        )
        .await;
    }
    finish(&outgoing, status).await;
}

/// Says why nothing was run, and ends the channel with `status`.
pub async fn refuse(channel: Channel<Msg>, status: u32, cause: String) {
    let (_incoming, outgoing) = channel.split();
    tell(&outgoing, cause, false).await;
    finish(&outgoing, status).await;
}

async fn tell(channel: &ChannelWriteHalf<Msg>, text: String, is_on_a_terminal: bool) {
    let end = if is_on_a_terminal { "\r\n" } else { "\n" };
    let _ = channel.extended_data_bytes(STDERR, format!("accelbus: {text}{end}")).await;
}

/// If the client has gone, there is nobody to tell.
pub async fn finish(channel: &ChannelWriteHalf<Msg>, status: u32) {
    let _ = (channel.exit_status(status).await, channel.eof().await, channel.close().await);
}

struct Running {
    child: Child,
    /// The command's process group, until the command has ended and its output has been sent.
    group: Option<Pid>,
    terminal: Option<Terminal>,
    stdin: Option<Sender>,
    stdout: Receiver,
    stderr: Option<Receiver>,
}

impl Running {
    fn start(Invocation { words, terminal, env }: &Invocation) -> io::Result<Self> {
        let mut command = std::process::Command::new(&words[0]);
        command.args(&words[1..]).envs(env.iter().cloned());
        let (terminal, stdin, stdout, stderr) = match *terminal {
            Some(size) => {
                let (terminal, commands_side) = Terminal::open(size)?;
                terminal::run_on(&mut command, commands_side)?;
                let (stdin, stdout) = (terminal.input()?, terminal.output()?);
                (Some(terminal), stdin, stdout, None)
            }
            None => {
                let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
                command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1).process_group(0);
                let stderr = Receiver::from_owned_fd(stderr.0.into())?;
                (
                    None,
                    Sender::from_owned_fd(stdin.1.into())?,
                    Receiver::from_owned_fd(stdout.0.into())?,
                    Some(stderr),
                )
            }
        };
        let child = tokio::process::Command::from(command).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        Ok(Self { child, group, terminal, stdin: Some(stdin), stdout, stderr })
    }

    /// Gives the status once the command has ended and its output has been sent. `None` if the client has left.
    async fn run_to_exit(
        &mut self,
        incoming: &mut ChannelReadHalf,
        outgoing: &ChannelWriteHalf<Msg>,
        mut controls: mpsc::UnboundedReceiver<Control>,
    ) -> Option<u32> {
        let Self { child, group, terminal, stdin, stdout, stderr } = self;
        let has_ended = watch::Sender::new(false);
        let end = async {
            let status = child.wait().await;
            has_ended.send_replace(true);
            status
        };
        let has_killed_leftovers = watch::Sender::new(false);
        let send_output = async {
            match stderr {
                Some(stderr) => {
                    _ = tokio::join!(
                        send(stdout, outgoing, None, has_killed_leftovers.subscribe()),
                        send(stderr, outgoing, Some(STDERR), has_killed_leftovers.subscribe())
                    )
                }
                None => send(stdout, outgoing, None, has_ended.subscribe()).await,
            }
        };
        let kills_leftovers = Notify::new();
        let kill_leftovers = async {
            kills_leftovers.notified().await;
            let _ = has_ended.subscribe().wait_for(|has_ended| *has_ended).await;
            time::sleep(LINGER).await;
            signal_group(*group, Some(Signal::KILL));
            has_killed_leftovers.send_replace(true);
            std::future::pending().await
        };
        let apply_controls = async {
            while let Some(control) = controls.recv().await {
                match (control, &terminal) {
                    (Control::Resize(size), Some(terminal)) => terminal.resize(size),
                    (Control::Resize(_), None) => {}
                    (Control::Signal(Sig::Custom(name)), _) if name == KILL_LEFTOVERS => {
                        kills_leftovers.notify_one()
                    }
                    (Control::Signal(Sig::Custom(name)), _)
                        if name.ends_with(TO_HANDLERS) || name.ends_with(AS_WARNING) =>
                    {
                        let send = if name.ends_with(AS_WARNING) {
                            warn_handlers
                        } else {
                            signal_handlers
                        };
                        let signal = name.split('@').next().and_then(|name| name.parse().ok());
                        if let Some((leader, signal)) =
                            group.zip(signal).filter(|_| !*has_ended.borrow())
                        {
                            send(leader, signal);
                        }
                    }
                    (Control::Signal(name), _) => signal_group(*group, signal_named(&name)),
                }
            }
        };
        let (status, ()) = tokio::select! {
            ended = async { tokio::join!(end, send_output) } => ended,
            () = feed(stdin, incoming, terminal.as_ref()) => return None,
            () = apply_controls => return None,
            never = kill_leftovers => never,
        };
        self.group = None;
        let status = status.ok()?;
        Some(status.code().unwrap_or(SIGNALLED + status.signal().unwrap_or(0)) as u32)
    }
}

/// This runs before the fields are dropped, and so before the command's input is closed.
impl Drop for Running {
    fn drop(&mut self) {
        signal_group(self.group, Some(Signal::HUP));
        signal_group(self.group, Some(Signal::CONT));
    }
}

/// Passes the client's input on. It returns once the channel is closed.
async fn feed(
    stdin: &mut Option<Sender>,
    incoming: &mut ChannelReadHalf,
    terminal: Option<&Terminal>,
) {
    while let Some(message) = incoming.wait().await {
        // A write fails if the command has closed its input, and so wants no more.
        match (message, stdin.as_mut(), terminal) {
            (ChannelMsg::Data { data }, Some(pipe), _) => _ = pipe.write_all(&data).await,
            (ChannelMsg::Eof, Some(pipe), Some(terminal)) => {
                _ = pipe.write_all(&terminal.end_of_input()).await
            }
            (ChannelMsg::Eof, _, None) => *stdin = None,
            _ => {}
        }
    }
}

/// Sends what comes through a pipe or a terminal as data of this `kind`, to its end or until soon after it `is_given_up`.
async fn send(
    pipe: &mut Receiver,
    channel: &ChannelWriteHalf<Msg>,
    kind: Option<u32>,
    mut is_given_up: watch::Receiver<bool>,
) {
    let mut last_bytes = 0;
    while last_bytes < MOST_LAST_BYTES {
        let quiet_after_the_end = async {
            let _ = is_given_up.wait_for(|is_given_up| *is_given_up).await;
            time::sleep(QUIET).await;
        };
        let data = tokio::select! {
            biased;
            read = read_packet(pipe) => read.unwrap_or_default(),
            () = quiet_after_the_end => return,
        };
        if data.is_empty() {
            return;
        }
        if *is_given_up.borrow() {
            last_bytes += data.len();
        }
        // If this fails, the client has left, which ends the command.
        let _ = match kind {
            Some(kind) => channel.extended_data_bytes(kind, data).await,
            None => channel.data_bytes(data).await,
        };
    }
}

fn signal_group(group: Option<Pid>, signal: Option<Signal>) {
    if let Some((group, signal)) = group.zip(signal) {
        // It may have no member left.
        let _ = rustix::process::kill_process_group(group, signal);
    }
}

fn signal_named(name: &Sig) -> Option<Signal> {
    match name {
        Sig::HUP => Some(Signal::HUP),
        Sig::INT => Some(Signal::INT),
        Sig::KILL => Some(Signal::KILL),
        Sig::QUIT => Some(Signal::QUIT),
        Sig::TERM => Some(Signal::TERM),
        Sig::USR1 => Some(Signal::USR1),
        Sig::Custom(number) => Signal::from_named_raw(number.parse().ok()?),
        _ => None,
    }
}
