//! GPU time: what is stored, and what the running jobs have come to so far.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, Error,
    api::{
        renter::Spending,
        tracker::{UsagePage, UsageRequest, UsageRow},
    },
    limits,
};

use super::Api;
use crate::db;

const RENTER_TIMEOUT: Duration = Duration::from_secs(2);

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
        for job in self.read(db::placed_jobs).await? {
            time.charge(&job, now, None);
        }
        time.0.retain(|account, _| {
            caller.sees(&account.project)
                && from.is_none_or(|from| account.day >= from)
                && to.is_none_or(|to| account.day <= to)
                && project.as_ref().is_none_or(|project| account.project == *project)
                && user.as_ref().is_none_or(|user| account.user == *user)
        });
        let skipped = marker.unwrap_or(0);
        let (rows, lacks_costs) = self.with_costs(time.rows(by), &caller, &request).await;
        let rest = rows.into_iter().skip(skipped as usize);
        let (usage, more) = limits::fill_page(rest, length);
        Ok(UsagePage {
            next_marker: more.then(|| skipped + usage.len() as u64),
            usage,
            lacks_costs,
        })
    }

    /// A machine that ran nothing costs too, and gets a row of its own. Says whether the costs are missing.
    async fn with_costs(
        &self,
        rows: Vec<UsageRow>,
        caller: &Caller,
        request: &UsageRequest,
    ) -> (Vec<UsageRow>, bool) {
        let project = match &request.project {
            Some(project) if !caller.sees(project) => return (rows, false),
            named => named.clone().or_else(|| (!caller.is_admin()).then(|| caller.project.clone())),
        };
        let request = UsageRequest { project, ..request.clone() };
        let costs = self.bus.call_within::<Spending>(&(), &request, RENTER_TIMEOUT).await;
        let Ok(costs) = costs else { return (rows, true) };
        let mut rows: BTreeMap<_, _> = rows.into_iter().map(|row| (row.key.clone(), row)).collect();
        for (key, cost) in costs {
            rows.entry(key.clone()).or_insert(UsageRow { key, ..Default::default() }).cost =
                Some(cost);
        }
        (rows.into_values().collect(), false)
    }
}
