//! The cgroups of a keeper and of its job, in either version of them.
//!
//! A keeper's own is made where [`scope`](super::scope) says. If the keeper is killed, it still says which
//! processes were the job's. It also carries the job's weight and its fence, since moving a process takes
//! milliseconds. Only a job that names its RAM gets a cgroup of its own: the kernel must not pick the keeper
//! when that runs out.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use accelbus_protocol::amount::{Mebibytes, Millicores};
use procfs::process::Process;
use rustix::fs::Access;

use super::{
    fence::{self, Denied, Program, Programs},
    scope::JobScope,
};

const ONE_CORE: Millicores = Millicores(1000);
const PROCS_FILE: &str = "cgroup.procs";

/// The cgroups of one process, as folders.
#[derive(Default)]
struct Folders {
    unified: Option<PathBuf>,
    /// These are of version 1. The last has no controller, and is how an old systemd knows a unit's processes.
    cpu: Option<PathBuf>,
    memory: Option<PathBuf>,
    devices: Option<PathBuf>,
    systemd: Option<PathBuf>,
    /// `unified` is the top of its tree.
    is_at_the_top: bool,
}

impl Folders {
    fn of(pid: i32) -> Option<Self> {
        let mounts = Process::myself().ok()?.mountinfo().ok()?.0;
        let cgroups = Process::new(pid).ok()?.cgroups().ok()?.0;
        let folder = |controller: Option<&str>| {
            let mount = mounts.iter().find(|mount| match controller {
                None => mount.fs_type == "cgroup2",
                Some("name=systemd") => {
                    mount.super_options.get("name") == Some(&Some("systemd".into()))
                }
                Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            })?;
            let own = cgroups.iter().find(|cgroup| match controller {
                None => cgroup.hierarchy == 0,
                Some(name) => cgroup.controllers.iter().any(|known| known == name),
            })?;
            let own = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
            Some((mount.mount_point.join(own), own.parent().is_none()))
        };
        let [cpu, memory, devices, systemd] = ["cpu", "memory", "devices", "name=systemd"]
            .map(|controller| folder(Some(controller)).map(|(path, _)| path));
        let (unified, is_at_the_top) = folder(None).unzip();
        Some(Self {
            unified,
            cpu,
            memory,
            devices,
            systemd,
            is_at_the_top: is_at_the_top == Some(true),
        })
    }

    /// Where to make cgroups beside that process. In version 2, a cgroup with processes can have no
    /// children with controllers, so that is its cgroup's parent.
    fn parents_beside(pid: i32) -> Self {
        let own = Self::of(pid).unwrap_or_default();
        let beside = |path: PathBuf| {
            if own.is_at_the_top { Some(path) } else { Some(path.parent()?.into()) }
        };
        Self { unified: own.unified.clone().and_then(beside), ..own }
    }
}

/// Moves the only process of a delegated cgroup into a child, and turns on the controllers that keepers need.
pub fn open_for_neighbours(pid: i32) -> io::Result<()> {
    let Some(scope) = Folders::of(pid).and_then(|folders| folders.unified) else { return Ok(()) };
    let child = scope.join("anchor");
    fs::create_dir(&child)?;
    add(&child, pid as u32)?;
    for controller in ["+cpu", "+memory"] {
        // It may be in a tree of version 1, or not be delegated to this user.
        let _ = fs::write(scope.join("cgroup.subtree_control"), controller);
    }
    Ok(())
}

/// What the keepers that this process starts will be able to do with cgroups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CgroupSupport {
    /// Jobs stand outside the agent's cgroup.
    pub separates_jobs: bool,
    pub limits_memory: bool,
    pub weighs_cores: bool,
    pub can_fence: bool,
}

impl CgroupSupport {
    /// For an agent that is started like this process.
    pub fn find() -> Self {
        Self::find_in(&mut JobScope::default())
    }

    pub(crate) fn find_in(scope: &mut JobScope) -> Self {
        let neighbour =
            scope.neighbour().inspect_err(|error| tracing::info!("no cgroups: {error}"));
        let parents = neighbour.map(Folders::parents_beside).unwrap_or_default();
        let name = format!("accelbus-trial-{}", uuid::Uuid::new_v4());
        let passes = |place: &Option<PathBuf>, test: &dyn Fn(&Path) -> bool| {
            place.as_ref().is_some_and(|place| {
                let trial = place.join(&name);
                let has_passed = fs::create_dir(&trial).is_ok() && test(&trial);
                remove(&trial);
                has_passed && rustix::fs::access(place.join(PROCS_FILE), Access::WRITE_OK).is_ok()
            })
        };
        let gives = |place, file: &str| passes(place, &|trial| trial.join(file).exists());
        let takes_a_program = |trial: &Path| {
            let program = Programs::default().denying(&Denied::new());
            program.and_then(|program| program.attach(trial)).is_ok()
        };
        Self {
            separates_jobs: gives(&parents.unified, PROCS_FILE),
            limits_memory: gives(&parents.unified, "memory.max")
                || gives(&parents.memory, "memory.limit_in_bytes"),
            weighs_cores: gives(&parents.unified, "cpu.weight")
                || gives(&parents.cpu, "cpu.shares"),
            can_fence: rustix::process::geteuid().is_root()
                && (passes(&parents.devices, &fence::allows_all)
                    || passes(&parents.unified, &takes_a_program)),
        }
    }
}

/// The cgroups of a keeper. By default it has none.
#[derive(Default)]
pub struct Cgroups {
    pub own: Option<PathBuf>,
    /// Where version 1 has the `cpu` controller.
    cpu: Option<PathBuf>,
    /// The path for the cgroup that limits a job's RAM, and whether it is of version 2.
    memory_cgroup: Option<(PathBuf, bool)>,
    weight: Option<Millicores>,
    /// The path for its cgroup in version 1's tree of `devices`, which it enters for its first fence.
    devices: Option<PathBuf>,
    /// What its cgroups deny at present.
    denied: Denied,
    programs: Programs,
    /// The program that is attached to `own`, where version 2 has the fence.
    attached: Option<Program>,
}

impl Cgroups {
    /// Moves this process into new ones beside those of the process `neighbour`, as far as that is allowed.
    pub fn enter_new(name: &str, neighbour: i32) -> Self {
        let parents = Folders::parents_beside(neighbour);
        let own_folders = Folders::of(std::process::id() as i32).unwrap_or_default();
        // Where the neighbour is in a scope, the keeper leaves the agent's unit in every tree.
        for (theirs, own) in [
            (&parents.systemd, &own_folders.systemd),
            (&parents.memory, &own_folders.memory),
            (&parents.devices, &own_folders.devices),
        ] {
            if let Some(theirs) = theirs.as_ref().filter(|_| theirs != own) {
                let _ = add(theirs, std::process::id());
            }
        }
        let enter_new = |place: Option<PathBuf>| {
            let path = place?.join(format!("accelbus-keeper-{name}"));
            fs::create_dir(&path).ok()?;
            add(&path, std::process::id()).inspect_err(|_| remove(&path)).ok().map(|()| path)
        };
        let own = enter_new(parents.unified);
        let beside =
            own.as_ref().filter(|own| own.join("memory.max").exists()).and_then(|own| own.parent());
        let version_1 =
            parents.memory.filter(|place| rustix::fs::access(place, Access::WRITE_OK).is_ok());
        let memory_cgroup =
            beside.map(|place| (place.into(), true)).or(version_1.map(|place| (place, false)));
        let memory_cgroup = memory_cgroup
            .map(|(place, is_2): (PathBuf, _)| (place.join(format!("accelbus-job-{name}")), is_2));
        let devices = parents.devices.filter(|place| fence::allows_all(place));
        let devices = devices.map(|place| place.join(format!("accelbus-keeper-{name}")));
        Self { own, cpu: enter_new(parents.cpu), memory_cgroup, devices, ..Self::default() }
    }

    /// All that there may ever be, but for `own`.
    pub fn others(&self) -> Vec<PathBuf> {
        let memory = self.memory_cgroup.iter().map(|(path, _)| path);
        self.cpu.iter().chain(&self.devices).chain(memory).cloned().collect()
    }

    /// Closes these devices to the next job, and opens those that were closed to the last one. After an error
    /// it is not known what is closed, and the keeper must run no other job.
    pub fn fence(&mut self, denied: &Denied) -> io::Result<()> {
        if *denied == self.denied {
            return Ok(());
        }
        if let Some(cgroup) = &self.devices {
            if !cgroup.exists() {
                fs::create_dir(cgroup)?;
                add(cgroup, std::process::id())?;
            }
            fence::change_rules(cgroup, &self.denied, denied)?;
        } else {
            let cgroup = self.own.as_ref().ok_or(io::Error::other("its keeper has no cgroup"))?;
            let program = self.programs.denying(denied)?;
            program.attach(cgroup)?;
            if let Some(last) = self.attached.replace(program) {
                last.detach(cgroup)?;
            }
        }
        self.denied.clone_from(denied);
        Ok(())
    }

    /// Sets them up for the next job. A job that names no cores weighs as one.
    pub fn confine(
        &mut self,
        cpu: Option<Millicores>,
        memory: Option<Mebibytes>,
    ) -> io::Result<Confinement> {
        let cpu = cpu.unwrap_or(ONE_CORE);
        let mut paths: Vec<_> = self.own.iter().chain(&self.cpu).cloned().collect();
        if self.weight.replace(cpu).unwrap_or(ONE_CORE) != cpu {
            paths.iter().for_each(|path| weigh(path, cpu));
        }
        paths.extend(self.devices.clone().filter(|_| !self.denied.is_empty()));
        let Some(((path, is_2), memory)) = self.memory_cgroup.clone().zip(memory) else {
            return Ok(Confinement { paths, memory_cgroup: None });
        };
        // Anew for each job, so that its count of kills starts at zero.
        remove(&path);
        fs::create_dir(&path)?;
        paths.push(path.clone());
        let confinement = Confinement { paths, memory_cgroup: Some(path.clone()) };
        // In version 2 the job leaves the keeper's cgroup for this one.
        if let Some(program) = self.attached.as_ref().filter(|_| is_2) {
            program.attach(&path)?;
        }
        let bytes = (memory.0 << 20).to_string();
        let (limit, no_swap) = match is_2 {
            true => ("memory.max", "memory.swap.max"),
            false => ("memory.limit_in_bytes", "memory.swappiness"),
        };
        fs::write(path.join(limit), bytes)?;
        // A kernel without swap has no such file.
        let _ = fs::write(path.join(no_swap), "0");
        weigh(&path, cpu);
        Ok(confinement)
    }

    /// Where a parent takes no processes this fails, and the next agent removes the empty cgroup.
    pub fn leave(&self) {
        let devices = self.devices.iter().filter(|path| path.exists());
        for path in self.own.iter().chain(&self.cpu).chain(devices) {
            if path.parent().is_some_and(|parent| add(parent, std::process::id()).is_ok()) {
                remove(path);
            }
        }
    }
}

/// Each version has one of the two files, and neither does without the `cpu` controller.
fn weigh(path: &Path, Millicores(millicores): Millicores) {
    let _ = fs::write(path.join("cpu.weight"), (millicores / 10).clamp(1, 10_000).to_string());
    let _ = fs::write(path.join("cpu.shares"), shares(Millicores(millicores)).to_string());
}

/// A weight as version 1 and container engines count it.
pub fn shares(cpu: Millicores) -> u64 {
    (cpu.0 * 1024 / 1000).clamp(2, 262_144)
}

/// The cgroups of one job.
pub struct Confinement {
    paths: Vec<PathBuf>,
    memory_cgroup: Option<PathBuf>,
}

impl Confinement {
    /// The file to which a process writes `0` to come under the job's RAM limit, if it has one.
    pub fn procs_file(&self) -> io::Result<Option<File>> {
        self.memory_cgroup
            .as_ref()
            .map(|path| File::options().write(true).open(path.join(PROCS_FILE)))
            .transpose()
    }

    /// Takes in a process from outside, where that is allowed.
    pub fn adopt(&self, pid: i32) {
        self.paths.iter().for_each(|path| _ = add(path, pid as u32));
    }

    /// The keeper is among them.
    pub fn members(&self) -> impl Iterator<Item = i32> {
        self.paths.iter().flat_map(|path| members(path))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let files = self
            .memory_cgroup
            .iter()
            .flat_map(|path| ["memory.events", "memory.oom_control"].map(|file| path.join(file)));
        files.flat_map(fs::read_to_string).any(|counts| {
            counts
                .lines()
                .any(|line| line.strip_prefix("oom_kill ").is_some_and(|kills| kills != "0"))
        })
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        self.memory_cgroup.iter().for_each(|path| remove(path));
    }
}

fn add(path: &Path, pid: u32) -> io::Result<()> {
    fs::write(path.join(PROCS_FILE), pid.to_string())
}

pub fn members(path: &Path) -> Vec<i32> {
    let pids = fs::read_to_string(path.join(PROCS_FILE)).unwrap_or_default();
    pids.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// Does nothing to one that has members.
pub fn remove(path: &Path) {
    let _ = fs::remove_dir(path);
}
