//! What must hold for any input. Property tests and the fuzz target call the same check.

use crate::{modified::Modified, upload::Secret};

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
