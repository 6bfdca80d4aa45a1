//! The folders into which a node's files are staged.

use std::{io, path::PathBuf, sync::Arc};

use accelbus_bus::stream::Stream;
use accelbus_files::{
    Listing,
    folder::{Existing, FolderSink, Roots, remove_all},
    listing::Missing,
    transfer::{Progress, Receiver},
};
use accelbus_protocol::{
    Error, HostName,
    api::agent::{Ending, Start},
};
use tokio::task::spawn_blocking;

use super::{Stager, Turn};
use crate::{
    folder::NodeFolder,
    keeper::{
        files::make_folder,
        results::{FETCHED, ResultFolders},
    },
    system::{account::Account, shortage::bad_host},
};

/// The folders of one node on this host.
pub(super) struct Target {
    pub folders: ResultFolders,
    /// Where files are fetched to, until all of them are there.
    pub fetched: Roots,
    pub host: HostName,
    pub mark: PathBuf,
    pub account: Option<Account>,
    is_contained: bool,
}

impl Stager {
    pub(super) fn target(&self, start: &Start) -> Result<Target, Ending> {
        let account = self.accounts.choose(&start.job.user, |_| Ok("/".into()))?;
        let node = NodeFolder { job: start.id.job, rank: start.rank() };
        let place = self
            .folder
            .place_of(&node.to_string(), account.is_some())
            .map_err(bad_host("make the folder for outputs"))?;
        let folders =
            ResultFolders::new(&place.join(node.to_string()), start.process.upload.is_some());
        let [top, work] = FETCHED.map(|extension| folders.beside(extension));
        Ok(Target {
            fetched: Roots { top, work: folders.roots.work.as_ref().map(|_| work) },
            folders,
            host: self.host.clone(),
            mark: self.folder.output_mark(node),
            account,
            is_contained: start.process.image.is_some(),
        })
    }
}

impl Target {
    /// Runs `work` where it may block. The thread keeps the turn, since it may outlast a staging that is called off.
    pub async fn on_a_thread(
        self: Arc<Self>,
        turn: Turn,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        spawn_blocking(move || work(&self).inspect(|()| drop(turn))).await?
    }

    /// Does `work` with the job's rights.
    pub fn as_the_job<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        match &self.account {
            Some(account) => account.act(work),
            None => Ok(work()),
        }
    }

    /// Receives files into the `fetched` folders. `prepare` sees their listing first. Gives the files that did not
    /// come, and the value of `prepare`.
    pub fn receive<T: Send>(
        &self,
        stream: Stream,
        prepare: impl FnOnce(&Listing, &mut FolderSink) -> T + Send,
    ) -> Result<(Missing, T), Error> {
        for folder in self.fetched.folders() {
            make_folder(folder, self.account.as_ref()).map_err(Error::internal)?;
        }
        let roots = &self.folders.roots;
        let mut sink = FolderSink::new(self.fetched.clone(), Existing::Mirror);
        sink.seen_as = Some(if self.is_contained { roots.in_container() } else { roots.clone() });
        let receive = || {
            let receiver = Receiver::open(stream)?;
            let prepared = prepare(&receiver.listing, &mut sink);
            receiver.write_to(&mut sink, &Progress::default()).and(Ok(prepared))
        };
        let received = self.as_the_job(receive).map_err(Error::internal)?;
        if received.as_ref().is_err_and(|error| !error.is_transient()) {
            // They may be what has filled the disk.
            let _ = self.remove_fetched();
        }
        Ok((sink.missing, received?))
    }

    pub fn remove_fetched(&self) -> io::Result<()> {
        self.fetched.folders().try_for_each(|folder| remove_all(folder))
    }
}
