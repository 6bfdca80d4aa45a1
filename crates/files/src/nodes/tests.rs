//! Downloads of several nodes' real folders into one.

use std::{fs, os::unix::fs::symlink, path::Path};

use accelbus_protocol::{Error, job::JobId};
use tempfile::TempDir;

use super::{DownloadedNode, Search};
use crate::{
    folder::{Existing, FolderSink, FolderSource, Roots, Scan},
    tests::{files_in, folder_of},
    transfer::{self, Source},
};

/// A node without a folder cannot be reached. Gives the download, and the nodes' folders that it lacks.
fn download(nodes: &[Option<&TempDir>], paths: &[&str]) -> Result<(TempDir, Vec<String>), Error> {
    let (into, count) = (folder_of(&[]), nodes.len() as u32);
    let mut search = Search::new(&Vec::from_iter(paths.iter().map(ToString::to_string)));
    for (node, folder) in (0..).zip(nodes) {
        let place = DownloadedNode { node, nodes: count };
        match folder {
            _ if !search.concerns(place) => {}
            None => search.give_up(place, Error::unavailable("its host is offline")),
            Some(folder) => {
                let mut source =
                    FolderSource::new(Scan::of(folder.path()), Default::default()).unwrap();
                let mut sink = FolderSink::new(Roots::single(into.path()), Existing::Replace);
                sink.wanted = search.look_in(place, &place.listing(source.listing()))?;
                transfer::copy(&mut source, &mut place.sink(&mut sink))?;
            }
        }
    }
    let lacking = search.conclude(JobId::FIRST, count)?;
    Ok((into, lacking.0.keys().map(|path| path.display().to_string()).collect()))
}

fn read(folder: &TempDir, path: impl AsRef<Path>) -> String {
    fs::read_to_string(folder.path().join(path)).unwrap()
}

#[test]
fn node_0_keeps_every_file_whose_name_another_node_needs() {
    let first = folder_of(&[
        ("_node-1/a", "own"),
        ("_node-1-b", "between"),
        ("_node-1.output/a", "own too"),
        ("_node-2/a", "no node's"),
        ("_node-01", "no node's either"),
    ]);
    symlink("_node-1/a", first.path().join("latest")).unwrap();
    let second = folder_of(&[("a", "second"), ("_node-1/a", "nested")]);
    symlink(second.path().join("a"), second.path().join("latest")).unwrap();

    let (joined, _) = download(&[Some(&first), Some(&second)], &[]).unwrap();

    drop((first, second));
    for (path, content) in [
        ("_node-1.output/a", "own"),
        ("_node-1-b", "between"),
        ("_node-1.output.output/a", "own too"),
        ("_node-2/a", "no node's"),
        ("_node-01", "no node's either"),
        ("latest", "own"),
        ("_node-1/a", "second"),
        ("_node-1/_node-1/a", "nested"),
        ("_node-1/latest", "second"),
    ] {
        assert_eq!(read(&joined, path), content, "{path}");
    }
}

#[test]
fn paths_and_patterns_are_those_of_the_download_and_need_only_the_nodes_that_can_match() {
    let node = folder_of(&[("log", ""), ("_workdir/last.pt", "")]);
    let nodes = [Some(&node), Some(&node), None];
    let found = |path: &str| {
        let (joined, lacking) = download(&nodes, &[path]).unwrap();
        [files_in(Scan::of(joined.path())).join(" "), lacking.join(" ")]
    };

    assert_eq!(found("log"), ["log", ""]);
    assert_eq!(found("last.pt"), ["_workdir/last.pt", ""]);
    assert_eq!(found("_node-1/last.pt"), ["_node-1/_workdir/last.pt", ""]);
    assert_eq!(found("_node-1"), ["_node-1/_workdir/last.pt _node-1/log", ""]);
    assert_eq!(found("_node-*/log"), ["_node-1/log", "_node-2"]);
    assert_eq!(found("*.pt"), ["_node-1/_workdir/last.pt _workdir/last.pt", "_node-2"]);
    let refusal = |path| download(&nodes, &[path]).unwrap_err().message;
    assert_eq!(refusal("_node-1/lag"), "no file matches `_node-1/lag`");
    assert_eq!(refusal("lag"), "no file matches `lag`; the files of node R are under `_node-R/`");
    assert_eq!(refusal("_node-2/log"), "its host is offline");
}
