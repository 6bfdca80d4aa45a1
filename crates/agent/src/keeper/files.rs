//! The files that an attempt needs on its host: made before it starts, and removed when it has ended.
//!
//! Users may be able to write where these lie, so root follows no link there, and whatever a job's
//! own input can steer is done under the job's account.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, BufReader, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    api::agent::Ending, job::StartError, limits::UNPACKED_BYTES, phrase::quoted,
};
use rustix::fs::{Mode, OFlags};

use super::{limits, wire::Launch};
use crate::system::{
    account::Account,
    shortage::{self, bad_host},
};

/// The files of one attempt.
pub struct Files {
    pub output: PathBuf,
    output_mark: PathBuf,
    copy_of_upload: Option<PathBuf>,
    script: Option<PathBuf>,
}

impl Files {
    pub fn make(launch: &Launch) -> Result<Self, Ending> {
        let account = launch.account.as_ref();
        make_folder(&launch.output, account).map_err(bad_host("make the output folder"))?;
        let files = Self {
            output: launch.output.clone(),
            output_mark: launch.output_mark.clone(),
            copy_of_upload: launch.upload.as_ref().map(|_| launch.cwd.clone()),
            script: launch.script.clone(),
        };
        // A keeper that was killed may have left them.
        files.remove_copies();
        if let (Some(path), Some(text)) = (&launch.script, &launch.process.script) {
            write_script(path, text, account).map_err(bad_host("write the script"))?;
        }
        if let Some(archive) = &launch.upload {
            let archive = BufReader::new(File::open(archive).map_err(bad_host("read the upload"))?);
            make_folder(&launch.cwd, account).map_err(bad_host("make the job's folder"))?;
            launch.as_the_job(|| {
                match accelbus_archive::unpack(archive, &launch.cwd, UNPACKED_BYTES) {
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        let message = format!("its upload is unusable: {error}");
                        Err(Ending::bad_job(StartError::BadUpload, message))
                    }
                    unpacked => unpacked.map_err(bad_host("unpack the upload")),
                }
            })?;
        }
        Ok(files)
    }

    /// The output folder, if the job left anything there. Otherwise it is removed.
    pub fn left_output(&self) -> Option<String> {
        let kept = fs::remove_dir(&self.output)
            .err()
            .filter(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty);
        // Without the mark, it is merely never cleaned up.
        kept.inspect(|_| _ = File::create(&self.output_mark))
            .map(|_| self.output.to_string_lossy().into())
    }

    fn remove_copies(&self) {
        self.copy_of_upload.iter().for_each(|folder| _ = fs::remove_dir_all(folder));
        self.script.iter().for_each(|file| _ = fs::remove_file(file));
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        self.remove_copies();
    }
}

/// Opens the job's own files for its standard output and error. The caller has the job's rights.
pub fn open_copies(launch: &Launch) -> Result<[Option<File>; 2], Ending> {
    let open = |name: &Option<PathBuf>| {
        let Some(path) = name.as_ref().map(|name| launch.cwd.join(name)) else { return Ok(None) };
        let open = || {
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
