//! A job's output files: the first few by name and size, and a count of the rest.

use std::time::Duration;

use accelbus_protocol::{
    ErrorCode,
    api::tracker::{ByNode, ListResultFiles, ListResults, ResultFile, ResultsRequest},
    job::{Job, State},
    phrase::{bytes, counted, plain},
    results::{JobResults, NodeId},
};

use super::{
    Visit,
    cache::Freshness,
    words::{number, sentence},
};

/// How long the listing of a job that is not complete is shown. A large one is shown for longer.
const LASTS: Duration = Duration::from_secs(15);
/// A host reads a million names from a slow disk in this time.
const LISTING_TIMEOUT: Duration = Duration::from_secs(100);

/// The panel of a job's output files.
pub struct Files {
    /// "3 files, 1.5 GB"
    pub total: String,
    /// Each file's path and size.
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
    let (request, asker) = (ByNode { id: job.id, node }, visit.clone());
    let fetch = async move {
        asker.bus.call_as::<ListResultFiles>(&asker.caller, &request, LISTING_TIMEOUT).await
    };
    let command = format!("accelbus download {}", job.name_in_commands());
    let without_names = |warning: String| {
        let total = results.as_ref().map(total_on_record)?;
        let (warning, command) = (Some(warning), command.clone());
        Some(Files { total, first: Vec::new(), rest: None, warning, command })
    };
    match visit.caches.listings.get(&visit.caller, subject, freshness, fetch).await {
        None => without_names("The files are being listed.".into()),
        Some(Err(error)) if error.code == ErrorCode::NotFound => Some(Files {
            total: String::new(),
            first: Vec::new(),
            rest: None,
            warning: Some(sentence(&error.message)),
            command,
        }),
        Some(Err(error)) => {
            without_names(sentence(&format!("the files cannot be listed: {error}")))
        }
        Some(Ok(listing)) if listing.count == 0 && listing.warning.is_none() => None,
        Some(Ok(listing)) => Some(Files {
            total: total(listing.count, listing.bytes),
            first: listing.first.iter().map(name_and_size).collect(),
            rest: Some(listing.count - listing.first.len() as u64)
                .filter(|rest| *rest > 0)
                .map(|rest| format!("and {}", counted(number(rest), "more file"))),
            warning: listing.warning.as_deref().map(sentence),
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

fn name_and_size(file: &ResultFile) -> (String, String) {
    (plain(&file.path), file.bytes.map_or("link".into(), bytes))
}
