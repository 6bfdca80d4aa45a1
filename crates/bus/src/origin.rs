//! Reads what a submit says about its origin: this process's umask and limits, and a folder's identity.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use accelbus_protocol::origin::{FolderIdentity, Inode, Ulimit, Ulimits};
use rustix::process::Resource;

/// Enough levels to reach one that rarely changes.
const MOST_LEVELS: usize = 16;

/// Each limit that follows a job, with the system's name for it.
pub const RESOURCES: [(Ulimit, Resource); 9] = [
    (Ulimit::As, Resource::As),
    (Ulimit::Core, Resource::Core),
    (Ulimit::Cpu, Resource::Cpu),
    (Ulimit::Data, Resource::Data),
    (Ulimit::Fsize, Resource::Fsize),
    (Ulimit::Memlock, Resource::Memlock),
    (Ulimit::Nofile, Resource::Nofile),
    (Ulimit::Nproc, Resource::Nproc),
    (Ulimit::Stack, Resource::Stack),
];

pub fn ulimits() -> Ulimits {
    let soft = |resource| rustix::process::getrlimit(resource).current?.try_into().ok();
    RESOURCES.map(|(name, resource)| (name, soft(resource).unwrap_or(-1))).into()
}

#[cfg(target_os = "linux")]
pub fn umask() -> Option<u32> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let octal = status.lines().find_map(|line| line.strip_prefix("Umask:"))?;
    u32::from_str_radix(octal.trim(), 8).ok()
}

/// Here the umask can be read only by setting it. A strict one keeps other threads' files private meanwhile.
#[cfg(not(target_os = "linux"))]
pub fn umask() -> Option<u32> {
    let umask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    rustix::process::umask(umask);
    Some(umask.as_raw_mode().into())
}

/// The id of this boot of the machine. Only Linux has one.
pub fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
}

/// A text that is the same for two processes exactly if they share a loopback interface.
pub fn network_id() -> Option<String> {
    Some(format!("{}/{}", boot_id()?, fs::metadata("/proc/self/ns/net").ok()?.ino()))
}

pub fn identify(folder: &Path) -> io::Result<FolderIdentity> {
    let folder = fs::canonicalize(folder)?;
    let device = fs::metadata(&folder)?.dev();
    let levels = folder.ancestors().take(MOST_LEVELS).map_while(|path| fs::metadata(path).ok());
    let levels = levels.take_while(|about| about.dev() == device).map(|about| Inode {
        number: about.ino(),
        changed_ns: about.ctime().saturating_mul(1_000_000_000).saturating_add(about.ctime_nsec()),
    });
    Ok(FolderIdentity {
        boot: boot_id(),
        device,
        is_local: is_local(&folder)?,
        levels: levels.collect(),
    })
}

/// A type that is not listed may be shared between machines.
#[cfg(target_os = "linux")]
fn is_local(folder: &Path) -> io::Result<bool> {
    const EXT4: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    const ZFS: u32 = 0x2fc1_2fc1;
    const F2FS: u32 = 0xf2f5_2010;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794c_7630;
    let magic = rustix::fs::statfs(folder)?.f_type as u32;
    Ok([EXT4, XFS, BTRFS, ZFS, F2FS, TMPFS, OVERLAY].contains(&magic))
}

/// No host runs another system, so a folder that is shared with one is not local on that host.
#[cfg(not(target_os = "linux"))]
fn is_local(_: &Path) -> io::Result<bool> {
    Ok(true)
}
