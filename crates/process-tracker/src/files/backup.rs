//! The file store's part in a backup and in a restore.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use accelbus_files::{
    Hash,
    archive::Packer,
    folder::Scan,
    listing::Kind,
    store::{self, Store},
};
use accelbus_protocol::{
    Error,
    phrase::{bytes, counted},
};
use accelbus_store::{Database, Location, ServiceError};

use super::{MARKER, open_store};
use crate::db::{
    self,
    file_sets::{self, Completeness},
};

/// The folder in a backup that holds the store's blocks.
const FOLDER: &str = "files";

/// The files that a backup of the tracker's records refers to.
pub struct BackedUpFiles {
    store: Store,
    keys: Vec<String>,
    /// Says what the backup does not hold, a sentence for each kind.
    pub left_out: Vec<String>,
}

impl BackedUpFiles {
    /// `records` is the backup's own copy of the tracker's database.
    pub async fn of(records: &Location, location: &store::Location) -> Result<Self, ServiceError> {
        let records = Database::open(records, &db::SCHEMA).await?;
        let store = open_store(records.reader(), location).await?;
        let (mut keys, mut left_out) = (Vec::<String>::new(), Vec::new());
        if store.folder().is_none() {
            left_out
                .push(format!("the uploads and results in {location}; back that bucket up too"));
        } else {
            while let page @ [_, ..] = &file_sets::blocks_after(
                records.reader(),
                keys.last().map_or("", |it| it),
            )
            .await?[..]
            {
                keys.extend_from_slice(page);
            }
        }
        if !keys.is_empty() && store.has(vec![MARKER.into()]).result().await? != [true] {
            keys.clear();
            left_out.push(format!("all uploads and saved results, since {location} is not the tracker's file store; name that with --files"));
        }
        if let (jobs @ 1.., size) = db::results::only_on_hosts(records.reader()).await? {
            // The results of a lost attempt, or of the released version, may not have been measured yet.
            let size = if size > 0 { format!(" ({})", bytes(size)) } else { String::new() };
            left_out.push(format!(
                "the results of {}{size} that only hosts have; `accelbus results` lists them",
                counted(jobs, "job"),
            ));
        }
        records.close().await?;
        Ok(Self { store, keys, left_out })
    }

    /// Adds the blocks to the backup.
    pub fn pack(&mut self, packer: &mut Packer<impl Write>) -> io::Result<()> {
        let Some(folder) = self.store.folder() else { return Ok(()) };
        let mut gone = 0;
        for key in &self.keys {
            match File::open(folder.join(key)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => gone += 1,
                file => packer.add_file(file?, &Path::new(FOLDER).join(key))?,
            }
        }
        if gone > 0 {
            self.left_out.push(format!(
                "{} of the file store, deleted while the backup was made or lost before",
                counted(gone, "block")
            ));
        }
        Ok(())
    }
}

/// Moves the blocks of an unpacked backup into a store. `records` is the backup's copy of the tracker's database.
///
/// It gives false if neither the backup nor the store has the files that the records name. The store is put to use
/// all the same. The records of those files stay, so the files are found if the old store is copied in later.
pub async fn restore_files(
    unpacked: &Path,
    records: &Location,
    location: &store::Location,
) -> Result<bool, ServiceError> {
    let folder = unpacked.join(FOLDER);
    let records = Database::open(records, &db::SCHEMA).await?;
    let store = open_store(records.reader(), location).await?;
    let needs_files = file_sets::has_any(records.reader()).await?;
    let Ok(projects) = fs::read_dir(&folder) else {
        let lacks_them = needs_files && store.has(vec![MARKER.into()]).result().await? != [true];
        if lacks_them {
            store.put_anyway(MARKER.into(), Vec::new()).result().await?;
        }
        mark_missing_results(&records, &store).await?;
        records.close().await?;
        return Ok(!lacks_them);
    };
    records.close().await?;
    // One user at a time, since a listing has a limit on its length.
    for user in
        projects.flatten().flat_map(|project| fs::read_dir(project.path())).flatten().flatten()
    {
        let listing = Scan::of(&user.path()).into_listing().map_err(Error::internal)?;
        if !listing.missing.is_empty() {
            return Err(
                Error::internal(format!("cannot read {}", listing.missing.describe())).into()
            );
        }
        for block in listing.entries().iter().filter(|entry| entry.kind != Kind::Folder) {
            let path = user.path().join(&block.path);
            let key = path.strip_prefix(&folder).map_err(Error::internal)?.to_string_lossy();
            store.put(key.into(), fs::read(&path).map_err(Error::internal)?)?.result().await?;
            fs::remove_file(&path).map_err(Error::internal)?;
        }
    }
    store.put_anyway(MARKER.into(), Vec::new()).result().await?;
    Ok(true)
}

/// Marks the saved results that the store lacks, so that the hosts' copies of them count as the last.
async fn mark_missing_results(records: &Database, store: &Store) -> Result<(), ServiceError> {
    let mut after = String::new();
    while let sets @ [.., last] =
        &file_sets::whole_results_after(records.reader(), &after).await?[..]
    {
        let mut manifests = Vec::new();
        for set in sets {
            let hash = Hash::from_hex(&set.manifest).map_err(Error::internal)?;
            manifests.push(store::key(&set.owner()?, hash));
        }
        let mut writes = records.writes();
        for (set, is_there) in sets.iter().zip(store.has(manifests).result().await?) {
            if !is_there {
                set.set_completeness(&mut writes, Completeness::MissingFiles);
            }
        }
        records.commit(writes).await?;
        after.clone_from(&last.id);
    }
    Ok(())
}
