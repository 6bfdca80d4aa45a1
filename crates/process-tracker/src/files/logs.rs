//! Copies of the logs on rented hosts, which are given back soon after their jobs end.
//!
//! A host keeps only the beginning and the end of a long log. Each unbroken run of bytes is a file of
//! its own, named by the offset at which it begins.

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::agent::{LogBytes, LogRequest, ReadLog},
    job::{JobId, Stream},
    limits::FILE_BYTES,
};
use accelbus_store::unavailable;

use super::Files;
use crate::db::files::{self, File};

impl Files {
    /// Goes on from where an earlier copy was cut off.
    pub(super) async fn copy_log(
        &self,
        bus: &Bus,
        host: &HostName,
        mut file: File,
        (job, stream, start): (JobId, Stream, u64),
    ) -> Result<(), Error> {
        loop {
            self.check_disk()?;
            let offset = start.saturating_add(file.size as u64);
            let request = LogRequest { job, stream, offset, timeout_ms: 0 };
            let LogBytes { data, skipped } = bus.call::<ReadLog>(host, &request).await?;
            let mut held = self.hold().await;
            let found = held.find(&file.name).await?.filter(|found| found.size == file.size);
            file = found.ok_or_else(|| Error::not_found("its job has been forgotten"))?;
            if skipped > 0 {
                let mut rest =
                    files::awaited_log(job, stream, offset.saturating_add(skipped), host);
                if held.find(&rest.name).await?.is_none() {
                    held.append(&mut rest, Vec::new()).await?;
                }
            }
            if skipped > 0 || data.is_empty() {
                (file.is_whole, file.awaited_from) = (true, None);
                return held.append(&mut file, Vec::new()).await;
            }
            if file.size as u64 > FILE_BYTES || !held.make_room(data.len() as u64).await? {
                return Err(Error::new(ErrorCode::TooLarge, "there is no room for it"));
            }
            held.append(&mut file, data).await?;
        }
    }

    /// The first saved bytes at or after `offset`.
    pub async fn saved_log(&self, job: JobId, stream: Stream, offset: u64) -> Option<LogBytes> {
        let reader = self.database.reader();
        let runs = files::logs(reader, &[job]).await.ok()?;
        let (start, file) = runs.iter().find_map(|file| {
            let (_, own, start) = file.log()?;
            let end = start.saturating_add(file.size as u64);
            (own == stream && file.size > 0 && offset < end).then_some((start, file))
        })?;
        let data = files::read(reader, &file.name, offset.saturating_sub(start)).await.ok()?;
        Some(LogBytes { data, skipped: start.saturating_sub(offset) })
    }

    /// Nothing more will come from this host. What has come of a log stays.
    pub async fn give_up_on(&self, host: &HostName) -> Result<(), Error> {
        let (mut held, reader) = (self.hold().await, self.database.reader());
        while let Some(file) = files::awaited_from(reader, host).await.map_err(unavailable)? {
            let mut file = File { awaited_from: None, ..file };
            match file.log() {
                Some(_) => held.append(&mut file, Vec::new()).await?,
                None => held.delete(file).await?,
            }
        }
        Ok(())
    }
}
