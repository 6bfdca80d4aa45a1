//! GPU time: what is stored, and what the running jobs have come to so far.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error,
    api::tracker::{UsagePage, UsageRequest},
    limits,
};

use super::Api;
use crate::db;

impl Api {
    pub(super) async fn usage(
        self: Arc<Self>,
        caller: Caller,
        request: UsageRequest,
    ) -> Result<UsagePage, Error> {
        let UsageRequest { from, to, project, user, by, limit, marker } = &request;
        let length = limits::page_length(*limit)?;
        if let Some((from, to)) = from.zip(*to).filter(|(from, to)| from > to) {
            return Err(Error::invalid(format!("the first day, {from}, is after the last, {to}"))
                .at("from"));
        }
        // In this order, so that a job that ends in between is not counted twice.
        let mut time = self.read(|reader| db::usage::read(reader, &request)).await?;
        let now = accelbus_bus::now();
        self.read(db::placed_jobs).await?.iter().for_each(|job| time.charge(job, now));
        time.0.retain(|account, _| {
            caller.sees(&account.project)
                && from.is_none_or(|from| account.day >= from)
                && to.is_none_or(|to| account.day <= to)
                && project.as_ref().is_none_or(|project| account.project == *project)
                && user.as_ref().is_none_or(|user| account.user == *user)
        });
        let skipped = marker.unwrap_or(0);
        let rest = time.rows(by).into_iter().skip(skipped as usize);
        let (usage, more) = limits::fill_page(rest, length);
        Ok(UsagePage { next_marker: more.then(|| skipped + usage.len() as u64), usage })
    }
}
