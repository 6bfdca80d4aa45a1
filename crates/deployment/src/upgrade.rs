//! A rented machine's agent upgrades itself, since no person looks after that machine.
//!
//! It restarts only on a binary that runs here and speaks the broker's protocol, so it cannot restart in
//! a circle. If there is none it goes on as it is, and the renter replaces the machine once it is idle.

use std::{
    env,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    time::Duration,
};

use accelbus_bus::{
    Bus,
    credentials::{Credentials, Role},
};
use accelbus_protocol::{
    HostName,
    api::renter::{AgentPart, FetchUpgrade},
};
use anyhow::{Context, anyhow, ensure};
use tokio::{process::Command, sync::watch, time};

use crate::note;

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

/// Waits until the broker speaks another protocol, fetches its binary, and gives the path of that. It never
/// returns unless `joined_with`, the file that the agent joined with, is a rented machine's token.
pub async fn fetch_when_needed(
    bus: &Bus,
    joined_with: Option<&Path>,
    mut other_protocol: watch::Receiver<Option<u32>>,
) -> PathBuf {
    if let Some(token) = joined_with
        && let Some(Role::Machine(host)) = Credentials::read(token).ok().and_then(|it| it.role())
    {
        // The bootstrap script keeps the binary beside the token, where the jobs' account can run it.
        let binary = token.with_file_name("accelbus");
        other_protocol.mark_changed();
        while other_protocol.changed().await.is_ok() {
            let Some(protocol) = *other_protocol.borrow_and_update() else { continue };
            match install(bus, &host, protocol, &binary).await {
                Ok(()) => return binary,
                Err(error) => tracing::error!("the agent cannot upgrade itself: {error:#}"),
            }
        }
    }
    std::future::pending().await
}

/// Replaces this process with `binary`, under the same arguments. It returns only if that fails.
pub fn restart(binary: &Path) -> anyhow::Error {
    note!("the agent restarts on the broker's version, and then adopts its running jobs");
    let error = std::process::Command::new(binary).args(env::args_os().skip(1)).exec();
    anyhow!(error).context(format!("cannot start {}", binary.display()))
}

async fn install(bus: &Bus, host: &HostName, protocol: u32, binary: &Path) -> anyhow::Result<()> {
    let partial = binary.with_extension("part");
    let fetched = async {
        download(bus, host, &partial).await.context("cannot fetch the broker's binary")?;
        check(&partial, protocol).await?;
        Ok(fs::rename(&partial, binary)?)
    };
    fetched.await.inspect_err(|_| drop(fs::remove_file(&partial)))
}

async fn download(bus: &Bus, host: &HostName, path: &Path) -> anyhow::Result<()> {
    let (mut binary, mut offset) = (Vec::new(), 0);
    loop {
        match bus.call::<FetchUpgrade>(host, &AgentPart { offset }).await {
            // The renter is away, and may come back with another binary.
            Err(error) if error.is_transient() => {
                binary.clear();
                offset = 0;
                time::sleep(RETRY_INTERVAL).await;
            }
            part => {
                let part = part?;
                binary.extend(part.data);
                offset = part.next_offset;
                if part.ended {
                    break;
                }
            }
        }
    }
    let mut file = File::create(path)?;
    file.write_all(&binary)?;
    file.set_permissions(Permissions::from_mode(0o755))?;
    Ok(file.sync_all()?)
}

async fn check(binary: &Path, protocol: u32) -> anyhow::Result<()> {
    let asked = Command::new(binary).args(["agent", "--protocol"]).kill_on_drop(true).output();
    let output = time::timeout(CHECK_TIMEOUT, asked).await.context("the fetched binary hangs")?;
    let output = output.context("the fetched binary does not run here")?;
    ensure!(
        String::from_utf8_lossy(&output.stdout).trim() == protocol.to_string(),
        "the fetched binary does not speak the broker's protocol {protocol}"
    );
    Ok(())
}
