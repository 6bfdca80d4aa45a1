//! The pseudo-terminals on which commands run inside a job.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use accelbus_protocol::job::TerminalSize;
use rustix::{
    fs::{Mode, OFlags},
    io::FdFlags,
    pty::{self, OpenptFlags},
    termios::{self, InputModes, OptionalActions, SpecialCodeIndex, Winsize},
};
use tokio::net::unix::pipe::{Receiver, Sender};

/// If none of these is set for a command on a terminal, it gets [`DEFAULT_LOCALE`]. Editors otherwise garble all but ASCII.
pub const LOCALE_VARIABLES: [&str; 3] = ["LANG", "LC_ALL", "LC_CTYPE"];
pub const DEFAULT_LOCALE: &str = "C.UTF-8";

/// The controlling side of a pseudo-terminal. Once all of its descriptors are closed, the terminal hangs up.
pub struct Terminal(OwnedFd);

impl Terminal {
    /// Gives a new terminal, and the side of it that a command is given.
    pub fn open(size: TerminalSize) -> io::Result<(Self, OwnedFd)> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let commands_side =
            rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        // Otherwise a backspace would erase only one byte of a character.
        let mut settings = termios::tcgetattr(&commands_side)?;
        settings.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&commands_side, OptionalActions::Now, &settings)?;
        let terminal = Self(master);
        terminal.resize(size);
        Ok((terminal, commands_side))
    }

    /// Gives a means to read what the command prints. A read fails once no process has the terminal open.
    pub fn output(&self) -> io::Result<Receiver> {
        Receiver::from_owned_fd_unchecked(self.0.try_clone()?)
    }

    /// Gives a means to type.
    pub fn input(&self) -> io::Result<Sender> {
        Sender::from_owned_fd_unchecked(self.0.try_clone()?)
    }

    pub fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // It fails only if the terminal is gone.
        let _ = termios::tcsetwinsize(&self.0, size);
    }

    /// The keys that end a terminal's input. The first of the two only ends a line that has been begun.
    pub fn end_of_input(&self) -> [u8; 2] {
        const CTRL_D: u8 = 4;
        let key = termios::tcgetattr(&self.0)
            .map_or(CTRL_D, |it| it.special_codes[SpecialCodeIndex::VEOF]);
        [key, key]
    }
}

/// Has the command run on a terminal, as the leader of a new session.
pub fn run_on(command: &mut Command, commands_side: OwnedFd) -> io::Result<()> {
    command
        .stdin(commands_side.try_clone()?)
        .stdout(commands_side.try_clone()?)
        .stderr(commands_side);
    let take_terminal = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    #[allow(unsafe_code, reason = "nothing else runs between fork and exec")]
    // SAFETY: it only makes system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(take_terminal);
    }
    Ok(())
}

/// The size of a terminal, if `descriptor` is one and knows its size.
pub fn size_of(descriptor: impl AsFd) -> Option<TerminalSize> {
    let size = termios::tcgetwinsize(descriptor).ok().filter(|size| size.ws_col > 0)?;
    Some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}
