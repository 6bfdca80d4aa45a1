//! Takes an upload as a gzipped tar, in the parts of `tracker.upload`.
//!
//! Any part may be repeated. How far an upload has come is known only in memory, so after a restart the
//! sender is asked for its first part again.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use accelbus_files::{
    Hash, Listing,
    listing::{BLOCK_BYTES, Manifest},
    store::{Pins, Store},
    transfer::Content,
};
use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::{UploadRequest, Uploaded},
    digest::{Digest, Hasher},
    limits::{ARCHIVE_BYTES, LOG_CHUNK_BYTES, TRANSFERS_PER_USER},
    phrase::bytes,
};
use tokio::time::Instant;

use super::{
    Files, lock,
    sets::{Received, new_set},
    uploads::no_room,
};
use crate::db::file_sets::{FileSet, SetKind};

/// An upload that gets no part for this long is given up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// An archive on its way into the store.
pub struct ArchiveWriter {
    pins: Pins,
    hashes: Vec<Option<Hash>>,
    /// The bytes after the last whole block.
    rest: Vec<u8>,
    hasher: Hasher,
    length: u64,
}

impl ArchiveWriter {
    pub fn new(store: &Store, owner: &Caller) -> Self {
        let pins = Pins::new(store, owner);
        Self { pins, hashes: Vec::new(), rest: Vec::new(), hasher: Hasher::default(), length: 0 }
    }

    pub async fn write(&mut self, data: &[u8]) -> Result<(), Error> {
        self.hasher.add(data);
        self.length += data.len() as u64;
        self.rest.extend(data);
        while self.rest.len() >= BLOCK_BYTES as usize {
            let after = self.rest.split_off(BLOCK_BYTES as usize);
            self.store_rest().await?;
            self.rest = after;
        }
        Ok(())
    }

    async fn store_rest(&mut self) -> Result<(), Error> {
        let content = Content::new(std::mem::take(&mut self.rest));
        self.hashes.push(Some(content.hash));
        self.pins.put(content).await?.result().await
    }

    /// Gives the upload, which is named by the digest of all that was written.
    pub async fn finish(mut self, owner: &Caller) -> Result<Received, Error> {
        if !self.rest.is_empty() {
            self.store_rest().await?;
        }
        let manifest =
            Manifest::new(Listing::of_archive(self.length).map_err(Error::internal)?, self.hashes);
        let set =
            FileSet { name: self.hasher.finish().to_string(), ..new_set(SetKind::Upload, owner) };
        Received::new(set, &manifest, self.pins).await
    }
}

/// The uploads that have begun and not ended, the one with the oldest part first.
#[derive(Default)]
pub struct Unfinished(Mutex<Vec<Upload>>);

struct Upload {
    owner: Caller,
    digest: Digest,
    heard_at: Instant,
    /// It is taken out while a part is written, so a write that fails starts the upload over.
    writer: Arc<tokio::sync::Mutex<Option<ArchiveWriter>>>,
}

impl Unfinished {
    fn writer(
        &self,
        owner: &Caller,
        digest: &Digest,
    ) -> Arc<tokio::sync::Mutex<Option<ArchiveWriter>>> {
        let mut uploads = lock(&self.0);
        let known = uploads.extract_if(.., |it| it.owner == *owner && it.digest == *digest).next();
        let writer = known.map(|upload| upload.writer).unwrap_or_default();
        let mut own = uploads.iter().enumerate().filter(|(_, it)| it.owner == *owner);
        if let Some((oldest, _)) = own.next().filter(|_| own.count() + 1 >= TRANSFERS_PER_USER) {
            uploads.remove(oldest);
        }
        uploads.push(Upload {
            owner: owner.clone(),
            digest: digest.clone(),
            heard_at: Instant::now(),
            writer: writer.clone(),
        });
        writer
    }

    pub fn forget_idle(&self) {
        lock(&self.0).retain(|upload| upload.heard_at.elapsed() < IDLE_TIMEOUT);
    }
}

impl Files {
    pub async fn take_part(
        &self,
        owner: &Caller,
        request: UploadRequest,
    ) -> Result<Uploaded, Error> {
        check(&request)?;
        let UploadRequest { digest, size, offset, data } = request;
        let store = self.ready_store().await?;
        let place = self.archive_uploads.writer(owner, &digest);
        let mut place = place.lock().await;
        match self.use_upload(owner, &digest).await {
            Err(error) if error.code == ErrorCode::NotFound => {}
            used => return used.and(Ok(Uploaded { next_offset: size, complete: true })),
        }
        let length = place.as_ref().map_or(0, |writer| writer.length);
        if length < size && (offset != length || data.is_empty()) {
            return Ok(Uploaded { next_offset: length, complete: false });
        }
        let has_room = store.space().is_none_or(|space| space.has_room_for(size - offset));
        if !has_room || self.database.disk_status().full {
            return Err(no_room(size));
        }

        let mut writer = place.take().unwrap_or_else(|| ArchiveWriter::new(store, owner));
        writer.write(&data).await?;
        let next_offset = writer.length;
        if next_offset < size {
            *place = Some(writer);
            return Ok(Uploaded { next_offset, complete: false });
        }
        let received = writer.finish(owner).await?;
        if received.set.name != digest.as_str() {
            return Err(Error::field(
                "digest",
                "is not the SHA-256 of what was sent; send it again",
            ));
        }
        self.keep_upload(owner, received).await?;
        Ok(Uploaded { next_offset, complete: true })
    }
}

fn check(UploadRequest { size, offset, data, .. }: &UploadRequest) -> Result<(), Error> {
    let too_large = |field, message| Err(Error::new(ErrorCode::TooLarge, message).at(field));
    if *size > ARCHIVE_BYTES {
        return too_large(
            "size",
            format!("the upload takes {}, and the limit is {}", bytes(*size), bytes(ARCHIVE_BYTES)),
        );
    }
    if data.len() > LOG_CHUNK_BYTES {
        return too_large("data", format!("a part has at most {LOG_CHUNK_BYTES} bytes"));
    }
    if *size == 0 || offset.saturating_add(data.len() as u64) > *size {
        return Err(Error::field("size", "must be that of the whole archive, from 1"));
    }
    Ok(())
}
