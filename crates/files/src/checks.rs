//! What must hold for any input. Property tests and the fuzz target call the same check.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::{
    Listing,
    folder::{Existing, FolderSink, Roots, Scan},
    listing::Modified,
    transfer::{Content, Need, Sink},
    upload::Secret,
};

/// Whatever JSON is read as a listing, writing its files changes nothing outside their folder. That
/// folder already has a link that leads out.
pub fn listing(json: &[u8]) {
    let Ok(listing) = serde_json::from_slice::<Listing>(json) else { return };
    if listing.tally().bytes > 1 << 20 {
        return;
    }
    let around = tempfile::tempdir().unwrap();
    let (inside, outside) = (around.path().join("inside"), around.path().join("outside"));
    for folder in [&inside, &outside] {
        fs::create_dir(folder).unwrap();
    }
    fs::write(outside.join("a"), "untouched").unwrap();
    symlink("../outside", inside.join("a")).unwrap();
    let outside_entries = || {
        let all = Scan::of(around.path());
        all.entries()
            .filter(|it| !it.path.starts_with(Path::new("inside")))
            .cloned()
            .collect::<Vec<_>>()
    };
    let before = outside_entries();

    for existing in [Existing::Keep, Existing::Replace, Existing::Mirror] {
        let mut sink = FolderSink::new(Roots::single(&inside), existing);
        for (block, need) in sink.begin(&listing).unwrap().into_iter().enumerate() {
            if need != Need::No {
                let content = Content::new(vec![b'x'; listing.block_length(block)]);
                sink.write(&listing, block, content).unwrap();
            }
        }
        sink.finish(&listing).unwrap();
    }

    assert_eq!(outside_entries(), before);
}

pub fn file_content(content: &[u8]) {
    let secret = Secret::in_content(content, content.len() as u64);
    if !content.contains(&0) {
        let with_key = [content, b"\n", EXAMPLE_KEY.as_bytes()].concat();
        assert!(Secret::in_content(&with_key, with_key.len() as u64).is_some(), "after {secret:?}");
    }
    if let Some(time) = str::from_utf8(content).ok().and_then(Modified::parse) {
        assert_eq!(Modified::parse(&time.text()), Some(time));
    }
}

/// It has the form of a key, and opens nothing.
const EXAMPLE_KEY: &str =
    "-----BEGIN PRIVATE KEY-----\nAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
