//! PostgreSQL for a lab: a database on the server that `scripts/dev` has started, or a server of its own.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::PathBuf,
    process::Command,
};

use rustix::process::Signal;

use super::{Lab, Process, Ran, free_port, signal};

const NOBODY: u32 = 65534;

fn program(name: &str) -> PathBuf {
    let folder = std::env::var_os("ACCELBUS_POSTGRES_BIN");
    PathBuf::from(folder.expect("set ACCELBUS_POSTGRES_BIN, or use scripts/dev")).join(name)
}

/// Gives what it prints.
pub fn psql(url: &str, sql: &str) -> String {
    let ran = Command::new(program("psql")).args(["-XAtc", sql, url]).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

/// The URL of a new database, if the tests are to run on PostgreSQL. Its locale does not sort by bytes.
pub(super) fn database_for(port: u16) -> Option<String> {
    let server = std::env::var("ACCELBUS_TEST_POSTGRES").ok()?;
    let name = format!("lab_{}_{port}", std::process::id());
    psql(
        &format!("{server}/postgres"),
        &format!(
            "CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"
        ),
    );
    Some(format!("{server}/{name}"))
}

pub struct Postgres {
    folder: PathBuf,
    port: u16,
    server: Option<Process>,
}

impl Postgres {
    pub const READY: &str = "ready to accept connections";

    /// It is not started yet. Its password is `secret`.
    pub async fn new(lab: &Lab) -> Self {
        let postgres = Self { folder: lab.path("postgres"), port: free_port(), server: None };
        fs::set_permissions(lab.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        lab.write("postgres/password", "secret");
        let _ = chown(&postgres.folder, Some(NOBODY), None);
        let mut initdb = postgres.command("initdb");
        initdb.args([
            "--no-sync",
            "--auth=scram-sha-256",
            "--pwfile=password",
            "-U",
            "lab",
            "-E",
            "UTF8",
            "data",
        ]);
        Ran::of(initdb).await.succeeded();
        postgres
    }

    fn command(&self, name: &str) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(program(name));
        // It refuses to run as root.
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.folder).env("LC_ALL", "C");
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://lab:secret@127.0.0.1:{}/postgres", self.port)
    }

    /// For a test that minds the process itself.
    pub fn server(&self) -> tokio::process::Command {
        let mut server = self.command("postgres");
        server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        // So that a lab's end, which kills it, leaves no shared memory behind.
        server.args(["-c", "dynamic_shared_memory_type=mmap"]);
        server
    }

    pub async fn start(&mut self) {
        self.server.insert(Process::spawn(self.server(), &self.folder)).says(Self::READY).await;
    }

    /// As in a crash: it goes through recovery at its next start.
    pub async fn quit(&mut self) {
        let server = self.server.take().unwrap();
        signal(server.pid, Signal::QUIT);
        server.ended().await;
    }
}
