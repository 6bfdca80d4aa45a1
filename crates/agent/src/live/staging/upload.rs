//! Fetches a job's upload into the agent's folder, once for all the jobs that use it.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use accelbus_bus::stream::Stream;
use accelbus_files::{
    pack::{Pack, PackSink},
    transfer::{Progress, Receiver},
};
use accelbus_protocol::{
    Error, ErrorCode,
    api::{
        agent::{Ending, Start},
        host_files::FetchUpload,
        tracker::ById,
    },
    job::StartError,
};
use tokio::time;

use super::{RETRY_INTERVAL, Stager};

const PART_SUFFIX: &str = "-part";

impl Stager {
    fn upload_path(&self, start: &Start) -> Option<PathBuf> {
        Some(self.folder.upload(&start.job.user.caller, start.process.upload.as_ref()?))
    }

    /// Whether the job has no upload, or has it here. The cleaner spares one that has just been used.
    pub(super) fn use_upload(&self, start: &Start) -> bool {
        let touch = |path| File::open(path)?.set_modified(SystemTime::now());
        self.upload_path(start).is_none_or(|path| touch(path).is_ok())
    }

    pub(super) async fn fetch_upload(&self, start: &Start) -> Result<(), Ending> {
        let Some(path) = self.upload_path(start) else { return Ok(()) };
        let turn = self.turn(path.clone()).await;
        while !self.use_upload(start) {
            let (path, turn) = (path.clone(), turn.clone());
            let fetched = async {
                let stream =
                    self.bus.call::<FetchUpload>(&self.host, &ById { id: start.id.job }).await?;
                let receive = move |stream| receive(stream, &path).inspect(|()| drop(turn));
                self.open_stream(stream).await?.run(receive).await
            };
            match fetched.await {
                Ok(()) => {}
                Err(error) if error.is_transient() => time::sleep(RETRY_INTERVAL).await,
                Err(error) if error.code == ErrorCode::NotFound => {
                    return Err(Ending::bad_job(StartError::BadUpload, error.message));
                }
                Err(error) => {
                    return Err(Ending::bad_host(format!("cannot store the upload: {error}")));
                }
            }
        }
        Ok(())
    }
}

fn receive(stream: Stream, path: &Path) -> Result<(), Error> {
    let mut part = path.as_os_str().to_owned();
    part.push(PART_SUFFIX);
    let file =
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&part);
    let mut sink = PackSink::new(file.map_err(Error::internal)?, last_of_same_user(path));
    match Receiver::open(stream)?.write_to(&mut sink, &Progress::default()) {
        Ok(_) => fs::rename(part, path).map_err(Error::internal),
        Err(error) if error.is_transient() => Err(error),
        Err(error) => {
            // It may be what has filled the disk.
            let _ = fs::remove_file(part);
            Err(error)
        }
    }
}

/// The user's upload that was used last, which most likely shares most of its files with the new one.
fn last_of_same_user(path: &Path) -> Option<Pack> {
    let is_theirs = |other: &PathBuf| {
        other.file_stem() == path.file_stem() && !other.to_string_lossy().ends_with(PART_SUFFIX)
    };
    let theirs =
        fs::read_dir(path.parent()?).ok()?.flatten().map(|file| file.path()).filter(is_theirs);
    let last =
        theirs.max_by_key(|other| other.metadata().and_then(|about| about.modified()).ok())?;
    File::open(last).and_then(Pack::open).ok()
}
