//! The user's own terminal, while a session stands in for it.

use std::io::{self, IsTerminal};

use accelbus_protocol::job::TerminalSize;
use accelbus_session::terminal::size_of;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{Signal, SignalKind, signal};

const USUAL_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };

pub fn size() -> TerminalSize {
    size_of(io::stdin()).or_else(|| size_of(io::stdout())).unwrap_or(USUAL_SIZE)
}

/// Its type, for `TERM`.
pub fn kind() -> String {
    std::env::var("TERM").unwrap_or("xterm".into())
}

/// Whether a person both types and reads here.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Tells of each change of the terminal's size.
pub struct Sizes(Signal);

impl Sizes {
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::window_change()).map(Self)
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> TerminalSize {
        self.0.recv().await;
        size()
    }
}

/// While this lives, the terminal passes every key on, Ctrl-C included, and echoes none.
pub struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is no terminal.
    pub fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // The terminal may be gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
