//! Whether there is room for more of a user's unfinished jobs.

use accelbus_protocol::{
    Error, ErrorCode,
    job::Job,
    limits::{
        FEW_UNFINISHED_JOBS, UNFINISHED_BYTES_PER_USER, UNFINISHED_JOBS, UNFINISHED_JOBS_PER_USER,
    },
};

use super::{Tracker, arrays::OpenArray};
use crate::record::JobRecord;

impl Tracker {
    /// The last of the room is kept for users who have few jobs, so that no other can shut them out.
    pub(super) fn check_room(&self, job: &Job, count: usize) -> Result<(), Error> {
        let untouched = |array: &OpenArray| array.untouched.len();
        let all = self.jobs.len() + self.arrays.values().map(untouched).sum::<usize>();
        if all + count <= UNFINISHED_JOBS_PER_USER {
            return Ok(());
        }
        let own_arrays = self.arrays.values().filter(|array| {
            let first = &array.template.first.job;
            first.project == job.project && first.user == job.user
        });
        let own = self.held.jobs_of_the_user_of(job) + own_arrays.map(untouched).sum::<usize>();
        let message = if own + count > FEW_UNFINISHED_JOBS {
            format!(
                "{all} jobs are unfinished, {own} of them yours. The limit is {UNFINISHED_JOBS_PER_USER}, \
                 and past it {FEW_UNFINISHED_JOBS} for each user; wait for some, or cancel them"
            )
        } else if all + count > UNFINISHED_JOBS {
            format!("{all} jobs are unfinished, and the limit is {UNFINISHED_JOBS}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::Busy, message))
    }

    pub(super) fn check_bulk(&self, record: &JobRecord) -> Result<(), Error> {
        let Some(bulk) = record.detail.bulk else { return Ok(()) };
        match self.held.bulk_of_the_user_of(&record.job) + bulk.get() {
            ..=UNFINISHED_BYTES_PER_USER => Ok(()),
            size => {
                let message = format!(
                    "your unfinished jobs would take {size} bytes, and the limit is \
                     {UNFINISHED_BYTES_PER_USER}; wait for some, cancel them, or put long commands in a script"
                );
                Err(Error::new(ErrorCode::Busy, message))
            }
        }
    }
}
