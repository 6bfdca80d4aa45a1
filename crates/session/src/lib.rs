//! What is spoken on the stream of a session. Nothing here knows of NATS.
//!
//! Commands, terminals, files and ports all use SSH, which already has each of them, with flow control for each
//! channel. The [`server`] is a process of the job, so it needs no rights and no checks of its own: the broker has
//! authenticated both ends of the stream. `exec` and `forward` use the [`client`], and OpenSSH can take its place.
//!
//! A job's own standard input must outlast a broken stream, which SSH cannot do. It has the frames of [`input`].

pub mod client;
pub mod input;
#[cfg(target_os = "linux")]
pub mod recipients;
pub mod server;
pub mod terminal;
mod tunnel;

/// The line with which the server begins, without its line end.
pub const SERVER_ID: &str = "SSH-2.0-Accelbus";

/// With its heads, a packet or a frame of input of this size fits one frame of the stream.
pub const PACKET_BYTES: u32 = 65_000;
/// How much each channel may have under way in each direction.
const WINDOW_BYTES: u32 = 2 << 20;
/// A channel's queue must never fill before its window does, since a full queue would block all the channels.
const QUEUED_MESSAGES: usize = 2 * WINDOW_BYTES as usize;
/// The number by which SSH marks data as standard error.
const STDERR: u32 = 1;
/// After a signal's name, this has it sent with [`signal_handlers`], and not to the command's process group.
const TO_HANDLERS: &str = "@handlers";
/// Likewise, for [`warn_handlers`].
const AS_WARNING: &str = "@warning";
/// In place of a signal's name, this has the command's process group killed [`LINGER`] after the command's own end.
const KILL_LEFTOVERS: &str = "KILL@leftovers";
/// How long the processes that a task of `srun` leaves behind may keep its output open. That is enough for `tee` or
/// `sort` to finish, and a monitor that never ends does not hold the step up for ever.
pub const LINGER: std::time::Duration = std::time::Duration::from_secs(10);

/// Signals the outermost processes, from `command` down, that handle the signal. If none does, all of them get it.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "jobs run only on Linux"))]
pub fn signal_handlers(command: rustix::process::Pid, name: accelbus_protocol::signal::SignalName) {
    #[cfg(target_os = "linux")]
    recipients::signal_from(command, name);
}

/// Like [`signal_handlers`], but if no process handles the signal, it is sent once one does.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "jobs run only on Linux"))]
pub fn warn_handlers(command: rustix::process::Pid, name: accelbus_protocol::signal::SignalName) {
    #[cfg(target_os = "linux")]
    recipients::warn_from(command, name);
}

/// Reads what is there, up to one packet. It is empty at the end of the data.
async fn read_packet(
    source: &mut (impl tokio::io::AsyncRead + Unpin),
) -> std::io::Result<bytes::Bytes> {
    let mut data = Vec::with_capacity(PACKET_BYTES as usize);
    tokio::io::AsyncReadExt::read_buf(source, &mut data).await?;
    Ok(data.into())
}
