//! Finds the jobs that a command's options select.
//!
//! As in Slurm, the queued jobs of an array are one row. So an array of any size costs two requests.

use std::collections::{BTreeMap, BTreeSet};

use accelbus_bus::user::{Client, IDS_PER_LIST};
use accelbus_protocol::{
    Error, Timestamp,
    api::tracker::{ArrayListRequest, ById, GetQueuedIndices, List, ListRequest},
    array::{Array, Membership},
    job::{Job, JobId, State},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::{
    fields::Field,
    ids::{JobRef, Named},
    state::JobState,
    users::{UserNames, Whose},
};

const REQUESTS_AT_ONCE: usize = 8;

/// One line of a listing: a job, or the queued jobs of an array.
#[derive(Clone)]
pub struct Row {
    /// For several jobs, it is the first.
    pub job: Job,
    /// The runs of their indices, if the row is for several jobs.
    pub queued: Option<Vec<[u32; 2]>>,
    pub user: String,
}

/// Which jobs are meant. An empty list selects all.
#[derive(Default)]
pub struct Filter {
    pub jobs: Vec<JobRef>,
    pub users: Vec<Whose>,
    pub states: Vec<JobState>,
    /// A job must have one of these texts in each of these fields.
    pub texts: Vec<(Field, Vec<String>)>,
    pub hosts: Vec<String>,
    /// Unless `jobs` names some, complete jobs are left out, except those that ended at or after this time.
    pub completed_since: Option<Timestamp>,
    /// Each queued job of an array gets a row of its own.
    pub spells_out_arrays: bool,
}

impl Filter {
    /// `texts` are joined by commas.
    pub fn require(&mut self, field: Field, texts: &str) {
        self.texts.push((field, texts.split(',').map(Into::into).collect()));
    }

    /// In order of id.
    pub async fn rows(&self, client: &Client) -> Result<Vec<Row>, Error> {
        let (arrays, lists) = if self.jobs.is_empty() {
            self.requests_by_user(client).await?
        } else {
            self.requests_by_id(client).await?
        };
        let names = UserNames::of(client);
        let row = |job, queued| Row { user: names.name(&job), job, queued };
        // The queued jobs are read first. So one that starts meanwhile is found twice, and is not missed.
        let queued = stream::iter(&arrays)
            .map(|array| queued_jobs(client, array))
            .buffered(REQUESTS_AT_ONCE);
        let queued: Vec<_> = queued.try_collect().await?;
        let mut rows = BTreeMap::new();
        for request in lists {
            rows.extend(
                client.jobs(request).await?.into_iter().map(|job| (job.id, row(job, None))),
            );
        }
        for (array, queued) in arrays.iter().zip(queued) {
            let Some((sample, runs)) = queued else { continue };
            let indices = runs.into_iter().flat_map(|[first, last]| first..=last);
            let ids = indices.filter_map(|index| Some((array.job_at(index).ok()?, index)));
            let members: Vec<_> = ids.filter(|(id, _)| !rows.contains_key(id)).collect();
            let member = |&(id, index): &(JobId, u32)| Job {
                id,
                array: sample.array.map(|it| Membership { index, ..it }),
                ..sample.clone()
            };
            if self.spells_out_arrays {
                rows.extend(members.iter().map(|it| (it.0, row(member(it), None))));
            } else if let Some(first) = members.first() {
                let runs =
                    members.iter().map(|&(_, index)| [index, index]).coalesce(|one, next| {
                        if one[1] + 1 == next[0] { Ok([one[0], next[1]]) } else { Err((one, next)) }
                    });
                rows.insert(first.0, row(member(first), Some(runs.collect())));
            }
        }
        Ok(rows.into_values().filter(|row| self.accepts(row, client)).collect())
    }

    /// The arrays that may have queued jobs, and the requests that list all other jobs.
    async fn requests_by_user(
        &self,
        client: &Client,
    ) -> Result<(Vec<Array>, Vec<ListRequest>), Error> {
        let mut filters: Vec<_> = self.users.iter().map(|user| user.filters(client)).collect();
        if filters.is_empty() {
            filters.push((None, None));
        }
        let (mut arrays, mut lists) = (Vec::new(), Vec::new());
        for (project, user) in filters {
            let unfinished = ArrayListRequest {
                unfinished: true,
                project: project.clone(),
                user: user.clone(),
                ..Default::default()
            };
            arrays.extend(client.arrays(unfinished).await?);
            let of_user = ListRequest { project, user, ..Default::default() };
            lists.push(ListRequest {
                unfinished: true,
                without_queued_members: true,
                ..of_user.clone()
            });
            if self.completed_since.is_some() {
                lists.push(ListRequest { completed_since: self.completed_since, ..of_user });
            }
        }
        Ok((arrays, lists))
    }

    async fn requests_by_id(
        &self,
        client: &Client,
    ) -> Result<(Vec<Array>, Vec<ListRequest>), Error> {
        let mut found = BTreeMap::new();
        for refs in self.jobs.chunks(IDS_PER_LIST) {
            let request = ArrayListRequest {
                ids: refs.iter().map(|it| it.id).collect(),
                ..Default::default()
            };
            found.extend(client.arrays(request).await?.into_iter().map(|array| (array.id, array)));
        }
        let (mut arrays, mut ids) = (BTreeMap::new(), BTreeSet::new());
        for job in &self.jobs {
            match job.within(found.get(&job.id)) {
                Named::Array(array) => _ = arrays.insert(array.id, *array),
                Named::Jobs(named) => ids.extend(named),
            }
        }
        let of_array = |&id| ListRequest {
            array: Some(id),
            without_queued_members: true,
            ..Default::default()
        };
        let mut lists: Vec<_> = arrays.keys().map(of_array).collect();
        if !ids.is_empty() {
            lists.push(ListRequest { ids: Vec::from_iter(ids), ..Default::default() });
        }
        Ok((arrays.into_values().collect(), lists))
    }

    fn accepts(&self, row: &Row, client: &Client) -> bool {
        let job = &row.job;
        let is_of = |whose: &Whose| {
            let (project, user) = whose.filters(client);
            project.is_none_or(|it| it == job.project) && user.is_none_or(|it| it == job.user)
        };
        (self.users.is_empty() || self.users.iter().any(is_of))
            && (self.states.is_empty() || self.states.contains(&JobState::of(job)))
            && (self.hosts.is_empty() || row.hosts().iter().any(|host| self.hosts.contains(host)))
            && self.texts.iter().all(|(field, texts)| texts.contains(&row.text(*field)))
    }
}

/// The jobs that run, as far as the caller can see them.
pub async fn placed_jobs(client: &Client) -> Result<Vec<Row>, Error> {
    let names = UserNames::of(client);
    let jobs =
        client.jobs(ListRequest { state: Some(State::Running), ..Default::default() }).await?;
    Ok(jobs.into_iter().map(|job| Row { user: names.name(&job), job, queued: None }).collect())
}

/// One of an array's queued jobs, and the indices of all of them.
async fn queued_jobs(
    client: &Client,
    array: &Array,
) -> Result<Option<(Job, Vec<[u32; 2]>)>, Error> {
    if array.tally.state == State::Completed {
        return Ok(None);
    }
    let runs = client.call::<GetQueuedIndices>(&ById { id: array.id }).await?.runs;
    let Some(&[_, last]) = runs.last() else { return Ok(None) };
    let request = ListRequest { ids: vec![array.job_at(last)?], ..Default::default() };
    let sample = client.call::<List>(&request).await?.jobs.pop();
    // It may have started just now.
    let as_queued = |job| Job {
        state: State::Queued,
        outcome: None,
        end_cause: None,
        exit_code: None,
        signal: None,
        host: None,
        placements: Vec::new(),
        started_at: None,
        completed_at: None,
        ..job
    };
    Ok(sample.map(|job| (as_queued(job), runs)))
}
