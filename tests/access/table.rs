//! The form of the table, and what makes a missing row fail.

use std::{collections::BTreeSet, fs};

use crate::lab::in_repository;

/// The columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Anonymous,
    /// Ann of project `vision`, whose records the rows ask about.
    Member,
    /// Bob of project `speech`.
    Stranger,
    /// Of `gpu-1`, on which Ann's job runs.
    Agent,
    /// Of `gpu-2`.
    OtherAgent,
    /// Eve, who was of project `vision`.
    Revoked,
    Admin,
}

impl Who {
    pub const ALL: [Self; 7] = [
        Self::Anonymous,
        Self::Member,
        Self::Stranger,
        Self::Agent,
        Self::OtherAgent,
        Self::Revoked,
        Self::Admin,
    ];
}

pub struct Row {
    pub kind: &'static str,
    pub name: &'static str,
    cells: Vec<&'static str>,
    /// What follows the cells.
    pub rest: String,
}

impl Row {
    /// A line that starts with `#` is a comment.
    pub fn all(table: &'static str) -> Vec<Self> {
        let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let row = |line: &'static str| {
            let words: Vec<_> = line.split_whitespace().collect();
            Self {
                kind: words[0],
                name: words[1],
                cells: words[2..9].into(),
                rest: words[9..].join(" "),
            }
        };
        lines.map(row).collect()
    }

    /// A complaint, unless `found` is what the cell says.
    pub fn differs(&self, who: Who, found: &str, detail: &str) -> Option<String> {
        let (Self { kind, name, .. }, expected) = (self, self.cells[who as usize]);
        let detail: String = detail.chars().take(300).collect();
        (found != expected)
            .then(|| format!("{kind} {name}, {who:?}: {found}, not {expected}: {detail}"))
    }
}

/// Everything of Ann's bears her name, her project's or this word.
pub fn tells_of_ann(text: &str) -> bool {
    text.contains("secret")
        || text.contains(">ann<")
        || text.replace("revision", "").contains("vision")
}

/// The text of a file of the repository, or of all files under a folder.
pub fn source(path: &str) -> String {
    let Ok(entries) = fs::read_dir(in_repository(path)) else {
        return fs::read_to_string(in_repository(path)).unwrap();
    };
    entries.map(|entry| source(entry.unwrap().path().to_str().unwrap())).collect()
}

#[track_caller]
pub fn assert_covers(rows: impl Iterator<Item = String>, declared: impl Iterator<Item = String>) {
    let (rows, declared): (BTreeSet<_>, BTreeSet<_>) = (rows.collect(), declared.collect());
    let without_a_row: Vec<_> = declared.difference(&rows).collect();
    let not_declared: Vec<_> = rows.difference(&declared).collect();
    assert!(without_a_row.is_empty(), "the access table has no row for {without_a_row:?}");
    assert!(
        not_declared.is_empty(),
        "the access table has rows for {not_declared:?}, which do not exist"
    );
}
