//! Fetching a job's results, or its upload.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use accelbus_files::{
    Listing,
    archive::{self, Limits},
    folder::{Existing, FolderSink, FolderSource, Roots, Scan, Wanted},
    listing::{Entry, Kind, Missing},
    transfer::{self, Progress, Receiver, Source},
};
use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{OpenDownload, OpenDownloadRequest, OpenedDownload},
    job::JobId,
    limits::UNPACKED_BYTES,
};

use super::{Client, transfers::Resumption};
use crate::stream::Stream;

/// This file is in the folder of a download that is not finished, and says which download that is.
const UNFINISHED_MARK: &str = ".accelbus-download";

/// Which of a job's files to fetch.
#[derive(Clone, Debug, Default)]
pub struct DownloadOptions {
    /// Only these paths or patterns. A folder stands for all that it holds.
    pub paths: Vec<String>,
    /// The results as this attempt left them, in place of the newest.
    pub attempt: Option<u32>,
    /// The job's upload, in place of its results.
    pub source: bool,
    /// Write into a folder that is not empty, and replace its files of the same names.
    pub force: bool,
    pub progress: Progress,
}

/// What a download has given.
#[derive(Clone, Debug, Default)]
pub struct DownloadReport {
    /// How many files and links are in the folder.
    pub files: u64,
    /// The files that could not be fetched.
    pub missing: Missing,
    /// Set if some of the files are older than those that the job left in the end. It says why.
    pub outdated: Option<String>,
    pub notes: Vec<String>,
}

/// The files that a download would give.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    /// The files and links, without the folders.
    pub entries: Vec<Entry>,
    pub missing: Missing,
    /// As in [`DownloadReport`].
    pub outdated: Option<String>,
    pub notes: Vec<String>,
}

impl DownloadReport {
    /// Says what is lacking, unless the download has given all that was asked for.
    pub fn shortfall(&self) -> Option<String> {
        let missing =
            (!self.missing.is_empty()).then(|| format!("it lacks {}", self.missing.describe()));
        let parts: Vec<_> = self.outdated.iter().cloned().chain(missing).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

impl Client {
    /// Fetches a job's results into a folder. It fails if any file is missing, after fetching the others.
    pub async fn download(
        &self,
        id: JobId,
        folder: impl AsRef<Path>,
    ) -> Result<DownloadReport, Error> {
        let fetched = self.download_with(id, folder.as_ref(), &DownloadOptions::default()).await?;
        match fetched.shortfall() {
            Some(cause) => {
                Err(Error::not_found(format!("the download of job {id} is incomplete: {cause}")))
            }
            None => Ok(fetched),
        }
    }

    /// Fetches all that it can, and reports the rest in [`DownloadReport::shortfall`]. It resumes after a break, and
    /// also takes up an unfinished download that it finds in the folder.
    pub async fn download_with(
        &self,
        id: JobId,
        folder: &Path,
        options: &DownloadOptions,
    ) -> Result<DownloadReport, Error> {
        let DownloadOptions { attempt, source, .. } = *options;
        let mark = serde_json::json!({"id": id, "attempt": attempt, "source": source}).to_string();
        let is_resumed =
            fs::read_to_string(folder.join(UNFINISHED_MARK)).is_ok_and(|it| it == mark);
        let is_taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        if is_taken && !is_resumed && !options.force {
            let message = format!(
                "{} is not empty; name another folder with --out, or add --force",
                folder.display()
            );
            return Err(Error::new(ErrorCode::Conflict, message));
        }

        let mut request = OpenDownloadRequest { id, attempt, source, tried: Vec::new() };
        let (opened, mut fetched) = self.fetch_copy(&request, folder, &mark, options, None).await?;
        let (mut copy, mut has_other_copy) = (opened.copy, opened.has_other_copy);
        while has_other_copy && !fetched.missing.is_empty() {
            request.tried.push(copy);
            let lacking = Some(fetched.missing.0.keys().cloned().collect());
            let Ok((opened, more)) =
                self.fetch_copy(&request, folder, &mark, options, lacking).await
            else {
                break;
            };
            fetched.add(more, folder);
            (copy, has_other_copy) = (opened.copy, opened.has_other_copy);
        }
        fs::remove_file(folder.join(UNFINISHED_MARK)).map_err(unwritable(folder))?;
        Ok(fetched)
    }

    /// Fetches from one copy: the files that the options name, or only those of them that are `lacking`.
    async fn fetch_copy(
        &self,
        request: &OpenDownloadRequest,
        folder: &Path,
        mark: &str,
        options: &DownloadOptions,
        lacking: Option<BTreeSet<PathBuf>>,
    ) -> Result<(OpenedDownload, DownloadReport), Error> {
        let mut resumption = Resumption::new(self, &options.progress);
        loop {
            let (folder, mark, progress) =
                (folder.to_owned(), mark.to_owned(), options.progress.clone());
            let (lacking, mut named) = (lacking.clone(), Wanted::new(&options.paths));
            let receive = move |receiver: Receiver<Stream>| {
                if !receiver.listing.is_archive {
                    named.resolve(&receiver.listing)?;
                }
                let marked = fs::create_dir_all(&folder)
                    .and_then(|()| fs::write(folder.join(UNFINISHED_MARK), mark));
                marked.map_err(unwritable(&folder))?;
                let mut sink = FolderSink::new(Roots::single(&folder), Existing::Replace);
                sink.wanted = lacking.into_iter().fold(named, Wanted::among);
                match receiver.listing.is_archive {
                    true => drop(copy_from_archive(receiver, &progress, Some(&mut sink))?),
                    false => drop(receiver.write_to(&mut sink, &progress)?),
                }
                Ok(sink)
            };
            match self.receive(request, receive).await {
                Ok((opened, FolderSink { files, missing, .. })) => {
                    let (outdated, notes) = (opened.outdated.clone(), opened.notes.clone());
                    return Ok((opened, DownloadReport { files, missing, outdated, notes }));
                }
                Err(error) => resumption.after(error).await?,
            }
        }
    }

    /// Lists the files that [`Self::download_with`] would fetch.
    pub async fn list_files(&self, id: JobId, options: &DownloadOptions) -> Result<Listed, Error> {
        let DownloadOptions { attempt, source, .. } = *options;
        let request = OpenDownloadRequest { id, attempt, source, tried: Vec::new() };
        let list = |receiver: Receiver<Stream>| match receiver.listing.is_archive {
            true => copy_from_archive(receiver, &Progress::default(), None),
            false => Ok(receiver.decline()),
        };
        let mut resumption = Resumption::new(self, &options.progress);
        let (OpenedDownload { outdated, notes, .. }, listing) = loop {
            match self.receive(&request, list).await {
                Ok(listed) => break listed,
                Err(error) => resumption.after(error).await?,
            }
        };
        let mut wanted = Wanted::new(&options.paths);
        wanted.resolve(&listing)?;
        let is_shown = |it: &&Entry| {
            it.kind != Kind::Folder
                && wanted.covers(&it.path)
                && !listing.missing.contains(&it.path)
        };
        let entries = listing.entries().iter().filter(is_shown).cloned().collect();
        Ok(Listed { entries, missing: wanted.missing_in(&listing), outdated, notes })
    }

    /// Opens one transfer, and hands it to `work` on a thread that may block.
    async fn receive<T: Send + 'static>(
        &self,
        request: &OpenDownloadRequest,
        work: impl FnOnce(Receiver<Stream>) -> Result<T, Error> + Send + 'static,
    ) -> Result<(OpenedDownload, T), Error> {
        let opened = self.call_within::<OpenDownload>(request, crate::CALL_TIMEOUT).await?;
        let stream = self.open_stream(opened.stream).await?;
        Ok((opened, stream.run(|stream| work(Receiver::open(stream)?)).await?))
    }
}

impl DownloadReport {
    /// Takes in the files that another copy has given in place of the missing ones.
    fn add(&mut self, more: Self, folder: &Path) {
        if more.files > 0 {
            self.files += more.files;
            self.outdated = self.outdated.take().or(more.outdated);
            // A folder that could not be listed exists, and may still lack files.
            let is_filled =
                |path: &Path| folder.join(path).is_file() && !more.missing.contains(path);
            self.missing.0.retain(|path, _| !is_filled(path));
        }
    }
}

fn unwritable(folder: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::invalid(format!("cannot write in {}: {error}", folder.display()))
}

/// Unpacks an upload that was sent as a gzipped tar, passes its files to `sink`, and gives their listing.
fn copy_from_archive(
    receiver: Receiver<Stream>,
    progress: &Progress,
    sink: Option<&mut FolderSink>,
) -> Result<Listing, Error> {
    let scratch = tempfile::tempdir().map_err(Error::internal)?;
    let listing = receiver.write_to(
        &mut FolderSink::new(Roots::single(scratch.path()), Existing::Replace),
        progress,
    )?;
    let unpack = || {
        let name = listing.entries().first().map(|entry| entry.path.clone()).unwrap_or_default();
        let (archive, files) =
            (File::open(scratch.path().join(name))?, tempfile::tempdir_in(scratch.path())?.keep());
        archive::unpack(
            BufReader::new(archive),
            &files,
            Limits::of_bytes(UNPACKED_BYTES),
            Existing::Replace,
        )?;
        FolderSource::new(Scan::of(&files), Default::default())
    };
    let mut source =
        unpack().map_err(|error| Error::invalid(format!("the upload is unusable: {error}")))?;
    let listing = source.listing().clone();
    if let Some(sink) = sink {
        sink.wanted.resolve(&listing)?;
        transfer::copy(&mut source, sink)?;
    }
    Ok(listing)
}
