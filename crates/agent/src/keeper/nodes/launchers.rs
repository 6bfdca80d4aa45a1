//! The files that launchers need on a node. They are removed with the attempt.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    api::{agent::Ending, gathering::Peers, socket::REMOTE_SHELL_COMMAND},
    slurm::read_counts,
};

use crate::{
    environment::nodes::{HOSTFILE, HYDRA_HOSTFILE, REMOTE_SHELL},
    folder::NodeFolder,
    keeper::{
        container,
        files::make_folder,
        results::WORK,
        wire::{Launch, NodePlan},
    },
    system::shortage::bad_host,
};

/// A node's hostfiles, its remote shell, and its links to the paths of node 0.
pub struct LauncherFiles {
    folder: PathBuf,
    links: Vec<PathBuf>,
}

impl LauncherFiles {
    pub fn make(launch: &Launch, node: &NodePlan, peers: &Peers) -> Result<Self, Ending> {
        // A keeper that was killed may have left it.
        let _ = fs::remove_dir_all(&node.folder);
        make_folder(&node.folder, launch.account.as_ref())
            .map_err(bad_host("make the folder for launchers"))?;
        let mut files = Self { folder: node.folder.clone(), links: Vec::new() };
        launch.as_the_job(|| {
            fill(launch, node, peers).map_err(bad_host("write the launchers' files"))
        })?;
        if node.facts.rank > 0 && node.facts.head_only && launch.container.is_none() {
            files.link_paths_of_node_0(launch);
        }
        Ok(files)
    }

    /// MPI starts each rank in the folder that `mpirun` is in, and arguments may name node 0's output folder. Here
    /// those paths lead to this node's own folders. On a disk that node 0 shares, they exist already.
    fn link_paths_of_node_0(&mut self, launch: &Launch) {
        let own = [launch.output.clone(), launch.output.with_extension(WORK)];
        for (link, target) in paths_of_node_0(launch).into_iter().zip(own) {
            if target.is_dir() && symlink(target, &link).is_ok() {
                self.links.push(link);
            }
        }
    }
}

impl Drop for LauncherFiles {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
        for link in &self.links {
            let _ = fs::remove_file(link);
        }
    }
}

/// The output folder and the working folder that node 0 would have on this host.
fn paths_of_node_0(launch: &Launch) -> [PathBuf; 2] {
    let output =
        launch.output.with_file_name(NodeFolder { job: launch.id.job, rank: 0 }.to_string());
    [output.clone(), output.with_extension(WORK)]
}

/// Removes the links that a killed keeper of an earlier attempt has left on this host.
pub fn remove_old_links(launch: &Launch) {
    let of_another_node =
        format!("{}-", launch.output.with_file_name(launch.id.job.to_string()).display());
    let is_old_link = |path: &Path| {
        fs::symlink_metadata(path).is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw())
            && fs::read_link(path)
                .is_ok_and(|target| target.to_string_lossy().starts_with(&of_another_node))
    };
    for path in paths_of_node_0(launch).iter().filter(|path| is_old_link(path)) {
        let _ = fs::remove_file(path);
    }
}

fn fill(
    launch: &Launch,
    NodePlan { folder, slots, .. }: &NodePlan,
    peers: &Peers,
) -> io::Result<()> {
    let write = |name, mode, text: String| {
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(folder.join(name))?
            .write_all(text.as_bytes())
    };
    // A Slurm script says how many ranks each node is to have.
    let tasks = launch.process.env.get("SLURM_TASKS_PER_NODE").filter(|_| launch.process.slurm);
    let tasks = tasks.and_then(|tasks| read_counts(tasks)).unwrap_or_default();
    let slots_of = |rank: usize| tasks.get(rank).map_or(*slots, |&tasks| tasks.into());
    let nodes =
        || peers.keepers.iter().enumerate().map(|(rank, keeper)| (keeper.ip(), slots_of(rank)));
    write(
        HOSTFILE,
        0o600,
        nodes().map(|(address, slots)| format!("{address} slots={slots}\n")).collect(),
    )?;
    write(
        HYDRA_HOSTFILE,
        0o600,
        nodes().map(|(address, slots)| format!("{address}:{slots}\n")).collect(),
    )?;
    let binary = match &launch.container {
        Some(container) => container::own_binary(container.libraries.is_some()).join(" "),
        None => "\"$ACCELBUS_BIN\"".into(),
    };
    write(
        REMOTE_SHELL,
        0o700,
        format!("#!/bin/sh\nexec {binary} {REMOTE_SHELL_COMMAND} -- \"$@\"\n"),
    )
}
