//! Moves node 0's folders out of the way while their host is another node of the job.
//!
//! If only node 0 runs the job's command, its processes on the other nodes use node 0's paths, which are links to
//! each node's own folders there. A host that was node 0 in an earlier attempt has real folders at those paths,
//! and whatever was written to them would be no result of this attempt. So they are *parked* under the name
//! `7-node-0`, where they still count as a copy, until the host is node 0 again.

use std::{fs, io, path::Path};

use accelbus_protocol::job::JobId;

use super::{NodeFolder, places::ignore_if_missing};
use crate::keeper::results::COMPANIONS;

/// `output` is the usual path of node 0's output folder.
pub fn park(output: &Path, job: JobId) -> io::Result<()> {
    move_all(output, &output.with_file_name(NodeFolder::parked_name(job)))
}

/// The reverse of [`park`]. It does nothing if nothing is parked.
pub fn unpark(output: &Path, job: JobId) -> io::Result<()> {
    move_all(&output.with_file_name(NodeFolder::parked_name(job)), output)
}

/// Moves an output folder with all that lies beside it. The links to another node's folders are not moved, but
/// are replaced. A move that a crash has cut short is completed by the next one.
fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    for extension in COMPANIONS.into_iter().chain([""]) {
        let (from, to) = (from.with_extension(extension), to.with_extension(extension));
        if fs::symlink_metadata(&from).is_ok_and(|about| !about.is_symlink()) {
            if to.is_symlink() {
                fs::remove_file(&to)?;
            }
            // Another host that shares the disk may have been quicker.
            fs::rename(from, to).or_else(ignore_if_missing)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn parked_folders_come_back_whole_in_place_of_the_links_that_a_killed_keeper_has_left() {
        let place = tempfile::tempdir().unwrap();
        let path = |name: &str| place.path().join(name);
        let files = ["1/model", "1.work/log", "1.hosts"];
        for folder in ["1", "1.work", "1-node-1"] {
            fs::create_dir(path(folder)).unwrap();
        }
        for file in files {
            fs::write(path(file), file).unwrap();
        }

        park(&path("1"), JobId::FIRST).unwrap();
        for link in ["1", "1.work"] {
            symlink(path("1-node-1"), path(link)).unwrap();
        }
        park(&path("1"), JobId::FIRST).unwrap();
        unpark(&path("1"), JobId::FIRST).unwrap();

        for file in files {
            assert_eq!(fs::read_to_string(path(file)).unwrap(), file);
        }
        assert_eq!(fs::read_dir(path("1-node-1")).unwrap().count(), 0);
    }
}
