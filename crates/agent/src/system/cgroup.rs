//! The cgroups of a keeper and of its job, in either version of them.
//!
//! A keeper's own (version 2) is made beside the agent's, not inside it, so that stopping the agent's
//! systemd unit or scope does not reach it. If the keeper is killed, it still says which processes were
//! the job's. It also carries the job's weight, since moving a process takes milliseconds. Only a job
//! that names its RAM gets a cgroup of its own: the kernel must not pick the keeper when that runs out.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use accelbus_protocol::amount::{Mebibytes, Millicores};
use procfs::process::Process;
use rustix::fs::Access;

const ONE_CORE: Millicores = Millicores(1000);
const PROCS_FILE: &str = "cgroup.procs";

/// Where this process may try to make cgroups.
#[derive(Default)]
struct Parents {
    unified: Option<PathBuf>,
    /// These two are of version 1.
    cpu: Option<PathBuf>,
    memory: Option<PathBuf>,
}

impl Parents {
    fn find() -> Option<Self> {
        let me = Process::myself().ok()?;
        let (mounts, cgroups) = (me.mountinfo().ok()?.0, me.cgroups().ok()?.0);
        let place = |controller: Option<&str>| {
            let mount = mounts.iter().find(|mount| match controller {
                None => mount.fs_type == "cgroup2",
                Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            })?;
            let own = cgroups.iter().find(|cgroup| match controller {
                None => cgroup.hierarchy == 0,
                Some(name) => cgroup.controllers.iter().any(|known| known == name),
            })?;
            let own = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
            let beside = own.parent().filter(|_| controller.is_none());
            Some(mount.mount_point.join(beside.unwrap_or(own)))
        };
        Some(Self { unified: place(None), cpu: place(Some("cpu")), memory: place(Some("memory")) })
    }
}

/// What the keepers that this process starts will be able to do with cgroups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CgroupSupport {
    /// Jobs stand outside the agent's cgroup.
    pub separates_jobs: bool,
    pub limits_memory: bool,
    pub weighs_cores: bool,
}

impl CgroupSupport {
    pub fn find() -> Self {
        let parents = Parents::find().unwrap_or_default();
        let name = format!("accelbus-trial-{}", uuid::Uuid::new_v4());
        let gives = |place: &Option<PathBuf>, file: &str| {
            place.as_ref().is_some_and(|place| {
                let trial = place.join(&name);
                let has_file = fs::create_dir(&trial).is_ok() && trial.join(file).exists();
                remove(&trial);
                has_file && rustix::fs::access(place.join(PROCS_FILE), Access::WRITE_OK).is_ok()
            })
        };
        Self {
            separates_jobs: gives(&parents.unified, PROCS_FILE),
            limits_memory: gives(&parents.unified, "memory.max")
                || gives(&parents.memory, "memory.limit_in_bytes"),
            weighs_cores: gives(&parents.unified, "cpu.weight")
                || gives(&parents.cpu, "cpu.shares"),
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
}

impl Cgroups {
    /// Moves this process into new ones, as far as that is allowed.
    pub fn enter_new(name: &str) -> Self {
        let parents = Parents::find().unwrap_or_default();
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
        Self { own, cpu: enter_new(parents.cpu), memory_cgroup, weight: None }
    }

    /// All that there may ever be, but for `own`.
    pub fn others(&self) -> Vec<PathBuf> {
        self.cpu.iter().chain(self.memory_cgroup.iter().map(|(path, _)| path)).cloned().collect()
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
        let Some(((path, is_2), memory)) = self.memory_cgroup.clone().zip(memory) else {
            return Ok(Confinement { paths, memory_cgroup: None });
        };
        // Anew for each job, so that its count of kills starts at zero.
        remove(&path);
        fs::create_dir(&path)?;
        paths.push(path.clone());
        let confinement = Confinement { paths, memory_cgroup: Some(path.clone()) };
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
        for path in self.own.iter().chain(&self.cpu) {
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
