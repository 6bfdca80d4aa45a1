//! Gives a node its own results of the job's earlier attempts, as the tracker directs.

use std::{
    fs::{self, File},
    io,
    sync::Arc,
};

use accelbus_bus::stream::Stream;
use accelbus_files::folder::remove_all;
use accelbus_protocol::{
    Error, HostName,
    api::{
        agent::{Ending, Start},
        host_files::{Fetched, StageRequest, StageResults, StageStep, StartingFiles},
    },
};
use serde::{Deserialize, Serialize};
use tokio::time;

use super::{RETRY_INTERVAL, Stager, Turn, target::Target};
use crate::{
    folder::parking,
    keeper::results::{BASELINE, BORROWED, ResultFolders, USERS},
    system::shortage::bad_host,
};

/// Who has used a job's folders. A first attempt writes no such note, so that most jobs need none.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct FolderUsers {
    has_first_attempt: bool,
    /// The hosts of the later attempts.
    pub hosts: Vec<HostName>,
}

impl Stager {
    /// Gives the notice for a job that does not get all of its earlier results.
    pub(super) async fn stage_results(
        &self,
        start: &Start,
        target: &Arc<Target>,
        turn: &Turn,
    ) -> Result<Option<String>, Ending> {
        if start.rank() == 0 && start.node.as_ref().is_some_and(|node| node.head_only) {
            parking::unpark(&target.folders.roots.top, start.id.job)
                .map_err(bad_host("put the job's folders back"))?;
        }
        let has_results = ResultFolders::find(&target.folders.roots.top).is_some();
        let FolderUsers { hosts: used_by, has_first_attempt: is_from_first_attempt } =
            match has_results {
                true => {
                    target.add_user(true).map_err(bad_host("note the use of the job's folder"))?
                }
                false => FolderUsers::default(),
            };
        let mut request = StageRequest {
            attempt: start.id,
            has_results,
            used_by,
            is_from_first_attempt,
            fetched: None,
        };
        loop {
            let (target, turn) = (target.clone(), turn.clone());
            let outcome = match self.bus.call::<StageResults>(&self.host, &request).await {
                Ok(StageStep::Start { with, notice }) => {
                    let settled = target.on_a_thread(turn, move |it| it.settle(with)).await;
                    return settled
                        .map_err(bad_host("put the job's earlier results in place"))
                        .and(Ok(notice));
                }
                Ok(StageStep::Fetch { stream, copy }) => {
                    let fetch = move |stream| target.fetch(stream).inspect(|_| drop(turn));
                    let missing = async { self.open_stream(stream).await?.run(fetch).await }.await;
                    request.fetched = missing.clone().ok().map(|missing| Fetched { copy, missing });
                    missing.map(drop)
                }
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => {}
                Err(error) if error.is_transient() => time::sleep(RETRY_INTERVAL).await,
                Err(error) => {
                    return Err(Ending::bad_host(format!(
                        "cannot fetch the job's earlier results: {error}"
                    )));
                }
            }
        }
    }
}

impl Target {
    /// Receives a copy, and names the files that its source could not give.
    fn fetch(&self, stream: Stream) -> Result<Option<String>, Error> {
        // In place of the folders there may be links to another node's.
        let earlier = ResultFolders::find(&self.folders.roots.top).map(|found| found.roots);
        let (missing, ()) = self.receive(stream, |_, sink| sink.earlier = earlier)?;
        Ok(missing.describe_any())
    }

    /// Adds this host to the note beside the folders. Folders that `were_there` without one are the first attempt's.
    fn add_user(&self, were_there: bool) -> io::Result<FolderUsers> {
        let noted = self.folders.read_note(USERS)?.and_then(|it| serde_json::from_slice(&it).ok());
        let mut users =
            noted.unwrap_or(FolderUsers { has_first_attempt: were_there, hosts: Vec::new() });
        if !users.hosts.contains(&self.host) {
            users.hosts.push(self.host.clone());
            self.folders.write_note(USERS, &serde_json::to_vec(&users)?)?;
        }
        Ok(users)
    }

    /// Puts the files in place with which the attempt starts.
    fn settle(&self, with: StartingFiles) -> io::Result<()> {
        let own = &self.folders;
        File::create(&self.mark)?;
        // The note comes first, so that a folder which a crash leaves is not taken for the first attempt's.
        self.add_user(false)?;
        match with {
            StartingFiles::Present => {}
            StartingFiles::Nothing => own
                .roots
                .folders()
                .chain([&own.beside(BASELINE), &own.beside(BORROWED)])
                .try_for_each(|it| remove_all(it))?,
            StartingFiles::Fetched => {
                for (fetched, folder) in self.fetched.folders().zip(own.roots.folders()) {
                    remove_all(folder)?;
                    fs::rename(fetched, folder)?;
                }
                remove_all(&own.beside(BASELINE))?;
                remove_all(&own.beside(BORROWED))?;
            }
        }
        self.remove_fetched()
    }
}
