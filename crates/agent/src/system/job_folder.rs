//! Looks at the folder that a job is to start in, with the rights of the job's account.

use std::{io, path::Path};

use accelbus_bus::origin;
use accelbus_protocol::{
    Error,
    api::agent::{Ending, FolderRequest},
    job::StartError,
    origin::FolderIdentity,
    phrase::quoted,
};
use rustix::{fs::Access, io::Errno};

use super::run_as::AccountRule;

/// Tells the tracker which folder this host has at a path, so that it can compare the submitter's.
pub async fn identify(
    accounts: AccountRule,
    FolderRequest { path, user }: FolderRequest,
) -> Result<Option<FolderIdentity>, Error> {
    let look = move || {
        let account = accounts.choose(&user, |_| Ok("/".into()));
        let look = || origin::identify(Path::new(&path));
        match account.map_err(|_| io::Error::other("the user has no account here"))? {
            Some(account) => account.act(look)?,
            None => look(),
        }
    };
    // A network file system can hang.
    match tokio::task::spawn_blocking(look).await.map_err(Error::internal)? {
        Ok(identity) => Ok(Some(identity)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::unavailable(format!("cannot look at the folder: {error}"))),
    }
}

/// Refuses a folder that the calling thread cannot read, or that is not the `expected` one.
pub fn check(folder: &Path, expected: Option<&FolderIdentity>) -> Result<(), Ending> {
    let name = quoted(&folder.to_string_lossy());
    let is_another = |expected: &FolderIdentity| {
        origin::identify(folder).is_ok_and(|here| !here.matches(expected))
    };
    let fault = match rustix::fs::access(folder.join("."), Access::READ_OK | Access::EXEC_OK) {
        Ok(()) if expected.is_some_and(is_another) => {
            format!("the folder {name} here is not the one that the job was submitted from")
        }
        Ok(()) => return Ok(()),
        Err(Errno::NOENT) => format!("the folder {name} does not exist"),
        Err(error) => format!("cannot enter the folder {name} under the job's account: {error}"),
    };
    let message = format!("{fault}. Send it with --upload, or name another with --cwd");
    Err(Ending::bad_job(StartError::BadFolder, message))
}
