//! A job in a container. The keeper's child is the engine's client, which passes on the output, the
//! signals and the exit status. The job is over only once the engine has removed the container.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use accelbus_bus::credentials::write_secret;
use accelbus_protocol::{
    api::agent::{Ending, Exit, Tails},
    container::{Mount, OWN_FOLDER},
    job::StartError,
    origin::Ulimit,
    phrase::{quoted, shortened},
    slurm::{BIN, COMMANDS},
};
use itertools::Itertools;
use procfs::{
    Current, Meminfo,
    process::{Process, Stat},
};

use super::{
    limits, mounts,
    spawn::Streams,
    wire::{self, Container, KeeperId, Launch},
};
use crate::environment::nodes::INFINIBAND;
use crate::system::{
    cgroup,
    engine::{self, Engine},
    libraries::LOADER,
    processes,
    shortage::bad_host,
};

/// The engine reads a line of at most 64 KiB.
const LONGEST_ENV_LINE: usize = 60_000;
/// An engine starts a container that it has made within this time.
const START_TIME: Duration = Duration::from_secs(5);
/// On a terminal, an engine's client takes some keys as the order to leave, and by default holds back Ctrl-P for
/// that. Docker cannot be told to take none, so it is given keys that nobody types.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-^,ctrl-_,ctrl-^,ctrl-]";

/// The path inside a container of something that Accelbus gives it.
pub fn inside(name: &str) -> String {
    format!("{OWN_FOLDER}/{name}")
}

/// A job's container, once its engine has been told to run it.
pub struct Running {
    engine: Engine,
    name: String,
    id_file: PathBuf,
    env_file: PathBuf,
    has_libraries: bool,
}

impl Running {
    pub fn start(
        keeper: KeeperId,
        launch: &Launch,
        container: &Container,
        streams: Streams,
    ) -> Result<(Self, Child), Ending> {
        let mounts = check_mounts(launch, container)?;
        let running = Self {
            engine: container.engine.clone(),
            name: container.name.clone(),
            id_file: wire::container_id_name(keeper).into(),
            env_file: wire::container_env_name(keeper).into(),
            has_libraries: container.libraries.is_some(),
        };
        let (lines, others) = split_variables(&launch.process.env)?;
        write_secret(&running.env_file, lines.as_bytes())
            .map_err(bad_host("write the container's variables"))?;

        let mut command = container.engine.command();
        command.args(["run", "--cidfile"]).arg(&running.id_file);
        command.arg("--env-file").arg(&running.env_file);
        for name in others {
            command.env(name, &launch.process.env[name]).arg(format!("--env={name}"));
        }
        command.args(options(launch, container, mounts));
        command.arg(container.engine.full_name(&container.image.to_string()));
        let words = &launch.process.command;
        let program = if launch.script.is_some() { inside("script") } else { words[0].clone() };
        command.arg(program).args(&words[1..]);
        streams.give_to(&mut command).map_err(bad_host("give the job its terminal"))?;
        Ok((running, command.spawn().map_err(bad_host("run the container engine"))?))
    }

    fn id(&self) -> Option<String> {
        Some(fs::read_to_string(&self.id_file).ok()?.trim().to_owned()).filter(|id| !id.is_empty())
    }

    /// Whether the engine has fetched the image and started the container. Where this process cannot see the
    /// container's processes, it goes by the time since the container was made.
    pub fn has_started(&self) -> bool {
        let age = || fs::metadata(&self.id_file).ok()?.modified().ok()?.elapsed().ok();
        self.id().is_some() && (age() > Some(START_TIME) || !self.processes().is_empty())
    }

    /// The command that runs this binary with these arguments inside the container, as the job.
    pub fn session_command(&self, arguments: Vec<OsString>) -> Command {
        let mut command = self.engine.command();
        command.args(["exec", "--interactive", &self.name]);
        command.args(own_binary(self.has_libraries)).args(arguments);
        command
    }

    pub fn processes(&self) -> Vec<Stat> {
        let Some(id) = self.id() else { return Vec::new() };
        let is_inside = |stat: &Stat| {
            let cgroups = Process::new(stat.pid).and_then(|process| process.cgroups());
            cgroups.is_ok_and(|all| {
                all.0.iter().any(|it| it.pathname.contains(&id) && !it.pathname.contains("conmon"))
            })
        };
        processes::all().into_iter().filter(is_inside).collect()
    }

    /// The client has ended as `exit` says. Waits for the engine, however long it is away.
    pub async fn finish(self, mut exit: Exit) -> Ending {
        let was_made = self.id().is_some();
        let state = if was_made { self.engine.state(&self.name).await } else { Default::default() };
        while !self.engine.remove(&self.name).await && was_made {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        exit.out_of_memory = state.out_of_memory;
        if exit.stopped.is_some() || exit.code == Some(0) || (was_made && !state.never_started) {
            return Ending::Exited(exit.into());
        }
        // On a terminal, the client's own words are in the standard output.
        let Tails { stdout, stderr } = &exit.tails;
        let said = String::from_utf8_lossy(if stderr.data.is_empty() {
            &stdout.data
        } else {
            &stderr.data
        });
        let is_news = |line: &&str| {
            !line.trim().is_empty() && !line.contains("--help") && !line.starts_with("time=")
        };
        let said =
            shortened(said.lines().rfind(is_news).unwrap_or("the engine gave no reason"), 500);
        let is_hosts_fault =
            ["device driver", "CDI", "no space left"].iter().any(|sign| said.contains(sign))
                || (!was_made && self.engine.runs(&self.name).await.is_none());
        match (is_hosts_fault, was_made) {
            (true, _) => Ending::bad_host(said),
            (_, false) => {
                Ending::bad_job(StartError::BadImage, format!("cannot use its image: {said}"))
            }
            (_, true) => Ending::bad_job(StartError::CannotExecute, said),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (fs::remove_file(&self.id_file), fs::remove_file(&self.env_file));
    }
}

/// Refuses a mount that the job may not have. It gives the mounts as the engine is to be told them.
pub fn check_mounts(launch: &Launch, container: &Container) -> Result<Vec<Mount>, Ending> {
    launch.as_the_job(|| {
        let check =
            |mount| mounts::check(mount, &container.allowed_mounts, launch.account.is_some());
        let checked = launch.process.mounts.iter().map(check).collect::<Result<Vec<_>, _>>();
        let checked = checked.and_then(|checked| match launch.account {
            Some(_) => mounts::make_places(&checked, container.cwd.as_deref()).and(Ok(checked)),
            None => Ok(checked),
        });
        checked.map_err(|message| Ending::bad_job(StartError::BadMount, message))
    })
}

/// The words that run this binary inside a container.
pub fn own_binary(has_libraries: bool) -> Vec<String> {
    let libraries = inside("libraries");
    let loader = [format!("{libraries}/{LOADER}"), "--library-path".into(), libraries];
    loader.into_iter().filter(|_| has_libraries).chain([inside("accelbus")]).collect()
}

/// Anyone can read a command line, so no value goes there. This gives the text of an env file, and the
/// names of the variables that no line of one can hold. The engine's client takes those from its own environment.
fn split_variables(env: &BTreeMap<String, String>) -> Result<(String, Vec<&String>), Ending> {
    let (mut lines, mut others) = (String::new(), Vec::new());
    for (name, value) in env {
        let line = format!("{name}={value}");
        let is_plain_name = !name.starts_with('#') && !name.contains(char::is_whitespace);
        if is_plain_name && line.len() < LONGEST_ENV_LINE && !line.contains(['\n', '\r']) {
            lines += &(line + "\n");
        } else if is_plain_name && !engine::affects_engine(name) {
            others.push(name);
        } else {
            let message = format!(
                "a container cannot be given the variable {} with this name and value. Rename it, or \
                 keep it to one line of less than 60 kB",
                quoted(name)
            );
            return Err(Ending::bad_job(StartError::CannotExecute, message));
        }
    }
    Ok((lines, others))
}

/// The job gets no right in its container that it would lack outside.
fn options(launch: &Launch, container: &Container, mut mounts: Vec<Mount>) -> Vec<String> {
    let mut options = vec![
        format!("--name={}", container.name),
        format!("--label=accelbus.job={}", launch.id.job),
        "--init".into(),
        // So that a stop reaches more than the first process.
        "--env=TINI_KILL_PROCESS_GROUP=1".into(),
        "--cap-drop=ALL".into(),
        "--security-opt=no-new-privileges".into(),
        // SELinux would deny it the cards and its own folders.
        "--security-opt=label=disable".into(),
        // The job's command would otherwise become the arguments of the image's entry point.
        "--entrypoint=".into(),
        // The keeper has the log, within its cap.
        "--log-driver=none".into(),
    ];
    if launch.process.stdin.is_some() {
        options.push("--interactive".into());
    }
    if launch.process.terminal.is_some() {
        options.extend(["--tty".into(), format!("--detach-keys={DETACH_KEYS}")]);
    }
    let (gid, groups) = match &launch.account {
        Some(account) => (account.gid, account.groups.clone()),
        None => {
            let groups = rustix::process::getgroups().unwrap_or_default();
            (rustix::process::getegid().as_raw(), groups.iter().map(|gid| gid.as_raw()).collect())
        }
    };
    match (container.engine.is_rootless, container.engine.is_podman) {
        (true, true) => {
            options.extend(["--userns=keep-id".into(), "--group-add=keep-groups".into()])
        }
        (true, false) => options.push("--user=0:0".into()),
        (false, _) => {
            options.push(format!("--user={}:{gid}", launch.uid()));
            options.extend(groups.iter().map(|group| format!("--group-add={group}")));
        }
    }

    // PyTorch's loaders pass batches through /dev/shm, for which an engine's own default is 64 MB.
    let half_of_host = || Meminfo::current().map_or(1024, |all| all.mem_total >> 21);
    options.push(format!(
        "--shm-size={}m",
        launch.memory.map_or_else(half_of_host, |memory| memory.0)
    ));
    if let Some(memory) = launch.memory {
        options
            .extend(["--memory", "--memory-swap"].map(|option| format!("{option}={}m", memory.0)));
    }
    options.extend(launch.cpu.map(|cpu| format!("--cpu-shares={}", cgroup::shares(cpu))));
    options.extend(container.cards.iter().cloned());
    options.extend(limit_options(launch));
    if launch.has_several_nodes() {
        // Its nodes connect to each other on ports that they choose as they go.
        options.push("--network=host".into());
        if Path::new(INFINIBAND).exists() {
            options.push(format!("--device={INFINIBAND}"));
        }
    }
    if container.engine.is_podman {
        options.push(format!("--umask={:04o}", launch.umask()));
    }

    let given = [
        Some((&launch.output, "output", false)),
        Some((&launch.socket, "socket", false)),
        Some((&container.binary, "accelbus", true)).filter(|(binary, ..)| binary.exists()),
        container.libraries.as_ref().map(|folder| (folder, "libraries", true)),
        launch.upload.as_ref().map(|_| (&launch.cwd, "work", false)),
        launch.script.as_ref().map(|path| (path, "script", true)),
        launch.scratch.as_ref().map(|folder| (folder, "scratch", false)),
        launch.slurm_folder.as_ref().map(|folder| (folder, "slurm", false)),
        launch.node.as_ref().map(|node| (&node.folder, "launchers", true)),
    ];
    let own = |(source, name, read_only): (&PathBuf, _, _)| Mount {
        source: text(source),
        target: inside(name),
        read_only,
    };
    mounts.extend(given.into_iter().flatten().map(own));
    if let Some(folder) = &launch.slurm_folder {
        // The image has a PATH of its own, which cannot be added to from outside. Every PATH has the
        // second folder, and the first comes before any Slurm that the image has.
        for (place, name) in ["/usr/local/bin", "/bin"].into_iter().cartesian_product(COMMANDS) {
            let source = text(&folder.join(BIN).join(name));
            mounts.push(Mount { source, target: format!("{place}/{name}"), read_only: true });
        }
    }
    options.extend(mounts.iter().map(|Mount { source, target, read_only }| {
        // The option is a row of CSV, and a path may hold a comma.
        let [source, target] = [source, target].map(|path| path.replace('"', "\"\""));
        let mode = if *read_only { ",readonly=true" } else { "" };
        format!("--mount=type=bind,\"source={source}\",\"target={target}\"{mode}")
    }));
    options.extend(container.cwd.iter().map(|cwd| format!("--workdir={cwd}")));
    options
}

/// An engine's own default for `memlock` is too low for NCCL.
fn limit_options(launch: &Launch) -> impl Iterator<Item = String> {
    limits::of_job(&launch.process.ulimits).filter_map(|(name, _, limit)| {
        let name = match name {
            Ulimit::Core => "core",
            Ulimit::Cpu => "cpu",
            Ulimit::Data => "data",
            Ulimit::Fsize => "fsize",
            Ulimit::Memlock => "memlock",
            Ulimit::Nofile => "nofile",
            Ulimit::Stack => "stack",
            // Engines do not set the first, and the second would count the uid's processes outside too.
            Ulimit::As | Ulimit::Nproc => return None,
        };
        let [soft, hard] = [limit.current, limit.maximum].map(|it| it.map_or(-1, i128::from));
        Some(format!("--ulimit={name}={soft}:{hard}"))
    })
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}
