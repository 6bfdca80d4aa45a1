//! A job's output files: the first few by name and size, and a count of the rest.

use std::{path::Path, time::Duration};

use accelbus_files::{listing::Kind, nodes::DownloadedNode, transfer::Receiver};
use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{ListResults, OpenDownload, OpenDownloadRequest, ResultsRequest},
    job::{Job, State},
    phrase::{bytes, counted, plain, shortened},
    results::{JobResults, NodeId},
    stream::{Peer, Subjects},
};
use itertools::Itertools;
use tokio::sync::Semaphore;

use super::{
    Visit,
    cache::Freshness,
    words::{number, sentence},
};

const MOST_FILES: usize = 30;
const LONGEST_NAME: usize = 300;
/// How long the listing of a job that is not complete is shown. A large one is shown for longer.
const LASTS: Duration = Duration::from_secs(15);

/// A whole listing is in memory while it is read, and it may name a million files.
static READERS: Semaphore = Semaphore::const_new(2);

/// What is kept of one node's listing.
#[derive(Default)]
pub struct Listing {
    /// Each file's path and size. Those nearest the top of the folder come first.
    first: Vec<(String, String)>,
    count: usize,
    bytes: u64,
    warning: Option<String>,
}

/// The panel of a job's output files.
pub struct Files {
    /// "3 files, 1.5 GB"
    pub total: String,
    pub first: Vec<(String, String)>,
    /// "and 970 more files"
    pub rest: Option<String>,
    pub warning: Option<String>,
    pub command: String,
}

/// `None` if the job has no output files.
pub async fn files(visit: &Visit, job: &Job, node: u32) -> Option<Files> {
    if job.started_at.is_none() && job.earlier_attempts.is_empty() {
        return None;
    }
    let request = ResultsRequest { ids: vec![job.id], ..Default::default() };
    let results = visit.ask::<ListResults>(&request).await.ok();
    let results = results.and_then(|page| page.results.into_iter().next());
    let copies = results.iter().flat_map(|results| &results.copies);
    let copies = Vec::from_iter(copies.map(|it| (it.node, it.attempt, it.files, it.bytes)));
    let is_complete = job.state == State::Completed;
    let freshness = Freshness::new(
        (is_complete, job.attempt, copies),
        if is_complete { Duration::MAX } else { LASTS },
    );
    let subject = NodeId { job: job.id, node };
    let fetch = list(visit.clone(), subject);
    let command = format!("accelbus download {}", job.name_in_commands());
    let without_names = |warning: String| {
        let total = results.as_ref().map(total_on_record)?;
        let (warning, command) = (Some(warning), command.clone());
        Some(Files { total, first: Vec::new(), rest: None, warning, command })
    };
    match visit.caches.listings.get(&visit.caller, subject, freshness, fetch).await {
        None => without_names("The files are being listed.".into()),
        Some(Err(error)) => {
            without_names(sentence(&format!("the files cannot be listed: {error}")))
        }
        Some(Ok(listing)) if listing.count == 0 && listing.warning.is_none() => None,
        Some(Ok(listing)) => Some(Files {
            total: total(listing.count as u64, listing.bytes),
            first: listing.first.clone(),
            rest: Some(listing.count - listing.first.len())
                .filter(|rest| *rest > 0)
                .map(|rest| format!("and {}", counted(number(rest), "more file"))),
            warning: listing.warning.clone(),
            command,
        }),
    }
}

fn total(files: u64, size: u64) -> String {
    format!("{}, {}", counted(number(files), "file"), bytes(size))
}

fn total_on_record(results: &JobResults) -> String {
    results.files().map_or(String::new(), |files| total(files, results.bytes()))
}

/// Opens a download, reads the listing with which it starts, and declines the files' contents.
async fn list(visit: Visit, NodeId { job: id, node }: NodeId) -> Result<Listing, Error> {
    let _turn = READERS.acquire().await.map_err(Error::internal)?;
    let request = OpenDownloadRequest { id, node, attempt: None, source: false, tried: Vec::new() };
    let opened = match visit.ask::<OpenDownload>(&request).await {
        Err(error) if error.code == ErrorCode::NotFound => return Ok(Listing::default()),
        opened => opened?,
    };
    let Some(stream) = opened.stream else { return Ok(Listing::default()) };
    let subjects = Subjects::of_peer(&Peer::Member(visit.caller.clone()), stream);
    let place = DownloadedNode { node, nodes: opened.nodes.unwrap_or(1) };
    let read = move |stream| {
        let whole = Receiver::open(stream)?.decline();
        Ok(summarize(&place.listing(&whole), opened.outdated))
    };
    visit.bus.open_stream(subjects).await?.run(read).await
}

fn summarize(whole: &accelbus_files::Listing, outdated: Option<String>) -> Listing {
    let files = || {
        let entries = whole.entries().iter();
        entries.filter(|it| it.kind != Kind::Folder && !whole.missing.contains(&it.path))
    };
    let size = |kind: &Kind| if let Kind::File(size) = kind { Some(*size) } else { None };
    let name = |path: &Path| shortened(&plain(&path.to_string_lossy()), LONGEST_NAME);
    let first = files().k_smallest_by_key(MOST_FILES, |it| (it.path.iter().count(), &it.path));
    let missing =
        (!whole.missing.is_empty()).then(|| format!("it lacks {}", whole.missing.describe()));
    let warnings = outdated.into_iter().chain(missing).join("; ");
    Listing {
        first: first
            .map(|it| (name(&it.path), size(&it.kind).map_or("link".into(), bytes)))
            .collect(),
        count: files().count(),
        bytes: files().filter_map(|it| size(&it.kind)).fold(0, u64::saturating_add),
        warning: (!warnings.is_empty()).then(|| sentence(&warnings)),
    }
}
