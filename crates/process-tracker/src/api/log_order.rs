//! Gathers the order of a node's two logs from the hosts of its attempts, or from their saved logs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Error, HostName,
    api::{
        agent::{Offsets, ReadLogOrder},
        tracker::{ById, ByNode, LogOrder},
    },
    job::JobId,
    limits::LOG_MARKS,
};
use futures_util::future::join_all;

use super::Api;

const HOST_TIMEOUT: Duration = Duration::from_secs(3);
/// Earlier attempts are given as their standard output, followed by their standard error.
const MOST_ATTEMPTS: usize = 20;

fn mark(offsets: Offsets) -> [u64; 2] {
    [offsets.stdout, offsets.stderr]
}

impl Api {
    pub(super) async fn log_order(
        self: Arc<Self>,
        caller: Caller,
        ByNode { id, node }: ByNode,
    ) -> Result<LogOrder, Error> {
        let job = self.controlled_record(&caller, id).await?;
        job.check_node(node)?;
        // Each attempt's host, with where its logs begin and, once it is over, where they end.
        let (mut attempts, mut start) = (Vec::new(), [0, 0]);
        for closed in job.history.logs.iter().chain(&job.final_log()) {
            if let Some(log) = closed.nodes().nth(node as usize) {
                attempts.push((log.host, closed.starts.map_or(start, mark), Some(mark(log.ends))));
                start = mark(log.ends);
            }
        }
        if let Some(placement) =
            job.placements().nth(node as usize).filter(|it| it.started_at().is_some())
        {
            attempts.push((
                placement.host.clone(),
                mark(job.history.log_offsets().unwrap_or_default()),
                None,
            ));
        }

        // A stream that an attempt has not written to has no order to tell.
        let has_both = |start: [u64; 2], end: [u64; 2]| end[0] > start[0] && end[1] > start[1];
        let recent = attempts.iter().rev().take(MOST_ATTEMPTS);
        let asked = recent.filter(|(_, start, end)| end.is_none_or(|end| has_both(*start, end)));
        let hosts = BTreeSet::from_iter(asked.map(|(host, ..)| host));
        let answers = join_all(hosts.iter().map(|host| self.marks_on(host, id))).await;

        let mut marks = Vec::new();
        for (host, start, end) in &attempts {
            let own = hosts.iter().zip(&answers).find(|(asked, _)| **asked == host);
            let is_within = |mark: &&[u64; 2]| {
                let end = end.unwrap_or([u64::MAX; 2]);
                (0..2).all(|stream| (start[stream]..=end[stream]).contains(&mark[stream]))
            };
            // A running attempt that has not written to a stream yet may have an earlier end for it on its host.
            let own = own.into_iter().flat_map(|(_, marks)| marks);
            let own =
                Vec::from_iter(own.map(|mark| [mark[0].max(start[0]), mark[1].max(start[1])]));
            marks.push(*start);
            marks.extend(own.iter().filter(is_within).chain(end));
        }
        marks.dedup();
        Ok(LogOrder {
            marks: marks.split_off(marks.len().saturating_sub(LOG_MARKS)),
            is_incomplete: answers.iter().any(Vec::is_empty),
        })
    }

    /// Empty if the host does not answer, and nothing was saved from it.
    async fn marks_on(&self, host: &HostName, id: JobId) -> Vec<[u64; 2]> {
        let order =
            match self.bus.call_within::<ReadLogOrder>(host, &ById { id }, HOST_TIMEOUT).await {
                Ok(order) => Ok(order),
                Err(_) => self.files.saved_log_order(id, host).await,
            };
        order.unwrap_or_default().marks
    }
}
