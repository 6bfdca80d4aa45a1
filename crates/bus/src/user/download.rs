//! Fetching a job's results, or its upload.
//!
//! The results of a job on several hosts come in one transfer for each node: see [`accelbus_files::nodes`].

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
    nodes::{DownloadedNode, Search},
    transfer::{self, Progress, Receiver, Source},
};
use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{OpenDownload, OpenDownloadRequest, OpenedDownload},
    job::JobId,
    limits::UNPACKED_BYTES,
};
use tempfile::TempDir;

use super::{Client, download_nodes::NodeTour, transfers::Resumption};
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
    /// The files that could not be fetched. A node of which nothing could be had is here under its folder.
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
    /// Fetches a job's results into a folder, with those of each further node R under `_node-R`. It fails
    /// if any file is missing, after fetching the others.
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
        let existed = folder.exists();
        let is_taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        if is_taken && !is_resumed && !options.force {
            let message = format!(
                "{} is not empty; name another folder with --out, or add --force",
                folder.display()
            );
            return Err(Error::new(ErrorCode::Conflict, message));
        }

        let (mut tour, mut report) = (NodeTour::new(self, id, options), DownloadReport::default());
        let target = Target { folder, mark: &mark, progress: &options.progress };
        while let Some(request) = tour.next().await? {
            let node = request.node;
            match self.fetch_node(request, target, &mut tour).await {
                Ok(fetched) => report.add_node(fetched),
                Err(error) => tour.give_up(node, error).await?,
            }
        }
        let (may_be_resumed, unmark) =
            (tour.may_be_resumed, || fs::remove_file(folder.join(UNFINISHED_MARK)));
        match tour.conclude() {
            Ok(lacking) => report.missing.0.extend(lacking.0),
            Err(error) => {
                if report.files == 0
                    && !is_resumed
                    && !may_be_resumed
                    && unmark().is_ok()
                    && !existed
                {
                    let _ = fs::remove_dir(folder);
                }
                return Err(error);
            }
        }
        if !may_be_resumed {
            unmark().map_err(unwritable(folder))?;
        }
        Ok(report)
    }

    /// Fetches one node's files from its best copy, and those that this lacks from its other copies.
    async fn fetch_node(
        &self,
        mut request: OpenDownloadRequest,
        target: Target<'_>,
        tour: &mut NodeTour<'_>,
    ) -> Result<DownloadReport, Error> {
        let (mut opened, mut fetched) =
            self.fetch_copy(&request, target, &mut tour.search, None).await?;
        tour.note_reply(&opened);
        while opened.has_other_copy && !fetched.missing.is_empty() {
            request.tried.push(opened.copy);
            let lacking = Some(fetched.missing.0.keys().cloned().collect());
            let Ok((next, more)) =
                self.fetch_copy(&request, target, &mut tour.search, lacking).await
            else {
                break;
            };
            fetched.add(more, target.folder);
            opened = next;
        }
        Ok(fetched)
    }

    /// Fetches from one copy: the files that are searched for, or only those of them that are `lacking`.
    async fn fetch_copy(
        &self,
        request: &OpenDownloadRequest,
        target: Target<'_>,
        search: &mut Search,
        lacking: Option<BTreeSet<PathBuf>>,
    ) -> Result<(OpenedDownload, DownloadReport), Error> {
        let mut resumption = Resumption::new(self, target.progress);
        loop {
            let (folder, mark, progress) =
                (target.folder.to_owned(), target.mark.to_owned(), target.progress.clone());
            let (lacking, mut searched) = (lacking.clone(), search.clone());
            let receive = move |receiver: Receiver<Stream>, place: DownloadedNode| {
                let mut begin = |listing: &Listing| {
                    let named = searched.look_in(place, &place.listing(listing))?;
                    let marked = fs::create_dir_all(&folder)
                        .and_then(|()| fs::write(folder.join(UNFINISHED_MARK), &mark));
                    marked.map_err(unwritable(&folder))?;
                    let mut sink = FolderSink::new(Roots::single(&folder), Existing::Replace);
                    sink.wanted = lacking.iter().cloned().fold(named, Wanted::among);
                    if place.node > 0 {
                        sink.share_top();
                    }
                    Ok::<_, Error>(sink)
                };
                if receiver.listing.is_archive {
                    let (mut source, _scratch) = unpack_archive(receiver, &progress)?;
                    let mut sink = begin(source.listing())?;
                    transfer::copy(&mut source, &mut sink)?;
                    return Ok((sink, searched));
                }
                let mut sink = begin(&receiver.listing)?;
                receiver.write_to(&mut place.sink(&mut sink), &progress)?;
                Ok((sink, searched))
            };
            match self.receive(request, receive).await {
                Ok((opened, received)) => {
                    let (outdated, notes) = (opened.outdated.clone(), opened.notes.clone());
                    let mut report =
                        DownloadReport { files: 0, missing: Missing::default(), outdated, notes };
                    if let Some((sink, searched)) = received {
                        report.files = sink.files;
                        report.missing = sink.missing;
                        *search = searched;
                    }
                    return Ok((opened, report));
                }
                Err(error) => resumption.after(error).await?,
            }
        }
    }

    /// Lists the files that [`Self::download_with`] would fetch.
    pub async fn list_files(&self, id: JobId, options: &DownloadOptions) -> Result<Listed, Error> {
        let (mut tour, mut listed) = (NodeTour::new(self, id, options), Listed::default());
        while let Some(request) = tour.next().await? {
            let (opened, found) = match self.list_node(&request, &options.progress).await {
                Ok(listing) => listing,
                Err(error) => {
                    tour.give_up(request.node, error).await?;
                    continue;
                }
            };
            tour.note_reply(&opened);
            listed.outdated = listed.outdated.or(opened.outdated);
            listed.notes.extend(opened.notes);
            let Some((own, place)) = found else { continue };
            let listing = place.listing(&own);
            let wanted = tour.search.look_in(place, &listing)?;
            let is_shown = |it: &&Entry| {
                it.kind != Kind::Folder
                    && wanted.covers(&it.path)
                    && !listing.missing.contains(&it.path)
            };
            listed.entries.extend(listing.entries().iter().filter(is_shown).cloned());
            listed.missing.0.extend(wanted.missing_in(&listing).0);
        }
        listed.missing.0.extend(tour.conclude()?.0);
        Ok(listed)
    }

    async fn list_node(
        &self,
        request: &OpenDownloadRequest,
        progress: &Progress,
    ) -> Result<(OpenedDownload, Option<(Listing, DownloadedNode)>), Error> {
        let list = |receiver: Receiver<Stream>, place| match receiver.listing.is_archive {
            true => {
                Ok((unpack_archive(receiver, &Progress::default())?.0.listing().clone(), place))
            }
            false => Ok((receiver.decline(), place)),
        };
        let mut resumption = Resumption::new(self, progress);
        loop {
            match self.receive(request, list).await {
                Ok(listed) => return Ok(listed),
                Err(error) => resumption.after(error).await?,
            }
        }
    }

    /// Opens one transfer, and hands it to `work` on a thread that may block. A node that has left nothing has none.
    async fn receive<T: Send + 'static>(
        &self,
        request: &OpenDownloadRequest,
        work: impl FnOnce(Receiver<Stream>, DownloadedNode) -> Result<T, Error> + Send + 'static,
    ) -> Result<(OpenedDownload, Option<T>), Error> {
        let opened = self.call_within::<OpenDownload>(request, crate::CALL_TIMEOUT).await?;
        let Some(stream) = opened.stream else { return Ok((opened, None)) };
        let place = DownloadedNode { node: request.node, nodes: opened.nodes.unwrap_or(1) };
        let stream = self.open_stream(stream).await?;
        Ok((opened, Some(stream.run(move |stream| work(Receiver::open(stream)?, place)).await?)))
    }
}

/// Where a download goes.
#[derive(Clone, Copy)]
struct Target<'a> {
    folder: &'a Path,
    /// The content of its [`UNFINISHED_MARK`].
    mark: &'a str,
    progress: &'a Progress,
}

impl DownloadReport {
    /// Takes in what one node has given.
    fn add_node(&mut self, Self { files, missing, outdated, notes }: Self) {
        self.files += files;
        self.missing.0.extend(missing.0);
        self.outdated = self.outdated.take().or(outdated);
        self.notes.extend(notes);
    }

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

/// Unpacks an upload that was sent as a gzipped tar. Its files last as long as the folder that comes with them.
fn unpack_archive(
    receiver: Receiver<Stream>,
    progress: &Progress,
) -> Result<(FolderSource, TempDir), Error> {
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
    let source =
        unpack().map_err(|error| Error::invalid(format!("the upload is unusable: {error}")))?;
    Ok((source, scratch))
}
