//! The rows of each part of the jobs page, in which jobs and whole arrays stand side by side.

use std::cmp::Reverse;

use accelbus_bus::user::PAGE;
use accelbus_protocol::{
    Error, ProjectName, Timestamp, UserName,
    api::{
        mapper::{
            Cause,
            live::{ListQueue, QueueRequest, Queued},
        },
        renter::{ListRentals, RentalsRequest},
        tracker::{ArrayListRequest, List, ListArrays, ListRequest, SortDir, is_found_by},
    },
    array::Array,
    job::{JobId, Outcome, State},
    phrase::{counted, plain},
    rental::{Rental, RentalState},
};

use super::{
    Visit,
    row::Row,
    words::{Moment, number, sentence},
};

const ARRAYS_PER_CALL: u32 = 100;
const MOST_CALLS: usize = 20;

/// One section of the jobs page.
#[derive(Default)]
pub struct Part {
    pub key: &'static str,
    pub title: &'static str,
    pub note: String,
    pub rows: Vec<Row>,
    /// The marker of the next page, and then the link to it.
    pub more: Option<String>,
}

/// The filter of the jobs page.
pub struct Search<'a> {
    pub visit: &'a Visit,
    pub project: Option<ProjectName>,
    pub user: Option<UserName>,
    /// A part of the name, or of the command of a job that has none.
    pub name: Option<String>,
    pub array: Option<JobId>,
    pub outcome: Option<Outcome>,
    pub after: Option<u64>,
    pub rows: usize,
    pub now: Timestamp,
}

impl Search<'_> {
    /// The newest, and one more than is shown.
    fn jobs_in(&self, state: State) -> Result<ListRequest, Error> {
        Ok(ListRequest {
            limit: Some(self.rows as u32 + 1),
            marker: self.after.map(JobId::try_from).transpose()?,
            sort_dir: SortDir::Desc,
            state: Some(state),
            project: self.project.clone(),
            user: self.user.clone(),
            name: self.name.clone(),
            outcome: self.outcome,
            array: self.array,
            // Whoever looks for failures wants each job, and not its array.
            without_arrays: self.array.is_none()
                && self.outcome.is_none_or(|it| it == Outcome::Succeeded),
            ..Default::default()
        })
    }

    /// Jobs in these states, and the arrays that `is_wanted`, by id from the newest.
    async fn part(
        &self,
        states: &[State],
        is_wanted: impl Fn(&Array) -> bool,
    ) -> Result<Part, Error> {
        // Where a list was cut short, nothing older than its last record is known to be complete.
        let (mut rows, mut floor) = (Vec::new(), None);
        for &state in states {
            let (jobs, reached) = self.jobs(self.jobs_in(state)?).await?;
            rows.extend(jobs);
            floor = floor.max(reached);
        }
        let ListRequest { marker, sort_dir, project, user, without_arrays, .. } =
            self.jobs_in(states[0])?;
        if without_arrays {
            let unfinished = states[0] != State::Completed;
            let limit = Some(ARRAYS_PER_CALL);
            let request = ArrayListRequest {
                limit,
                marker,
                unfinished,
                sort_dir,
                project,
                user,
                ..Default::default()
            };
            let (arrays, reached) = self.arrays(request, floor, is_wanted).await?;
            rows.extend(arrays);
            floor = floor.max(reached);
        }
        rows.retain(|row| Some(row.id) >= floor);
        rows.sort_by_key(|row| Reverse(row.id));
        // A job that has moved on between two calls is in both.
        rows.dedup_by_key(|row| row.id);
        if rows.len() > self.rows {
            rows.truncate(self.rows);
            floor = rows.last().map(|row| row.id);
        }
        Ok(Part { rows, more: floor.map(|id| id.to_string()), ..Default::default() })
    }

    /// Reads on until it has a page, since a search by name may give few at a time. Also gives how far it has come.
    async fn jobs(&self, mut request: ListRequest) -> Result<(Vec<Row>, Option<JobId>), Error> {
        let mut rows = Vec::new();
        for _ in 0..MOST_CALLS {
            let page = self.visit.ask::<List>(&request).await?;
            rows.extend(page.jobs.iter().map(|job| Row::of_job(job, self.now)));
            request.marker = page.next_marker;
            if rows.len() > self.rows || request.marker.is_none() {
                break;
            }
        }
        Ok((rows, request.marker))
    }

    fn finds_by_name(&self, Array { name, command, .. }: &Array) -> bool {
        self.name.as_ref().is_none_or(|pattern| is_found_by(pattern, name.as_deref(), command))
    }

    /// Reads on until it has a page of wanted ones, or is below `floor`. Also gives how far it has come.
    async fn arrays(
        &self,
        mut request: ArrayListRequest,
        floor: Option<JobId>,
        is_wanted: impl Fn(&Array) -> bool,
    ) -> Result<(Vec<Row>, Option<JobId>), Error> {
        let mut rows = Vec::new();
        for _ in 0..MOST_CALLS {
            let page = self.visit.ask::<ListArrays>(&request).await?;
            let wanted = page.arrays.iter().filter(|it| is_wanted(it) && self.finds_by_name(it));
            rows.extend(wanted.map(|it| Row::of_array(it, self.now)));
            request.marker = page.next_marker;
            if rows.len() > self.rows || request.marker <= floor {
                break;
            }
        }
        Ok((rows, request.marker))
    }

    pub async fn running(&self) -> Result<Part, Error> {
        let part = self.part(&[State::Assigned, State::Running, State::Stopping], |array| {
            array.tally.running > 0
        });
        Ok(Part { key: "running", title: "Running", ..part.await? })
    }

    pub async fn finished(&self) -> Result<Part, Error> {
        let part = self.part(&[State::Completed], |Array { tally, .. }| {
            tally.state == State::Completed
                && (self.outcome.is_none() || tally.first_failure.is_none())
        });
        Ok(Part { key: "completed", title: "Finished", ..part.await? })
    }

    pub async fn queue(&self) -> Result<Part, Error> {
        let by_id = || self.part(&[State::Queued], |array| array.tally.queued > 0);
        let part = match self.array {
            Some(_) => Part {
                note: "The last in line first. Open a job for why it waits.".into(),
                ..by_id().await?
            },
            None if self.name.is_some() => Part {
                note: "The newest first. Open a job for why it waits.".into(),
                ..by_id().await?
            },
            None => match self.in_turn().await {
                Err(error) if error.is_transient() => Part {
                    note: sentence(&format!("not in order, and with no reasons: {error}")),
                    ..by_id().await?
                },
                part => part?,
            },
        };
        Ok(Part { key: "queued", title: "Queue", ..part })
    }

    /// Those that have not ended. Without a renter there are none.
    async fn rentals(&self, is_needed: bool) -> Vec<Rental> {
        if !is_needed {
            return Vec::new();
        }
        let request = RentalsRequest { limit: PAGE, since: Some(self.now), ..Default::default() };
        self.visit.ask::<ListRentals>(&request).await.map(|page| page.rentals).unwrap_or_default()
    }

    async fn in_turn(&self) -> Result<Part, Error> {
        let (limit, project, user) =
            (Some(self.rows as u32), self.project.clone(), self.user.clone());
        let request = QueueRequest { limit, marker: self.after, project, user };
        let queue = self.visit.ask::<ListQueue>(&request).await?;
        let mut known = Vec::new();
        let mut ids: Vec<_> =
            queue.entries.iter().filter(|it| it.array.is_none()).map(|it| it.id).collect();
        while !ids.is_empty() {
            let request = ListRequest { limit, ids: ids.clone(), ..Default::default() };
            let page = self.visit.ask::<List>(&request).await?;
            let queued = page.jobs.iter().filter(|job| job.state == State::Queued);
            known.extend(queued.map(|job| Row::of_job(job, self.now)));
            ids.retain(|&id| page.next_marker.is_some_and(|last| id > last));
        }
        let mut ids: Vec<_> = queue.entries.iter().filter_map(|it| it.array).collect();
        while !ids.is_empty() {
            let request = ArrayListRequest { limit, ids: ids.clone(), ..Default::default() };
            let page = self.visit.ask::<ListArrays>(&request).await?;
            let queued = page.arrays.iter().filter(|array| array.tally.queued > 0);
            known.extend(queued.map(|array| Row::of_array(array, self.now)));
            ids.retain(|&id| page.next_marker.is_some_and(|last| id > last));
        }
        let rentals = self.rentals(known.iter().any(|row| row.may_rent)).await;
        let rows = queue.entries.iter().filter_map(|entry| {
            let row = known.swap_remove(
                known.iter().position(|row| row.id == entry.array.unwrap_or(entry.id))?,
            );
            let start = entry.estimated_start.map(|start| Moment::ahead(start, self.now));
            let message = reason(entry, &row, &rentals);
            Some(Row { message, position: entry.queue_position, start, ..row })
        });
        let note =
            if queue.count > 0 { counted(number(queue.count), "job") } else { String::new() };
        Ok(Part {
            rows: rows.collect(),
            note,
            more: queue.next_marker.map(|it| it.to_string()),
            ..Default::default()
        })
    }
}

/// The mapper's is about the team's own hosts.
fn reason(entry: &Queued, row: &Row, rentals: &[Rental]) -> String {
    match rentals.iter().find(|it| it.job == entry.id && it.state <= RentalState::Booting) {
        Some(rental) => format!("A machine is starting for it at {}.", rental.offer.provider),
        None if !row.may_rent => plain(&entry.reason),
        None if entry.cause == Cause::NeverFits => {
            "No own host can hold it, so it waits to rent.".into()
        }
        None => format!("{} It may rent.", plain(&entry.reason)),
    }
}
