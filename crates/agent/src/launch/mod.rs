//! Turns an order into exactly what a keeper runs: the account, the folder, the environment and the
//! cards.

mod visibility;

use std::{
    collections::BTreeMap,
    fs, io,
    net::Ipv4Addr,
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    amount::Mebibytes,
    api::{
        agent::{Ending, Start},
        socket::SOCKET_VARIABLE,
    },
    gpu::VISIBILITY_VARIABLES,
    job::Stream,
    origin::DEFAULT_UMASK,
    people::PRIVATE_UIDS,
};
use nix::unistd::{Uid, User};
use serde_json::json;
use tokio::net::TcpSocket;

use self::visibility::{confine, set_visibility};
use crate::{
    config::Config,
    discovery::Found,
    folder::{AttemptFile, Folder},
    keeper::{
        container::inside,
        files::make_folder,
        lease::Lease,
        mounts::AllowedMount,
        wire::{Container, Launch, LogPlan},
    },
    logs::Reader,
    system::{
        account::Account,
        engine::Engine,
        processes::{ATTEMPT_VARIABLE, JOB_VARIABLE, OUTPUT_VARIABLE},
        run_as::AccountRule,
        shortage::bad_host,
    },
};

/// Below the ports that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 20000..30000;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Launcher {
    folder: Folder,
    accounts: AccountRule,
    log_limit: Mebibytes,
    allowed_mounts: Vec<AllowedMount>,
    /// The agent's own.
    home: PathBuf,
    user: String,
    binary: PathBuf,
    /// A path to the binary that other accounts can use, once one has needed it.
    public_binary: Option<PathBuf>,
    last_port: u16,
}

impl Launcher {
    pub fn new(config: &Config) -> Self {
        let uid = Uid::effective();
        Self {
            folder: config.folder.clone(),
            accounts: config.accounts.clone(),
            log_limit: config.log_limit,
            allowed_mounts: config.allowed_mounts.clone(),
            home: std::env::home_dir().unwrap_or_else(|| "/".into()),
            user: User::from_uid(uid)
                .ok()
                .flatten()
                .map_or_else(|| uid.to_string(), |user| user.name),
            binary: std::env::current_exe().unwrap_or_default(),
            public_binary: None,
            // Anywhere, so that a new agent does not begin where its jobs' ports are.
            last_port: PORTS.start + uuid::Uuid::new_v4().as_u128() as u16 % PORTS.len() as u16,
        }
    }

    pub fn prepare(
        &mut self,
        start: Start,
        lease: Option<Lease>,
        found: &Found,
        engine: Option<Engine>,
    ) -> Result<Launch, Ending> {
        let Start {
            id,
            command,
            cwd,
            mut env,
            accelerators,
            account,
            time_limit_ms,
            grace_ms,
            setup,
        } = start;
        let local = accelerators.iter().filter_map(|given| given.found_here());
        let local =
            local.map(|uuid| found.usable(uuid).ok_or_else(|| format!("card {uuid} is not there")));
        let mut gpus: Vec<_> = local.collect::<Result<_, _>>().map_err(Ending::bad_host)?;
        gpus.retain(|device| device.is_gpu());

        let private_home = |uid| self.private_home(uid);
        let account =
            self.accounts.choose(setup.user.as_ref(), account.as_deref(), private_home)?;
        let place = self
            .folder
            .place(account.is_some())
            .map_err(bad_host("make the folder for outputs"))?;
        let binary = match &account {
            Some(_) => {
                self.binary_for_others(&place).map_err(bad_host("copy the accelbus binary"))?
            }
            None => self.binary.clone(),
        };
        let (user, home) = match &account {
            Some(account) => (account.name.clone(), account.home.clone()),
            None => (self.user.clone(), self.home.clone()),
        };
        let port =
            self.free_port().ok_or_else(|| Ending::shortage("no port is free for MASTER_PORT"))?;
        let of_attempt = |kind: AttemptFile| place.join(kind.name(id));
        let (output, socket) = (place.join(id.job.to_string()), of_attempt(AttemptFile::Socket));
        let is_contained = setup.image.is_some();
        let host_cwd = match (&setup.upload, &cwd) {
            (Some(_), _) => of_attempt(AttemptFile::Work),
            (None, Some(cwd)) if !is_contained => cwd.into(),
            // The home would be taken for the laptop's folder of the same path, and may hold an old copy of it.
            (None, _) if setup.laptop_folder.is_some_and(|folder| home == Path::new(&folder)) => {
                output.clone()
            }
            (None, _) => home.clone(),
        };

        // The account's home is not in an image, and the image has its own PATH.
        let home = if is_contained { "/tmp".into() } else { home.to_string_lossy() };
        let path = (!is_contained).then_some(("PATH", DEFAULT_PATH));
        let port = port.to_string();
        let defaults = [
            ("HOME", &*home),
            ("USER", &user),
            ("LOGNAME", &user),
            ("PYTHONUNBUFFERED", "1"),
            ("MASTER_PORT", &port),
            ("PET_MASTER_PORT", &port),
        ];
        if account.as_ref().is_some_and(|account| PRIVATE_UIDS.contains(&account.uid)) {
            // A private account can use none of the folders of the login that the variables came from.
            for name in ["HOME", "USER", "LOGNAME"] {
                env.remove(name);
            }
        }
        for (name, value) in defaults.into_iter().chain(path) {
            env.entry(name.into()).or_insert_with(|| value.into());
        }

        set_visibility(&mut env, &gpus, found);
        let seen = |path: &PathBuf, name| {
            if is_contained { inside(name) } else { path.to_string_lossy().into() }
        };
        let uuids: Vec<_> = accelerators.iter().map(|given| given.uuid.to_string()).collect();
        let own = [
            (JOB_VARIABLE, id.job.to_string()),
            (ATTEMPT_VARIABLE, id.attempt.to_string()),
            ("ACCELBUS_GPU_COUNT", gpus.len().to_string()),
            ("ACCELBUS_ACCELERATORS", uuids.join(",")),
            ("ACCELBUS_ACCELERATORS_JSON", json!(accelerators).to_string()),
            ("ACCELBUS_BIN", seen(&binary, "accelbus")),
            (SOCKET_VARIABLE, seen(&socket, "socket")),
            (OUTPUT_VARIABLE, seen(&output, "output")),
        ];
        let simulated =
            gpus.iter().any(|card| card.simulated).then(|| ("ACCELBUS_GPUS_SIMULATED", "1".into()));
        let pwd = (!is_contained).then(|| ("PWD", host_cwd.to_string_lossy().into()));
        env.extend(
            own.into_iter().chain(simulated).chain(pwd).map(|(name, value)| (name.into(), value)),
        );

        let container = setup.image.map(|image| {
            let engine = engine.ok_or_else(|| Ending::bad_host("no container engine answers"))?;
            Ok(Container {
                cards: confine(&mut env, &gpus, &engine),
                engine,
                name: format!(
                    "accelbus-{}-{}-{:08x}",
                    id.job,
                    id.attempt,
                    uuid::Uuid::new_v4().as_fields().0
                ),
                image,
                cwd: setup.upload.as_ref().map(|_| inside("work")).or(cwd),
                mounts: setup.mounts,
                allowed_mounts: self.allowed_mounts.clone(),
                binary,
            })
        });
        let container = container.transpose()?;
        let has_no_folder = is_contained || setup.upload.is_some();
        let plan = |stream, copy: Option<String>| LogPlan {
            log: self.folder.log(id.job, stream),
            offset: setup.log_offsets.of(stream),
            most_bytes: self.log_limit.0 << 20,
            reader: setup
                .has_reader
                .then(|| Reader { bookmark: self.folder.bookmark(id.job), stream }),
            // The copy of an upload is deleted, and a container's folder is not the host's.
            copy: copy.map(|name| if has_no_folder { output.join(name) } else { name.into() }),
        };
        Ok(Launch {
            id,
            command,
            cwd: host_cwd,
            shared_env: if is_contained { BTreeMap::new() } else { for_attached(&env) },
            env,
            account,
            output: output.clone(),
            output_mark: self.folder.output_mark(id.job),
            socket,
            stdout: plan(Stream::Stdout, setup.stdout_file),
            stderr: plan(Stream::Stderr, setup.stderr_file),
            empties_copies: setup.empties_files,
            time_limit_ms,
            grace_ms,
            cpu: setup.cpu,
            memory: setup.memory,
            lease,
            upload: setup.upload.map(|digest| self.folder.upload(&digest)),
            script: setup.script.map(|text| (of_attempt(AttemptFile::Script), text)),
            container,
            umask: Some(setup.umask.unwrap_or(DEFAULT_UMASK)),
            ulimits: setup.ulimits,
            cwd_identity: setup.folder,
            slurm_folder: setup.slurm.then(|| of_attempt(AttemptFile::Slurm)),
        })
    }

    fn private_home(&self, uid: u32) -> io::Result<PathBuf> {
        let home = self.folder.place(true)?.join(format!("home-{uid}"));
        make_folder(&home, Some(&Account::bare(uid, uid)))?;
        Ok(home)
    }

    /// Jobs call the binary to report progress. It is copied if it lies where only root can go.
    fn binary_for_others(&mut self, place: &Path) -> io::Result<PathBuf> {
        if let Some(known) = self.public_binary.as_ref().filter(|path| path.exists()) {
            return Ok(known.clone());
        }
        let is_open =
            |path: &Path| path.metadata().is_ok_and(|it| it.permissions().mode() & 0o001 != 0);
        let mut path = self.binary.clone();
        if !path.ancestors().all(is_open) {
            path = place.join("accelbus");
            // The old copy may be running, so it is replaced and not written to.
            let partial = place.join(format!(".accelbus-{}", uuid::Uuid::new_v4()));
            let copied = fs::copy("/proc/self/exe", &partial)
                .and_then(|_| fs::set_permissions(&partial, fs::Permissions::from_mode(0o755)))
                .and_then(|()| fs::rename(&partial, &path));
            copied.inspect_err(|_| _ = fs::remove_file(&partial))?;
        }
        Ok(self.public_binary.insert(path).clone())
    }

    /// In turn, so that jobs that have not bound theirs yet do not get the same.
    fn free_port(&mut self) -> Option<u16> {
        let is_free = |port: &u16| {
            TcpSocket::new_v4()
                .is_ok_and(|socket| socket.bind((Ipv4Addr::UNSPECIFIED, *port).into()).is_ok())
        };
        self.last_port = (self.last_port + 1..PORTS.end).chain(PORTS).find(is_free)?;
        Some(self.last_port)
    }
}

/// What an attached command gets of a job's variables: its cards, and how to speak as the job.
fn for_attached(env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let is_shared = |name: &str| {
        name.starts_with("ACCELBUS_")
            || VISIBILITY_VARIABLES.contains(&name)
            || ["CUDA_DEVICE_ORDER", "MASTER_PORT", "PET_MASTER_PORT"].contains(&name)
    };
    env.iter()
        .filter(|(name, _)| is_shared(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
