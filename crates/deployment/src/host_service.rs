//! Starts the agent of a host that has joined, so that it runs on after the command has ended.

use std::{
    fs::{self, File},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use accelbus_protocol::HostName;
use anyhow::{Context, bail, ensure};
use tokio::time::{self, Instant};

use crate::home::{HOME_VARIABLE, Home};

const UNIT: &str = "accelbus-agent.service";
const UNIT_TEXT: &str = include_str!("../../../deploy/systemd/accelbus-agent.service");
const SLICE_TEXT: &str = include_str!("../../../deploy/systemd/accelbus.slice");
/// Where the Debian package has the program, and so what the unit starts.
const PACKAGED_PROGRAM: &str = "/usr/bin/accelbus";
const PACKAGED_UNITS: &str = "/lib/systemd/system";
/// Where the service's program is put if other accounts could replace the one that has joined.
const COPIED_PROGRAM: &str = "/opt/accelbus/accelbus";
const UNITS: &str = "/etc/systemd/system";
/// What an agent prints once it serves.
const READY: &str = "the agent is ready: ";
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Starts the agent, and waits until it serves. Gives a phrase that says how it runs, and what it has found.
pub async fn start(home: &Home, host: &HostName) -> anyhow::Result<String> {
    match Path::new("/run/systemd/system").exists() {
        true => under_systemd(home).await,
        false => in_the_background(home, host).await,
    }
}

fn run(program: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let ran = Command::new(program).args(arguments).output();
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&ran.stderr);
    ensure!(
        ran.status.success(),
        "`{program} {}` failed: {}",
        arguments.join(" "),
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&ran.stdout).trim().into())
}

/// A value in a unit's file, in which `%` starts a specifier.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace('%', "%%")).to_string()
}

/// Whether no other account, and so no job, can replace the file.
fn is_only_roots(file: &Path) -> bool {
    let is_closed = |about: fs::Metadata| about.uid() == 0 && about.mode() & 0o022 == 0;
    file.ancestors().all(|path| path.metadata().is_ok_and(is_closed))
}

fn copy_for_root(program: &Path) -> anyhow::Result<PathBuf> {
    run("install", &["-D", "--mode=755", &program.to_string_lossy(), COPIED_PROGRAM])?;
    Ok(COPIED_PROGRAM.into())
}

async fn under_systemd(home: &Home) -> anyhow::Result<String> {
    let write = |name: &str, text: &str| {
        let file = Path::new(UNITS).join(name);
        let written =
            fs::create_dir_all(file.with_file_name("")).and_then(|()| fs::write(&file, text));
        written.with_context(|| format!("cannot write {}", file.display()))
    };
    let program = std::env::current_exe()?;
    let program = if is_only_roots(&program) { program } else { copy_for_root(&program)? };
    let shown = program.display().to_string();
    if program != Path::new(PACKAGED_PROGRAM) || !Path::new(PACKAGED_UNITS).join(UNIT).exists() {
        let program = quoted(&program.to_string_lossy());
        write(UNIT, &UNIT_TEXT.replace(PACKAGED_PROGRAM, &program))?;
        write("accelbus.slice", SLICE_TEXT)?;
    }
    let setting = quoted(&format!("{HOME_VARIABLE}={}", home.path().display()));
    write(&format!("{UNIT}.d/join.conf"), &format!("[Service]\nEnvironment={setting}\n"))?;
    run("systemctl", &["daemon-reload"])?;
    run("systemctl", &["enable", "--quiet", UNIT])?;
    run("systemctl", &["restart", UNIT])?;

    let property = |name| run("systemctl", &["show", "--value", "--property", name, UNIT]);
    let this_start = format!("_SYSTEMD_INVOCATION_ID={}", property("InvocationID")?);
    let log = || run("journalctl", &["--quiet", "--output", "cat", &this_start]);
    let found = until_ready(log, || Ok(property("ActiveState")? == "active")).await?;
    Ok(format!("the service {UNIT} runs {shown}, and {found}"))
}

async fn in_the_background(home: &Home, host: &HostName) -> anyhow::Result<String> {
    let folder = home.folder(&format!("agents/{host}"))?;
    let log = folder.join("agent.log");
    let said = || Ok(String::from_utf8_lossy(&fs::read(&log)?).into_owned());
    // The agent of an earlier join holds this lock. If its credential was replaced, it is about to end.
    let lock = File::options().create(true).append(true).open(&log)?;
    let deadline = Instant::now() + Duration::from_secs(3);
    while lock.try_lock().is_err() {
        if Instant::now() > deadline {
            return Ok(format!("its agent runs already, and logs to {}", log.display()));
        }
        time::sleep(Duration::from_millis(100)).await;
    }
    lock.set_len(0)?;

    let mut command = Command::new(std::env::current_exe()?);
    command.arg("agent").current_dir("/").env(HOME_VARIABLE, home.path());
    for name in ["ACCELBUS_TOKEN", "ACCELBUS_NAME", "NATS_CREDS"] {
        command.env_remove(name);
    }
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(lock);
    // In a group of its own, it gets no hang-up when the terminal closes.
    let mut agent = command.process_group(0).spawn().context("cannot start the agent")?;
    drop(command);
    let found = until_ready(said, || Ok(agent.try_wait()?.is_none())).await?;
    Ok(format!(
        "{found}. There is no systemd, so its agent runs in the background as process {}, and logs to {}. Have `accelbus agent` started at boot",
        agent.id(),
        log.display()
    ))
}

/// Gives the agent's description of its host.
async fn until_ready(
    log: impl Fn() -> anyhow::Result<String>,
    mut is_running: impl FnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<String> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        let (was_running, said) = (is_running()?, log()?);
        if let Some((_, found)) = said.lines().find_map(|line| line.split_once(READY)) {
            return Ok(found.into());
        }
        if !was_running || Instant::now() > deadline {
            bail!("{}", said.lines().last().unwrap_or("it has said nothing"));
        }
        time::sleep(Duration::from_millis(100)).await;
    }
}
