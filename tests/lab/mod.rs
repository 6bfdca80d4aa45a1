//! A throw-away deployment of real processes, with a folder and a port of its own.

mod client;
mod image;
pub mod jetstream;
mod postgres;
mod process;
mod relay;
mod screen;
mod visitor;

use std::{
    fs,
    net::Ipv4Addr,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    path::{Path, PathBuf},
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

pub use client::Client;
pub use image::{Image, engine};
pub use postgres::{Postgres, psql};
pub use process::{Process, Ran, is_alive, peak_memory_mib, signal};
pub use relay::Relay;
use rustix::process::Signal;
pub use screen::Screen;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;
pub use visitor::{LastSeen, Visitor, answer, http};

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);
/// A line of shell that returns once the file `go` exists.
pub const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.02; done";
/// A flag of `up` and `serve tracker`, for a test that waits until a silent host counts as offline.
pub const SHORT_HOST_TIMEOUT: &str = "--host-timeout 6s";
pub const ACCELBUS: &str = env!("CARGO_BIN_EXE_accelbus");

/// A file of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A file of the outside data that conformance checks and benchmarks read.
pub fn outside_data(path: &str) -> PathBuf {
    let folder = std::env::var_os("ACCELBUS_OUTSIDE_DATA");
    Path::new(&folder.expect("set ACCELBUS_OUTSIDE_DATA, or use scripts/dev")).join(path)
}

pub fn nats_server() -> PathBuf {
    let unpacked = || in_repository(".dev/packages/usr/sbin/nats-server");
    let named = std::env::var_os("ACCELBUS_NATS_SERVER").map(PathBuf::from);
    named.or_else(|| which::which("nats-server").ok()).unwrap_or_else(unpacked)
}

/// Below the ports that the kernel and the agent hand out, so that it stays free across a restart.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || std::process::id().wrapping_mul(251) + TAKEN.fetch_add(1, Ordering::Relaxed);
    // It does not listen, or the port would stay taken while another thread's child has the socket.
    let can_bind = |port| {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true).and(socket.bind((Ipv4Addr::LOCALHOST, port).into()))
    };
    // Each test is a process of its own. This name keeps the others off the port until the process ends.
    let reserve = |port| {
        let name = SocketAddr::from_abstract_name(format!("accelbus-test-port-{port}"))?;
        UnixListener::bind_addr(&name).map(std::mem::forget)
    };
    std::iter::repeat_with(|| 10_000 + (next() % 10_000) as u16)
        .find(|&port| reserve(port).is_ok() && can_bind(port).is_ok())
        .unwrap()
}

/// For a test with `as_root` in its name. `scripts/dev test` reports those as skipped to other users.
#[track_caller]
pub fn assert_root() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
}

/// Gives the first `Some` that `look` finds.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await
}

pub struct Lab {
    folder: TempDir,
    pub port: u16,
    dead_port: u16,
    pub nats_server: PathBuf,
    /// What [`Self::command`] runs.
    pub binary: PathBuf,
}

impl Lab {
    /// Nothing runs in it yet. Its services will use PostgreSQL if `ACCELBUS_TEST_POSTGRES` names a server.
    pub fn new() -> Self {
        let lab = Self::on_sqlite();
        if let Some(url) = postgres::database_for(lab.port) {
            lab.write("state/database-url", url);
            // As `up` would have made it.
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            fs::set_permissions(lab.path("state"), private).unwrap();
        }
        lab
    }

    pub fn on_sqlite() -> Self {
        let temporary = fs::canonicalize(std::env::temp_dir()).unwrap();
        let folder = tempfile::Builder::new().prefix("lab-").tempdir_in(temporary).unwrap();
        Self {
            folder,
            port: free_port(),
            dead_port: free_port(),
            nats_server: nats_server(),
            binary: ACCELBUS.into(),
        }
    }

    /// With `accelbus up FLAGS` running, as the host `gpu-1`.
    pub async fn with(flags: &str) -> Self {
        let lab = Self::new();
        lab.up(flags).await;
        lab
    }

    pub async fn up(&self, flags: &str) -> Process {
        self.start(&format!("up --name gpu-1 {flags}")).await
    }

    /// Runs `accelbus LINE` in the background until it says that it is ready.
    pub async fn start(&self, line: &str) -> Process {
        self.launch(self.command(line)).await
    }

    /// Runs any command in the background until it says that it is ready.
    pub async fn launch(&self, command: Command) -> Process {
        let mut process = Process::spawn(command, self.folder.path());
        process.says("ready").await;
        process
    }

    /// `accelbus LINE` as if on another machine: with a host name and mounts of its own, which the shell
    /// commands in `prelude` set up. It has the default account rule.
    pub fn elsewhere(&self, prelude: &str, line: &str) -> Command {
        let mut command = self.program("unshare");
        if !rustix::process::geteuid().is_root() {
            command.arg("--map-root-user");
        }
        command.args([
            "--mount",
            "--uts",
            "sh",
            "-ec",
            &format!("{prelude}\nexec {ACCELBUS} {line}"),
        ]);
        command.env_remove("ACCELBUS_RUN_AS");
        command
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::spawn(self.command(line), self.folder.path())
    }

    /// `accelbus LINE`, split as a shell would, in the lab's folder and with nothing inherited.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(&self.binary);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        // The lab's `bin` comes first, and hides any real `nvidia-smi` once a test puts one there.
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", self.path("bin").display());
        command.env_clear().env("PATH", path).env("HOME", self.folder.path());
        command
            .env("ACCELBUS_HOME", self.path("state"))
            .env("ACCELBUS_NATS_SERVER", &self.nats_server);
        command.env("ACCELBUS_PORT", self.port.to_string()).env("ACCELBUS_RUN_AS", "self");
        command.env("ACCELBUS_CONTAINER_ENGINE", "none");
        // Nothing listens there, so no test can fetch a real catalog by mistake.
        command.env("ACCELBUS_CATALOG_URL", format!("http://127.0.0.1:{}", self.dead_port));
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub async fn cli(&self, line: &str) -> Ran {
        Ran::of(self.command(line)).await
    }

    /// The standard output of a command that must succeed.
    pub async fn ok(&self, line: &str) -> String {
        self.cli(line).await.succeeded()
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json")).await).unwrap()
    }

    /// Gives the id of the job, or of an array's first job.
    pub async fn submit(&self, line: &str) -> u64 {
        let ids = self.ok(&format!("submit {line}")).await;
        ids.trim().split('-').next().unwrap().parse().unwrap()
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub async fn admin(&self) -> Client {
        Client::connect(&self.url(), &self.path("state/admin.creds"), "admin", "admin").await
    }

    /// Adds the user, whose credential is then in `<user>.creds`.
    pub async fn member(&self, project: &str, user: &str) -> Client {
        self.ok(&format!("user add {user} --project {project} --out {user}.creds")).await;
        Client::connect(&self.url(), &self.path(&format!("{user}.creds")), project, user).await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the file in one step, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path.with_added_extension("new"), content).unwrap();
        fs::rename(path.with_added_extension("new"), &path).unwrap();
        path
    }

    /// The lines of a file that jobs write, of which there may be none yet.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        text.lines().map(Into::into).collect()
    }

    /// Waits for a job to write its process id into this file.
    pub async fn pid_in(&self, name: &str) -> i32 {
        eventually(&format!("{name} is written"), async || self.lines(name).first()?.parse().ok())
            .await
    }

    /// Waits until `name` exists.
    pub async fn sees(&self, name: &str) {
        until(&format!("{name} exists"), async || self.path(name).exists()).await
    }

    /// Runs `accelbus LINE` on a terminal of its own, and shows all that it prints there.
    pub fn spawn_on_a_terminal(&self, line: &str) -> Process {
        let mut command = self.program("script");
        let line = format!("stty cols 120; exec {ACCELBUS} {line}");
        command.args(["--quiet", "--flush", "--return", "--command", &line, "/dev/null"]);
        command.env("TERM", "xterm").stdin(Stdio::piped());
        Process::spawn(command, self.folder.path())
    }

    /// The id and name of each live process of this lab. All of them work in its folder.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let all = procfs::process::all_processes().unwrap().flatten();
        all.filter(|process| process.cwd().is_ok_and(|cwd| cwd.starts_with(self.folder.path())))
            .filter_map(|process| Some((process.pid, process.stat().ok()?.comm)))
            .collect()
    }

    pub fn processes_named(&self, name: &str) -> Vec<i32> {
        let all = self.processes().into_iter();
        all.filter(|(_, own)| own == name).map(|(pid, _)| pid).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // Keepers are given a moment to leave by themselves, which removes their cgroups.
        let patience = Instant::now() + Duration::from_secs(5);
        while let left @ [_, ..] = self.processes().as_slice() {
            for (pid, name) in left {
                if name != "job-keeper" || Instant::now() > patience {
                    signal(*pid, Signal::KILL);
                }
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
