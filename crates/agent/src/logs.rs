//! Serves a job's log in chunks.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, time::Duration};

use accelbus_protocol::{
    Error,
    api::agent::{LogBytes, LogRequest},
    limits::LOG_CHUNK_BYTES,
};
use tokio::time::{self, Instant};

use crate::Folder;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub async fn read(folder: Folder, request: LogRequest) -> Result<LogBytes, Error> {
    let path = folder.log(request.job, request.stream);
    let deadline = Instant::now() + accelbus_protocol::limits::timeout(Some(request.timeout_ms))?;
    let mut pause = FIRST_PAUSE;
    loop {
        let data = chunk(&path, request.offset)
            .map_err(|error| Error::internal(format!("cannot read {}: {error}", path.display())))?;
        if !data.is_empty() || Instant::now() >= deadline {
            return Ok(LogBytes { data });
        }
        time::sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn chunk(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let file = match File::open(path) {
        // A log is made with its first byte.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    let mut data =
        vec![0; file.metadata()?.len().saturating_sub(offset).min(LOG_CHUNK_BYTES as u64) as usize];
    file.read_exact_at(&mut data, offset)?;
    Ok(data)
}
