//! The jobs that a command's `IDS` name. A range that covers an array, or `last` after one, stands for
//! the array as a whole, however large it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use accelbus_deployment::note;
use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::{ArrayListRequest, ById, GetArray, ListArrays, ListRequest},
    array::Array,
    job::JobId,
    limits::IDS_PER_WAIT,
    phrase::{counted, listed},
};

use crate::{
    broker::{Broker, all_pages},
    typed::{Id, Ids},
    words::range,
};

/// In order, each once.
pub struct Selection {
    pub arrays: Vec<Array>,
    /// None is of those arrays.
    pub jobs: Vec<JobId>,
    /// The jobs that were named one by one, and not only covered by a range.
    named: BTreeSet<JobId>,
}

impl Selection {
    pub async fn of(typed: Vec<Ids>, broker: &Broker) -> Result<Self, Error> {
        let (mut arrays, mut ranges) = (BTreeMap::new(), Vec::new());
        let mut named = BTreeSet::new();
        for part in typed {
            match part {
                Ids::One(Id::Number(id)) => {
                    named.insert(id);
                    ranges.push(id.get()..=id.get());
                }
                Ids::One(Id::Member { array, index }) => {
                    let id = broker.member(array, index).await?;
                    named.insert(id);
                    ranges.push(id.get()..=id.get());
                }
                Ids::One(Id::Last) => {
                    let job = broker.last_job().await?;
                    match job.array {
                        Some(array) => {
                            let id = array.id;
                            arrays.insert(id, broker.call::<GetArray>(&ById { id }).await?);
                        }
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
        Ok(Self { arrays: arrays.into_values().collect(), jobs, named })
    }

    /// All of one user's unfinished jobs and arrays. Each counts as named.
    pub async fn unfinished_of(
        Caller { project, user }: Caller,
        broker: &Broker,
    ) -> Result<Self, Error> {
        let (project, user) = (Some(project), Some(user));
        let arrays = ArrayListRequest {
            unfinished: true,
            project: project.clone(),
            user: user.clone(),
            ..Default::default()
        };
        let singles = ListRequest {
            unfinished: true,
            without_arrays: true,
            project,
            user,
            ..Default::default()
        };
        let arrays = broker.arrays(arrays).await?;
        let jobs: Vec<_> = broker.jobs(singles).await?.iter().map(|job| job.id).collect();
        let named = arrays.iter().map(|array| array.id).chain(jobs.iter().copied()).collect();
        Ok(Self { arrays, jobs, named })
    }

    /// For a command that only a job's owner may use.
    pub fn refusals(&self) -> Refusals {
        Refusals { named: self.named.clone(), passed_over: Vec::new(), error: None }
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

/// Collects the jobs that the tracker refuses as another user's. A range passes over those, and the
/// command says so. A job that was named by itself fails the command, once the others are done.
pub struct Refusals {
    named: BTreeSet<JobId>,
    passed_over: Vec<RangeInclusive<JobId>>,
    error: Option<Error>,
}

impl Refusals {
    /// Takes the answer about the job or array `ids`. Gives `None` if that is another user's.
    pub fn skip_if_forbidden<T>(
        &mut self,
        ids: RangeInclusive<JobId>,
        answer: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match answer {
            // A revoked credential is `forbidden` too, but then the id is not at fault.
            Err(error)
                if error.code == ErrorCode::Forbidden && error.field.as_deref() == Some("id") =>
            {
                match self.named.range(ids.clone()).next() {
                    Some(_) => self.error = Some(error),
                    None => self.passed_over.push(ids),
                }
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    /// Whether the job was named by itself, and not only covered by a range.
    pub fn is_named(&self, id: JobId) -> bool {
        self.named.contains(&id)
    }

    /// Says which jobs were passed over, and fails if a named one was refused.
    pub fn report(mut self) -> Result<(), Error> {
        self.passed_over.sort_by_key(|ids| *ids.start());
        let count: u64 =
            self.passed_over.iter().map(|ids| ids.end().get() - ids.start().get() + 1).sum();
        let runs = self.passed_over.chunk_by(|before, after| before.end().next() == *after.start());
        let runs = runs.map(|run| range(*run[0].start()..=*run[run.len() - 1].end()));
        if count > 0 {
            note!("passed over {} of other users: {}", counted(count, "job"), listed(runs, "and"));
        }
        self.error.map_or(Ok(()), Err)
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
    all_pages(async |marker: Option<JobId>| {
        let marker = marker.or((range.start() - 1).try_into().ok());
        let mut page =
            broker.call::<ListArrays>(&ArrayListRequest { marker, ..Default::default() }).await?;
        page.arrays.retain(|array| range.contains(&array.last().get()));
        Ok((page.arrays, page.next_marker.filter(|marker| range.contains(&marker.get()))))
    })
    .await
}
