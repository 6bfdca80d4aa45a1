//! The copies of one node's results: which is the best, and which are spare. It does no I/O.
//!
//! A copy is known by the attempt that last wrote it. It is spare only if another copy has all that it has:
//! a whole copy of the same attempt or, if a later attempt started with its files, of the newest attempt.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use accelbus_protocol::{HostName, results::ResultCopy};

use crate::db::{
    file_sets::{Completeness, FileSet, SetKind},
    host_copies::{HostCopy, Presence, Task},
};

/// One copy of a node's results.
#[derive(Clone, Debug, PartialEq)]
pub enum KnownCopy {
    OnHost(HostName, HostCopy),
    InStore(FileSet),
}

impl KnownCopy {
    pub fn attempt(&self) -> u32 {
        match self {
            Self::OnHost(_, row) => row.attempt as u32,
            Self::InStore(set) => set.attempt as u32,
        }
    }

    /// The name by which an agent or a client refers to it.
    pub fn name(&self) -> String {
        match self {
            Self::OnHost(host, row) => format!("{host}.{}", row.attempt),
            Self::InStore(set) => set.id.clone(),
        }
    }

    pub fn host(&self) -> Option<&HostName> {
        match self {
            Self::OnHost(host, _) => Some(host),
            Self::InStore(_) => None,
        }
    }

    /// Its host's name, or "the file store".
    pub fn place(&self) -> String {
        self.host().map_or("the file store".into(), ToString::to_string)
    }

    pub fn completeness(&self) -> Completeness {
        match self {
            Self::OnHost(..) => Completeness::Whole,
            Self::InStore(set) => set.completeness,
        }
    }

    pub fn files(&self) -> Option<u64> {
        match self {
            Self::OnHost(_, row) => row.files.map(|files| files as u64),
            Self::InStore(set) => Some(set.files as u64),
        }
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::OnHost(_, row) => row.bytes as u64,
            Self::InStore(set) => set.bytes as u64,
        }
    }

    /// Whether it only records that its attempt left nothing.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::OnHost(..)) && self.files() == Some(0)
    }

    /// Whether other copies may be deleted on the strength of this one.
    fn is_reliable(&self) -> bool {
        match self {
            Self::OnHost(_, row) => self.is_empty() || !row.is_leaving,
            Self::InStore(set) => set.completeness == Completeness::Whole,
        }
    }
}

/// All that is on record of one job's results, by the rank of their node.
pub type CopiesByNode = BTreeMap<u32, Copies>;

/// All that is on record of one node's results.
#[derive(Debug, Default)]
pub struct Copies {
    pub is_unfinished: bool,
    all: Vec<KnownCopy>,
    /// The rows that are no copies: of what is gone, of what has only been fetched, and of logs.
    pub other_rows: Vec<HostCopy>,
    /// The attempts with whose results a later one has started.
    continued: BTreeSet<u32>,
}

impl Copies {
    pub fn new(is_unfinished: bool) -> Self {
        Self { is_unfinished, ..Self::default() }
    }

    pub fn add_row(&mut self, row: HostCopy) {
        match (row.kind, row.presence, row.host.parse()) {
            (SetKind::Results, Presence::Present, Ok(host)) => {
                self.all.push(KnownCopy::OnHost(host, row))
            }
            _ => self.other_rows.push(row),
        }
    }

    /// Adds a row in place of the one that its host has.
    pub fn replace_row(&mut self, row: HostCopy) {
        self.all.retain(|copy| copy.host().is_none_or(|host| host.as_str() != row.host));
        self.add_row(row);
    }

    pub fn add_set(&mut self, set: FileSet) {
        if set.kind == SetKind::Results {
            self.all.push(KnownCopy::InStore(set));
        }
    }

    pub fn add_continued(&mut self, attempt: u32) {
        self.continued.insert(attempt);
    }

    pub fn on_host(&self, host: &HostName) -> Option<&KnownCopy> {
        self.all.iter().find(|copy| copy.host() == Some(host))
    }

    /// The row of results that the host has fetched for an attempt which has not ended there.
    pub fn fetched_by(&self, host: &HostName) -> Option<&HostCopy> {
        self.other_rows
            .iter()
            .find(|row| row.presence == Presence::Fetched && row.host == host.as_str())
    }

    pub fn is_continued(&self, copy: &KnownCopy) -> bool {
        self.has_continued(copy.attempt())
    }

    /// Whether a later attempt has started with the results of this one.
    pub fn has_continued(&self, attempt: u32) -> bool {
        self.continued.contains(&attempt)
    }

    /// The copies that have files: the newest attempt's first, and of those the most complete. The store
    /// comes before a host, which has its jobs to run.
    pub fn with_files(&self) -> Vec<&KnownCopy> {
        let mut copies: Vec<_> = self.all.iter().filter(|copy| !copy.is_empty()).collect();
        copies.sort_by_key(|it| (Reverse(it.attempt()), it.completeness(), it.host().cloned()));
        copies
    }

    /// The same, without the copies whose files a later attempt found and then deleted.
    pub fn current(&self) -> Vec<&KnownCopy> {
        let emptied_by =
            self.all.iter().filter(|copy| copy.is_empty()).map(KnownCopy::attempt).max();
        let mut copies = self.with_files();
        copies.retain(|copy| !self.is_continued(copy) || Some(copy.attempt()) > emptied_by);
        copies
    }

    /// The newest attempt that is known to have left nothing.
    pub fn newest_empty(&self) -> Option<u32> {
        let present = self.all.iter().filter(|copy| copy.is_empty()).map(KnownCopy::attempt);
        let gone = self.other_rows.iter().filter(|row| row.files == Some(0));
        present.chain(gone.map(|row| row.attempt as u32)).max()
    }

    /// The copies with which an attempt on `host` may start, the best first. A job can use an older
    /// checkpoint, but not a part of a newer one.
    pub fn for_start_on(&self, host: &HostName) -> Vec<&KnownCopy> {
        let is_cut = |copy: &KnownCopy| {
            matches!(
                copy.completeness(),
                Completeness::Interrupted | Completeness::InterruptedSnapshot
            )
        };
        let mut copies = self.current();
        copies.sort_by_key(|it| (is_cut(it), Reverse(it.attempt()), it.host() != Some(host)));
        copies
    }

    /// The copies that each have all that `copy` has. It is spare if one of them really exists.
    pub fn backing(&self, copy: &KnownCopy) -> Vec<&KnownCopy> {
        // The job's next attempt may be about to start in that very folder.
        if self.is_unfinished && copy.host().is_some() {
            return Vec::new();
        }
        let newest =
            self.all.iter().map(KnownCopy::attempt).max().filter(|_| self.is_continued(copy));
        let has_its_files = |other: &KnownCopy| {
            other.attempt() == copy.attempt() || Some(other.attempt()) == newest
        };
        self.all.iter().filter(|it| *it != copy && it.is_reliable() && has_its_files(it)).collect()
    }

    /// The newest attempt whose last copy is gone, and the reason.
    pub fn newest_loss(&self) -> Option<(u32, &str)> {
        fn reason(row: &HostCopy) -> Option<&str> {
            // Its host has been removed, and the loss is yet to be looked into.
            let is_pending = row.task == Some(Task::ReportLoss)
                && row.kind == SetKind::Results
                && row.files != Some(0);
            row.gone_reason.as_deref().or(is_pending.then_some("their host has gone"))
        }
        self.other_rows.iter().filter_map(|row| Some((row.attempt as u32, reason(row)?))).max()
    }

    /// The copies as clients see them.
    pub fn view(&self, node: u32) -> Vec<ResultCopy> {
        let view = |copy: &KnownCopy| ResultCopy {
            node,
            attempt: copy.attempt(),
            host: copy.host().cloned(),
            files: copy.files(),
            bytes: copy.bytes(),
            whole: copy.completeness() == Completeness::Whole,
            spare: !self.backing(copy).is_empty(),
        };
        self.with_files().into_iter().map(view).collect()
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::{Caller, api::host_files::FileKind, job::JobId, results::NodeId};

    use super::*;
    use crate::files::sets::new_set;

    fn row(host: &str, attempt: u32) -> HostCopy {
        HostCopy::new(
            NodeId { job: JobId::FIRST, node: 0 },
            &Caller::admin(),
            &host.parse().unwrap(),
            FileKind::Results,
            attempt,
        )
    }

    fn copies(rows: &[HostCopy], sets: &[(u32, Completeness)], continued: &[u32]) -> Copies {
        let mut copies =
            Copies { continued: continued.iter().copied().collect(), ..Copies::default() };
        rows.iter().for_each(|row| copies.add_row(row.clone()));
        for (attempt, completeness) in sets.iter().copied() {
            let set = new_set(SetKind::Results, &Caller::admin());
            copies.add_set(FileSet {
                id: format!("{completeness:?}.{attempt}"),
                attempt: attempt.into(),
                completeness,
                ..set
            });
        }
        copies
    }

    fn names(copies: Vec<&KnownCopy>) -> Vec<String> {
        copies.into_iter().map(KnownCopy::name).collect()
    }

    fn spare(copies: &Copies) -> Vec<String> {
        names(copies.with_files().into_iter().filter(|it| !copies.backing(it).is_empty()).collect())
    }

    #[test]
    fn a_copy_is_spare_only_beside_a_whole_one_that_will_stay() {
        use Completeness::*;
        let rented = HostCopy { is_leaving: true, ..row("rented", 1) };
        assert_eq!(spare(&copies(&[row("a", 1)], &[], &[])), [""; 0]);
        assert_eq!(spare(&copies(&[row("a", 1)], &[(1, Whole)], &[])), ["Whole.1", "a.1"]);
        assert_eq!(
            spare(&copies(&[row("a", 1)], &[(1, MissingFiles), (1, Snapshot)], &[])),
            ["MissingFiles.1", "Snapshot.1"]
        );
        assert_eq!(spare(&copies(&[rented], &[(1, Whole)], &[])), ["rented.1"]);
    }

    #[test]
    fn an_earlier_attempts_copy_is_spare_only_if_its_files_followed_the_job_and_the_job_is_over() {
        let rows = [row("a", 1), row("b", 2)];
        assert_eq!(spare(&copies(&rows, &[], &[])), [""; 0]);
        assert_eq!(spare(&copies(&rows, &[], &[1])), ["a.1"]);
        assert_eq!(spare(&copies(&rows[..1], &[(2, Completeness::Snapshot)], &[1])), [""; 0]);
        assert_eq!(spare(&Copies { is_unfinished: true, ..copies(&rows, &[], &[1]) }), [""; 0]);
    }

    #[test]
    fn an_attempt_starts_with_the_newest_usable_copy_and_never_with_what_the_job_has_deleted() {
        use Completeness::*;
        let a = "a".parse().unwrap();
        let moved = copies(
            &[row("a", 1), row("b", 2)],
            &[(1, Whole), (3, Interrupted), (3, Snapshot)],
            &[1, 2],
        );
        assert_eq!(
            names(moved.for_start_on(&a)),
            ["Snapshot.3", "b.2", "a.1", "Whole.1", "Interrupted.3"]
        );

        let rows = [row("a", 1), HostCopy { files: Some(0), ..row("b", 2) }];
        assert_eq!(names(copies(&rows, &[], &[1]).for_start_on(&a)), [""; 0]);
        assert_eq!(names(copies(&rows, &[], &[]).for_start_on(&a)), ["a.1"]);
    }
}
