//! Sending a folder, for a job to run in.

use std::{
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use accelbus_files::{
    folder::{FolderSource, HashCache},
    transfer::{self, Progress},
    upload::Selection,
};
use accelbus_protocol::{
    Empty, Error, ErrorCode, api::tracker::OpenUpload, digest::Digest, limits::UPLOAD_BYTES,
    phrase::bytes,
};
use etcetera::BaseStrategy;

use super::{Client, home, transfers::Resumption};

/// A folder whose files have been chosen for an upload.
pub struct Upload {
    folder: PathBuf,
    pub selection: Selection,
    cache: HashCache,
}

impl Upload {
    /// Chooses what Git tracks or does not ignore, apart from secrets. It reads the disk, and so blocks.
    pub fn of(folder: &Path) -> Result<Self, Error> {
        let choose = || {
            let folder = folder.canonicalize()?;
            let home = home().ok().and_then(|home| home.canonicalize().ok());
            let mut cache = cache_file(&folder).map(|it| HashCache::load(&it)).unwrap_or_default();
            let selection = Selection::of(&folder, home.as_deref(), &mut cache)?;
            io::Result::Ok(Self { folder, selection, cache })
        };
        choose().map_err(|error| Error::invalid(cannot_upload(folder, error)))
    }

    /// Refuses an upload that is empty or too large.
    pub fn check(&self) -> Result<(), Error> {
        let Selection { scan, files, ignored, secrets, .. } = &self.selection;
        if *files == 0 {
            let cause = match (ignored.is_empty(), secrets.is_empty()) {
                (false, _) => {
                    "all its files are left out. `git check-ignore -v FILE` shows the rule, and `git add -f FILE` overrides it"
                }
                (true, false) => "all its files are secrets. Name the job's folder with --cwd",
                (true, true) => "it has no files. Name the job's folder with --cwd",
            };
            let fault = format!("the upload would be empty, since {cause}");
            return Err(Error::invalid(cannot_upload(&self.folder, fault)));
        }
        let largest = scan.entries().max_by_key(|entry| entry.size());
        if let Some(largest) = largest.filter(|_| scan.bytes() > UPLOAD_BYTES) {
            let fault = format!(
                "it holds {}, and the limit is {}. The largest file is {} ({}); list what the job does not need in .gitignore",
                bytes(scan.bytes()),
                bytes(UPLOAD_BYTES),
                largest.path.display(),
                bytes(largest.size()),
            );
            return Err(Error::new(ErrorCode::TooLarge, cannot_upload(&self.folder, fault)));
        }
        Ok(())
    }
}

fn cannot_upload(folder: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot upload {}: {cause}", folder.display())
}

/// The file that remembers the hashes of a folder's files.
fn cache_file(folder: &Path) -> Option<PathBuf> {
    let name = Digest::of(folder.as_os_str().as_bytes());
    Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("accelbus").join(name.as_str()))
}

impl Client {
    /// Sends a folder, and gives the digest that a submit names as its `upload`.
    pub async fn upload(&self, folder: impl Into<PathBuf>) -> Result<Digest, Error> {
        let folder = folder.into();
        let upload = tokio::task::spawn_blocking(move || Upload::of(&folder));
        self.send_upload(upload.await.map_err(Error::internal)??, &Progress::default()).await
    }

    /// Sends those files of an upload that the broker does not have from this user. It resumes after a break.
    pub async fn send_upload(&self, upload: Upload, progress: &Progress) -> Result<Digest, Error> {
        upload.check()?;
        let Upload { folder, selection, cache } = upload;
        let source = FolderSource::new(selection.scan, cache).map_err(Error::internal)?;
        let source = Arc::new(Mutex::new(source));
        let mut resumption = Resumption::new(self, progress);
        let sent = loop {
            let opened = self.persist::<OpenUpload>(&Empty {}).await?;
            let (source, progress) = (source.clone(), progress.clone());
            let send = move |stream| {
                transfer::send(
                    &mut *source.lock().unwrap_or_else(PoisonError::into_inner),
                    stream,
                    &progress,
                )
            };
            match async { self.open_stream(opened.stream).await?.run(send).await }.await {
                Ok(sent) => break sent,
                Err(error) => resumption.after(error).await.map_err(|error| Error {
                    message: cannot_upload(&folder, &error.message),
                    ..error
                })?,
            }
        };
        if let Some(file) = cache_file(&folder) {
            // Without it, the next upload only takes longer.
            let _ = source.lock().unwrap_or_else(PoisonError::into_inner).cache.save(&file);
        }
        sent.ok_or_else(|| Error::internal("the broker did not name the upload"))
    }
}
