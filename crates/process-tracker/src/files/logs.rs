//! Reads the logs that were saved from hosts which have gone, or may go.

use accelbus_files::{listing::Entry, transfer::Source};
use accelbus_protocol::{
    Error, HostName,
    api::{agent::LogBytes, tracker::LogOrder},
    job::{JobId, Stream},
    limits::LOG_CHUNK_BYTES,
};
use tokio::task::spawn_blocking;

use super::Files;
use crate::db::file_sets::{self, SetKind};

impl Files {
    /// The first saved bytes at or after `offset`, if there are any.
    pub async fn saved_log(
        &self,
        job: JobId,
        stream: Stream,
        offset: u64,
        only_from: Option<&HostName>,
    ) -> Result<Option<LogBytes>, Error> {
        self.saved_bytes(job, &stream.to_string(), offset, only_from).await
    }

    pub async fn saved_log_order(&self, job: JobId, host: &HostName) -> Result<LogOrder, Error> {
        let mut bytes = Vec::new();
        while let Some(LogBytes { data, skipped: 0 }) =
            self.saved_bytes(job, LogOrder::FOLDER, bytes.len() as u64, Some(host)).await?
        {
            bytes.extend(data);
        }
        Ok(LogOrder::from_bytes(&bytes))
    }

    /// Reads from the files in one `folder` of the saved logs, each of which is named by its offset.
    async fn saved_bytes(
        &self,
        job: JobId,
        folder: &str,
        offset: u64,
        only_from: Option<&HostName>,
    ) -> Result<Option<LogBytes>, Error> {
        self.check_migrated().await?;
        let sets =
            self.read(|reader| file_sets::of_jobs(reader, std::slice::from_ref(&job))).await?;
        let mut nearest: Option<LogBytes> = None;
        for set in sets.iter().filter(|set| {
            set.kind == SetKind::Logs && only_from.is_none_or(|host| set.name == host.as_str())
        }) {
            let mut source = match self.open_set(set).await {
                Err(error) if !error.is_transient() => continue,
                source => source?,
            };
            let folder = folder.to_owned();
            let read = spawn_blocking(move || read(&mut source, &folder, offset));
            nearest = nearest
                .into_iter()
                .chain(read.await.map_err(Error::internal)??)
                .min_by_key(|it| it.skipped);
            if nearest.as_ref().is_some_and(|bytes| bytes.skipped == 0) {
                break;
            }
        }
        Ok(nearest)
    }
}

/// The offset in the log at which a saved file begins. `None` for a file in another folder.
fn start_of(file: &Entry, folder: &str) -> Option<u64> {
    file.path.strip_prefix(folder).ok()?.to_str()?.parse().ok()
}

fn read(source: &mut impl Source, folder: &str, offset: u64) -> Result<Option<LogBytes>, Error> {
    let listing = source.listing();
    let mut pieces = Vec::new();
    for block in 0..listing.block_count() {
        let mut within = 0;
        for piece in listing.pieces(block) {
            let start =
                start_of(piece.file, folder).map(|start| start.saturating_add(piece.offset));
            let is_usable = piece.length > 0 && !listing.missing.contains(&piece.file.path);
            let start = start
                .filter(|start| is_usable && offset < start.saturating_add(piece.length as u64));
            pieces.extend(start.map(|start| (start, block, within..within + piece.length)));
            within += piece.length;
        }
    }
    let Some((start, block, range)) = pieces.into_iter().min_by_key(|(start, ..)| *start) else {
        return Ok(None);
    };
    let Some(content) = source.read(block, &mut Default::default())? else { return Ok(None) };
    let rest = &content.bytes[range][offset.saturating_sub(start) as usize..];
    let data = rest[..rest.len().min(LOG_CHUNK_BYTES)].to_vec();
    Ok(Some(LogBytes { data, skipped: start.saturating_sub(offset) }))
}
