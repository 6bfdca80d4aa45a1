//! Gives a further node a copy of those of node 0's results that it has none of its own for.
//!
//! See [`accelbus_files::borrowed`] for the reason, and for how such files are told from the node's own.

use std::{collections::BTreeSet, fs::File, io, path::PathBuf, sync::Arc};

use accelbus_bus::stream::Stream;
use accelbus_files::{
    borrowed::{self, Borrowed},
    folder::{Scan, Wanted},
    listing::Kind,
};
use accelbus_protocol::{
    Error, HostName,
    api::{
        agent::{Ending, Start},
        host_files::{BorrowResults, Lent},
    },
    job::JobId,
    phrase::shortened,
};
use tokio::time;

use super::{RETRY_INTERVAL, Stager, Turn, results::FolderUsers, target::Target};
use crate::{
    folder::{NodeFolder, parking},
    keeper::{
        files::make_folder,
        results::{BORROWED, ResultFolders, USERS},
    },
    system::shortage::bad_host,
};

/// For more files than this, it is quicker to flush their whole file system than each of them.
const MOST_FLUSHED_SINGLY: usize = 200;

impl Stager {
    /// Gives the notice for a node that does not get all of those files. It must have its own results already.
    pub(super) async fn borrow(
        &self,
        start: &Start,
        target: &Arc<Target>,
        turn: &Turn,
    ) -> Result<Option<String>, Ending> {
        let cleared =
            target.clone().on_a_thread(turn.clone(), Target::leave_only_own_results).await;
        cleared.map_err(bad_host("delete what the node borrowed in an earlier attempt"))?;
        let (lent, notice) = loop {
            match self.try_to_borrow(start, target.clone(), turn.clone()).await {
                Ok(borrowed) => break borrowed,
                Err(error) if error.is_transient() => time::sleep(RETRY_INTERVAL).await,
                Err(error) => {
                    return Err(Ending::bad_host(format!(
                        "cannot fetch node 0's results: {error}"
                    )));
                }
            }
        };
        let needs_paths_of_node_0 =
            start.node.as_ref().filter(|node| node.head_only && lent.has_old_folders);
        if let Some(lead) = needs_paths_of_node_0.and_then(|node| node.hosts.first().cloned()) {
            let job = start.id.job;
            let parked =
                target.clone().on_a_thread(turn.clone(), move |it| it.park_old_folders(job, &lead));
            parked.await.map_err(bad_host("move node 0's earlier folders aside"))?;
        }
        Ok(notice)
    }

    async fn try_to_borrow(
        &self,
        start: &Start,
        target: Arc<Target>,
        turn: Turn,
    ) -> Result<(Lent, Option<String>), Error> {
        let lent = self.bus.call::<BorrowResults>(&self.host, &start.id).await?;
        let Some(stream) = lent.stream else { return Ok((lent, None)) };
        let borrow = move |stream| target.borrow_from(stream).inspect(|_| drop(turn));
        let lacking = self.open_stream(stream).await?.run(borrow).await?;
        let notice = |files| {
            shortened(&format!("node {} starts without node 0's {files}", start.rank()), 1000)
        };
        Ok((lent, lacking.map(notice)))
    }
}

impl Target {
    /// A keeper that was killed leaves what it had borrowed, and its upload. Either would pass for a file of the
    /// node's own, and so hide node 0's.
    fn leave_only_own_results(&self) -> io::Result<()> {
        // A keeper that was killed may not have done this.
        let _ = self.folders.mend();
        for folder in self.folders.roots.folders() {
            make_folder(folder, self.account.as_ref())?;
        }
        self.folders.remove_borrowed()?;
        self.folders.remove_old_upload()
    }

    /// Receives what the node lacks, and puts it in place. Names the files that node 0 could not give.
    fn borrow_from(&self, stream: Stream) -> Result<Option<String>, Error> {
        let (missing, paths) = self.receive(stream, |listing, sink| {
            let paths = borrowed::lacking(listing, &self.folders.roots);
            sink.wanted = Wanted::default().among(paths.clone());
            paths
        })?;
        self.put_in_place(&paths).map_err(Error::internal)?;
        Ok(missing.describe_any())
    }

    fn put_in_place(&self, paths: &BTreeSet<PathBuf>) -> io::Result<()> {
        let borrowed = self.as_the_job(|| {
            self.flush_fetched().and_then(|()| Borrowed::of(&self.fetched, paths))
        })??;
        self.folders.write_note(BORROWED, &borrowed.to_bytes())?;
        self.as_the_job(|| borrowed::move_in(&self.fetched, paths, &self.folders.roots))??;
        self.remove_fetched()
    }

    /// A file that a power cut had shortened would count as changed by the node, and so hide node 0's for good.
    fn flush_fetched(&self) -> io::Result<()> {
        for folder in self.fetched.folders() {
            let scan = Scan::of(folder);
            let files: Vec<_> =
                scan.entries().filter(|it| matches!(it.kind, Kind::File(_))).collect();
            let flush_each =
                || files.iter().try_for_each(|it| File::open(folder.join(&it.path))?.sync_all());
            if files.len() > MOST_FLUSHED_SINGLY || flush_each().is_err() {
                rustix::fs::syncfs(File::open(folder)?)?;
            }
        }
        Ok(())
    }

    /// Parks the folders that this host had as node 0, unless node 0 is using them through a shared disk after all.
    fn park_old_folders(&self, job: JobId, lead: &HostName) -> io::Result<()> {
        let output = self.folders.roots.top.with_file_name(NodeFolder { job, rank: 0 }.to_string());
        let old = ResultFolders::new(&output, false);
        let is_unused = match old.read_note(USERS)? {
            Some(note) => !serde_json::from_slice::<FolderUsers>(&note)?.hosts.contains(lead),
            None => !old.beside(USERS).exists(),
        };
        if is_unused { parking::park(&output, job) } else { Ok(()) }
    }
}
