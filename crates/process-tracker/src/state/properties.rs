//! A job's properties. Memory has their versions and sizes, and only the database their values.

use std::time::Duration;

use accelbus_protocol::{
    Error, ErrorCode, Timestamp,
    api::tracker::{Property, SetPropertyRequest},
    job::{JobProgress, Steps},
    limits::{self, ALL_PROPERTIES_BYTES, PROPERTIES_PER_JOB},
    phrase::{quoted, shortened},
};
use serde::Deserialize;

use super::{PropertyWrite, Tracker};
use crate::{
    job::Attempt,
    records::{PropertyMark, PropertyRecord},
};

impl Tracker {
    /// Gives the property's version.
    pub(super) fn on_set_property(&mut self, write: &PropertyWrite) -> Result<u64, Error> {
        let PropertyWrite { caller, request, request_key } = write;
        let SetPropertyRequest { id, name, value, if_version, .. } = request;
        let job = self.job_or_template(*id).filter(|job| caller.sees(&job.owner.project));
        let job = job.ok_or_else(|| id.not_found())?;
        self.check_control(caller, *id, &job.owner)?;
        let is_placed = job.attempt().is_some();
        let marks = self.properties.entry(*id).or_default();
        let version = match marks.get(name) {
            Some(mark) if mark.request_key == *request_key => return Ok(mark.version),
            mark => mark.map_or(0, |mark| mark.version),
        };
        if let Some(expected) = if_version.filter(|&expected| expected != version) {
            let message =
                format!("{} of job {id} is at version {version}, not {expected}", quoted(name));
            return Err(Error::new(ErrorCode::Conflict, message).at("if_version"));
        }
        let size = limits::json_size(&(name, value));
        let others = || marks.iter().filter(|(other, _)| *other != name);
        if others().count() >= PROPERTIES_PER_JOB
            || others().map(|(_, mark)| mark.size).sum::<usize>() + size > ALL_PROPERTIES_BYTES
        {
            let message = format!(
                "a job has at most {PROPERTIES_PER_JOB} properties, of {ALL_PROPERTIES_BYTES} bytes in all"
            );
            return Err(Error::new(ErrorCode::TooLarge, message));
        }

        let version = version + 1;
        let mark = PropertyMark { version, size, request_key: request_key.into() };
        marks.insert(name.clone(), mark.clone());
        let property = Property { name: name.clone(), value: value.clone(), version };
        self.changes.properties.insert((*id, name.clone()), PropertyRecord { property, mark });
        if name == Steps::PROPERTY && is_placed {
            let steps = Steps::deserialize(value).ok();
            let steps = steps.filter(|steps| steps.total > 0 && steps.done <= steps.total);
            let now = self.now;
            self.amend(*id, |job| {
                job.change_attempt(|attempt| {
                    attempt.progress = steps.map(|steps| progress(attempt, steps, now));
                });
            });
        }
        Ok(version)
    }
}

/// The pace is measured from the attempt's first report, since start-up says little of it and a job
/// may resume half done. Until there is a second, it is measured from the start.
fn progress(attempt: &mut Attempt, mut steps: Steps, now: Timestamp) -> JobProgress {
    let earlier = attempt.progress.as_ref().map(|progress| &progress.steps);
    let goes_on =
        earlier.is_some_and(|earlier| earlier.total == steps.total && earlier.done <= steps.done);
    let from = match attempt.pace_from.filter(|_| goes_on) {
        Some(first) => Some(first),
        None => {
            attempt.pace_from = Some((steps.done, now));
            attempt.lead().started_at().filter(|_| earlier.is_none()).map(|start| (0, start))
        }
    };
    let expected_end = from.and_then(|(done, since)| {
        let each = now.duration_since(since).as_secs_f64() / steps.done.saturating_sub(done) as f64;
        let left = Duration::try_from_secs_f64(each * (steps.total - steps.done) as f64).ok()?;
        now.checked_add(Duration::from_millis(left.as_millis().try_into().ok()?)).ok()
    });
    steps.text = steps.text.map(|text| shortened(&text, 200));
    JobProgress { steps, expected_end }
}
