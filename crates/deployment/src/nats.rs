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

use accelbus_bus::{Access, credentials::Credentials};
use accelbus_inventory::{Admission, Authority};
use anyhow::{Context, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::{self, Instant},
};

use crate::{
    listen::tls_url,
    queues::{is_queue, stream_folders},
    tls::{self, Tls},
    watchdog::Watchdog,
};

const BINARY_VARIABLE: &str = "ACCELBUS_NATS_SERVER";
/// The packages bring a server under this name, so that it takes the place of no other.
const PACKAGED_BINARY: &str = "accelbus-nats-server";
const CONFIGURATION: &str = "nats.conf";
const PID_FILE: &str = "nats.pid";
const LOG: &str = "nats.log";
/// The server's copy of the accounts, which can be thrown away.
const ACCOUNTS: &str = "accounts";
/// Among its streams are the queues, whose submits are nowhere else.
pub(crate) const JETSTREAM: &str = "jetstream";
/// Where the streams are while it is found out which of them keep the server from starting.
const SUSPECTS: &str = "jetstream.suspect";
/// Where an unreadable queue is moved. It holds the only copy of its submits, so only an admin deletes it.
const DAMAGED: &str = "jetstream.damaged";

const START_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const RESTART_PAUSE: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(10);
/// How often the certificate and JetStream are checked.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A dead or paused client is dropped within about 15 s, not the default's six minutes. nats-server 2.9
/// counts that from the last message that it sent the client.
pub const PINGS: &str = "ping_interval: \"4s\"\nping_max: 2\n";

/// The lines that turn JetStream on, with its files in `folder`.
///
/// It syncs every write, so that an acknowledged submit outlasts a power cut. nats-server 2.9 has no such
/// setting, and refuses a key that it does not know unless that is used as a variable. So a first `store_dir`
/// refers to it, and the real one replaces that. The limit is set so high because each queue counts towards it
/// with the most that it may hold.
pub fn jetstream_configuration(folder: &str) -> String {
    format!(
        "jetstream: {{sync_interval: \"always\", store_dir: $sync_interval, store_dir: \"{folder}\", max_file_store: 1T}}\n"
    )
}

pub fn find_binary() -> anyhow::Result<PathBuf> {
    if let Some(named) = std::env::var_os(BINARY_VARIABLE).filter(|named| !named.is_empty()) {
        let found = which::which(&named).map_err(|_| {
            anyhow!("{BINARY_VARIABLE} names {}, which is no program; point it at nats-server, or unset it", named.display())
        });
        return Ok(std::path::absolute(found?)?);
    }
    // Debian puts it in sbin, which is not on a user's PATH.
    let beside = |name| std::env::current_exe().ok().map(|exe| exe.with_file_name(name));
    let places = [
        beside(PACKAGED_BINARY),
        Some("nats-server".into()),
        beside("nats-server"),
        Some("/usr/sbin/nats-server".into()),
    ];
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
    /// Port 0 takes any that is free. Without `tls` it listens on loopback. It starts with its account closed.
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

    /// The signing keys as they are now.
    pub(crate) fn authority(&self) -> anyhow::Result<Authority> {
        Ok(Authority::open(&self.keys)?)
    }

    pub(crate) fn access(&self, credentials: Credentials) -> Access {
        Access { server: self.url(), credentials: Some(credentials.with_ca(self.ca())) }
    }

    pub(crate) fn system_access(&self) -> anyhow::Result<Access> {
        Ok(self.access(self.authority()?.issue_for_system()?))
    }

    /// Resolves, with the reason, once the server has died or needs a restart.
    pub(crate) async fn reason_to_restart(&mut self) -> anyhow::Result<String> {
        let mut watchdog = Watchdog::new(self.system_access()?);
        loop {
            if let Ok(status) = time::timeout(CHECK_INTERVAL, self.child.wait()).await {
                return Ok(format!("it has ended ({})", status?));
            }
            // A reload would also bring back the accounts as they were at its start.
            if self.tls.as_ref().is_some_and(Tls::needs_renewal) {
                return Ok("its certificate is renewed".into());
            }
            if let Some(reason) = watchdog.reason_to_restart(&self.folder).await {
                return Ok(reason);
            }
        }
    }

    pub(crate) async fn ended(&mut self) {
        let _ = self.child.wait().await;
    }

    /// Starts a server that has stopped, with its account closed.
    pub(crate) async fn start_again(&mut self) -> anyhow::Result<()> {
        time::sleep(RESTART_PAUSE).await;
        let Self { binary, folder, address, keys, tls, .. } = self;
        self.child = launch(binary, folder, *address, keys, tls.as_mut()).await?;
        Ok(())
    }

    /// Has the server stop JetStream and refuse new connections. It keeps those that it has for ten seconds.
    pub(crate) fn enter_lame_duck_mode(&self) {
        signal(&self.child, Signal::USR2);
    }

    pub async fn stop(&mut self) {
        stop(&mut self.child).await;
    }
}

fn signal(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        let _ = kill_process(pid, signal);
    }
}

async fn stop(child: &mut Child) {
    signal(child, Signal::INT);
    if time::timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

fn listening_ip(tls: Option<&Tls>) -> IpAddr {
    tls.map_or(Ipv4Addr::LOCALHOST.into(), |tls| tls.public_address.ip)
}

/// Writes the configuration. That is done for every start, so that the server knows of every revocation.
fn configure(folder: &Path, port: u16, keys: &Path, tls: Option<&mut Tls>) -> anyhow::Result<()> {
    let address = SocketAddr::new(listening_ip(tls.as_deref()), port);
    let mut configuration = format!(
        "listen: \"{address}\"\npid_file: \"{PID_FILE}\"\n{}{PINGS}{}",
        jetstream_configuration("."),
        Authority::open(keys)?.server_configuration(ACCOUNTS, Admission::Closed)?
    );
    if let Some(tls) = tls {
        tls.issue_into(folder)?;
        configuration += &tls::configuration(Path::new(""));
    }
    Ok(fs::write(folder.join(CONFIGURATION), configuration)?)
}

/// Tries again without those of the server's files that a crash may have torn: first without its accounts,
/// and then without the streams that it cannot read.
async fn launch(
    binary: &Path,
    folder: &Path,
    address: SocketAddr,
    keys: &Path,
    tls: Option<&mut Tls>,
) -> anyhow::Result<Child> {
    configure(folder, address.port(), keys, tls)?;
    let (streams, suspects) = (folder.join(JETSTREAM), folder.join(SUSPECTS));
    // They are there if an earlier start was cut off while it went through them, or failed for another cause.
    if !suspects.exists() {
        if let Ok(child) = launch_once(binary, folder, address).await {
            return Ok(child);
        }
        let _ = fs::remove_dir_all(folder.join(ACCOUNTS));
        match launch_once(binary, folder, address).await {
            Err(_) if streams.exists() => fs::rename(&streams, &suspects)?,
            launched => return launched,
        }
    }
    let move_stream = |stream: &Path, from: &Path, to: &Path| {
        let place = to.join(stream);
        fs::create_dir_all(place.parent().unwrap_or(to))?;
        fs::rename(from.join(stream), place)
    };
    // A start that was cut off may have left the unreadable one in place.
    for stream in stream_folders(&streams) {
        move_stream(&stream, &streams, &suspects)?;
    }
    let starts = async || {
        stop(&mut launch_once(binary, folder, address).await?).await;
        anyhow::Ok(())
    };
    starts().await?;
    for stream in stream_folders(&suspects) {
        move_stream(&stream, &suspects, &streams)?;
        // One failure may be chance.
        if starts().await.is_err() && starts().await.is_err() {
            move_stream(&stream, &streams, &suspects)?;
            // If this fails too, the stream was not the cause.
            starts().await?;
            let name = stream.file_name().unwrap_or_default().to_string_lossy();
            if is_queue(&stream) {
                let kept = folder.join(DAMAGED).join(accelbus_bus::now().to_string());
                move_stream(&stream, &suspects, &kept)?;
                tracing::error!(
                    "nats-server cannot read the queue {name}, so its durable submits make no jobs. Their text is kept in {}",
                    kept.display()
                );
            } else {
                tracing::warn!("nats-server cannot read the stream {name}, so it is filled anew");
            }
        }
    }
    fs::remove_dir_all(&suspects)?;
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
        // Until this is noticed, the server refuses everyone.
        time::sleep(POLL / 5).await;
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
