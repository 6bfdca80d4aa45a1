//! The private nats-server, as a child process.
//!
//! Its standard input is a locked file, so the lock is held for exactly as long as it lives. That tells
//! the next `up` whether a `kill -9` left a server behind, without trusting an old process id.

use std::{
    fs::{self, File},
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_inventory::Authority;
use accelbus_protocol::operation::STREAM;
use accelbus_service::feed;
use anyhow::{Context, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::{self, Instant},
};

use crate::{
    listen::tls_url,
    tls::{self, Tls},
};

const BINARY_VARIABLE: &str = "ACCELBUS_NATS_SERVER";
const CONFIGURATION: &str = "nats.conf";
const PID_FILE: &str = "nats.pid";
const LOG: &str = "nats.log";
/// What the server stores. Both are copies, so they can be thrown away.
const ACCOUNTS: &str = "accounts";
const JETSTREAM: &str = "jetstream";

const START_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);
const CERTIFICATE_CHECK: Duration = Duration::from_secs(10);
/// A dead or paused client is dropped within about 15 s, not the default's six minutes. nats-server 2.9
/// counts that from the last message that it sent the client.
pub const PINGS: &str = "ping_interval: \"4s\"\nping_max: 2\n";

pub fn find_binary() -> anyhow::Result<PathBuf> {
    if let Some(named) = std::env::var_os(BINARY_VARIABLE).filter(|named| !named.is_empty()) {
        let found = which::which(&named).map_err(|_| {
            anyhow!("{BINARY_VARIABLE} names {}, which is no program; point it at nats-server, or unset it", named.display())
        });
        return Ok(std::path::absolute(found?)?);
    }
    // Debian puts it in sbin, which is not on a user's PATH.
    let beside = std::env::current_exe().ok().map(|exe| exe.with_file_name("nats-server"));
    let places = [Some("nats-server".into()), beside, Some("/usr/sbin/nats-server".into())];
    let found = places.into_iter().flatten().find_map(|place: PathBuf| which::which(place).ok());
    let found = found.with_context(|| {
        format!("nats-server was not found; install it (`apt install nats-server`), or set {BINARY_VARIABLE} to its path")
    });
    Ok(std::path::absolute(found?)?)
}

/// The running nats-server.
pub struct NatsServer {
    binary: PathBuf,
    folder: PathBuf,
    keys: PathBuf,
    /// As this machine reaches it.
    address: SocketAddr,
    tls: Option<Tls>,
    child: Child,
}

impl NatsServer {
    /// Port 0 takes any that is free. Without `tls` it listens on loopback.
    pub async fn start(
        binary: PathBuf,
        folder: PathBuf,
        port: u16,
        keys: PathBuf,
        mut tls: Option<Tls>,
    ) -> anyhow::Result<Self> {
        drop(take_lock(&folder).await?);
        let ip = listening_ip(tls.as_ref());
        let port = match TcpListener::bind((ip, port)) {
            Ok(listener) => listener.local_addr()?.port(),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                bail!(
                    "port {port} is taken; stop what listens there, or choose another with --port"
                )
            }
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                bail!("{ip} is no address of this machine; give --listen one that is, or 0.0.0.0")
            }
            Err(error) => {
                bail!("cannot listen on port {port}: {error}; choose another with --port")
            }
        };
        let address =
            SocketAddr::new(tls.as_ref().map_or(ip, |tls| tls.public_address.own_ip()), port);
        let child = launch(&binary, &folder, address, &keys, tls.as_mut()).await?;
        Ok(Self { binary, folder, keys, address, tls, child })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "tls" } else { "nats" }, self.address)
    }

    /// As other machines reach it, if they can.
    pub fn public_url(&self) -> Option<String> {
        Some(tls_url(self.tls.as_ref()?.public_name()?, self.address.port()))
    }

    pub fn ca(&self) -> Option<&str> {
        Some(&self.tls.as_ref()?.ca)
    }

    /// Resolves only if the server has died and cannot be started again.
    pub async fn supervise(&mut self) -> anyhow::Error {
        loop {
            match time::timeout(CERTIFICATE_CHECK, self.child.wait()).await {
                Ok(Ok(status)) => tracing::warn!("nats-server ended ({status}); starting it again"),
                Ok(Err(_)) => {}
                // A reload would also bring back the accounts as they were at its start.
                Err(_) if self.tls.as_ref().is_some_and(Tls::needs_renewal) => {
                    tracing::warn!("restarting nats-server with a new certificate");
                    self.stop().await;
                }
                Err(_) => continue,
            }
            time::sleep(Duration::from_millis(200)).await;
            let Self { binary, folder, address, keys, tls, .. } = self;
            match launch(binary, folder, *address, keys, tls.as_mut()).await {
                Ok(child) => self.child = child,
                Err(error) => return error,
            }
        }
    }

    pub async fn stop(&mut self) {
        if let Some(pid) = self.child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::INT);
        }
        if time::timeout(STOP_TIMEOUT, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}

fn listening_ip(tls: Option<&Tls>) -> IpAddr {
    tls.map_or(Ipv4Addr::LOCALHOST.into(), |tls| tls.public_address.ip)
}

/// Writes the configuration. That is done for every start, so that the server knows of every revocation.
fn configure(
    binary: &Path,
    folder: &Path,
    port: u16,
    keys: &Path,
    tls: Option<&mut Tls>,
) -> anyhow::Result<()> {
    let address = SocketAddr::new(listening_ip(tls.as_deref()), port);
    if hangs_on_a_full_disk(binary) {
        remove_copy_of_events(folder);
    }
    let mut configuration = format!(
        "listen: \"{address}\"\npid_file: \"{PID_FILE}\"\njetstream: {{store_dir: \".\"}}\n{PINGS}{}",
        Authority::open(keys)?.server_configuration(ACCOUNTS)?
    );
    if let Some(tls) = tls {
        tls.issue_into(folder)?;
        let (certificate, key) = (tls::CERTIFICATE, tls::KEY);
        configuration +=
            &format!("tls: {{cert_file: \"{certificate}\", key_file: \"{key}\", timeout: 10}}\n");
    }
    Ok(fs::write(folder.join(CONFIGURATION), configuration)?)
}

fn hangs_on_a_full_disk(binary: &Path) -> bool {
    let said = std::process::Command::new(binary).arg("--version").output();
    said.is_ok_and(|said| {
        String::from_utf8_lossy(&said.stdout).split(" v").any(feed::hangs_on_a_full_disk)
    })
}

/// The tracker then makes the stream anew, in memory.
fn remove_copy_of_events(folder: &Path) {
    for account in fs::read_dir(folder.join(JETSTREAM)).into_iter().flatten().flatten() {
        let _ = fs::remove_dir_all(account.path().join("streams").join(STREAM));
    }
}

/// Tries twice, the second time without the server's files, which a crash may have torn.
async fn launch(
    binary: &Path,
    folder: &Path,
    address: SocketAddr,
    keys: &Path,
    tls: Option<&mut Tls>,
) -> anyhow::Result<Child> {
    configure(binary, folder, address.port(), keys, tls)?;
    if let Ok(child) = launch_once(binary, folder, address).await {
        return Ok(child);
    }
    for copy in [ACCOUNTS, JETSTREAM] {
        let _ = fs::remove_dir_all(folder.join(copy));
    }
    launch_once(binary, folder, address).await
}

async fn launch_once(binary: &Path, folder: &Path, address: SocketAddr) -> anyhow::Result<Child> {
    let lock = take_lock(folder).await?;
    let _ = fs::remove_file(folder.join(PID_FILE));
    let log = File::create(folder.join(LOG))?;
    let mut command = Command::new(binary);
    command
        .args(["-c", CONFIGURATION])
        .current_dir(folder)
        .stdin(lock)
        .stdout(log.try_clone()?)
        .stderr(log);
    // Go's idle threads spin on every core that it is given, and the jobs need those more.
    let cores = std::thread::available_parallelism()?.get();
    command.env("GOMAXPROCS", (cores / 2).clamp(1, 4).to_string());
    // Out of the reach of Ctrl-C: the other parts still need it while they stop.
    let spawned = command.process_group(0).kill_on_drop(true).spawn();
    let mut child = spawned.with_context(|| format!("cannot start {}", binary.display()))?;

    let deadline = Instant::now() + START_TIMEOUT;
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        if TcpStream::connect(address).await.is_ok() {
            return Ok(child);
        }
        time::sleep(POLL).await;
    }
    let said = fs::read_to_string(folder.join(LOG)).unwrap_or_default();
    bail!(
        "{} did not start as nats-server 2.9.10 or later would: {}; see {}",
        binary.display(),
        said.lines().last().unwrap_or("it printed nothing"),
        folder.join(LOG).display()
    )
}

/// Ends the server that an earlier `up` left behind, if there is one.
async fn take_lock(folder: &Path) -> anyhow::Result<File> {
    let path = folder.join("nats.lock");
    let lock = File::options().create(true).read(true).append(true).open(&path)?;
    let deadline = Instant::now() + STOP_TIMEOUT;
    while lock.try_lock().is_err() {
        if Instant::now() > deadline {
            bail!(
                "an earlier nats-server holds {} and will not end; kill it, and try again",
                path.display()
            );
        }
        let pid = fs::read_to_string(folder.join(PID_FILE))
            .ok()
            .and_then(|pid| pid.trim().parse::<u32>().ok());
        if let Some(pid) = pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::KILL);
            // Its port is closed a moment after its lock.
            time::sleep(10 * POLL).await;
        }
        time::sleep(POLL).await;
    }
    Ok(lock)
}
