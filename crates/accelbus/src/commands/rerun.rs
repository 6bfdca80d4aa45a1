//! `accelbus rerun`

use std::collections::{BTreeMap, BTreeSet};

use accelbus_deployment::note;
use accelbus_protocol::{
    Error,
    api::tracker::{
        ArrayRerunRequest, ById, GetArray, GetSource, JobSource, List, ListRequest, Rerun,
        RerunArray, RerunRequest, Submitted,
    },
    array::Array,
    indices::Indices,
    job::{Job, JobId, Outcome},
    phrase::{counted, listed, shortened},
};
use serde::Serialize;

use super::{job_flags::JobFlags, submit::ids};
use crate::{
    broker::Broker,
    exit::usage,
    job::Changes,
    print::{self, Format, plain, warn},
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
}

#[derive(Serialize)]
struct Resubmitted {
    #[serde(flatten)]
    submitted: Submitted,
    rerun_of: JobId,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let spec = args.job.into_spec()?;
    let selection = select(args.ids, args.failed || spec.array.is_some(), broker).await?;
    let mut refusals = selection.refusals();
    let originals = originals(selection, args.failed, spec.array.as_ref(), broker).await?;
    let mut changes = Changes::of(spec, broker).await?;

    // All are checked before any is submitted, so that the command can simply be repeated after a refusal.
    let (mut checked, mut taken) = (Vec::new(), BTreeSet::new());
    for original in originals {
        let id = original.job.id;
        let source = broker.call::<GetSource>(&ById { id }).await;
        let Some(JobSource { named_variables, .. }) =
            refusals.skip_if_forbidden(id..=id, source)?
        else {
            continue;
        };
        let (set, missing): (Vec<_>, Vec<_>) = changes
            .ungiven(&named_variables)
            .cloned()
            .partition(|name| std::env::var(name).is_ok());
        JobSource::check_none_missing(original.id(), &missing)?;
        taken.extend(set);
        checked.push((original, named_variables));
    }
    if !taken.is_empty() {
        note!("the values of {} come from your environment", plain(&listed(&taken, "and")));
    }

    let (mut done, mut new_ids) = (Vec::new(), BTreeMap::new());
    for (original, named_variables) in checked {
        let (id, job) = (original.id(), &original.job);
        let mut with = changes.settings_for(job, &named_variables).await;
        let lists =
            [&job.after, &job.after_any, &job.after_failure, &job.after_start, &job.after_matching];
        let renewed = |old: &JobId| Some((*old, *new_ids.get(old)?));
        with.new_predecessors = lists.into_iter().flatten().filter_map(renewed).collect();
        let answer = match &original.array {
            None => broker.call::<Rerun>(&RerunRequest { id, with }).await,
            Some(Part { indices, .. }) => {
                let request =
                    ArrayRerunRequest { id, indices: indices.clone(), failed: args.failed, with };
                broker.call::<RerunArray>(&request).await
            }
        };
        if answer.as_ref().is_err_and(|error| error.field.as_deref() == Some("failed")) {
            continue;
        }
        let Some(submitted) = refusals.skip_if_forbidden(id..=id, answer)? else { continue };
        warn(&submitted.warnings);
        note_new_ids(&original, &submitted, &mut new_ids, broker).await?;
        if !args.format.json {
            print::line(&ids(&submitted))?;
        }
        done.push(Resubmitted { submitted, rerun_of: id });
    }
    if args.format.json {
        print::json(&done)?;
    }
    refusals.report()?;
    if done.is_empty() && args.failed {
        note!("None of those jobs has failed, so there is nothing to run again.");
    }
    Ok(())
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
    } else if let Some(job) = jobs.iter().find(|job| job.outcome.is_none()) {
        anyhow::bail!("job {0} is not complete; `accelbus requeue {0}` starts it over", job.id);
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

/// Tells the user what runs again as what, and adds that to `new_ids` for the jobs that come after it.
async fn note_new_ids(
    original: &Original,
    submitted: &Submitted,
    new_ids: &mut BTreeMap<JobId, JobId>,
    broker: &Broker,
) -> Result<(), Error> {
    let Some(Part { array: old, indices }) = &original.array else {
        note!("job {} runs again as {}", original.job.name_in_commands(), submitted.id);
        // A whole array is not done just because its first job is.
        if original.job.array.is_none_or(|array| array.id != original.job.id) {
            new_ids.insert(original.job.id, submitted.id);
        }
        return Ok(());
    };
    let new = broker.call::<GetArray>(&ById { id: submitted.id }).await?;
    let shown = shortened(&new.indices.to_string(), 60);
    note!(
        "{} of array {} will run again as {}: {shown}",
        counted(new.count, "job"),
        old.id,
        ids(submitted)
    );
    for (offset, index) in (0..).zip(new.indices.iter()) {
        new_ids.insert(old.job_at(index)?, new.id.plus(offset));
    }
    match indices {
        None => new_ids.insert(old.id, new.id),
        Some(_) => new_ids.remove(&old.id),
    };
    Ok(())
}
