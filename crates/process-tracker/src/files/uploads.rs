//! Takes uploaded folders, and gives them to the hosts that run their jobs.
//!
//! Each user has uploads of their own. A digest is in the job's record, so anyone in the project could
//! otherwise run a job in a copy of a colleague's files.

use std::{sync::Arc, time::Duration};

use accelbus_bus::stream::Stream;
use accelbus_files::{
    Listing,
    listing::{BLOCK_BYTES, Manifest},
    store::{Pins, StoreSink},
    transfer::{Progress, Receiver},
};
use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, ProjectName,
    digest::Digest,
    limits::UPLOAD_BYTES,
    phrase::bytes,
    stream::{Peer, StreamId},
};
use tokio::task::spawn_blocking;

use super::{
    Files,
    sets::{Received, new_set},
};
use crate::{
    db::file_sets::{self, Completeness, FileSet, SetKind, SetState},
    job::JobRecord,
};

/// A sweep of single submits notes the use of its upload only this often.
const USE_INTERVAL: Duration = Duration::from_secs(60);

/// Release 0.1.0 kept uploads by project. They are stored under this name, which no user can have.
pub fn owner_of_legacy_uploads(project: &ProjectName) -> Result<Caller, Error> {
    Ok(Caller { project: ProjectName::shared(), user: project.as_str().parse()? })
}

pub fn no_room(size: u64) -> Error {
    let message = format!(
        "the broker's disk has no room for an upload of {}. An admin must free some space there",
        bytes(size)
    );
    Error::new(ErrorCode::TooLarge, message).at("size")
}

impl Files {
    /// Opens a stream on which a user sends a folder.
    pub async fn open_upload(self: &Arc<Self>, owner: Caller) -> Result<StreamId, Error> {
        let peer = Peer::Member(owner.clone());
        let slot = self.slots.take(&peer)?;
        self.ready_store().await?;
        let ((id, stream), files) = (self.open_stream(&peer).await?, self.clone());
        self.spawn(async move {
            if let Err(error) = files.receive_upload(&owner, stream).await {
                tracing::debug!("an upload of {} has ended early: {error}", owner.user);
            }
            drop(slot);
        });
        Ok(id)
    }

    async fn receive_upload(&self, owner: &Caller, stream: Stream) -> Result<(), Error> {
        let _closer = stream.closer();
        let mut sink = StoreSink::new(Pins::new(&self.store, owner));
        let is_full = self.database.disk_status().full;
        let receive = move || {
            let mut receiver = Receiver::open(stream)?;
            let outcome = check(&receiver.listing, is_full)
                .and_then(|()| receiver.receive(&mut sink, &Progress::default()))
                .and_then(|()| check(&receiver.listing, is_full));
            let stored = sink.into_manifest(receiver.listing.clone());
            Ok::<_, Error>((receiver, stored, outcome))
        };
        let (receiver, (manifest, pins), outcome) =
            spawn_blocking(receive).await.map_err(Error::internal)??;
        let outcome = self.record_upload(owner, manifest, pins, outcome).await.map(Some);
        let concluded = spawn_blocking(move || drop(receiver.conclude(&outcome)));
        concluded.await.map_err(Error::internal)
    }

    /// What has arrived of an upload that broke off is kept too, so that the next try sends only the rest.
    async fn record_upload(
        &self,
        owner: &Caller,
        manifest: Manifest,
        pins: Pins,
        outcome: Result<(), Error>,
    ) -> Result<Digest, Error> {
        let is_full = self.store.space().is_some_and(|space| !space.has_room_for(BLOCK_BYTES));
        let outcome = outcome.map_err(|error| match is_full && error.is_transient() {
            true => no_room(manifest.listing.tally().bytes),
            false => error,
        });
        if let Err(error) = outcome.as_ref()
            && manifest.hashes().next().is_none()
        {
            return Err(error.clone());
        }
        let mut received = Received::new(new_set(SetKind::Upload, owner), &manifest, pins).await?;
        let digest = Digest::of(&received.set.manifest);
        match &outcome {
            Ok(()) => received.set.name = digest.to_string(),
            Err(error) if error.code == ErrorCode::TooLarge => {
                received.set.state = SetState::Deleted
            }
            Err(_) => received.set.completeness = Completeness::Interrupted,
        }
        self.keep_upload(owner, received).await?;
        outcome.and(Ok(digest))
    }

    pub(super) async fn keep_upload(
        &self,
        owner: &Caller,
        received: Received,
    ) -> Result<(), Error> {
        let _deciding = self.upload_decisions.lock().await;
        let earlier_sets =
            self.read(|reader| file_sets::uploads_named(reader, owner, &received.set.name)).await?;
        self.record(received, &earlier_sets).await
    }

    pub(super) async fn find_upload(
        &self,
        owner: &Caller,
        digest: &Digest,
    ) -> Result<Option<FileSet>, Error> {
        self.check_migrated().await?;
        let named =
            self.read(|reader| file_sets::uploads_named(reader, owner, digest.as_str())).await?;
        Ok(named.into_iter().min_by_key(|set| set.completeness))
    }

    /// Refuses a submit that names an upload which its user lacks. The look counts as a use, and nothing
    /// that was used in the last minutes is deleted, so the upload is still there when the submit commits.
    pub async fn use_upload(&self, owner: &Caller, digest: &Digest) -> Result<(), Error> {
        let find = async || {
            let set = self
                .find_upload(owner, digest)
                .await?
                .filter(|it| it.completeness == Completeness::Whole);
            set.ok_or_else(|| {
                Error::not_found("you have no such upload; send it with `tracker.upload` first")
                    .at("upload")
            })
        };
        if find().await?.is_older_than(USE_INTERVAL) {
            let _deciding = self.upload_decisions.lock().await;
            let set = find().await?;
            self.commit(|writes| set.set_used(writes)).await?;
        }
        Ok(())
    }

    /// The upload with which a job was submitted.
    pub(super) async fn upload_of(&self, job: &JobRecord) -> Result<FileSet, Error> {
        let none = || Error::not_found(format!("job {} has no upload", job.id));
        let digest = job.spec.attachments.upload.as_ref().ok_or_else(none)?;
        for owner in [&*job.owner, &owner_of_legacy_uploads(&job.owner.project)?] {
            if let Some(set) = self.find_upload(owner, digest).await? {
                return Ok(set);
            }
        }
        Err(Error::not_found(format!("the broker no longer has the upload of job {}", job.id)))
    }

    /// Opens a stream on which a host receives the upload of one of its jobs.
    pub async fn send_upload(
        self: &Arc<Self>,
        job: &JobRecord,
        host: HostName,
    ) -> Result<StreamId, Error> {
        let slot = self.slots.take(&Peer::Host(host))?;
        self.send(self.open_stored(&self.upload_of(job).await?).await?, slot).await
    }
}

/// Refuses an upload that is too large, or that lacks a file. A job must never run on a part of its code.
fn check(listing: &Listing, is_disk_full: bool) -> Result<(), Error> {
    let size = listing.tally().bytes;
    if size > UPLOAD_BYTES {
        let message =
            format!("the upload takes {}, and the limit is {}", bytes(size), bytes(UPLOAD_BYTES));
        return Err(Error::new(ErrorCode::TooLarge, message));
    }
    if is_disk_full {
        return Err(no_room(size));
    }
    match listing.missing.is_empty() {
        true => Ok(()),
        false => Err(Error::invalid(format!("the upload lacks {}", listing.missing.describe()))),
    }
}
