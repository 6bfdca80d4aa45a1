//! Keeps VS Code from using a server that runs outside the job.
//!
//! Its Remote-SSH extension feeds a script to a shell. That starts a server under `~/.vscode-server`, unless a file
//! there names the process of one that is running. Two jobs on one host have the same home, so the second job's
//! window would get the first job's server, and with it the first job's cards.
//!
//! The script sets that folder itself, whatever the variables say. So the jobs share it, and with it the download
//! and the extensions, and only the two files that announce a server are swapped. Those of a server elsewhere are
//! put aside under its process's id, and come back when its own job is entered again.

use std::{ffi::OsStr, fs, io, os::unix::ffi::OsStrExt, path::Path};

use accelbus_protocol::api::socket::SOCKET_VARIABLE;

use super::command::Invocation;

const FOLDERS: [&str; 2] = [".vscode-server/cli/servers", ".vscode-server-insiders/cli/servers"];
/// A number that is too large for a process's id.
const NO_SERVER: &str = "99999999";
/// The beginning of the name of a log that has been put aside. The log has the server's address.
const SET_ASIDE: &str = "accelbus-log-of-";

/// Whether it is a shell that reads a script, which is how VS Code begins.
pub fn may_start_a_server(Invocation { words, terminal, .. }: &Invocation) -> bool {
    let is_a_shell = |line: &OsStr| {
        let program = line.as_bytes().split(|&byte| byte == b' ').next().unwrap_or_default();
        [&b"sh"[..], b"bash"]
            .contains(&program.rsplit(|&byte| byte == b'/').next().unwrap_or_default())
    };
    terminal.is_none() && words.get(2).is_none_or(|line| is_a_shell(line))
}

pub fn show_only_the_jobs_servers() {
    let Some(home) = std::env::var_os("HOME") else { return };
    let versions = FOLDERS.iter().flat_map(|folder| fs::read_dir(Path::new(&home).join(folder)));
    for version in versions.flatten().flatten() {
        // If the folder cannot be written, VS Code cannot start a server there either.
        let _ = swap_server(&version.path());
    }
}

/// `folder` is that of one version of the server.
fn swap_server(folder: &Path) -> io::Result<()> {
    let (pid_file, log) = (folder.join("pid.txt"), folder.join("log.txt"));
    if let Ok(pid) = fs::read_to_string(&pid_file)?.trim().parse() {
        match is_in_the_job(pid) {
            Some(true) => return Ok(()),
            Some(false) => {
                // Without the file, VS Code would look for the process by its name.
                fs::write(&pid_file, NO_SERVER)?;
                fs::rename(&log, folder.join(format!("{SET_ASIDE}{pid}")))?;
            }
            None => {}
        }
    }
    for entry in fs::read_dir(folder)?.flatten() {
        let name = entry.file_name();
        let Some(pid) = name.to_str().and_then(|name| name.strip_prefix(SET_ASIDE)?.parse().ok())
        else {
            continue;
        };
        match is_in_the_job(pid) {
            Some(true) => fs::rename(entry.path(), &log)
                .and_then(|()| fs::write(&pid_file, pid.to_string()))?,
            Some(false) => {}
            None => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

/// `None` if the account has no such process. The path of the job's socket is unique to an attempt, and every
/// process of the job inherits it.
fn is_in_the_job(pid: u32) -> Option<bool> {
    let own = std::env::var_os(SOCKET_VARIABLE).unwrap_or_default();
    let mark = [SOCKET_VARIABLE.as_bytes(), b"=", own.as_bytes()].concat();
    let variables = fs::read(format!("/proc/{pid}/environ")).ok()?;
    Some(variables.split(|&byte| byte == 0).any(|variable| variable == mark))
}
