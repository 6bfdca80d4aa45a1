//! Takes an upload in parts. Any part may be repeated, and a sender that was cut off goes on where it
//! stopped.

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::{UploadRequest, Uploaded},
    digest::{Digest, Hasher},
    limits::{FILE_BYTES, LOG_CHUNK_BYTES},
    phrase::bytes,
};
use accelbus_store::unavailable;

use super::Files;
use crate::db::files::{self, File, upload_name};

impl Files {
    pub async fn take_part(
        &self,
        owner: &Caller,
        request: UploadRequest,
    ) -> Result<Uploaded, Error> {
        let UploadRequest { digest, size, offset, data } = request;
        let too_large = |field, message| Err(Error::new(ErrorCode::TooLarge, message).at(field));
        if size > FILE_BYTES {
            return too_large(
                "size",
                format!("the upload takes {}, and the limit is {}", bytes(size), bytes(FILE_BYTES)),
            );
        }
        if data.len() > LOG_CHUNK_BYTES {
            return too_large("data", format!("a part has at most {LOG_CHUNK_BYTES} bytes"));
        }
        if size == 0 || offset.saturating_add(data.len() as u64) > size {
            return Err(Error::field("size", "must be that of the whole archive, from 1"));
        }

        let name = upload_name(owner, &digest);
        let mut held = self.hold().await;
        let mut file = held.find(&name).await?.unwrap_or_else(|| File::empty(name));
        if file.is_whole {
            held.append(&mut file, Vec::new()).await?;
        } else if offset == file.size as u64 && !data.is_empty() {
            if !self.database.disk_status().has_room_for(size - offset) {
                let message = format!(
                    "the broker's disk has no room for an upload of {}. An admin must free some space there",
                    bytes(size)
                );
                return too_large("size", message);
            }
            if !held.make_room(size - offset).await? {
                let message = format!(
                    "there is no room for an upload of {}: the broker keeps {} of files, and needs those that it has. An admin raises that with --keep-files",
                    bytes(size),
                    bytes(self.most_bytes),
                );
                return too_large("size", message);
            }
            // Making room may have taken an old beginning of this very file.
            file = held.find(&file.name).await?.unwrap_or_else(|| File::empty(file.name));
            if offset == file.size as u64 {
                held.append(&mut file, data).await?;
            }
        }
        if !file.is_whole && file.size as u64 >= size {
            if self.digest_of(&file).await? != digest {
                held.delete(file).await?;
                return Err(Error::field(
                    "digest",
                    "is not the SHA-256 of what was sent; send it again",
                ));
            }
            file.is_whole = true;
            held.append(&mut file, Vec::new()).await?;
        }
        Ok(Uploaded { next_offset: file.size as u64, complete: file.is_whole })
    }

    /// For a submit that names it.
    pub async fn use_upload(&self, owner: &Caller, digest: &Digest) -> Result<(), Error> {
        let mut held = self.hold().await;
        let file = held.find(&upload_name(owner, digest)).await?.filter(|file| file.is_whole);
        let mut file = file.ok_or_else(|| {
            Error::not_found("you have no such upload; send it with `tracker.upload` first")
                .at("upload")
        })?;
        // A sweep of single submits need not write for each.
        match super::is_older_than(&file, super::FRESH / 10) {
            true => held.append(&mut file, Vec::new()).await,
            false => Ok(()),
        }
    }

    async fn digest_of(&self, file: &File) -> Result<Digest, Error> {
        let (mut hasher, mut offset) = (Hasher::default(), 0);
        loop {
            let part = files::read(self.database.reader(), &file.name, offset)
                .await
                .map_err(unavailable)?;
            if part.is_empty() {
                return Ok(hasher.finish());
            }
            hasher.add(&part);
            offset += part.len() as u64;
        }
    }
}
