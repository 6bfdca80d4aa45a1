//! Turns an order into exactly what a keeper runs: the account, the folder, the environment and the
//! cards.

use std::{
    fs, io,
    net::IpAddr,
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    amount::Mebibytes,
    api::agent::{Ending, Start},
    job::{
        ProcessSpec, Stream,
        file_pattern::{PatternValues, differs_by_job, own_name},
    },
    origin::Ulimit,
    port::PortName,
};
use accelbus_session::server::HOME_OR_ROOT;
use nix::unistd::{Gid, Uid};

use crate::{
    config::Config,
    discovery::Found,
    environment::{self, Environment, HostChoices},
    folder::{AttemptFile, Folder, NodeFolder},
    keeper::{
        container::inside,
        files::make_folder,
        lease::Lease,
        mounts::AllowedMount,
        results,
        wire::{Container, FolderReuse, Launch, LogPlan, NodePlan},
    },
    logs::Reader,
    system::{
        account::{Account, name_of},
        cgroup::CgroupSupport,
        engine::Engine,
        libraries,
        ports::Ports,
        run_as::AccountRule,
        shortage::bad_host,
    },
};

/// For `MASTER_PORT`. Both ranges are below the ports that the kernel gives to outgoing connections.
const MASTER_PORTS: Range<u16> = 20000..30000;
/// For `--port`. These are apart from [`MASTER_PORTS`], of which every job takes one. There, a sweep would soon wrap
/// round, and reuse a port that a hold has not bound yet.
const NAMED_PORTS: Range<u16> = 30000..32768;

/// Turns each order to start an attempt into a [`Launch`], by the agent's settings.
pub struct Launcher {
    folder: Folder,
    accounts: AccountRule,
    log_limit: Mebibytes,
    allowed_mounts: Vec<AllowedMount>,
    can_fence: bool,
    default_env: Environment,
    address: Option<IpAddr>,
    /// The agent's own account, without its groups.
    own: Account,
    binary: PathBuf,
    /// A path to the binary that other accounts can use, once one has needed it.
    public_binary: Option<PathBuf>,
    /// The folder of the binary's libraries, once a container has needed it.
    libraries: Option<PathBuf>,
    master_ports: Ports,
    named_ports: Ports,
}

impl Launcher {
    pub fn new(config: &Config, support: CgroupSupport) -> Self {
        let (uid, gid) = (Uid::effective().as_raw(), Gid::effective().as_raw());
        let home = std::env::home_dir().unwrap_or_else(|| "/".into());
        Self {
            folder: config.folder.clone(),
            accounts: config.accounts.clone(),
            log_limit: config.log_limit,
            allowed_mounts: config.allowed_mounts.clone(),
            can_fence: support.can_fence,
            default_env: config.default_env.clone(),
            address: config.address,
            own: Account { name: name_of(uid), home, ..Account::bare(uid, gid) },
            binary: std::env::current_exe().unwrap_or_default(),
            public_binary: None,
            libraries: None,
            master_ports: Ports::new(MASTER_PORTS),
            named_ports: Ports::new(NAMED_PORTS),
        }
    }

    pub fn prepare(
        &mut self,
        start: Start,
        lease: Option<Lease>,
        notice: Option<String>,
        found: &Found,
        engine: Option<Engine>,
        broker_facing_address: impl FnOnce() -> Option<IpAddr>,
    ) -> Result<Launch, Ending> {
        let (id, rank) = (start.id, start.rank());
        let output_name = NodeFolder { job: id.job, rank }.to_string();
        let local = start.accelerators().filter_map(|given| given.found_here());
        let local = local.map(|uuid| {
            found.usable(uuid).ok_or_else(|| {
                match found.sighting(uuid).and_then(|it| it.fault.as_ref()) {
                    Some(fault) => format!("card {uuid} is faulty: {fault}"),
                    None => format!("card {uuid} is not there"),
                }
            })
        });
        let mut gpus: Vec<_> = local.collect::<Result<_, _>>().map_err(Ending::bad_host)?;
        gpus.retain(|device| device.is_gpu());

        let private_home = |uid| self.private_home(uid);
        let account = self.accounts.choose(&start.job.user, private_home)?;
        // Only a later attempt can have a folder already.
        let place = match start.log_offsets {
            Some(_) => self.folder.place_of(&output_name, account.is_some()),
            None => self.folder.place(account.is_some()),
        }
        .map_err(bad_host("make the folder for outputs"))?;
        let binary = match &account {
            Some(_) => {
                self.binary_for_others(&place).map_err(bad_host("copy the accelbus binary"))?
            }
            None => self.binary.clone(),
        };
        let Account { name: user, home, uid, gid, .. } =
            account.as_ref().unwrap_or(&self.own).clone();
        let no_port = || Ending::shortage("no port is free");
        let port = self.master_ports.next_free().ok_or_else(no_port)?;
        let named_port = |name: &PortName| Some((name.clone(), self.named_ports.next_free()?));
        let named_ports: Option<Vec<_>> = start.process.ports.iter().map(named_port).collect();
        let named_ports = named_ports.ok_or_else(no_port)?;
        if start.process.image.is_some() && !self.libraries.as_ref().is_some_and(|it| it.exists()) {
            self.libraries =
                libraries::copy_into(&place).map_err(bad_host("copy the binary's libraries"))?;
        }
        // The binary's own path may be gone after an upgrade.
        let session_binary =
            if account.is_some() { binary.clone() } else { "/proc/self/exe".into() };
        let of_attempt = |kind: AttemptFile| place.join(kind.name(id, rank));
        let (output, socket) = (place.join(&output_name), of_attempt(AttemptFile::Socket));
        let (scratch, slurm_folder) =
            (of_attempt(AttemptFile::Scratch), of_attempt(AttemptFile::Slurm));
        let process = &start.process;
        let is_contained = process.image.is_some();
        let is_bare_hold = start.job.is_hold && process.cwd.is_none() && process.upload.is_none();
        let host_cwd = match (&process.upload, &process.cwd) {
            // It must start even for an account that has no home here.
            _ if is_bare_hold => "/".into(),
            (Some(_), _) => output.with_extension(results::WORK),
            (None, Some(cwd)) if !is_contained => cwd.into(),
            // The home would be taken for the laptop's folder of the same path, and may hold an old copy of it.
            (None, _) if start.laptop_folder.as_ref().is_some_and(|it| home == Path::new(it)) => {
                output.clone()
            }
            (None, _) => home.clone(),
        };

        let as_seen = |path: &Path, name| {
            if is_contained { inside(name) } else { path.to_string_lossy().into() }
        };
        let choices = HostChoices {
            user,
            uid,
            gid,
            home: home.to_string_lossy().into(),
            cwd: match is_contained && process.upload.is_none() {
                true => process.cwd.clone(),
                false => Some(as_seen(&host_cwd, "work")),
            },
            binary: as_seen(&binary, "accelbus"),
            socket: as_seen(&socket, "socket"),
            output: as_seen(&output, "output"),
            scratch: as_seen(&scratch, "scratch"),
            slurm_folder: as_seen(&slurm_folder, "slurm"),
            port,
            named_ports,
            gpus: &gpus,
            is_fenced: self.can_fence,
            default_env: &self.default_env,
            missing_results: notice.clone(),
        };
        let copy_of_upload = process.upload.as_ref().map(|_| as_seen(&host_cwd, "work").into());
        let slurm_allocation =
            process.slurm.then(|| environment::slurm::allocation(&start, &choices, copy_of_upload));
        let mut env = environment::build(&start, &choices, found);
        let container = match process.image.clone() {
            Some(image) => {
                let engine =
                    engine.ok_or_else(|| Ending::bad_host("no container engine answers"))?;
                let suffix = uuid::Uuid::new_v4().as_fields().0;
                Some(Container {
                    cards: environment::confine(&mut env, &gpus, &found.device_numbers, &engine),
                    engine,
                    name: format!("accelbus-{}-{}-{suffix:08x}", id.job, id.attempt),
                    image,
                    cwd: choices.cwd,
                    allowed_mounts: self.allowed_mounts.clone(),
                    binary,
                    libraries: self.libraries.clone(),
                })
            }
            None => None,
        };
        let shared_env =
            if is_contained { Environment::new() } else { environment::for_attached(&env) };
        // The jobs of an array that write to one file must not empty it for each other.
        let mut patterns = process.stdout_file.iter().chain(&process.stderr_file);
        let append_to_files = process.append_to_files
            || (start.job.array.is_some() && patterns.any(|pattern| !differs_by_job(pattern)));
        let node = start.node.clone().map(|facts| NodePlan {
            facts,
            named_address: self.address,
            broker_facing_address: broker_facing_address(),
            master_port: environment::nodes::own_master_port(&env).unwrap_or(port),
            slots: match start.gpus.len() {
                0 => start.cpu.map_or(1, |cpu| cpu.0.div_ceil(1000)),
                gpus => gpus as u64,
            },
            gpu_count: start.gpus.len() as u64,
            folder: of_attempt(AttemptFile::Launchers),
        });
        // Later attempts, containers, uploads and nodes put files in or beside the output folder, so they cannot reuse one.
        let has_plain_folders = start.log_offsets.is_none()
            && !is_contained
            && process.upload.is_none()
            && node.is_none();
        let folder_reuse = start.job.array.filter(|_| has_plain_folders).map(|array| FolderReuse {
            array: array.membership.id,
            parked_at: of_attempt(AttemptFile::Reusable),
        });
        let mut launch = Launch {
            id,
            node,
            session_folder: if is_bare_hold { HOME_OR_ROOT.into() } else { host_cwd.clone() },
            is_hold: start.job.is_hold,
            cwd: host_cwd,
            shared_env,
            session_binary,
            account,
            output_mark: self.folder.output_mark(NodeFolder { job: id.job, rank }),
            socket,
            stdout: self.log_plan(&start, Stream::Stdout, &output),
            stderr: self.log_plan(&start, Stream::Stderr, &output),
            log_order: Some(self.folder.log_order(id.job)),
            output,
            is_first_start: start.log_offsets.is_none(),
            time_limit: start.time_limit,
            grace: start.grace,
            cpu: start.cpu,
            memory: start.memory,
            denied_devices: match self.can_fence {
                true => found.device_numbers.all_but(&gpus),
                false => Default::default(),
            },
            lease,
            upload: process
                .upload
                .as_ref()
                .map(|digest| self.folder.upload(&start.job.user.caller, digest)),
            notice: notice.map(|notice| format!("job {}: {notice}", id.job)),
            script: process.script.is_some().then(|| of_attempt(AttemptFile::Script)),
            scratch: Some(scratch),
            folder_reuse,
            slurm_folder: process.slurm.then_some(slurm_folder),
            slurm_allocation,
            container,
            cwd_identity: start.folder,
            process: ProcessSpec { env, append_to_files, ..start.process },
        };
        fit_to_node(&mut launch);
        Ok(launch)
    }

    /// `output` is the job's output folder.
    fn log_plan(&self, start: &Start, stream: Stream, output: &Path) -> LogPlan {
        let Start { id, process, job, .. } = start;
        let values = PatternValues {
            id: id.job,
            array: job.array.map(|array| array.membership),
            name: &own_name(job.name.as_deref(), &process.command),
            user: job.user.caller.user.as_str(),
            host: job.host.as_str(),
            rank: start.rank(),
            task: None,
        };
        let pattern = match stream {
            Stream::Stdout => &process.stdout_file,
            Stream::Stderr => &process.stderr_file,
        };
        let copy = pattern.as_ref().and_then(|pattern| values.fill_in(pattern).ok());
        // With an upload or an image, the job's folder is none that its user knows on the host.
        let has_no_folder = process.image.is_some() || process.upload.is_some();
        LogPlan {
            log: self.folder.log(id.job, stream),
            offset: start.log_offsets.unwrap_or_default().of(stream),
            most_bytes: self.log_limit.0 << 20,
            reader: process
                .has_reader
                .then(|| Reader { bookmark: self.folder.bookmark(id.job), stream }),
            copy: copy.map(|name| if has_no_folder { output.join(name) } else { name.into() }),
        }
    }

    fn private_home(&self, uid: u32) -> io::Result<PathBuf> {
        let name = format!("home-{uid}");
        let home = self.folder.place_of(&name, true)?.join(name);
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
}

/// Makes the changes that one of several nodes needs.
fn fit_to_node(launch: &mut Launch) {
    if launch.has_several_nodes() {
        // InfiniBand pins much memory, and the submitter's login has a low limit for that.
        launch.process.ulimits.remove(&Ulimit::Memlock);
    }
    if launch.node.as_ref().is_some_and(|node| node.facts.head_only && node.facts.rank > 0) {
        // It only keeps the node open for the commands that node 0 sends.
        launch.process.command = vec!["sleep".into(), "infinity".into()];
        launch.process.script = None;
        launch.script = None;
        if launch.process.slurm {
            // The files are the script's, and all that the tasks print comes to it through `srun`.
            launch.stdout.copy = None;
            launch.stderr.copy = None;
        }
    }
}
