//! A job's log: part by part for the page's script to draw, or whole as a download.

use std::sync::Arc;

use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{LogChunk, Logs, LogsRequest},
    job::{JobId, Stream},
};
use axum::{
    body::Body,
    extract::State,
    http::header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use axum_extra::extract::CookieJar;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::stream;
use serde::Deserialize;

use super::{Dashboard, Refusal, refusal, status, terminal};
use crate::pages::Visit;

/// About this much of a long log is shown at first.
const TAIL_BYTES: u64 = 128 * 1024;

#[derive(Deserialize)]
struct Query {
    #[serde(default)]
    stream: Stream,
    #[serde(default)]
    node: u32,
    /// Left out, it means near the end.
    offset: Option<u64>,
    /// The reader has fallen behind, and goes on near the end if that is far past `offset`.
    #[serde(default)]
    leap: bool,
    /// The `accelbus-unfinished` of the part before: the start of a sequence or a character that was cut.
    #[serde(default)]
    unfinished: String,
}

/// One stream of one node of a job.
#[derive(Clone, Copy)]
struct Log {
    id: JobId,
    node: u32,
    stream: Stream,
}

async fn read(
    visit: &Visit,
    Log { id, node, stream }: Log,
    offset: u64,
) -> Result<LogChunk, Error> {
    visit.ask::<Logs>(&LogsRequest { id, node, stream, offset, timeout_ms: Some(0) }).await
}

/// Nobody is told a log's length, so it is found in growing steps, and then in shrinking ones.
async fn tail_offset(visit: &Visit, log: Log, start: u64) -> Result<u64, Error> {
    let (mut reached, mut step, mut has_overshot) = (start, TAIL_BYTES, false);
    while step >= TAIL_BYTES {
        let probe = reached.saturating_add(step);
        let chunk = read(visit, log, probe).await?;
        match chunk.data.is_empty() {
            true => has_overshot = true,
            // After a lost attempt the offsets leap, and measure no bytes.
            false if chunk.next_offset - chunk.skipped - chunk.data.len() as u64 > probe => {
                return Ok(start);
            }
            false => reached = chunk.next_offset,
        }
        step = if has_overshot { step / 2 } else { step.saturating_mul(2) };
    }
    Ok(reached.saturating_sub(TAIL_BYTES).max(start))
}

/// The body is a list of [`terminal::Step`]s.
pub async fn next_part(visit: Visit) -> Response {
    let part = async {
        let (id, Query { stream, node, offset, leap, unfinished }) = (visit.job()?, visit.query()?);
        let unfinished = URL_SAFE_NO_PAD.decode(unfinished).ok();
        let unfinished = unfinished.filter(|bytes| bytes.len() <= terminal::LONGEST_SEQUENCE);
        let unfinished = unfinished
            .ok_or_else(|| Error::field("unfinished", "must be as the last part gave it"))?;
        let log = Log { id, node, stream };
        let from = match offset {
            Some(offset) if !leap => offset,
            _ => tail_offset(&visit, log, offset.unwrap_or(0)).await?,
        };
        let (chunk, skipped) = (read(&visit, log, from).await?, from - offset.unwrap_or(0));
        let bytes = match (skipped, chunk.skipped) {
            (0, 0) => [unfinished.as_slice(), &chunk.data].concat(),
            (0, _) => chunk.data.clone(),
            _ => terminal::from_a_line_start(&chunk.data).to_vec(),
        };
        let (finished, unfinished) =
            if chunk.ended { (&bytes[..], &[][..]) } else { terminal::split_unfinished(&bytes) };
        let headers = [
            ("content-type", "application/json".into()),
            ("accelbus-next", chunk.next_offset.to_string()),
            ("accelbus-length", chunk.data.len().to_string()),
            ("accelbus-unfinished", URL_SAFE_NO_PAD.encode(unfinished)),
            ("accelbus-ended", chunk.ended.to_string()),
            ("accelbus-skipped", skipped.to_string()),
            ("accelbus-gap", chunk.gap(id, stream).unwrap_or_default()),
        ];
        // The service may share its thread with the broker, which must not wait for the parser.
        let finished = finished.to_vec();
        let parse = move || serde_json::to_vec(&terminal::steps(&finished));
        let steps = tokio::task::spawn_blocking(parse).await.map_err(Error::internal)?;
        Ok::<_, Error>((headers, steps.map_err(Error::internal)?))
    };
    part.await.map_err(|error| (status(&error), error.message)).into_response()
}

/// All that there is so far. The download breaks off once its login has ended.
pub async fn whole(
    State(dashboard): State<Arc<Dashboard>>,
    cookies: CookieJar,
    visit: Visit,
) -> Result<Response, Refusal> {
    let first = async {
        let (id, Query { stream, node, .. }) = (visit.job()?, visit.query()?);
        let log = Log { id, node, stream };
        Ok((log, read(&visit, log, 0).await?))
    };
    let (log @ Log { id, node, stream }, first) =
        first.await.map_err(|error| refusal(&visit, error))?;
    let start = (visit, dashboard, cookies, Some(first), 0);
    let parts = stream::try_unfold(start, move |state| async move {
        let (visit, dashboard, cookies, first, offset) = state;
        let ended = || Error::new(ErrorCode::Forbidden, "the login has ended");
        dashboard.logins.caller(dashboard.token(&cookies)).await?.ok_or_else(ended)?;
        let chunk = match first {
            Some(first) => first,
            None => read(&visit, log, offset).await?,
        };
        let gap = chunk.gap(id, stream).map(|gap| format!("\n[{gap}]\n"));
        let data = [gap.unwrap_or_default().as_bytes(), &chunk.data].concat();
        let next = (visit, dashboard, cookies, None, chunk.next_offset);
        Ok::<_, Error>((chunk.next_offset > offset).then_some((data, next)))
    });
    let of_node = if node > 0 { format!("-node-{node}") } else { String::new() };
    let headers = [
        (CONTENT_TYPE, "text/plain; charset=utf-8".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"job-{id}{of_node}.{stream}.txt\"")),
    ];
    Ok((headers, Body::from_stream(parts)).into_response())
}
