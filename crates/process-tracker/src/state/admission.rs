//! Whether there is room for more of a user's unfinished jobs.

use accelbus_protocol::{
    Error, ErrorCode,
    limits::{
        FEW_UNFINISHED_JOBS, UNFINISHED_BYTES_PER_USER, UNFINISHED_JOBS, UNFINISHED_JOBS_PER_USER,
    },
};

use super::{Tracker, arrays::OpenArray};
use crate::job::JobRecord;

impl Tracker {
    /// The last of the room is kept for users who have few jobs, so that no other can shut them out.
    pub(super) fn check_room(&self, job: &JobRecord, count: usize) -> Result<(), Error> {
        let untouched = |array: &OpenArray| array.untouched.len();
        let all = self.jobs.len() + self.arrays.values().map(untouched).sum::<usize>();
        if all + count <= UNFINISHED_JOBS_PER_USER {
            return Ok(());
        }
        let own_arrays =
            self.arrays.values().filter(|array| array.template.first.owner == job.owner);
        let own = self.totals.jobs_of_user(&job.owner) + own_arrays.map(untouched).sum::<usize>();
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

    /// Refuses a large job that would take its user's unfinished jobs past their limit in bytes.
    pub(super) fn check_size(&self, job: &JobRecord) -> Result<(), Error> {
        match self.totals.bytes_of_user(&job.owner) + job.spec.counted_bytes {
            size if size <= UNFINISHED_BYTES_PER_USER || job.spec.counted_bytes == 0 => Ok(()),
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
