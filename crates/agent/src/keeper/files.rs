//! The files that an attempt needs on its host: made before it starts, and removed when it has ended,
//! apart from its results.
//!
//! Users may be able to write where these lie, so root follows no link there, and whatever a job's
//! own input can steer is done under the job's account.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use accelbus_files::{pack::Pack, results::Baseline};
use accelbus_protocol::{
    api::agent::Ending,
    job::StartError,
    phrase::{listed, quoted},
    results::Tally,
};
use rustix::fs::{Mode, OFlags};

use super::{limits, results::ResultFolders, reusable_folders::ReusableFolders, wire::Launch};
use crate::{
    folder::places::ignore_if_missing,
    system::{
        account::Account,
        shortage::{self, bad_host},
    },
};

/// The files of one attempt. When this is dropped, only the job's results are left.
pub struct Files {
    folders: ResultFolders,
    output_mark: PathBuf,
    script: Option<PathBuf>,
    is_first_start: bool,
    is_finished: bool,
    /// The caches and environments that [`Self::finish`] has deleted.
    deleted_caches: Vec<PathBuf>,
}

impl Files {
    pub fn make(launch: &Launch, reusable: &mut ReusableFolders) -> Result<Self, Ending> {
        let account = launch.account.as_ref();
        let folders = ResultFolders::new(&launch.output, launch.upload.is_some());
        if !launch.is_first_start {
            // An earlier keeper may have been killed before it could do this.
            let _ = folders.mend();
        }
        reusable.move_to(&launch.output, launch);
        make_folder(&launch.output, account).map_err(bad_host("make the output folder"))?;
        let files = Self {
            folders,
            is_first_start: launch.is_first_start,
            output_mark: launch.output_mark.clone(),
            script: launch.script.clone(),
            is_finished: false,
            deleted_caches: Vec::new(),
        };
        if let (Some(path), Some(text)) = (&launch.script, &launch.process.script) {
            // A keeper that was killed may have left one.
            let _ = fs::remove_file(path);
            write_script(path, text, account).map_err(bad_host("write the script"))?;
        }
        if let Some(upload) = &launch.upload {
            make_folder(&launch.cwd, account).map_err(bad_host("make the job's folder"))?;
            files.unpack(launch, upload)?;
        }
        Ok(files)
    }

    /// Fills the working folder with the upload, around what the job's earlier attempts have left there.
    fn unpack(&self, launch: &Launch, upload: &Path) -> Result<(), Ending> {
        let (folders, unwritable) = (&self.folders, bad_host("note the job's files"));
        let pack = File::open(upload).and_then(Pack::open).map_err(|error| {
            // The next attempt here then fetches it anew.
            let _ = fs::remove_file(upload);
            bad_host("read the upload")(error)
        })?;
        folders.remove_old_upload().map_err(&unwritable)?;
        let baseline = launch.as_the_job(|| Ok(Baseline::before_unpacking(&folders.roots)))?;
        folders.write_baseline(&baseline).map_err(&unwritable)?;
        let baseline = launch.as_the_job(|| match pack.unpack(&launch.cwd) {
            Ok(()) => Ok(baseline.after_unpacking(&folders.roots)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(Ending::bad_job(
                StartError::BadUpload,
                format!("its upload is unusable: {error}"),
            )),
            Err(error) => Err(bad_host("unpack the upload")(error)),
        });
        let baseline = baseline.inspect_err(|_| _ = fs::remove_file(upload))?;
        folders.write_baseline(&baseline).map_err(&unwritable)
    }

    pub fn output(&self) -> &Path {
        &self.folders.roots.top
    }

    /// Removes all but the job's results. If there are any, it gives their size, as far as that can be told.
    pub fn finish(&mut self) -> Option<Option<Tally>> {
        self.is_finished = true;
        if let Some(script) = &self.script {
            let _ = fs::remove_file(script);
        }
        // Most jobs leave nothing, and this is the quickest way to see that.
        if self.is_first_start
            && self.folders.roots.work.is_none()
            && fs::remove_dir(self.output()).or_else(ignore_if_missing).is_ok()
        {
            return None;
        }
        // If the job has deleted all of its folders, there is nothing to mend.
        if self.folders.mend().is_err() && ResultFolders::find(self.output()).is_none() {
            return None;
        }
        let tally = self.folders.prune().map(|pruned| {
            self.deleted_caches = pruned.caches;
            pruned.results
        });
        if let Ok(None) = tally {
            let _ = ResultFolders::remove(self.output());
            return None;
        }
        // Without the mark, the folder is merely never cleaned up.
        let _ = File::create(&self.output_mark);
        Some(tally.ok().flatten())
    }

    /// Tells the job's owner that some of a node's files are not its own.
    pub fn describe_borrowed(&self) -> Option<&'static str> {
        self.folders.has_borrowed().then_some(
            "this node starts with a copy of each of node 0's results that it lacks, as on a shared disk. \
             A file that is one node's alone needs the rank in its name",
        )
    }

    /// Names the deleted caches for the job's owner, who may have meant to keep something in one.
    pub fn describe_deleted_caches(&self) -> Option<String> {
        let names = self.deleted_caches.iter().map(|path| quoted(&path.to_string_lossy()));
        (!self.deleted_caches.is_empty()).then(|| {
            format!(
                "caches and environments are no results, so these were not kept: {}. \
                 To keep a file of theirs, link to it from $ACCELBUS_OUTPUT",
                listed(names, "and")
            )
        })
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if !self.is_finished {
            self.finish();
        }
    }
}

/// Opens the job's own files for its standard output and error. The caller has the job's rights.
pub fn open_copies(launch: &Launch) -> Result<[Option<File>; 2], Ending> {
    let open = |name: &Option<PathBuf>| {
        let Some(path) = name.as_ref().map(|name| launch.cwd.join(name)) else { return Ok(None) };
        let open = || {
            // An earlier attempt in a container may have left a link, which would be followed on the host.
            let is_among_results =
                |it: &&Path| it.starts_with(&launch.output) && *it != launch.output;
            if launch.container.is_some()
                && path.ancestors().filter(is_among_results).any(Path::is_symlink)
            {
                return Err(io::Error::other("it is reached through a link that the job has made"));
            }
            path.parent().map(fs::create_dir_all).transpose()?;
            // A pipe that nobody reads must not hold the keeper up.
            let flags = OFlags::WRONLY
                | OFlags::CREATE
                | OFlags::APPEND
                | OFlags::NONBLOCK
                | OFlags::CLOEXEC;
            io::Result::Ok(Some(File::from(rustix::fs::open(&path, flags, Mode::from(0o666))?)))
        };
        limits::with_umask(launch.umask(), open).map_err(|error| {
            match shortage::is_cause_of(&error) {
                true => bad_host("open the job's file")(error),
                false => Ending::bad_job(
                    StartError::BadFile,
                    format!("cannot write {}: {error}", quoted(&path.to_string_lossy())),
                ),
            }
        })
    };
    let files = [open(&launch.stdout.copy)?, open(&launch.stderr.copy)?];
    // Neither is emptied until both are open, so that a job that cannot start loses nothing.
    if launch.is_first_start && !launch.process.append_to_files {
        for file in files.iter().flatten().filter(|it| it.metadata().is_ok_and(|it| it.is_file())) {
            let cause = |error| format!("cannot empty the file for its output: {error}");
            file.set_len(0).map_err(|error| Ending::bad_job(StartError::BadFile, cause(error)))?;
        }
    }
    Ok(files)
}

/// Makes a folder that only the account can enter. It takes no folder from another account, and from root only an empty one, such as it has just made.
pub fn make_folder(path: &Path, account: Option<&Account>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let Some(account) = account else { return Ok(()) };
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let owner = folder.metadata()?.uid();
    if owner != account.uid && (owner != 0 || fs::read_dir(path)?.next().is_some()) {
        return Err(io::Error::other(format!("{} is another account's", path.display())));
    }
    folder.set_permissions(Permissions::from_mode(0o700))?;
    fchown(&folder, Some(account.uid), Some(account.gid))
}

fn write_script(path: &Path, text: &str, account: Option<&Account>) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(path)?;
    file.write_all(text.as_bytes())?;
    account.map_or(Ok(()), |account| fchown(&file, Some(account.uid), Some(account.gid)))
}
