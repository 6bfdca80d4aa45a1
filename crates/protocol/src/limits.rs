//! Bounds on input. Together they make every message derived from a request fit in NATS's 1 MiB.
//! Sizes count the bytes of the value as JSON.

use std::time::Duration;

use serde::Serialize;

use crate::{Error, ErrorCode};

pub const COMMAND_BYTES: usize = 128 * 1024;
pub const ENVIRONMENT_BYTES: usize = 256 * 1024;
pub const SCRIPT_BYTES: usize = 256 * 1024;
/// Also for `mounts`.
pub const RESOURCES_BYTES: usize = 16 * 1024;
/// For `cwd`, `completion_key` and `request_id`.
pub const TEXT_BYTES: usize = 4096;
/// For a job's name, and for each text of an accelerator but its description.
pub const NAME_BYTES: usize = 256;
/// The tags of one job.
pub const TAGS: usize = 32;
/// The durable submits of one user that wait to become jobs, and their size.
pub const QUEUED_SUBMITS: usize = 10_000;
pub const QUEUED_BYTES: usize = 32 << 20;
pub const SUBSCRIPTIONS_PER_PROJECT: usize = 20;
/// For every `_ms` field of a job: ten years.
pub const SPAN_MS: u64 = 10 * 365 * 24 * 3600 * 1000;

pub const UNFINISHED_JOBS: usize = 1_000_000;
/// Once all users together have this many, the rest is kept for those with [`FEW_UNFINISHED_JOBS`].
pub const UNFINISHED_JOBS_PER_USER: usize = 900_000;
pub const FEW_UNFINISHED_JOBS: usize = 10_000;
/// For the submits of one user's unfinished jobs, which stay in memory. Each counts without its
/// environment and script, and without its first [`SMALL_REQUEST_BYTES`].
pub const UNFINISHED_BYTES_PER_USER: usize = 128 << 20;
/// A job may reserve no cores at all, so their number needs a bound of its own.
pub const JOBS_PER_HOST: u64 = 512;
pub const ACCELERATORS_PER_HOST: usize = 256;
/// In one job's `resources.accelerators`.
pub const OTHERS_PER_JOB: usize = 64;
pub const ROWS_PER_IMPORT: usize = 100_000;
pub const IDS_PER_WAIT: usize = 50_000;
pub const JOBS_PER_ARRAY: u64 = 250_000;
/// In `after`, `after_any`, `after_failure` and `after_start` together. A whole array counts as one.
pub const DEPENDENCIES: usize = 10_000;
/// An array's indices as they are written. A rerun of many scattered failures lists each.
pub const INDICES_BYTES: usize = 64 * 1024;
/// The files of code that a submit lists, by their number and as JSON.
pub const CODE_FILES: usize = 1000;
pub const CODE_FILES_BYTES: usize = 128 * 1024;
/// The points of each plot in an attempt's history, the names that it plots numbers for, and a name's length.
pub const HISTORY_POINTS: usize = 100;
pub const HISTORY_NAMES: usize = 8;
pub const NUMBER_NAME_BYTES: usize = 40;
/// The attempts of a job whose histories are kept.
pub const HISTORY_ATTEMPTS: u32 = 20;
/// The changes between a job's two streams that are kept. Older ones are thinned out.
pub const LOG_MARKS: usize = 16_384;
pub const RETRIES: u32 = 100;
/// Further attempts after the time limit.
pub const CONTINUATIONS: u32 = 1000;
/// With the next one, this keeps a job's record within one message.
pub const NODES_PER_JOB: u32 = 128;
/// The accelerators of all of a job's nodes together.
pub const CARDS_PER_JOB: usize = 2048;
/// For how many of a job's attempts the tracker remembers which host has their logs.
pub const LOGGED_ATTEMPTS: usize = 500;
/// The least `lost_after_ms` of a job that is to be rerun when lost.
pub const SHORTEST_LEASE_MS: u64 = 1000;

/// The most `grace_ms` of a preemptible job, for which the owner of its cards waits.
pub const PREEMPTIBLE_GRACE_MS: u64 = 600_000;
/// The least `gpu_fraction`.
pub const SMALLEST_FRACTION: f64 = 0.001;

/// These two keep the list of all bookings within one message.
pub const BOOKINGS: usize = 500;
pub const BOOKED_CARDS: usize = 10_000;

pub const PROPERTIES_PER_JOB: usize = 256;
/// Readers of JSON stop at a depth, and a reply wraps the value.
pub const PROPERTY_DEPTH: usize = 64;
pub const PROPERTY_BYTES: usize = 64 * 1024;
/// For the names and values of one job's properties together.
pub const ALL_PROPERTIES_BYTES: usize = 512 * 1024;

/// For an upload that is sent as a gzipped tar.
pub const ARCHIVE_BYTES: u64 = 1 << 30;
/// For the files of an uploaded folder.
pub const UPLOAD_BYTES: u64 = 4 << 30;
/// For the files, folders and links of one upload, or of one job's results.
pub const FILES_PER_SET: usize = 1_000_000;
/// For one job's results.
pub const SET_BYTES: u64 = 8 << 40;
/// How many uploads and downloads one user may have under way.
pub const TRANSFERS_PER_USER: usize = 8;
/// How many sessions one user may have on one host, and all users together. A job's input does not count.
pub const SESSIONS_PER_USER: usize = 32;
pub const SESSIONS_PER_HOST: usize = 256;
/// The commands, transfers and connections that one session carries at a time.
pub const CHANNELS_PER_SESSION: usize = 256;
/// The named ports of one job.
pub const PORTS_PER_JOB: usize = 16;
/// For what a gzipped tar unpacks to.
pub const UNPACKED_BYTES: u64 = 16 << 30;

/// A page of records stops growing at this size, which leaves room for one more of the largest.
pub const PAGE_BYTES: usize = 512 * 1024;
/// For a part of a log, an upload or an output.
pub const LOG_CHUNK_BYTES: usize = 512 * 1024;
/// How much of the end of each log the tracker keeps.
pub const LOG_TAIL_BYTES: usize = 4096;

pub const LONGEST_WAIT_MS: u64 = 300_000;
/// How long past its timeout a wait may queue unread. The clients allow 5 s for a reply.
pub const LATEST_FIRST_READ: Duration = Duration::from_secs(3);

/// For each operation.
pub const OPEN_REQUESTS_PER_USER: usize = 50_000;
/// The same, for the `events` operations.
pub const OPEN_FEED_READS_PER_USER: usize = 1000;
/// Once an operation has this many from all users, each may have [`FEW_OPEN_REQUESTS`].
pub const OPEN_REQUESTS: usize = 100_000;
pub const FEW_OPEN_REQUESTS: usize = 100;
/// For the open requests to one service, less those of up to [`SMALL_REQUEST_BYTES`].
pub const OPEN_BYTES_PER_USER: usize = 64 << 20;
/// Past it, each user may have one request open that is not small.
pub const OPEN_BYTES: usize = 256 << 20;
pub const SMALL_REQUEST_BYTES: usize = 1024;
/// How often the body of a `tracker.wait_many` counts towards those.
pub const WAIT_MANY_WEIGHT: usize = 8;
/// How many of one user's requests for one operation are worked on at a time, unless they wait.
pub const REQUESTS_AT_ONCE: usize = 8;
/// The same, for those that change one job.
pub const WRITES_AT_ONCE: usize = 1000;

/// On the dashboard's port and on the metrics' port. One more closes the oldest.
pub const DASHBOARD_CONNECTIONS: usize = 512;
pub const METRICS_CONNECTIONS: usize = 64;
/// For the head of an HTTP request: its size, and the time from the connection's start or last answer.
pub const HTTP_HEAD_BYTES: usize = 64 * 1024;
pub const HTTP_HEAD_TIME: Duration = Duration::from_secs(10);

/// The `timeout_ms` of an operation that waits.
pub fn timeout(timeout_ms: Option<u64>) -> Result<Duration, Error> {
    match timeout_ms.unwrap_or(30_000) {
        ms @ ..=LONGEST_WAIT_MS => Ok(Duration::from_millis(ms)),
        _ => Err(Error::field("timeout_ms", format!("is at most {LONGEST_WAIT_MS}; wait again"))),
    }
}

/// The `limit` of an operation that lists.
pub fn page_length(limit: Option<u32>) -> Result<usize, Error> {
    match limit.unwrap_or(100) {
        length @ 1..=1000 => Ok(length as usize),
        _ => Err(Error::field("limit", "must be from 1 to 1000")),
    }
}

/// The `ids` of an operation that lists.
pub fn check_ids<T>(ids: &[T]) -> Result<(), Error> {
    match ids.len() {
        ..=1000 => Ok(()),
        _ => Err(Error::field("ids", "takes 1000 at most")),
    }
}

pub fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

pub fn check_size(field: &str, value: &impl Serialize, most: usize) -> Result<(), Error> {
    match json_size(value) {
        size if size <= most => Ok(()),
        size => {
            let message = format!("`{field}` takes {size} bytes as JSON, and the limit is {most}");
            Err(Error::new(ErrorCode::TooLarge, message).at(field))
        }
    }
}

pub fn check_request_id(request_id: Option<&String>) -> Result<(), Error> {
    if request_id.is_some_and(String::is_empty) {
        return Err(Error::field("request_id", "is empty: give a unique text, or leave it out"));
    }
    check_size("request_id", &request_id, TEXT_BYTES)
}

/// Takes records until the page is full by count or by size, and says whether any were left.
pub fn fill_page<T: Serialize>(
    records: impl IntoIterator<Item = T>,
    length: usize,
) -> (Vec<T>, bool) {
    let (mut page, mut size) = (Vec::new(), 0);
    for record in records {
        if page.len() == length || size >= PAGE_BYTES {
            return (page, true);
        }
        size += json_size(&record);
        page.push(record);
    }
    (page, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_bounded_by_count_and_by_size() {
        assert_eq!(fill_page(1..=3, 3), (vec![1, 2, 3], false));
        assert_eq!(fill_page(1..=4, 3), (vec![1, 2, 3], true));
        let (page, more) = fill_page(vec!["x".repeat(COMMAND_BYTES); 100], 100);
        assert_eq!((page.len(), more), (4, true));
    }
}
