//! Names the first few of a node's results, and counts the rest, without reading their content.

use accelbus_files::{
    listing::{Entry, Kind, Listing},
    nodes::DownloadedNode,
    transfer::{Receiver, Source},
};
use accelbus_protocol::{
    Error,
    api::tracker::{OpenDownloadRequest, ResultFile, ResultFiles},
    phrase::shortened,
};
use itertools::Itertools;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{Files, transfers::Opened};
use crate::job::JobRecord;

const MOST_FILES: usize = 30;
const LONGEST_PATH: usize = 300;

/// A whole listing is in memory while it is read, and it may name a million files.
static READERS: Semaphore = Semaphore::const_new(2);

impl Files {
    /// `not_found` means that the job has left no results, or that they are gone.
    pub async fn summarize(&self, job: &JobRecord, node: u32) -> Result<ResultFiles, Error> {
        let _turn = READERS.acquire().await.map_err(Error::internal)?;
        let request = OpenDownloadRequest {
            id: job.id,
            node,
            attempt: None,
            source: false,
            tried: Vec::new(),
        };
        let (opened, about) = self.choose_download(job, &request).await?;
        let place = DownloadedNode { node, nodes: job.spec.scheduling.node_count() };
        let read = move |listing: &Listing| summary(&place.listing(listing), about.outdated);
        match opened {
            None => Ok(ResultFiles::default()),
            Some(Opened::OnHost(stream)) => {
                stream.run(move |stream| Ok(read(&Receiver::open(stream)?.decline()))).await
            }
            Some(Opened::InStore(stored)) => {
                spawn_blocking(move || read(stored.1.listing())).await.map_err(Error::internal)
            }
        }
    }
}

fn summary(listing: &Listing, outdated: Option<String>) -> ResultFiles {
    let is_file = |it: &&Entry| it.kind != Kind::Folder && !listing.missing.contains(&it.path);
    let files = || listing.entries().iter().filter(is_file);
    let size = |it: &Entry| if let Kind::File(size) = it.kind { Some(size) } else { None };
    let first = files().k_smallest_by_key(MOST_FILES, |it| (it.path.iter().count(), &it.path));
    let describe = |it: &Entry| ResultFile {
        path: shortened(&it.path.to_string_lossy(), LONGEST_PATH),
        bytes: size(it),
    };
    let missing =
        (!listing.missing.is_empty()).then(|| format!("it lacks {}", listing.missing.describe()));
    let warning = outdated.into_iter().chain(missing).join("; ");
    ResultFiles {
        first: first.map(describe).collect(),
        count: files().count() as u64,
        bytes: files().filter_map(size).fold(0, u64::saturating_add),
        warning: Some(warning).filter(|warning| !warning.is_empty()),
    }
}
