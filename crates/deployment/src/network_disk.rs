//! Keeps SQLite off network file systems.
//!
//! Its write-ahead log needs shared memory and locks that work only within one machine. On NFS, a second
//! machine or a lost lock corrupts the database without an error.

use std::path::Path;

/// Fails if `folder`, which need not exist yet, is on a network file system.
#[cfg(target_os = "linux")]
pub fn refuse(folder: &Path) -> anyhow::Result<()> {
    const NETWORK_TYPES: [&str; 14] = [
        "nfs",
        "nfs4",
        "cifs",
        "smb3",
        "lustre",
        "beegfs",
        "gpfs",
        "ceph",
        "afs",
        "wekafs",
        "panfs",
        "fuse.glusterfs",
        "fuse.sshfs",
        "fuse.juicefs",
    ];
    let Some(folder) = folder.ancestors().find_map(|path| path.canonicalize().ok()) else {
        return Ok(());
    };
    let mounts = procfs::process::Process::myself()?.mountinfo()?;
    // Of several mounts on one point, the last is on top.
    let around = mounts.iter().filter(|mount| folder.starts_with(&mount.mount_point));
    let Some(mount) = around.max_by_key(|mount| mount.mount_point.components().count()) else {
        return Ok(());
    };
    let source = mount.mount_source.as_deref().unwrap_or_default();
    let names_a_server = source.split_once(":/").is_some_and(|(server, _)| !server.contains('/'));
    anyhow::ensure!(
        !NETWORK_TYPES.contains(&mount.fs_type.as_str()) && !names_a_server,
        "{} is on a network file system ({source}, of type {}), where SQLite can lose its records. Set \
         ACCELBUS_HOME to a folder on a local disk and move any files there, or use --database postgres://...",
        folder.display(),
        mount.fs_type,
    );
    Ok(())
}

/// Other systems serve only for trying Accelbus out on a laptop.
#[cfg(not(target_os = "linux"))]
pub fn refuse(_: &Path) -> anyhow::Result<()> {
    Ok(())
}
