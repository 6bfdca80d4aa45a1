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
use serde_json::Value;
use uuid::Uuid;

use super::Entry;

/// The version of the format of the journal, and of the agent's whole folder.
const FORMAT: u32 = 1;
const REWRITE_AFTER_BYTES: usize = 4 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    identity: Uuid,
}

/// One change: an attempt's new entry, or `None` to forget the attempt.
type Line<E> = (AttemptId, Option<E>);

/// The open journal file.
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
        let (identity, entries) = read(path)?;
        let mut journal =
            Self { path: path.into(), identity, file: None, appended: 0, unsynced: false };
        match journal.rewrite(&entries) {
            // On a full disk the running jobs still need their agent. The next write tries again.
            Err(error) if path.exists() => tracing::error!("cannot write the journal: {error}"),
            written => written?,
        }
        Ok((journal, entries))
    }

    /// A random id that is made with the journal. A new one tells the tracker that the journal was lost.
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

/// Reads a journal's identity and entries, and writes nothing.
pub fn read(path: &Path) -> io::Result<(Uuid, BTreeMap<AttemptId, Entry>)> {
    let content = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok((Uuid::new_v4(), BTreeMap::new()));
        }
        content => content?,
    };
    let newer = || io::Error::other("a later release of Accelbus wrote it; upgrade to open it");
    let mut lines = content.split(|&byte| byte == b'\n').map(serde_json::from_slice::<Value>);
    let header = lines.next().transpose()?.unwrap_or_default();
    if header["format"].as_u64() > Some(FORMAT.into()) {
        return Err(newer());
    }
    let header: Header = serde_json::from_value(header)?;
    let mut entries = BTreeMap::new();
    // Only a failed write or a power cut tears a line. After a power cut, an attempt that the journal lacks is lost.
    for line in lines.map_while(Result::ok) {
        // A whole line is not torn, and to pass over it could start its attempt again.
        let (id, entry): Line<Entry> = serde_json::from_value(line).map_err(|_| newer())?;
        match entry {
            Some(entry) => entries.insert(id, entry),
            None => entries.remove(&id),
        };
    }
    Ok((header.identity, entries))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
        let header = |format| json!({"format": format, "identity": Uuid::nil()});
        let entry = json!({"devices": [], "grace_ms": 0, "boot": "", "ending": "eclipsed"});
        for later in [
            format!("{}\n", header(2)),
            format!("{}\n", json!({"format": 2})),
            format!("{}\n{}\n", header(1), json!([{"job": 2, "attempt": 1}, entry])),
        ] {
            fs::write(&path, &later).unwrap();

            assert!(Journal::open(&path).err().unwrap().to_string().contains("later release"));
            assert_eq!(fs::read_to_string(&path).unwrap(), later);
        }
    }
}
