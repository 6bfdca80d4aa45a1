//! Names the first few of a node's results, and counts the rest, without reading their content.

use accelbus_files::{
    listing::{Entry, Kind, Listing},
    nodes::{DownloadedNode, Search},
    transfer::{Receiver, Source},
};
use accelbus_protocol::{
    Caller, Error,
    api::tracker::{OpenDownloadRequest, ResultFile, ResultFiles},
    phrase::shortened,
    stream::Peer,
};
use itertools::Itertools;
use tokio::task::spawn_blocking;

use super::{Files, transfers::Opened};
use crate::job::JobRecord;

const MOST_FILES: usize = 30;
const LONGEST_PATH: usize = 300;

impl Files {
    /// `not_found` means that the results are gone. It takes a transfer's slot, since a listing may name a million files.
    pub async fn summarize(
        &self,
        caller: Caller,
        job: &JobRecord,
        node: u32,
    ) -> Result<ResultFiles, Error> {
        let _slot = self.slots.take(&Peer::Member(caller))?;
        let request = OpenDownloadRequest {
            id: job.id,
            node,
            attempt: None,
            source: false,
            tried: Vec::new(),
        };
        let (opened, about) = match self.choose_download(job, &request).await {
            Err(error) if error == Search::nothing_left(job.id) => {
                return Ok(ResultFiles::default());
            }
            chosen => chosen?,
        };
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
