//! Transfers between real folders.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read, Write},
    os::unix::{ffi::OsStrExt, fs::symlink, net::UnixStream},
    path::Path,
};

use accelbus_protocol::Error;
use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Listing,
    borrowed::Borrowed,
    checks,
    folder::{Existing, FolderSink, FolderSource, HashCache, Roots, Scan, Wanted},
    listing::{BLOCK_BYTES, Cause, Kind},
    results::{self, Baseline},
    transfer::{self, Progress, Receiver, Source},
};

pub fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), files);
    folder
}

pub fn write(folder: &Path, files: &[(&str, &str)]) {
    for (name, content) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// Bytes in which no block is like another.
fn noise(length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

pub fn files_in(scan: Scan) -> Vec<String> {
    let listing = scan.into_listing().unwrap();
    let files = listing.entries().iter().filter(|entry| entry.kind != Kind::Folder);
    files.map(|entry| entry.path.to_string_lossy().into()).collect()
}

/// A stream that breaks once this many more bytes have been read from it.
struct Breaking(UnixStream, u64);

impl Read for Breaking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.0).take(self.1).read(buffer)?;
        self.1 -= count as u64;
        Ok(count)
    }
}

impl Write for Breaking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives how many bytes of content arrived. `meddle` runs after the files have been listed.
fn transfer(
    scan: Scan,
    sink: &mut FolderSink,
    breaks_after: u64,
    meddle: impl FnOnce(),
) -> Result<u64, Error> {
    let progress = Progress::default();
    let mut source = FolderSource::new(scan, HashCache::default()).unwrap();
    meddle();
    let (near, far) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| transfer::send(&mut source, far, &Progress::default()));
        Receiver::open(Breaking(near, breaks_after))?.write_to(sink, &progress)?;
        Ok(progress.moved())
    })
}

fn sink_into(folder: &TempDir) -> FolderSink {
    FolderSink::new(Roots::single(folder.path()), Existing::Replace)
}

#[test]
fn a_folder_arrives_with_its_content_modes_times_links_and_odd_names() {
    let from = folder_of(&[("a/b/empty", ""), ("a-b", "after the folder"), ("line\nbreak", "x")]);
    fs::write(from.path().join(OsStr::from_bytes(b"latin-\xe9")), "y").unwrap();
    fs::write(from.path().join("model"), noise(BLOCK_BYTES + 1)).unwrap();
    fs::create_dir(from.path().join("nothing")).unwrap();
    symlink("/etc/hostname", from.path().join("out")).unwrap();
    symlink("../a-b", from.path().join("a/near")).unwrap();
    let to = tempfile::tempdir().unwrap();

    transfer(Scan::of(from.path()), &mut sink_into(&to), u64::MAX, || {}).unwrap();

    let entries = |folder: &TempDir| Scan::of(folder.path()).entries().cloned().collect::<Vec<_>>();
    assert_eq!(entries(&to), entries(&from));
    assert!(fs::read(to.path().join("model")).unwrap() == noise(BLOCK_BYTES + 1));
    assert_eq!(fs::read_to_string(to.path().join("a/near")).unwrap(), "after the folder");
}

#[test]
fn a_broken_transfer_has_the_small_files_and_the_next_sends_only_the_rest_and_what_was_spoilt() {
    let (from, to) = (folder_of(&[("z-metrics", "0.9")]), tempfile::tempdir().unwrap());
    fs::write(from.path().join("model"), noise(4 * BLOCK_BYTES)).unwrap();

    let broken = transfer(Scan::of(from.path()), &mut sink_into(&to), 7 * BLOCK_BYTES / 2, || {});

    assert!(broken.unwrap_err().is_transient());
    let [part, metrics] = &files_in(Scan::of(to.path()))[..] else { panic!() };
    assert!(part.starts_with(".accelbus-part-") && metrics == "z-metrics");
    fs::File::options().write(true).open(to.path().join(part)).unwrap().write_all(b"rot").unwrap();

    let moved = transfer(Scan::of(from.path()), &mut sink_into(&to), u64::MAX, || {});

    assert_eq!(moved, Ok(2 * BLOCK_BYTES));
    assert_eq!(files_in(Scan::of(to.path())), ["model", "z-metrics"]);
    assert!(fs::read(to.path().join("model")).unwrap() == noise(4 * BLOCK_BYTES));
}

#[test]
fn a_file_that_changes_after_it_was_listed_is_missing_and_the_others_arrive() {
    let from = folder_of(&[("a", "kept"), ("b", "old"), ("c", "gone"), ("d", "kept")]);
    let to = tempfile::tempdir().unwrap();
    let mut sink = sink_into(&to);

    transfer(Scan::of(from.path()), &mut sink, u64::MAX, || {
        write(from.path(), &[("b", "newer")]);
        fs::remove_file(from.path().join("c")).unwrap();
    })
    .unwrap();

    assert_eq!(sink.missing.0, [("b".into(), Cause::Changed), ("c".into(), Cause::Changed)].into());
    assert_eq!(files_in(Scan::of(to.path())), ["a", "d"]);
    assert_eq!(fs::read_to_string(to.path().join("d")).unwrap(), "kept");
}

#[test]
fn only_the_wanted_paths_are_written() {
    let names = ["ckpt/1.pt", "ckpt/1.txt", "logs/a", "logs2", "run[1]", "x/y.json"];
    let from = folder_of(&names.map(|name| (name, "")));
    let to = tempfile::tempdir().unwrap();
    let mut sink = sink_into(&to);
    sink.wanted = Wanted::new(&["./logs/", "*.pt", "run[1]"].map(String::from));

    transfer(Scan::of(from.path()), &mut sink, u64::MAX, || {}).unwrap();

    assert_eq!(files_in(Scan::of(to.path())), ["ckpt/1.pt", "logs/a", "run[1]"]);
    assert!(!to.path().join("x").exists());
}

#[test]
fn one_changed_file_among_many_changes_at_most_two_blocks() {
    let from = tempfile::tempdir().unwrap();
    for number in 0..2000 {
        fs::write(from.path().join(number.to_string()), format!("{number:2000}")).unwrap();
    }
    let hashes = || {
        let mut source = FolderSource::new(Scan::of(from.path()), HashCache::default()).unwrap();
        let blocks = 0..source.listing().block_count();
        let read = |block| source.read(block, &mut Default::default()).unwrap().unwrap().hash;
        blocks.map(read).collect::<std::collections::HashSet<_>>()
    };
    let before = hashes();

    write(from.path(), &[("1000", "shorter")]);

    assert!(before.len() > 20);
    assert!((1..=2).contains(&hashes().difference(&before).count()));
}

#[test]
fn a_jobs_results_are_its_changes_less_caches_and_ignored_files_and_its_links_keep_working() {
    let (output, work) = (tempfile::tempdir().unwrap(), folder_of(&[("earlier.pt", "1")]));
    let roots = Roots { top: output.path().into(), work: Some(work.path().into()) };
    let baseline = Baseline::before_unpacking(&roots);
    let upload = ["train.py", "config", "src/model.py", "linked-source"].map(|name| (name, "code"));
    write(work.path(), &upload);
    write(work.path(), &[(".accelbusignore", "\u{feff}data/\r\n*.tmp\r\n!keep.tmp\r\n")]);
    let baseline = Baseline::from_bytes(&baseline.after_unpacking(&roots).to_bytes());

    fs::remove_file(work.path().join("config")).unwrap();
    let made = [
        "config",
        "ckpt/9.pt",
        "src/__pycache__/model.pyc",
        "env/pyvenv.cfg",
        "env/lib/torch.py",
        "target/CACHEDIR.TAG",
        "data/images",
        "data/stats",
        "a.tmp",
        "keep.tmp",
    ];
    write(work.path(), &made.map(|name| (name, "made by the job")));
    write(output.path(), &[("_workdir/own", "")]);
    symlink("stats", work.path().join("data/last")).unwrap();
    symlink(work.path().join("data/last"), output.path().join("stats")).unwrap();
    symlink("/accelbus/work/linked-source", output.path().join("source")).unwrap();

    let expected = [
        "_workdir/ckpt/9.pt",
        "_workdir/config",
        "_workdir/data/last",
        "_workdir/data/stats",
        "_workdir/earlier.pt",
        "_workdir/keep.tmp",
        "_workdir/linked-source",
        "_workdir.output/own",
        "source",
        "stats",
    ];
    assert_eq!(files_in(results::scan(&roots, Some(&baseline), &Borrowed::default())), expected);
    results::prune(
        &roots,
        &results::scan(&roots, Some(&baseline), &Borrowed::default()).into_listing().unwrap(),
    )
    .unwrap();
    assert_eq!(files_in(results::scan(&roots, None, &Borrowed::default())), expected);

    let to = tempfile::tempdir().unwrap();
    transfer(
        results::scan(&roots, None, &Borrowed::default()),
        &mut sink_into(&to),
        u64::MAX,
        || {},
    )
    .unwrap();
    drop((output, work));
    assert_eq!(fs::read_to_string(to.path().join("stats")).unwrap(), "made by the job");
    assert_eq!(fs::read_to_string(to.path().join("source")).unwrap(), "code");
}

#[test]
fn an_upload_that_was_half_unpacked_is_no_result() {
    let (output, work) = (tempfile::tempdir().unwrap(), folder_of(&[("earlier.pt", "1")]));
    let roots = Roots { top: output.path().into(), work: Some(work.path().into()) };
    let baseline = Baseline::from_bytes(&Baseline::before_unpacking(&roots).to_bytes());

    write(work.path(), &[("src/train.py", "cut sh")]);

    assert_eq!(
        files_in(results::scan(&roots, Some(&baseline), &Borrowed::default())),
        ["_workdir/earlier.pt"]
    );
}

fn listing_json(entries: &[(String, serde_json::Value)]) -> Vec<u8> {
    let entry = |(path, kind): &(String, _)| json!({"path": path, "kind": kind, "mode": 0o4777, "modified": [0, 0]});
    let entries: Vec<_> = entries.iter().map(entry).collect();
    let listing = json!({"entries": entries, "missing": [], "is_archive": false, "is_live": false});
    listing.to_string().into()
}

#[test]
fn a_listing_with_a_path_that_could_lead_out_is_refused() {
    let (file, link) = (json!({"file": 1}), json!({"link": "/tmp"}));
    for (entries, fault) in [
        (vec![("../a", &file)], "outside its folder"),
        (vec![("/a", &file)], "outside its folder"),
        (vec![("", &file)], "outside its folder"),
        (vec![("a", &json!("folder")), ("a/../../b", &file)], "outside its folder"),
        (vec![("a", &link), ("a/b", &file)], "lies in no folder"),
        (vec![("a", &link), ("a", &file)], "listed twice"),
        (vec![("a", &json!({"file": u64::MAX}))], "takes more than"),
    ] {
        let entries: Vec<_> =
            entries.iter().map(|(path, kind)| (path.to_string(), (*kind).clone())).collect();
        let refusal = serde_json::from_slice::<Listing>(&listing_json(&entries)).unwrap_err();
        assert!(refusal.to_string().contains(fault), "{entries:?}: {refusal}");
    }
}

proptest! {
    #[test]
    fn no_listing_writes_outside_its_folder(
        entries in prop::collection::btree_map("a|b|a/a|a/b|a/a/a|a/\\.\\./b|\\.\\.", 0..5_usize, 1..4),
    ) {
        let kinds = [
            json!("folder"),
            json!("folder"),
            json!({"file": 3}),
            json!({"link": "../outside"}),
            json!({"inner_link": "a"}),
        ];
        let entries: Vec<_> = entries.into_iter().map(|(path, kind)| (path, kinds[kind].clone())).collect();
        checks::listing(&listing_json(&entries));
    }
}

#[test]
fn a_file_with_the_same_size_and_time_is_compared_and_only_its_changed_blocks_travel() {
    let (from, to) = (folder_of(&[("score", "0.42")]), folder_of(&[("score", "0.91")]));
    let mut model = noise(3 * BLOCK_BYTES);
    fs::write(to.path().join("model"), &model).unwrap();
    model[BLOCK_BYTES as usize] ^= 1;
    fs::write(from.path().join("model"), &model).unwrap();
    for file in
        [&from, &to].iter().flat_map(|it| ["model", "score"].map(|name| it.path().join(name)))
    {
        fs::File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }

    for expected in [BLOCK_BYTES + 4, 0] {
        assert_eq!(
            transfer(Scan::of(from.path()), &mut sink_into(&to), u64::MAX, || {}),
            Ok(expected)
        );
        assert_eq!(fs::read_to_string(to.path().join("score")).unwrap(), "0.42");
        assert!(fs::read(to.path().join("model")).unwrap() == model);
    }
}

#[test]
fn a_running_jobs_file_may_grow_while_it_is_read_but_not_change_in_place() {
    use std::os::unix::fs::FileExt;

    for is_changed_in_place in [false, true] {
        let from = tempfile::tempdir().unwrap();
        let file = fs::File::create(from.path().join("data")).unwrap();
        file.write_all_at(&noise(2 * BLOCK_BYTES), 0).unwrap();
        let mut source = FolderSource::new(Scan::of(from.path()), HashCache::default()).unwrap();
        source.expect_changes();
        assert!(source.read(0, &mut Default::default()).unwrap().is_some());

        file.write_all_at(b"more", 2 * BLOCK_BYTES).unwrap();
        if is_changed_in_place {
            file.write_all_at(b"header", 0).unwrap();
        }

        assert_eq!(source.read(1, &mut Default::default()).unwrap().is_none(), is_changed_in_place);
    }
}

#[test]
fn a_folder_with_too_many_files_is_left_out_and_named_and_the_rest_is_listed() {
    let from = folder_of(&[("a/config", ""), ("model.pt", "1"), ("runs/5/score", "")]);
    for number in 0..120 {
        write(from.path(), &[(&format!("data/images/{}/{number}", number % 30), "")]);
    }
    let mut scan = Scan::empty(Roots::single(from.path()));
    scan.most_entries = 100;

    scan.add_content(from.path(), &mut |_, _| crate::folder::Choice::List);

    let listing = scan.into_listing().unwrap();
    assert_eq!(Vec::from_iter(listing.missing.0.keys()), [Path::new("data/images")]);
    assert_eq!(listing.tally().files, 3);
}

#[test]
fn a_link_that_leads_through_a_linked_folder_keeps_its_target_and_brings_it_along() {
    let (output, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let roots = Roots { top: output.path().into(), work: Some(work.path().into()) };
    // As PowerShell saves it.
    let rules: Vec<_> = "\u{feff}runs/\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(work.path().join(".accelbusignore"), rules).unwrap();
    let baseline = Baseline::Unpacking(Default::default()).after_unpacking(&roots);
    write(work.path(), &[("runs/4/model", "old"), ("runs/5/model", "new"), ("notes", "")]);
    symlink("runs/5", work.path().join("latest")).unwrap();
    symlink(work.path().join("latest/model"), output.path().join("best")).unwrap();
    let scan = || results::scan(&roots, Some(&baseline), &Borrowed::default());
    assert_eq!(
        files_in(scan()),
        ["_workdir/latest", "_workdir/notes", "_workdir/runs/5/model", "best"]
    );

    let to = tempfile::tempdir().unwrap();
    let mut sink = sink_into(&to);
    sink.wanted = Wanted::new(&["best".into()]);
    sink.wanted.resolve(&scan().into_listing().unwrap()).unwrap();
    transfer(scan(), &mut sink, u64::MAX, || {}).unwrap();

    assert_eq!(fs::read_to_string(to.path().join("best")).unwrap(), "new");
    assert!(!to.path().join("_workdir/notes").exists());
}
