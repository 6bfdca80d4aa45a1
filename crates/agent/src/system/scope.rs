//! Where keepers make their cgroups.
//!
//! systemd owns the cgroup tree, and lets a program make cgroups only within a unit that is delegated to it. The
//! agent's own unit will not do, since stopping it would end the jobs. So the agent asks for a scope of its own
//! for them, which lasts for as long as any process is in it. A small process, the anchor, keeps it alive while no
//! job runs. Without systemd, keepers make their cgroups beside the agent's.

use std::{
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::geteuid;

use super::cgroup;

/// The systemd scope that holds keepers' cgroups.
#[derive(Default)]
pub struct JobScope {
    /// It ends when its standard input closes, and so with the agent.
    anchor: Option<Child>,
}

impl JobScope {
    /// The id of a process beside whose cgroups keepers make their own. It asks for a new scope if the last one has been stopped.
    pub fn neighbour(&mut self) -> io::Result<i32> {
        if !Path::new("/run/systemd/system").exists() {
            return Ok(std::process::id() as i32);
        }
        self.anchor.take_if(|anchor| !matches!(anchor.try_wait(), Ok(None)));
        let anchor = match self.anchor.take() {
            Some(anchor) => anchor,
            None => start_anchor()?,
        };
        Ok(self.anchor.insert(anchor).id() as i32)
    }
}

fn start_anchor() -> io::Result<Child> {
    let name = format!("--unit=accelbus-jobs-{:08x}", uuid::Uuid::new_v4().as_fields().0);
    let mut command = Command::new("systemd-run");
    command.args((!geteuid().is_root()).then_some("--user"));
    command.args(["--scope", "--quiet", &name, "--slice=accelbus.slice"]);
    command.args(["--description=Accelbus jobs", "--property=Delegate=yes"]);
    command.args(["--property=TasksMax=infinity", "cat"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut anchor = command.current_dir("/").process_group(0).spawn()?;

    // `cat` runs only once it is in the scope.
    let pipes = anchor.stdin.as_mut().zip(anchor.stdout.as_mut());
    let (input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    if input.write_all(b"\n").and_then(|()| output.read_exact(&mut [0])).is_err() {
        let said = String::from_utf8_lossy(&anchor.wait_with_output()?.stderr).into_owned();
        return Err(io::Error::other(format!("systemd gives no scope: {}", said.trim())));
    }
    cgroup::open_for_neighbours(anchor.id() as i32)?;
    Ok(anchor)
}
