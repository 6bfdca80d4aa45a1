//! Serves a part of a job's log, and waits for one if there is none yet.

use std::time::Duration;

use accelbus_protocol::{
    Error,
    api::{
        agent::{LogBytes, LogRequest},
        tracker::{ById, LogOrder},
    },
    job::Stream,
};
use tokio::time::{self, Instant};

use crate::folder::Folder;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub async fn read(folder: Folder, request: LogRequest) -> Result<LogBytes, Error> {
    let log = folder.log(request.job, request.stream);
    let deadline = Instant::now() + accelbus_protocol::limits::timeout(Some(request.timeout_ms))?;
    let mut pause = FIRST_PAUSE;
    loop {
        let read = log.read(request.offset);
        let read = read.map_err(|error| {
            Error::internal(format!("cannot read {}: {error}", log.0.display()))
        })?;
        if !read.data.is_empty() || Instant::now() >= deadline {
            return Ok(read);
        }
        time::sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

pub async fn read_order(folder: Folder, ById { id }: ById) -> Result<LogOrder, Error> {
    // The ends come first, so that every mark before them is in the file already.
    let ends = [Stream::Stdout, Stream::Stderr].map(|stream| folder.log(id, stream).end());
    let file = folder.log_order(id);
    let mut order = file
        .read()
        .map_err(|error| Error::internal(format!("cannot read {}: {error}", file.0.display())))?;
    order.marks.retain(|mark| mark[0] <= ends[0] && mark[1] <= ends[1]);
    order.marks.push(ends);
    Ok(order)
}
