use std::{
    fs,
    io::{self, Read},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use flate2::{Compression, write::GzEncoder};
use tar::EntryType;

use super::{Limits, Packer};
use crate::{
    folder::{Existing, Scan},
    tests::folder_of,
};

fn unpack(archive: impl Read, into: &Path, most_bytes: u64) -> io::Result<usize> {
    super::unpack(archive, into, Limits::of_bytes(most_bytes), Existing::Replace)
}

fn packed(folder: &Path) -> Vec<u8> {
    let mut archive = Vec::new();
    let mut packer = Packer::new(&mut archive);
    packer.add_folder(folder).and_then(|()| packer.finish()).unwrap();
    drop(packer);
    archive
}

fn names(folder: &Path) -> Vec<String> {
    Scan::of(folder).entries().map(|entry| entry.path.display().to_string()).collect()
}

fn mode_of(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

/// Each entry is its type, its name and what it links to, written past the library's own checks.
fn forged(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (kind, name, link) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        let content = if *kind == EntryType::Regular { &b"forged"[..] } else { b"" };
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4755);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn an_unchanged_folder_makes_the_same_archive_and_comes_back_with_its_modes_and_exact_times() {
    let long = format!("{}/b", "a".repeat(150));
    let folder = folder_of(&[("run", "#!/bin/sh"), (&long, "\0\u{ff}"), ("private/notes", "")]);
    symlink("/etc/hostname", folder.path().join("link")).unwrap();
    let time = UNIX_EPOCH + Duration::new(1_700_000_000, 12_345);
    let modes = [("run", 0o750), ("private/notes", 0o400), ("private", 0o700), (&long, 0o664)];
    for (name, mode) in modes {
        let file = fs::File::open(folder.path().join(name)).unwrap();
        file.set_permissions(fs::Permissions::from_mode(mode)).unwrap();
        file.set_modified(time).unwrap();
    }
    let archive = packed(folder.path());
    assert_eq!(archive, packed(folder.path()));

    let copy = tempfile::tempdir().unwrap();
    assert_eq!(unpack(&archive[..], copy.path(), 100).unwrap(), 4);

    assert_eq!(fs::read_to_string(copy.path().join(&long)).unwrap(), "\0\u{ff}");
    assert_eq!(fs::read_link(copy.path().join("link")).unwrap(), Path::new("/etc/hostname"));
    for (name, mode) in modes {
        let path = copy.path().join(name);
        assert_eq!(
            (mode_of(&path), fs::metadata(&path).unwrap().modified().unwrap()),
            (mode, time),
            "{name}"
        );
    }
}

#[test]
fn no_archive_changes_the_mode_of_the_folder_that_it_is_unpacked_in() {
    use EntryType::{Directory, Regular, Symlink};
    for entries in [
        vec![(Directory, ".", "")],
        vec![(Directory, "./", ""), (Regular, "./file", "")],
        vec![(Regular, "./", "")],
        vec![(Symlink, "self", "."), (Directory, "self/", "")],
        vec![(Symlink, "self", "."), (Regular, "self/./", "")],
    ] {
        let into = tempfile::tempdir().unwrap();
        fs::set_permissions(into.path(), fs::Permissions::from_mode(0o700)).unwrap();

        let result = unpack(&forged(&entries)[..], into.path(), 100);

        assert_eq!(mode_of(into.path()), 0o700, "{entries:?}: {result:?}");
    }
}

#[test]
fn no_archive_writes_outside_its_folder() {
    use EntryType::{Char, Directory, Link, Regular, Symlink};
    let outside = folder_of(&[("victim", "untouched")]);
    let (away, victim) = (outside.path().to_str().unwrap(), outside.path().join("victim"));
    let victim = victim.to_str().unwrap();
    for (entries, is_refused) in [
        (vec![(Regular, "../victim", "")], true),
        (vec![(Regular, "a/../../victim", "")], true),
        (vec![(Regular, victim, "")], true),
        (vec![(Symlink, "door", away), (Regular, "door/victim", "")], true),
        (vec![(Symlink, "door", ".."), (Regular, "door/new/file", "")], true),
        (vec![(Symlink, "door", away), (Directory, "door/new", "")], true),
        (vec![(Link, "twin", victim), (Regular, "twin", "")], true),
        (vec![(Symlink, "door", away), (Link, "twin", "door/victim")], true),
        (vec![(Char, "device", "")], true),
        (vec![(Symlink, "name", victim), (Regular, "name", "")], false),
    ] {
        let into = outside.path().join("inside");
        let result = unpack(&forged(&entries)[..], &into, 100).map_err(|error| error.kind());
        assert_eq!(result.err(), is_refused.then_some(io::ErrorKind::InvalidData), "{entries:?}");
        if !is_refused {
            assert_eq!(fs::metadata(into.join("name")).unwrap().permissions().mode() & 0o7000, 0);
        }
        fs::remove_dir_all(into).unwrap();
        assert_eq!(names(outside.path()), ["victim"], "{entries:?}");
        assert_eq!(fs::read_to_string(victim).unwrap(), "untouched");
    }
}

#[test]
fn an_archive_that_is_too_large_or_cut_short_is_refused() {
    let folder = folder_of(&[("a", &"x".repeat(1000))]);
    let archive = packed(folder.path());
    let refusal = |archive: &[u8], most| {
        unpack(archive, tempfile::tempdir().unwrap().path(), most).unwrap_err().to_string()
    };
    assert!(refusal(&archive, 999).contains("more than 999 bytes"));
    assert!(refusal(&archive[..archive.len() - 4], 1000).contains("no whole gzipped tar"));
    assert!(refusal(b"plain text, and long enough", 1000).contains("no whole gzipped tar"));
}

#[test]
fn a_name_of_any_length_takes_little_memory_and_a_short_message() {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(EntryType::Symlink);
    header.set_size(0);
    archive.append_link(&mut header, "link", "x".repeat(2_000_000)).unwrap();
    let archive = archive.into_inner().unwrap().finish().unwrap();

    let refusal = unpack(&archive[..], tempfile::tempdir().unwrap().path(), 100).unwrap_err();

    assert_eq!(refusal.to_string(), "it is no whole gzipped tar: a name in it is too long");
}
