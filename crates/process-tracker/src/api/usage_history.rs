//! What a job has used over time. The tracker has the ended attempts' histories, and a keeper the running one's.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error,
    api::{
        agent::{Purpose, SessionStart},
        tracker::{ByNode, UsageHistories},
    },
    job::{AttemptUsage, UsageHistory},
    stream::StreamId,
};

use super::Api;
use crate::db;

impl Api {
    pub(super) async fn usage_history(
        self: Arc<Self>,
        caller: Caller,
        ByNode { id, node }: ByNode,
    ) -> Result<UsageHistories, Error> {
        let job = self.controlled_record(&caller, id).await?;
        job.check_node(node)?;
        let (attempt, mut running) = (job.attempt_id().attempt, None);
        if let Some(placement) =
            job.open_placements().find(|it| it.rank == node && !it.is_unreachable)
            && let Some(started_at) = placement.started_at()
        {
            // A host that does not answer is no reason to withhold the earlier attempts.
            let answer = self.ask_keeper(
                &caller,
                &job,
                &placement.host,
                StreamId::new_v4(),
                &Purpose::History {},
            );
            if let Ok(SessionStart::History(history)) = answer.await {
                running = Some(AttemptUsage { attempt, started_at, history: *history });
            }
        }
        // These are read last, so that an attempt which has just ended is in one of the two.
        let mut attempts = self.read(|reader| db::usage_history::read(reader, id, node)).await?;
        if attempts.last().is_none_or(|last| last.attempt < attempt) {
            attempts.extend(running.filter(|it| it.history != UsageHistory::default()));
        }
        Ok(UsageHistories { attempts })
    }
}
