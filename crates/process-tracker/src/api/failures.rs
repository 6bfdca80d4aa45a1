//! Groups an array's failed jobs by their cause.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use accelbus_protocol::{
    Caller, Error,
    api::tracker::{ById, Failures},
    diagnosis::{DiagnosisCode, FailureGroup},
    indices::Indices,
};

use super::Api;
use crate::{db, job::JobRecord};

const MOST_JOBS: usize = 10_000;
const JOBS_AT_A_TIME: u64 = 250;
const MOST_GROUPS: usize = 20;

/// The message without its numbers, such as the step at which a loss became NaN.
fn without_numbers(message: &str) -> String {
    message.split(|c: char| c.is_ascii_digit() || c == '.').collect()
}

impl Api {
    pub(super) async fn failures(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<Failures, Error> {
        let array = self.array(&caller, id).await?;
        let owner = Caller { project: array.project.clone(), user: array.user.clone() };
        let may_read_logs = self.controls(&caller, &owner).await?;
        let diagnose = |job: &JobRecord, selection: &str| {
            let mut diagnosis = job.diagnosis(&job.spec.process.unpack(), selection)?;
            if !may_read_logs {
                diagnosis.withhold_log_text();
            }
            Some(diagnosis)
        };

        let mut groups = HashMap::<_, (JobRecord, Vec<u32>)>::new();
        let (mut from, mut read) = (id, 0);
        while read < MOST_JOBS {
            let ids = from..=array.last();
            let jobs = self.read(|reader| db::failures_within(reader, ids, JOBS_AT_A_TIME)).await?;
            let Some(last) = jobs.last() else { break };
            from = last.id.next();
            read += jobs.len();
            for job in jobs {
                let (Some(diagnosis), Some(member)) = (diagnose(&job, ""), job.array) else {
                    continue;
                };
                let text =
                    diagnosis.code.quotes_the_log().then(|| without_numbers(&diagnosis.message));
                let is_unexplained =
                    matches!(diagnosis.code, DiagnosisCode::Exit | DiagnosisCode::Signal);
                let text = text.or(is_unexplained.then_some(diagnosis.message));
                // Without its selection, the command has only the flags. Jobs that need other ones are apart.
                let key = (diagnosis.code, text, diagnosis.command);
                let (_, indices) = groups.entry(key).or_insert((job, Vec::new()));
                indices.push(member.index);
            }
        }

        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|(example, indices)| (Reverse(indices.len()), example.id));
        let describe = |(example, indices): (JobRecord, Vec<u32>)| {
            let (count, indices) = (indices.len() as u32, Indices::write(indices));
            let selection = match count {
                1 => format!("{id}_{indices}"),
                _ => format!("{id}-{} --array {indices}", array.last()),
            };
            let diagnosis = diagnose(&example, &selection)?;
            Some(FailureGroup { count, indices, example: example.id, diagnosis })
        };
        let groups = Vec::from_iter(groups.into_iter().take(MOST_GROUPS).filter_map(describe));
        let grouped: u64 = groups.iter().map(|group| u64::from(group.count)).sum();
        Ok(Failures { groups, others: array.tally.failures().saturating_sub(grouped) })
    }
}
