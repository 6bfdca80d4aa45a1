//! The ignore rules of a folder that is in no repository: the `.gitignore` files within it, and the
//! user's global one. Those above the folder belong to something else, and are not read.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Entry;

pub struct IgnoreFiles {
    top: PathBuf,
    global: Gitignore,
    by_folder: HashMap<PathBuf, Gitignore>,
}

impl IgnoreFiles {
    pub fn within(top: &Path) -> Self {
        // As in Git, a line that is no valid pattern matches nothing.
        let (global, _) = GitignoreBuilder::new(top).build_global();
        Self { top: top.into(), global, by_folder: HashMap::new() }
    }

    pub fn ignored_among<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> HashSet<PathBuf> {
        entries.filter(|entry| self.ignores(entry)).map(|entry| entry.path.clone()).collect()
    }

    /// The nearest file that has a matching line decides.
    fn ignores(&mut self, Entry { path, is_folder }: &Entry) -> bool {
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.top)) {
            let read = || Gitignore::new(folder.join(".gitignore")).0;
            let rules = self.by_folder.entry(folder.into()).or_insert_with(read);
            let verdict = rules.matched(path, *is_folder);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        self.global.matched(path, *is_folder).is_ignore()
    }
}
