use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

fn folder_of(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

fn packed(folder: &Path, kind: Kind) -> Vec<u8> {
    let mut archive = Vec::new();
    Listing::of(folder, kind, None).unwrap().pack(&mut archive).unwrap();
    archive
}

fn names(folder: &Path, kind: Kind) -> Vec<String> {
    let entries = Listing::of(folder, kind, None).unwrap().entries;
    entries.iter().map(|(name, _)| name.display().to_string()).collect()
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
fn an_upload_leaves_out_what_git_ignores_and_an_output_nothing() {
    let folder = folder_of(&[
        (".gitignore", "*.pt\r\n!keep.pt\r\ndata/\r\n"),
        (".git/HEAD", ""),
        (".env.example", ""),
        ("big.pt", ""),
        ("data/x", ""),
        ("keep.pt", ""),
        ("src/.gitignore", "tmp"),
        ("src/tmp", ""),
    ]);
    assert_eq!(
        names(folder.path(), Kind::Upload),
        [".env.example", ".gitignore", "keep.pt", "src", "src/.gitignore"]
    );
    assert_eq!(names(folder.path(), Kind::Output).len(), 11);
}

#[test]
fn the_same_files_make_the_same_upload_and_come_back_as_they_were() {
    let long = format!("{}/b", "a".repeat(150));
    let make = |age| {
        let folder = folder_of(&[("run", "#!/bin/sh"), (&long, "\0\u{ff}")]);
        let run = fs::File::open(folder.path().join("run")).unwrap();
        run.set_permissions(fs::Permissions::from_mode(0o755)).unwrap();
        run.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(age)).unwrap();
        symlink("/etc/hostname", folder.path().join("link")).unwrap();
        packed(folder.path(), Kind::Upload)
    };
    assert_eq!(make(1), make(2));

    let copy = tempfile::tempdir().unwrap();
    assert_eq!(unpack(&make(1)[..], copy.path(), 100).unwrap(), 3);
    assert_eq!(fs::read_to_string(copy.path().join(&long)).unwrap(), "\0\u{ff}");
    assert_eq!(fs::read_link(copy.path().join("link")).unwrap(), Path::new("/etc/hostname"));
    assert_eq!(fs::metadata(copy.path().join("run")).unwrap().permissions().mode() & 0o777, 0o755);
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
        assert_eq!(names(outside.path(), Kind::Output), ["victim"], "{entries:?}");
        assert_eq!(fs::read_to_string(victim).unwrap(), "untouched");
    }
}

#[test]
fn an_archive_that_is_too_large_or_cut_short_is_refused() {
    let folder = folder_of(&[("a", &"x".repeat(1000))]);
    let archive = packed(folder.path(), Kind::Output);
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
