//! Finds, for each job of an array that has `after_matching`, the jobs with its index in those arrays.

use accelbus_protocol::{Error, ErrorCode, limits::DEPENDENCIES};

use super::Api;
use crate::{
    db,
    submission::{MatchingJobs, Submission},
};

impl Api {
    /// As under Slurm, a job that has no match in a predecessor comes after the whole of that.
    pub(super) async fn match_jobs(&self, submission: &mut Submission) -> Result<(), Error> {
        let (owner, scheduling) =
            (submission.job.owner.clone(), submission.job.spec.scheduling_mut());
        let mut arrays = Vec::new();
        for id in std::mem::take(&mut scheduling.after_matching) {
            match self.read(|reader| db::array(reader, &owner, id)).await? {
                _ if scheduling.after.contains(&id) => {}
                Some(array) if submission.indices.is_some() => arrays.push(array),
                _ => scheduling.after.push(id),
            }
        }
        scheduling.after.sort();
        scheduling.after_matching.extend(arrays.iter().map(|array| array.id));
        let Some(indices) = submission.indices.as_ref().filter(|_| !arrays.is_empty()) else {
            return Ok(());
        };
        if indices.count() as usize * (arrays.len() + scheduling.predecessor_ids().count())
            > DEPENDENCIES
        {
            let message = format!(
                "the jobs of such an array have at most {DEPENDENCIES} predecessors in all"
            );
            return Err(Error::new(ErrorCode::TooLarge, message).at("after_matching"));
        }
        // A rerun of a part of an array leaves the other indices to its original.
        let mut lineages = Vec::new();
        for array in arrays {
            let mut lineage = vec![array];
            while submission.job.spec.submitter.original.is_some()
                && let Some(id) = lineage.last().and_then(|array| array.rerun_of)
                && let Some(original) = self.read(|reader| db::array(reader, &owner, id)).await?
            {
                lineage.push(original);
            }
            lineages.push(lineage);
        }
        for index in indices.iter() {
            let mut matching = MatchingJobs::default();
            for lineage in &lineages {
                match lineage.iter().find_map(|array| Some((array.id, array.job_at(index).ok()?))) {
                    Some((array, job)) => {
                        matching.after.push(job);
                        matching.first_jobs.extend((job == array).then_some(job));
                    }
                    None => matching.after.extend(lineage.iter().map(|array| array.id)),
                }
            }
            submission.matching.push(matching);
        }
        Ok(())
    }
}
