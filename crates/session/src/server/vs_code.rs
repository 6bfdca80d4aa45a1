//! Keeps VS Code from using a server that runs outside the job.
//!
//! Its Remote-SSH extension feeds a script to a shell. That starts a server under `~/.vscode-server`, unless a file
//! there names the process of one that is running. Two jobs on one host have the same home, so the second job's
//! window would get the first job's server, and with it the first job's cards.
//!
//! The script sets that folder itself, whatever the variables say. So the jobs share it, and with it the download
//! and the extensions, and only the file is changed. It must not be deleted, since VS Code then looks for the
//! process by its name.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, path::Path};

use accelbus_protocol::api::socket::SOCKET_VARIABLE;

use super::command::Invocation;

const FOLDERS: [&str; 2] = [".vscode-server/cli/servers", ".vscode-server-insiders/cli/servers"];
/// A process that always exists, and is no server.
const INIT: &str = "1";

/// Whether it is a shell that reads a script, which is how VS Code begins.
pub fn may_start_a_server(Invocation { words, terminal, .. }: &Invocation) -> bool {
    let is_a_shell = |line: &OsStr| {
        let program = line.as_bytes().split(|&byte| byte == b' ').next().unwrap_or_default();
        [&b"sh"[..], b"bash"]
            .contains(&program.rsplit(|&byte| byte == b'/').next().unwrap_or_default())
    };
    terminal.is_none() && words.get(2).is_none_or(|line| is_a_shell(line))
}

pub fn hide_servers_outside_the_job() {
    let Some(home) = std::env::var_os("HOME") else { return };
    let versions = FOLDERS.iter().flat_map(|folder| fs::read_dir(Path::new(&home).join(folder)));
    for version in versions.flatten().flatten() {
        let file = version.path().join("pid.txt");
        let pid = fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok());
        if pid.is_some_and(runs_outside_the_job) {
            // If the file cannot be written, VS Code cannot start a server there either.
            let _ = fs::write(file, INIT);
        }
    }
}

/// The path of the job's socket is unique to an attempt, and every process of the job inherits it.
fn runs_outside_the_job(pid: u32) -> bool {
    let own = std::env::var_os(SOCKET_VARIABLE).unwrap_or_default();
    let mark = [SOCKET_VARIABLE.as_bytes(), b"=", own.as_bytes()].concat();
    fs::read(format!("/proc/{pid}/environ"))
        .is_ok_and(|variables| !variables.split(|&byte| byte == 0).any(|variable| variable == mark))
}
