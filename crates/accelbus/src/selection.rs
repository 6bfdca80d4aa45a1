//! The jobs that a command's `IDS` name. A range that covers an array, or `last` after one, stands for
//! the array as a whole, however large it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use accelbus_protocol::{
    Error,
    api::tracker::{ArrayListRequest, ById, GetArray, ListArrays},
    array::Array,
    job::JobId,
    limits::IDS_PER_WAIT,
};

use crate::{
    broker::Broker,
    typed::{Id, Ids},
};

/// In order, each once.
pub struct Selection {
    pub arrays: Vec<Array>,
    /// None is of those arrays.
    pub jobs: Vec<JobId>,
}

impl Selection {
    pub async fn of(typed: Vec<Ids>, broker: &Broker) -> Result<Self, Error> {
        let (mut arrays, mut ranges) = (BTreeMap::new(), Vec::new());
        for part in typed {
            match part {
                Ids::One(Id::Number(id)) => ranges.push(id.get()..=id.get()),
                Ids::One(Id::Last) => {
                    let job = broker.last_job().await?;
                    match job.array {
                        Some(array) => drop(arrays.insert(
                            array.id,
                            broker.call::<GetArray>(&ById { id: array.id }).await?,
                        )),
                        None => ranges.push(job.id.get()..=job.id.get()),
                    }
                }
                Ids::Range(range) => {
                    arrays.extend(
                        arrays_within(&range, broker).await?.into_iter().map(|it| (it.id, it)),
                    );
                    ranges.push(range);
                }
            }
        }
        let is_in_an_array = |id: &JobId| {
            arrays.range(..=id).next_back().is_some_and(|(_, array)| *id <= array.last())
        };
        let jobs = bounded(
            ranges.into_iter().flatten().flat_map(JobId::try_from).filter(|id| !is_in_an_array(id)),
        )?;
        Ok(Self { arrays: arrays.into_values().collect(), jobs })
    }

    /// With the arrays spelt out.
    pub fn each_job(&self) -> Result<Vec<JobId>, Error> {
        let members = self
            .arrays
            .iter()
            .flat_map(|array| (0..array.count).map(|offset| array.id.plus(offset)));
        bounded(members.chain(self.jobs.iter().copied()))
    }

    /// As `after` takes them: an array by its own id.
    pub fn into_predecessors(self) -> Vec<JobId> {
        self.arrays.iter().map(|array| array.id).chain(self.jobs).collect()
    }
}

fn bounded(ids: impl Iterator<Item = JobId>) -> Result<Vec<JobId>, Error> {
    let mut all = BTreeSet::new();
    for id in ids {
        all.insert(id);
        if all.len() > IDS_PER_WAIT {
            return Err(Error::invalid(format!(
                "this takes at most {IDS_PER_WAIT} jobs one by one"
            )));
        }
    }
    Ok(all.into_iter().collect())
}

async fn arrays_within(range: &RangeInclusive<u64>, broker: &Broker) -> Result<Vec<Array>, Error> {
    let mut request =
        ArrayListRequest { marker: (range.start() - 1).try_into().ok(), ..Default::default() };
    let mut found = Vec::new();
    loop {
        let page = broker.call::<ListArrays>(&request).await?;
        found.extend(page.arrays.into_iter().filter(|array| range.contains(&array.last().get())));
        request.marker = page.next_marker.filter(|marker| range.contains(&marker.get()));
        if request.marker.is_none() {
            return Ok(found);
        }
    }
}
