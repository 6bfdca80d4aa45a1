//! A backup's file: a gzipped tar of one SQLite database for each service, whatever they run on, and
//! of the files that cannot be made again, a local file store among them.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use accelbus_bus::credentials::write_secret;
use accelbus_files::{
    BACKUP_MANIFEST as MANIFEST,
    archive::{self, Limits, Packer},
    folder::Existing,
};
use accelbus_process_tracker::BackedUpFiles;
use accelbus_protocol::{HostName, Timestamp};
use accelbus_store::Location;
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    home::Home,
    machine::{CREDENTIAL, HOST_NAME, Machine},
    services::{Kind, keys_in, prices_in},
    tracker_flags,
};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    made_at: Timestamp,
}

/// A backup, unpacked in a private folder that is laid out like a deployment's home.
pub struct Bundle {
    folder: TempDir,
    pub made_at: Timestamp,
}

/// Beside the databases and the keys.
fn folders(home: &Home) -> [PathBuf; 2] {
    [prices_in(home), home.path().join("tls")]
}

pub(crate) fn private_folder_in(place: &Path) -> anyhow::Result<TempDir> {
    let made = tempfile::Builder::new()
        .prefix(".backup-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(place);
    made.with_context(|| format!("cannot write in {}", place.display()))
}

impl Bundle {
    pub fn new_in(place: &Path) -> anyhow::Result<Self> {
        Ok(Self { folder: private_folder_in(place)?, made_at: Timestamp::now() })
    }

    /// Reads all of it, so a damaged one is refused before anything is changed.
    pub fn unpack(file: &Path, place: &Path) -> anyhow::Result<Self> {
        let folder = private_folder_in(place)?;
        let read = || {
            archive::unpack(
                io::BufReader::new(fs::File::open(file)?),
                folder.path(),
                Limits::NONE,
                Existing::Replace,
            )?;
            let manifest = fs::read(folder.path().join(MANIFEST))
                .ok()
                .context("it is no backup of Accelbus")?;
            let manifest: serde_json::Value = serde_json::from_slice(&manifest)?;
            ensure!(
                manifest["format"].as_u64() <= Some(FORMAT.into()),
                "a later release of Accelbus made it; upgrade to restore it"
            );
            Ok(serde_json::from_value::<Manifest>(manifest)?.made_at)
        };
        let made_at = read().with_context(|| format!("cannot use {}", file.display()))?;
        Ok(Self { folder, made_at })
    }

    /// The file appears whole or not at all, for its owner's eyes only.
    pub fn pack(self, file: &Path, stored: Option<&mut BackedUpFiles>) -> anyhow::Result<()> {
        let manifest = serde_json::to_vec(&Manifest { format: FORMAT, made_at: self.made_at })?;
        fs::write(self.folder.path().join(MANIFEST), manifest)?;
        let beside = private_folder_in(file.parent().unwrap_or(file))?;
        let packed = NamedTempFile::new_in(beside.path())?;
        let mut packer = Packer::new(io::BufWriter::new(packed.as_file()));
        packer.add_folder(self.folder.path())?;
        if let Some(stored) = stored {
            stored.pack(&mut packer)?;
        }
        packer.finish()?;
        drop(packer);
        packed.as_file().sync_all()?;
        packed.persist(file)?;
        Ok(fs::File::open(self.folder.path().join(".."))?.sync_all()?)
    }

    pub fn home(&self) -> Home {
        Home::at(self.folder.path())
    }

    pub fn database(&self, kind: Kind) -> Location {
        Location::Sqlite(self.folder.path().join(format!("{}.db", kind.name())))
    }

    /// The backup's keys file. A deployment on a server that others run may have none.
    pub fn keys(&self) -> Option<PathBuf> {
        Some(keys_in(&self.home())).filter(|keys| keys.exists())
    }

    pub fn take_files_from(&self, home: &Home) -> anyhow::Result<()> {
        if keys_in(home).exists() {
            copy_file(&keys_in(home), &keys_in(&self.home()))?;
        }
        copy_folders(home, &self.home())?;
        tracker_flags::copy_settings(home, &self.home())?;
        let Some(host) = Machine::find(home)?.host_name()? else { return Ok(()) };
        crate::files::write_secret(&self.folder.path().join(HOST_NAME), host.as_str())?;
        copy_agent_settings(home, &self.home(), &host)
    }

    /// Copies all files but the keys into `home`.
    pub fn put_files_in(&self, home: &Home) -> anyhow::Result<()> {
        copy_folders(&self.home(), home)?;
        tracker_flags::copy_settings(&self.home(), home)?;
        // A machine that is a host already keeps its name and its settings, since jobs may be running there.
        let (backed_up, machine) =
            (Machine::find(&self.home())?.host_name()?, Machine::find(home)?);
        let is_a_host = machine.host_name()?.is_some() || machine.file(CREDENTIAL).exists();
        if let Some(host) = backed_up.filter(|_| !is_a_host) {
            copy_agent_settings(&self.home(), home, &host)?;
            machine.remember_host_name(&host)?;
        }
        Ok(())
    }
}

fn copy_agent_settings(from: &Home, to: &Home, host: &HostName) -> anyhow::Result<()> {
    let settings = from.agent_settings(host);
    if settings.exists() { copy_file(&settings, &to.agent_settings(host)) } else { Ok(()) }
}

fn copy_folders(from: &Home, to: &Home) -> anyhow::Result<()> {
    for (from, to) in folders(from).into_iter().zip(folders(to)).filter(|(from, _)| from.exists()) {
        for entry in
            fs::read_dir(&from).with_context(|| format!("cannot read {}", from.display()))?
        {
            let name = entry?.file_name();
            // One that is being written has a hidden name until it is whole.
            if !name.as_encoded_bytes().starts_with(b".") {
                copy_file(&from.join(&name), &to.join(&name))?;
            }
        }
    }
    Ok(())
}

fn copy_file(from: &Path, to: &Path) -> anyhow::Result<()> {
    let copy = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(to.parent().unwrap_or(to))?;
        write_secret(to, &fs::read(from)?)
    };
    copy().with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}
