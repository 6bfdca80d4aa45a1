//! Replies that wait for jobs. A waiter costs no thread and does not poll.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::{Until, WaitManyRequest, WaitRequest, Waited, WaitedMany},
    job::{JobId, Outcome, State},
    limits::{self, IDS_PER_WAIT},
};
use tokio::time::Instant;

use super::Api;
use crate::{db, waiters::News};

impl Api {
    pub(super) async fn wait(
        self: Arc<Self>,
        caller: Caller,
        request: WaitRequest,
    ) -> Result<Waited, Error> {
        let deadline = Instant::now() + limits::timeout(request.timeout_ms)?;
        let state = request.state.unwrap_or(State::Completed).known()?;
        let mut watch = self.waiters.watch(vec![request.id]);
        loop {
            let turn = watch.turn(&caller, deadline).await?;
            // Boxed, here and below, since every open wait would otherwise carry room for a whole job.
            let answer = Box::pin(self.answer_if_due(&caller, request.id, state, deadline));
            if let Some(waited) = answer.await? {
                return Ok(waited);
            }
            drop(turn);
            loop {
                match watch.next(deadline).await {
                    Some(News::Changed(job)) if job.has_reached(state) => {
                        let job = Box::pin(self.shown_to(&caller, Arc::unwrap_or_clone(job)));
                        return Ok(Waited { timed_out: false, job: job.await? });
                    }
                    Some(News::Unsure) | None => break,
                    Some(_) => {}
                }
            }
        }
    }

    /// Reads the job, and answers if it has reached `state` or the deadline has passed.
    async fn answer_if_due(
        &self,
        caller: &Caller,
        id: JobId,
        state: State,
        deadline: Instant,
    ) -> Result<Option<Waited>, Error> {
        let job = self.record(caller, id).await?.view();
        let timed_out = !job.has_reached(state);
        if timed_out && Instant::now() < deadline {
            return Ok(None);
        }
        Ok(Some(Waited { timed_out, job: self.shown_to(caller, job).await? }))
    }

    pub(super) async fn wait_many(
        self: Arc<Self>,
        caller: Caller,
        request: WaitManyRequest,
    ) -> Result<WaitedMany, Error> {
        let deadline = Instant::now() + limits::timeout(request.timeout_ms)?;
        if request.ids.is_empty() {
            return Err(Error::field("ids", "is empty"));
        }
        if request.ids.len() > IDS_PER_WAIT {
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("one wait takes at most {IDS_PER_WAIT} ids"),
            )
            .at("ids"));
        }
        let mut tally =
            Tally { pending: request.ids.iter().copied().collect(), outcomes: BTreeMap::new() };
        let mut watch = self.waiters.watch(request.ids);
        let mut news = Some(News::Unsure);
        let timed_out = loop {
            match news {
                Some(News::Changed(job)) => tally.count(job.id, job.outcome),
                Some(News::Unsure) => {
                    let _turn = watch.turn(&caller, deadline).await?;
                    self.recount(&caller, &mut tally).await?;
                }
                Some(_) => {}
                None => break true,
            }
            if tally.pending.is_empty()
                || (request.until == Until::Any && !tally.outcomes.is_empty())
            {
                break false;
            }
            news = watch.next(deadline).await;
        };
        Ok(WaitedMany {
            timed_out,
            pending: tally.pending.into_iter().collect(),
            outcomes: tally.outcomes,
        })
    }

    async fn recount(&self, caller: &Caller, tally: &mut Tally) -> Result<(), Error> {
        let ids: Vec<_> = tally.pending.iter().copied().collect();
        let outcomes = self.read(|reader| db::outcomes(reader, caller, &ids)).await?;
        for id in ids {
            tally.count(id, *outcomes.get(&id.get()).ok_or_else(|| id.not_found())?);
        }
        Ok(())
    }
}

struct Tally {
    pending: BTreeSet<JobId>,
    outcomes: BTreeMap<Outcome, u64>,
}

impl Tally {
    fn count(&mut self, id: JobId, outcome: Option<Outcome>) {
        if let Some(outcome) = outcome
            && self.pending.remove(&id)
        {
            *self.outcomes.entry(outcome).or_default() += 1;
        }
    }
}
