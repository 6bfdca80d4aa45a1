//! Gives an attempt the results of its job's earlier attempts, as the tracker directs.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    sync::Arc,
};

use accelbus_bus::stream::Stream;
use accelbus_files::{
    folder::{Existing, FolderSink, Roots, remove_all},
    transfer::{Progress, Receiver},
};
use accelbus_protocol::{
    Error, HostName,
    api::{
        agent::{Ending, Start},
        host_files::{Fetched, StageRequest, StageResults, StageStep, StartingFiles},
    },
};
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time};

use super::{RETRY_INTERVAL, Stager};
use crate::{
    keeper::{
        files::make_folder,
        results::{BASELINE, FETCHED, ResultFolders, USERS},
    },
    system::{account::Account, shortage::bad_host},
};

/// The folders of one job on this host.
struct Target {
    folders: ResultFolders,
    /// Where a copy is fetched to, until all of it is there.
    fetched: Roots,
    host: HostName,
    mark: PathBuf,
    account: Option<Account>,
    is_contained: bool,
}

/// Who has used a job's folders. A first attempt writes no such note, so that most jobs need none.
#[derive(Default, Serialize, Deserialize)]
struct FolderUsers {
    has_first_attempt: bool,
    /// The hosts of the later attempts.
    hosts: Vec<HostName>,
}

impl Stager {
    /// Gives the notice for a job that does not get all of its earlier results.
    pub(super) async fn stage_results(&self, start: &Start) -> Result<Option<String>, Ending> {
        let target = Arc::new(self.target(start)?);
        let turn = self.turn(target.folders.roots.top.clone()).await;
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
                    let settle = move || target.settle(with).inspect(|()| drop(turn));
                    let settled = spawn_blocking(settle).await.map_err(io::Error::other).flatten();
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

    fn target(&self, start: &Start) -> Result<Target, Ending> {
        let account = self.accounts.choose(&start.job.user, |_| Ok("/".into()))?;
        let place = self
            .folder
            .place_of(&start.id.job.to_string(), account.is_some())
            .map_err(bad_host("make the folder for outputs"))?;
        let folders = ResultFolders::new(
            &place.join(start.id.job.to_string()),
            start.process.upload.is_some(),
        );
        let [top, work] = FETCHED.map(|extension| folders.beside(extension));
        Ok(Target {
            fetched: Roots { top, work: folders.roots.work.as_ref().map(|_| work) },
            folders,
            host: self.host.clone(),
            mark: self.folder.output_mark(start.id.job),
            account,
            is_contained: start.process.image.is_some(),
        })
    }
}

impl Target {
    /// Receives a copy, and names the files that its source could not give.
    fn fetch(&self, stream: Stream) -> Result<Option<String>, Error> {
        for folder in self.fetched.folders() {
            make_folder(folder, self.account.as_ref()).map_err(Error::internal)?;
        }
        let roots = &self.folders.roots;
        let mut sink = FolderSink::new(self.fetched.clone(), Existing::Mirror);
        sink.seen_as = Some(if self.is_contained { roots.in_container() } else { roots.clone() });
        sink.earlier = Some(roots.clone());
        let receive = || Receiver::open(stream)?.write_to(&mut sink, &Progress::default());
        let received = match &self.account {
            Some(account) => account.act(receive).map_err(Error::internal)?,
            None => receive(),
        };
        if received.as_ref().is_err_and(|error| !error.is_transient()) {
            // They may be what has filled the disk.
            let _ = self.fetched.folders().try_for_each(|folder| remove_all(folder));
        }
        received.and(Ok(sink.missing.describe_any()))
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
                .chain([&own.beside(BASELINE)])
                .try_for_each(|it| remove_all(it))?,
            StartingFiles::Fetched => {
                for (fetched, folder) in self.fetched.folders().zip(own.roots.folders()) {
                    remove_all(folder)?;
                    fs::rename(fetched, folder)?;
                }
                remove_all(&own.beside(BASELINE))?;
            }
        }
        self.fetched.folders().try_for_each(|folder| remove_all(folder))
    }
}
