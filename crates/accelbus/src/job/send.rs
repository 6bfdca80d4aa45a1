//! Hands a draft to the broker.

use std::path::PathBuf;

use accelbus_deployment::note;
use accelbus_protocol::{
    Error,
    api::{
        mapper::{Explain, ExplainRequest},
        tracker::{ArrayListRequest, ListRequest, Submit, SubmitRequest, Submitted},
    },
    job::JobId,
};

use super::Draft;
use crate::{
    broker::{BRIEFLY, Broker},
    print::warn,
    selection::Selection,
};

/// Fills in what takes a broker and what describes this process, and sends the upload.
pub async fn prepare(
    broker: &Broker,
    Draft { mut request, upload, predecessors, .. }: Draft,
) -> anyhow::Result<SubmitRequest> {
    let resolve = async |ids| Selection::of(ids, broker).await.map(Selection::into_predecessors);
    request.after = resolve(predecessors.after).await?;
    request.after_any = resolve(predecessors.after_any).await?;
    request.after_failure = resolve(predecessors.after_failure).await?;
    request.after_start = resolve(predecessors.after_start).await?;
    if predecessors.is_singleton {
        request.after_any.extend(unfinished_namesakes(broker, &request.name).await?);
    }
    if let Some(folder) = upload {
        request.upload = Some(crate::upload::send(&folder, broker).await?.0);
    }
    super::origin::describe(&mut request);
    Ok(request)
}

/// The caller's unfinished jobs and arrays that have this name.
async fn unfinished_namesakes(broker: &Broker, name: &Option<String>) -> Result<Vec<JobId>, Error> {
    let (project, user) = broker.own_user().map(|it| (it.project, it.user)).unzip();
    let arrays = ArrayListRequest {
        unfinished: true,
        project: project.clone(),
        user: user.clone(),
        ..Default::default()
    };
    let singles =
        ListRequest { unfinished: true, without_arrays: true, project, user, ..Default::default() };
    let arrays = broker.arrays(arrays).await?.into_iter().map(|array| (array.id, array.name));
    let singles = broker.jobs(singles).await?.into_iter().map(|job| (job.id, job.name));
    Ok(arrays.chain(singles).filter(|(_, other)| other == name).map(|(id, _)| id).collect())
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
