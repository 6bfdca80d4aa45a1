//! The record of every attempt that was handed to a keeper and is not yet acknowledged as over.
//!
//! One JSON value a line: a header, then changes. It is rewritten from memory when it has grown, and
//! after any failed write, so a half-written line can only be the last.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use accelbus_bus::credentials::write_secret;
use accelbus_protocol::job::AttemptId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::attempts::Entry;

const FORMAT: u32 = 1;
const REWRITE_AFTER_BYTES: usize = 4 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    identity: Uuid,
}

/// `None` forgets the attempt.
type Line<E> = (AttemptId, Option<E>);

pub struct Journal {
    path: PathBuf,
    identity: Uuid,
    /// `None` after a failed write.
    file: Option<Arc<File>>,
    appended: usize,
    unsynced: bool,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<(Self, BTreeMap<AttemptId, Entry>)> {
        let (identity, entries) = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (Uuid::new_v4(), BTreeMap::new())
            }
            content => parse(&content?)?,
        };
        let mut journal =
            Self { path: path.into(), identity, file: None, appended: 0, unsynced: false };
        journal.rewrite(&entries)?;
        Ok((journal, entries))
    }

    /// Made with the journal, and lost with it.
    pub fn identity(&self) -> Uuid {
        self.identity
    }

    /// Once this returns the changes survive the agent's death, but not yet the machine's.
    pub fn write(
        &mut self,
        changed: &[AttemptId],
        entries: &BTreeMap<AttemptId, Entry>,
    ) -> io::Result<()> {
        let Some(file) = self.file.take().filter(|_| self.appended < REWRITE_AFTER_BYTES) else {
            return self.rewrite(entries);
        };
        if !changed.is_empty() {
            let text = lines(changed.iter().map(|id| (*id, entries.get(id))))?;
            (&*file).write_all(&text)?;
            (self.appended, self.unsynced) = (self.appended + text.len(), true);
        }
        self.file = Some(file);
        Ok(())
    }

    pub async fn sync(&mut self) -> io::Result<()> {
        if let Some(file) = self.file.clone().filter(|_| self.unsynced) {
            let synced = tokio::task::spawn_blocking(move || file.sync_data()).await?;
            synced.inspect_err(|_| self.file = None)?;
            self.unsynced = false;
        }
        Ok(())
    }

    fn rewrite(&mut self, entries: &BTreeMap<AttemptId, Entry>) -> io::Result<()> {
        let mut text = lines([Header { format: FORMAT, identity: self.identity }])?;
        let handed_over = entries.iter().filter(|(_, entry)| entry.keeper.is_some());
        text.extend(lines(handed_over.map(|(id, entry)| (id, Some(entry))))?);
        write_secret(&self.path, &text)?;
        self.file = Some(Arc::new(OpenOptions::new().append(true).open(&self.path)?));
        (self.appended, self.unsynced) = (0, false);
        Ok(())
    }
}

fn lines(values: impl IntoIterator<Item = impl Serialize>) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for value in values {
        serde_json::to_writer(&mut text, &value)?;
        text.push(b'\n');
    }
    Ok(text)
}

fn parse(content: &[u8]) -> io::Result<(Uuid, BTreeMap<AttemptId, Entry>)> {
    let mut lines = content.split(|&byte| byte == b'\n');
    let header: Header = serde_json::from_slice(lines.next().unwrap_or_default())?;
    if header.format > FORMAT {
        return Err(io::Error::other("a later release of Accelbus wrote it; upgrade to open it"));
    }
    let mut entries = BTreeMap::new();
    // What follows a torn line was never synced, so nothing was started on the strength of it.
    for (id, entry) in lines.map_while(|line| serde_json::from_slice::<Line<Entry>>(line).ok()) {
        match entry {
            Some(entry) => entries.insert(id, entry),
            None => entries.remove(&id),
        };
    }
    Ok((header.identity, entries))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_last_line_loses_nothing_before_it_or_after_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let [a, b, c] =
            [2, 3, 4].map(|job: u64| AttemptId { job: job.try_into().unwrap(), attempt: 1 });
        let entry = Entry { keeper: Some(Uuid::nil()), ..Default::default() };
        let (mut journal, mut entries) = Journal::open(&path).unwrap();
        entries.extend([(a, entry.clone()), (b, entry.clone())]);
        journal.write(&[a, b], &entries).unwrap();
        entries.remove(&a);
        journal.write(&[a], &entries).unwrap();
        OpenOptions::new().append(true).open(&path).unwrap().write_all(b"[{\"job\":9,").unwrap();

        let (mut reopened, mut entries) = Journal::open(&path).unwrap();
        entries.insert(c, entry);
        reopened.write(&[c], &entries).unwrap();

        assert_eq!(reopened.identity(), journal.identity());
        assert_eq!(Journal::open(&path).unwrap().1.into_keys().collect::<Vec<_>>(), [b, c]);
    }

    #[test]
    fn a_journal_of_a_later_release_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let later = format!("{{\"format\":2,\"identity\":\"{}\"}}\n", Uuid::nil());
        fs::write(&path, &later).unwrap();

        assert!(Journal::open(&path).err().unwrap().to_string().contains("later release"));
        assert_eq!(fs::read_to_string(&path).unwrap(), later);
    }
}
