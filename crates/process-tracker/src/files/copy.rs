//! Copies completed jobs' outputs from their hosts, so that they outlive them.
//!
//! The commit that completes a job notes its output as awaited, so none is forgotten in a restart.

use std::{sync::Arc, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::agent::{OutputRequest, ReadOutput},
    limits::{FILE_BYTES, LOG_CHUNK_BYTES},
};
use accelbus_store::unavailable;
use tokio::time;
use uuid::Uuid;

use super::Files;
use crate::db::{
    Nudges,
    files::{self, File},
};

/// While a host that has outputs does not answer.
const RETRY: Duration = Duration::from_secs(5);
/// From one host, before the next has its turn.
const MOST_IN_A_ROW: usize = 20;

pub async fn copy_outputs(bus: Bus, files: Arc<Files>, nudges: Arc<Nudges>) {
    loop {
        let hosts = files::awaited_hosts(files.database.reader()).await;
        let (mut copied, mut is_stuck) = (0, hosts.is_err());
        for host in hosts.unwrap_or_default() {
            match files.copy_from(&bus, &host).await {
                Ok(count) => copied += count,
                Err(error) => {
                    tracing::debug!("cannot copy outputs from {host} yet: {error}");
                    is_stuck = true;
                }
            }
        }
        if copied == 0 {
            tokio::select! {
                () = nudges.copy.notified() => {}
                () = time::sleep(RETRY), if is_stuck => {}
            }
        }
    }
}

impl Files {
    async fn copy_from(&self, bus: &Bus, host: &HostName) -> Result<usize, Error> {
        for count in 0..MOST_IN_A_ROW {
            let awaited = files::awaited_from(self.database.reader(), host).await;
            let Some(file) = awaited.map_err(unavailable)? else { return Ok(count) };
            let name = file.name.clone();
            let Err(error) = self.copy(bus, host, file).await else { continue };
            if error.is_transient() {
                return Err(error);
            }
            tracing::info!("{name} stays on {host} alone: {error}");
            let mut held = self.hold().await;
            if let Some(file) = held.find(&name).await? {
                held.delete(File { awaited_from: None, ..file }).await?;
            }
        }
        Ok(MOST_IN_A_ROW)
    }

    /// A copy must not use up the records' reserve. The error is transient, so the copy is tried again.
    pub(super) fn check_disk(&self) -> Result<(), Error> {
        match self.database.disk_status().has_room_for(LOG_CHUNK_BYTES as u64) {
            true => Ok(()),
            false => Err(Error::unavailable("the broker's disk is full")),
        }
    }

    async fn copy(&self, bus: &Bus, host: &HostName, file: File) -> Result<(), Error> {
        if let Some(log) = file.log() {
            return self.copy_log(bus, host, file, log).await;
        }
        let gone = || Error::not_found("its job has been forgotten");
        let (name, job) = (file.name.clone(), file.job().ok_or_else(gone)?);
        let limit = FILE_BYTES.min(self.most_bytes / 2);
        // A copy that cannot be finished would keep the disk full, so it waits until there is room for all of it.
        let room = self.database.disk_status().space.map_or(limit, |space| space.room().min(limit));
        let most_bytes = Some(room);
        let mut request = OutputRequest { job, transfer: Uuid::new_v4(), offset: 0, most_bytes };
        loop {
            self.check_disk()?;
            let part = match bus.call::<ReadOutput>(host, &request).await {
                Err(error) if error.code == ErrorCode::TooLarge && room < limit => {
                    return Err(Error::unavailable("the broker's disk has no room for it"));
                }
                part => part?,
            };
            let mut held = self.hold().await;
            let mut file = held.find(&name).await?.ok_or_else(gone)?;
            // An earlier copy was cut off, and this one may differ from its first byte.
            if request.offset == 0 && file.size > 0 {
                held.delete(file.clone()).await?;
                file.size = 0;
            }
            // An agent's word on the size is not enough.
            if file.size as u64 > 2 * FILE_BYTES || !held.make_room(part.data.len() as u64).await? {
                return Err(Error::new(ErrorCode::TooLarge, "there is no room for it"));
            }
            if part.ended {
                (file.is_whole, file.awaited_from) = (true, None);
                return held.append(&mut file, part.data).await;
            }
            held.append(&mut file, part.data).await?;
            request.offset = part.next_offset;
        }
    }
}
