//! Hands a draft to the broker.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use accelbus_deployment::note;
use accelbus_protocol::{
    Error,
    api::{
        mapper::{Explain, ExplainRequest},
        tracker::{Submit, SubmitRequest, Submitted},
    },
    array::Array,
    job::JobId,
};

use super::{Draft, Predecessors};
use crate::{
    broker::{BRIEFLY, Broker},
    print::warn,
    selection::Selection,
    typed::{Id, Ids},
};

/// Fills in what takes a broker and what describes this process, and sends the upload.
pub async fn prepare(
    broker: &Broker,
    Draft { mut request, upload, script_file, predecessors, .. }: Draft,
) -> anyhow::Result<SubmitRequest> {
    add_predecessors(&mut request, predecessors, broker).await?;
    if let Some(folder) = &upload {
        request.upload = Some(crate::upload::send(folder, broker).await?.0);
    }
    super::origin::describe(&mut request);
    super::origin::describe_code(&mut request, upload.as_deref(), script_file.as_deref()).await;
    Ok(request)
}

pub(super) async fn add_predecessors(
    request: &mut SubmitRequest,
    predecessors: Predecessors,
    broker: &Broker,
) -> Result<(), Error> {
    let mut meanings = BTreeMap::new();
    for (typed, ids) in [
        (predecessors.after, &mut request.after),
        (predecessors.after_any, &mut request.after_any),
        (predecessors.after_failure, &mut request.after_failure),
        (predecessors.after_start, &mut request.after_start),
    ] {
        *ids = resolve_predecessors(typed, &mut meanings, broker).await?;
    }
    request.first_jobs =
        meanings.into_iter().filter(|(_, it)| *it == Meant::FirstJob).map(|(id, _)| id).collect();
    Ok(())
}

/// What an array's id stands for, since its first job has the same.
#[derive(Clone, Copy, PartialEq)]
enum Meant {
    WholeArray,
    FirstJob,
}

/// The ids of one list of predecessors. `meanings` gathers what each array's id stands for in all the lists.
async fn resolve_predecessors(
    typed: Vec<Ids>,
    meanings: &mut BTreeMap<JobId, Meant>,
    broker: &Broker,
) -> Result<Vec<JobId>, Error> {
    let (members, others): (Vec<_>, Vec<_>) =
        typed.into_iter().partition(|it| matches!(it, Ids::One(Id::Member { .. })));
    let mut ids = Selection::of(others, broker).await?.into_predecessors();
    let mut meant = Vec::from_iter(ids.iter().map(|&id| (id, Meant::WholeArray)));
    let plain_ids = ids.clone();
    for member in members {
        let Ids::One(Id::Member { array, index }) = member else { continue };
        let whole = broker.find_array(array).await?.ok_or_else(|| Array::not_found(array))?;
        let id = whole.job_at(index)?;
        // Beside any other of its jobs, an array's id would stand for its first job.
        if plain_ids.iter().filter(|id| (array..=whole.last()).contains(id)).eq([&array]) {
            continue;
        }
        meant.extend((id == array).then_some((id, Meant::FirstJob)));
        ids.push(id);
    }
    for (id, meant) in meant {
        if *meanings.entry(id).or_insert(meant) != meant {
            return Err(Error::invalid(format!(
                "a job cannot wait for array {id} in one way, and for that array's first job in another"
            )));
        }
    }
    Ok(ids)
}

/// Submits, and prints the warnings.
pub async fn submit(broker: &Broker, request: &mut SubmitRequest) -> anyhow::Result<Submitted> {
    let submitted = match broker.call::<Submit>(request).await {
        Err(error)
            if error.field.as_deref() == Some("cwd")
                && request.nodes > Some(1)
                && !request.keep_cwd =>
        {
            bring_folder_along(broker, request, error).await?;
            broker.call::<Submit>(request).await?
        }
        submitted => submitted?,
    };
    warn(&submitted.warnings);
    if request.rent_after_ms.is_some() {
        let question = ExplainRequest { id: Some(submitted.id), ..Default::default() };
        let why = broker.call_within::<Explain>(&question, BRIEFLY).await;
        warn(why.ok().and_then(|why| Some(why.cannot_rent?.to_string())).as_slice());
    }
    Ok(submitted)
}

/// Changes a job on several hosts that was refused since those hosts do not share its folder.
async fn bring_folder_along(
    broker: &Broker,
    request: &mut SubmitRequest,
    refusal: Error,
) -> anyhow::Result<()> {
    let Some(folder) = request.cwd.take().map(PathBuf::from) else { return Err(refusal.into()) };
    let is_a_project = folder.parent().is_some() && Some(&folder) != std::env::home_dir().as_ref();
    // The agent turns this into the folder in which the job starts.
    request.env.entry("SLURM_SUBMIT_DIR".into()).and_modify(|folder| *folder = ".".into());
    if let Some(path) = &mut request.script_path {
        *path = Path::new(path)
            .strip_prefix(&folder)
            .map_or(path.clone(), |it| Path::new(".").join(it).display().to_string());
    }
    if is_a_project {
        if let Some(what) = names_by_absolute_path(request, &folder.to_string_lossy()) {
            anyhow::bail!(
                "the other hosts do not share this folder, and {what} names it by its absolute path, where each \
                 host has files of its own. Use a relative path or, if those files are meant, add --upload"
            );
        }
        note!(
            "the other hosts do not share this folder, so each node starts in a copy of it, as with --upload"
        );
        request.upload = Some(crate::upload::send(&folder, broker).await?.0);
    } else if request.origin.as_ref().is_some_and(|origin| origin.named_file.is_some()) {
        return Err(refusal.into());
    }
    super::origin::describe(request);
    Ok(())
}

/// The part of the request that would lead a node past its copy of the folder, if there is one.
fn names_by_absolute_path(request: &SubmitRequest, folder: &str) -> Option<String> {
    let has_it = |text: &str| {
        let is_of_a_name = |next: char| next.is_alphanumeric() || "-_.".contains(next);
        text.split(folder).skip(1).any(|rest| !rest.starts_with(is_of_a_name))
    };
    if request.command.iter().any(|word| has_it(word)) {
        return Some("the command".into());
    }
    // Shells and editors keep the folder in many other variables, which no job uses.
    let matters = |name: &String| name.ends_with("PATH") || request.keep_env.contains(name);
    let (name, _) = request.env.iter().find(|(name, value)| matters(name) && has_it(value))?;
    Some(format!("the variable {name}"))
}
