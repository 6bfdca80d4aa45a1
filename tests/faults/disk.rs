//! A file system of its own in a lab's folder, which the test can make full. It needs root.

use std::{fs, path::PathBuf, process::Command};

const ROOMY: &str = "size=2g,nr_inodes=1m";

pub struct Disk(pub PathBuf);

impl Disk {
    pub fn mount(path: PathBuf) -> Self {
        fs::create_dir_all(&path).unwrap();
        let disk = Self(path);
        assert!(disk.set(&format!("{ROOMY},mode=700")), "cannot mount a tmpfs");
        disk
    }

    /// Shrinks it to what it holds. Whatever is deleted from then on makes room again, as on any disk.
    pub fn fill(&self, inodes_too: bool) {
        let shrink = || {
            let disk = rustix::fs::statvfs(&self.0).unwrap();
            let bytes = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
            let inodes = format!(",nr_inodes={}", disk.f_files - disk.f_ffree);
            self.set(&format!("remount,size={bytes}{}", if inodes_too { &inodes } else { "" }))
        };
        // It is refused if a write has come in between.
        assert!((0..100).any(|_| shrink()), "cannot shrink {}", self.0.display());
    }

    /// Makes it so large that this many bytes are free.
    pub fn leave_free(&self, bytes: u64) {
        let disk = rustix::fs::statvfs(&self.0).unwrap();
        // If a larger write has come in between, it is refused and stays as it is.
        self.set(&format!(
            "remount,size={}",
            (disk.f_blocks - disk.f_bfree) * disk.f_frsize + bytes
        ));
    }

    /// `size` is written as for `mount`, such as `128m`.
    pub fn resize(&self, size: &str) {
        assert!(self.set(&format!("remount,size={size}")));
    }

    pub fn make_room(&self) {
        assert!(self.set(&format!("remount,{ROOMY}")));
    }

    fn set(&self, options: &str) -> bool {
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&self.0);
        mount.output().unwrap().status.success()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}
