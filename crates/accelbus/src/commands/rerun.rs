//! `accelbus rerun`

use accelbus_deployment::note;
use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{
        ArrayRerunRequest, ById, GetArray, GetSource, JobSource, List, ListRequest, Rerun,
        RerunArray, RerunRequest, RerunSettings, Submitted,
    },
    array::Array,
    indices::Indices,
    job::{Job, JobId, Outcome},
    phrase::counted,
};
use serde::Serialize;

use super::{job_flags::JobFlags, submit::ids};
use crate::{
    broker::Broker,
    exit::usage,
    job::Changes,
    print::{self, Format, warn},
    selection::Selection,
    typed::{Id, Ids},
    words::hint_at_the_array,
};

#[derive(clap::Args)]
pub struct Args {
    /// Numbers, ranges such as 7-12, jobs of an array as 7_3, or `last`
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    /// Only those that have ended without success
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    format: Format,
    /// Another command, in place of the original's
    #[arg(last = true)]
    command: Vec<String>,
}

/// What one new submit is made from.
struct Original {
    /// The job, or one that stands for the others of its array.
    job: Job,
    array: Option<Part>,
}

/// Some jobs of an array.
struct Part {
    array: Array,
    /// `None` is all of them.
    indices: Option<Indices>,
}

impl Original {
    fn id(&self) -> JobId {
        self.array.as_ref().map_or(self.job.id, |part| part.array.id)
    }

    /// "job 7", "3 jobs of array 7"
    fn describe(&self, count: u32) -> String {
        match &self.array {
            Some(part) => format!("{} of array {}", counted(count, "job"), part.array.id),
            None => format!("job {}", self.job.name_in_commands()),
        }
    }

    /// Whether one of its predecessors is the `earlier` job, or is in the array of that.
    fn may_come_after(&self, earlier: &Self) -> bool {
        let (job, earlier) = (&self.job, &earlier.job);
        let ids = earlier.array.map_or(earlier.id..=earlier.id, |array| array.ids());
        let lists =
            [&job.after, &job.after_any, &job.after_failure, &job.after_start, &job.after_matching];
        lists.into_iter().flatten().any(|id| ids.contains(id))
    }

    /// A job cannot wait both for an array's rerun and for what is left of the array itself.
    fn check_can_follow(&self, earlier: &Self) -> anyhow::Result<()> {
        let Some(Part { array, .. }) = &earlier.array else { return Ok(()) };
        let job = &self.job;
        let lists = [&job.after, &job.after_any, &job.after_failure, &job.after_start];
        anyhow::ensure!(
            array.tally.completed_at.is_some() || !lists.iter().any(|ids| ids.contains(&array.id)),
            "job {} comes after array {}, which is not complete; run it again once that is",
            job.id,
            array.id
        );
        Ok(())
    }

    async fn rerun(
        &self,
        with: RerunSettings,
        failed: bool,
        broker: &Broker,
    ) -> Result<Submitted, Error> {
        let id = self.id();
        match &self.array {
            None => broker.call::<Rerun>(&RerunRequest { id, with }).await,
            Some(Part { indices, .. }) => {
                broker
                    .call::<RerunArray>(&ArrayRerunRequest {
                        id,
                        indices: indices.clone(),
                        failed,
                        with,
                    })
                    .await
            }
        }
    }
}

#[derive(Serialize)]
struct NewJobs {
    #[serde(flatten)]
    submitted: Submitted,
    rerun_of: JobId,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let mut spec = args.job.into_spec()?;
    if !args.command.is_empty() {
        spec.command = args.command;
    }
    let selection = select(args.ids, args.failed || spec.array.is_some(), broker).await?;
    let mut refusals = selection.refusals();
    let originals = originals(selection, args.failed, spec.array.as_ref(), broker).await?;
    let mut changes = Changes::of(spec, broker).await?;

    // All are checked before any is submitted. That catches every refusal but those for a full queue or an outage.
    let mut checked = Vec::<(Original, JobSource)>::new();
    for original in originals {
        let (id, job) = (original.id(), &original.job);
        // Another user's job is refused by the check itself, which says why.
        let source = match broker.call::<GetSource>(&ById { id: job.id }).await {
            Err(error) if error.code == ErrorCode::Forbidden => JobSource::default(),
            source => source?,
        };
        let settings = changes.settings_for(job, &source, broker).await?;
        let check =
            original.rerun(RerunSettings { dry_run: true, ..settings }, args.failed, broker).await;
        if refusals.skip_if_forbidden(id..=id, check)?.is_some_and(|would| would.count > 0) {
            checked.iter().try_for_each(|(earlier, _)| original.check_can_follow(earlier))?;
            checked.push((original, source));
        }
    }
    refusals.report()?;
    if checked.is_empty() && args.failed {
        note!("None of those jobs has failed, so there is nothing to run again.");
    }

    let mut done = Vec::<(Original, Submitted)>::new();
    let submit_all = async {
        for (original, source) in checked {
            let mut settings = changes.settings_for(&original.job, &source, broker).await?;
            let earlier = done.iter().filter(|(earlier, _)| original.may_come_after(earlier));
            settings.earlier_reruns = earlier.map(|(_, submitted)| submitted.id).collect();
            let submitted = original.rerun(settings, args.failed, broker).await?;
            warn(&submitted.warnings);
            note!("{} will run again as {}", original.describe(submitted.count), ids(&submitted));
            if !args.format.json {
                print::line(&ids(&submitted))?;
            }
            done.push((original, submitted));
        }
        anyhow::Ok(())
    };
    let outcome = submit_all.await;
    if outcome.is_err() && !done.is_empty() {
        note!("Only the jobs above were submitted, so leave them out when you try again.");
    }
    if args.format.json {
        let shown = done
            .into_iter()
            .map(|(original, submitted)| NewJobs { submitted, rerun_of: original.id() });
        print::json(&Vec::from_iter(shown))?;
    }
    outcome
}

/// With `means_arrays`, the flags are about a sweep, so an array's id is taken for all of it and not for its first job.
async fn select(
    mut typed: Vec<Ids>,
    means_arrays: bool,
    broker: &Broker,
) -> Result<Selection, Error> {
    for ids in typed.iter_mut().filter(|_| means_arrays) {
        if let Ids::One(Id::Number(id)) = *ids
            && let Some(array) = broker.find_array(id).await?
        {
            *ids = Ids::Range(id.get()..=array.last().get());
        }
    }
    Selection::of(typed, broker).await
}

/// In order of id, so that a job comes after those that it depends on. `only` narrows the indices of arrays.
async fn originals(
    selection: Selection,
    failed: bool,
    only: Option<&Indices>,
    broker: &Broker,
) -> anyhow::Result<Vec<Original>> {
    if only.is_some() && !selection.jobs.is_empty() {
        return Err(usage(
            "--array chooses among the jobs of a whole array; name that as a range, such as 7-106",
        )
        .into());
    }
    let mut jobs = Vec::new();
    if !selection.jobs.is_empty() {
        jobs =
            broker.jobs(ListRequest { ids: selection.jobs.clone(), ..Default::default() }).await?;
    }
    if let Some(id) =
        selection.jobs.iter().find(|id| jobs.binary_search_by_key(id, |job| &job.id).is_err())
    {
        return Err(id.not_found().into());
    }
    hint_at_the_array(&jobs, "rerun");
    if failed {
        jobs.retain(|job| job.outcome.is_some_and(|outcome| outcome != Outcome::Succeeded));
    }

    let mut originals = Vec::new();
    let is_of_one_array =
        |a: &Job, b: &Job| a.array.zip(b.array).is_some_and(|(a, b)| a.id == b.id);
    for run in jobs.chunk_by(is_of_one_array) {
        let array = match run[0].array.filter(|_| run.len() > 1) {
            Some(member) => {
                let indices =
                    Indices::write(run.iter().filter_map(|job| Some(job.array?.index))).parse()?;
                Some(Part {
                    array: broker.call::<GetArray>(&ById { id: member.id }).await?,
                    indices: Some(indices),
                })
            }
            None => None,
        };
        originals.push(Original { job: run[0].clone(), array });
    }
    for array in selection.arrays {
        let request = ListRequest { array: Some(array.id), limit: Some(1), ..Default::default() };
        let job = broker
            .call::<List>(&request)
            .await?
            .jobs
            .pop()
            .ok_or_else(|| Array::not_found(array.id))?;
        originals.push(Original { job, array: Some(Part { array, indices: only.cloned() }) });
    }
    originals.sort_by_key(|original| original.job.id);
    Ok(originals)
}
