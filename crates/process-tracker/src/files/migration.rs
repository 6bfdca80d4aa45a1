//! Moves the uploads, outputs and logs that release 0.1.0 kept in the database to the file store.
//!
//! Each file is on record in the store before its rows are deleted, so a start after a crash goes on with
//! the file at which the last one stopped.

use std::{
    fs::{self, File},
    io::{
        self, BufReader,
        ErrorKind::{InvalidData, InvalidInput, UnexpectedEof},
        Seek, Write,
    },
    path::Path,
};

use accelbus_files::{
    archive::{self, Limits},
    folder::{Existing, FolderSource, Scan},
    store::{Pins, StoreSink},
    transfer,
};
use accelbus_protocol::{Caller, Error, job::JobId};
use accelbus_store::unavailable;
use tokio::task::spawn_blocking;

use super::{
    Files,
    archive_uploads::ArchiveWriter,
    sets::{Received, new_set},
    uploads::owner_of_legacy_uploads,
};
use crate::db::{
    file_sets::{FileSet, SetKind},
    host_copies,
    legacy_files::{self, LegacyFile},
};

impl Files {
    pub(super) async fn move_legacy_files(&self) -> Result<(), Error> {
        let mut after = String::new();
        while let Some(file) = self.read(|reader| legacy_files::next(reader, &after)).await? {
            let moving = Error::unavailable("the broker is moving its files to the file store");
            if self.readiness.send_replace(Err(moving.clone())) != Err(moving) {
                tracing::info!("moving the files in the database to {}", self.store.location());
            }
            match self.move_file(&file).await {
                Ok(()) => legacy_files::delete(&self.database, &file).await.map_err(unavailable)?,
                Err(error) if error.is_transient() => return Err(error),
                // One bad file must not keep the store from opening.
                Err(error) => tracing::error!("{} stays in the database: {error}", file.name),
            }
            after = file.name;
        }
        Ok(())
    }

    async fn move_file(&self, file: &LegacyFile) -> Result<(), Error> {
        let job = |id: &str| id.parse::<u64>().map_err(Error::internal).and_then(JobId::try_from);
        match file.name.split('.').collect::<Vec<_>>()[..] {
            ["log", id, stream, start] if file.size > 0 => {
                self.move_log(file, job(id)?, stream, start).await
            }
            // It had not arrived in full, or it has been moved and was being deleted.
            _ if !file.is_whole || file.size == 0 => Ok(()),
            ["upload", project, _] => {
                self.move_upload(file, &owner_of_legacy_uploads(&project.parse()?)?).await
            }
            ["output", id] => self.move_output(file, job(id)?).await,
            _ => Err(Error::invalid("its name is of no known kind")),
        }
    }

    async fn move_upload(&self, file: &LegacyFile, owner: &Caller) -> Result<(), Error> {
        let (mut writer, mut start) = (ArchiveWriter::new(&self.store, owner), 0);
        while let data @ [_, ..] =
            &self.read(|reader| legacy_files::part(reader, &file.name, start)).await?[..]
        {
            writer.write(data).await?;
            start += data.len() as i64;
        }
        self.keep_upload(owner, writer.finish(owner).await?).await
    }

    async fn move_output(&self, file: &LegacyFile, id: JobId) -> Result<(), Error> {
        let rows =
            self.read(|reader| host_copies::of_jobs(reader, std::slice::from_ref(&id))).await?;
        let attempt = rows.iter().map(|row| row.attempt).min().unwrap_or(1);
        let unpack = |archive, folder: &Path| {
            archive::unpack(BufReader::new(archive), folder, Limits::NONE, Existing::Replace)
                .map(drop)
        };
        self.move_as_set(file, id, (SetKind::Results, String::new(), attempt), unpack).await
    }

    /// Each run of a log becomes a set of its own.
    async fn move_log(
        &self,
        file: &LegacyFile,
        id: JobId,
        stream: &str,
        start: &str,
    ) -> Result<(), Error> {
        let (stream, start) = (stream.to_owned(), start.to_owned());
        let place = move |mut run: File, folder: &Path| {
            fs::create_dir(folder.join(&stream))?;
            io::copy(&mut run, &mut File::create(folder.join(&stream).join(&start))?).map(drop)
        };
        self.move_as_set(file, id, (SetKind::Logs, file.name.clone(), 0), place).await
    }

    /// `lay_out` makes the set's files in a folder, from the content of the released file.
    async fn move_as_set(
        &self,
        file: &LegacyFile,
        id: JobId,
        (kind, name, attempt): (SetKind, String, i64),
        lay_out: impl FnOnce(File, &Path) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        let Some(job) = self.job(id).await? else { return Ok(()) };
        let failed = |error: io::Error| {
            let message = format!("cannot move {} to the file store: {error}", file.name);
            let is_damaged = matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof);
            if is_damaged { Error::invalid(message) } else { Error::unavailable(message) }
        };
        // The system's folder for temporary files may be small, or in memory.
        let scratch = self.store.folder().unwrap_or_else(std::env::temp_dir);
        let (mut content, mut start) = (tempfile::tempfile_in(&scratch).map_err(failed)?, 0);
        while let data @ [_, ..] =
            &self.read(|reader| legacy_files::part(reader, &file.name, start)).await?[..]
        {
            content.write_all(data).map_err(failed)?;
            start += data.len() as i64;
        }
        let mut sink = StoreSink::new(Pins::new(&self.store, &job.owner));
        let store = move || {
            let folder = tempfile::tempdir_in(scratch)?;
            content.rewind()?;
            lay_out(content, folder.path())?;
            let mut source = FolderSource::new(Scan::of(folder.path()), Default::default())?;
            let listing = transfer::copy(&mut source, &mut sink).map_err(io::Error::other)?;
            match listing.missing.is_empty() {
                true => Ok(sink.into_manifest(listing)),
                false => Err(io::Error::new(InvalidData, listing.missing.describe())),
            }
        };
        let (manifest, pins) =
            spawn_blocking(store).await.map_err(Error::internal)?.map_err(failed)?;
        let set =
            FileSet { name, job: Some(id.get() as i64), attempt, ..new_set(kind, &job.owner) };
        self.keep_saved(id, Received::new(set, &manifest, pins).await?).await
    }
}
