//! The jobs that a job submits.
//!
//! They belong to its owner, and count against the same limits. A child must not be a way out of its parent's
//! container, so it gets the same image and the same mounts.

use std::{
    path::{Component, Path},
    sync::Arc,
};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::tracker::{SubmitRequest, Submitted},
    container::OWN_FOLDER,
    job::{
        JobId,
        file_pattern::{PatternValues, own_name},
    },
};
use uuid::Uuid;

use super::Api;
use crate::{
    job::{JobRecord, Warning},
    submission::Submission,
};

/// How many generations a job can reach down.
const MOST_GENERATIONS: usize = 16;

impl Api {
    /// `parent` runs on `host`.
    pub(super) async fn submit_child(
        &self,
        parent: &JobRecord,
        host: &HostName,
        mut request: SubmitRequest,
    ) -> Result<Submitted, Error> {
        let process = parent.spec.process.unpack();
        if process.image.is_some() {
            let is_other = (request.image.is_some() && request.image != process.image)
                || (!request.mounts.is_empty() && request.mounts != process.mounts);
            if is_other {
                let message = format!(
                    "job {} runs in a container, so its jobs get its image and its mounts",
                    parent.id
                );
                return Err(Error::new(ErrorCode::Forbidden, message).at("image"));
            }
            keep_files_inside(&request)?;
            request.image = process.image;
            request.mounts = process.mounts;
            // The container's own name and folders would be taken for those of a laptop.
            request.submit_host = Some(host.clone());
            request.origin = None;
            request.keep_cwd = request.cwd.is_some();
        }
        let gets_upload =
            process.upload.is_some() && leave_copy_of_upload(parent.id, &mut request)?;
        if gets_upload {
            request.upload = process.upload;
            request.source.clone_from(&parent.spec.submitter.revision);
        }
        let mut submission =
            Submission::new((*parent.owner).clone(), request, &self.shared_paths, Uuid::now_v7())?;
        Arc::make_mut(&mut submission.job.spec.submitter).parent = Some(parent.id);
        if gets_upload {
            submission.job.receipt.warnings.push(Warning::GetsParentsUpload { parent: parent.id });
        }
        self.enqueue(submission).await
    }

    /// Whether `id` is the job itself, another job of its array, or one that it has submitted, perhaps through others.
    pub(super) async fn is_in_family_of(
        &self,
        job: &JobRecord,
        mut id: JobId,
    ) -> Result<bool, Error> {
        if job.array.is_some_and(|array| array.ids().contains(&id)) {
            return Ok(true);
        }
        for _ in 0..MOST_GENERATIONS {
            if id == job.id {
                return Ok(true);
            }
            match self.record(&job.owner, id).await.map(|it| it.spec.submitter.parent) {
                Ok(Some(parent)) => id = parent,
                Err(error) if error.is_transient() => return Err(error),
                _ => break,
            }
        }
        Ok(false)
    }
}

/// The files for a job's output are opened on its host, so those of a container's child must be among its results.
fn keep_files_inside(request: &SubmitRequest) -> Result<(), Error> {
    let name = own_name(request.name.as_deref(), &request.command);
    let values = PatternValues {
        id: JobId::FIRST,
        array: None,
        name: &name,
        user: "user",
        host: "host",
        rank: 0,
        task: None,
    };
    for (field, pattern) in
        [("stdout_file", &request.stdout_file), ("stderr_file", &request.stderr_file)]
    {
        let Some(Ok(path)) = pattern.as_ref().map(|pattern| values.fill_in(pattern)) else {
            continue;
        };
        let leads_out = |part| matches!(part, Component::RootDir | Component::ParentDir);
        if path != "/dev/null" && Path::new(&path).components().any(leads_out) {
            let complaint =
                "must be a relative path without `..`, since a job in a container submits it";
            return Err(Error::field(field, complaint));
        }
    }
    Ok(())
}

/// A parent's copy of its upload goes when the parent ends, so no other job can start there. Takes such a folder out of
/// the request, and says whether it had one.
fn leave_copy_of_upload(parent: JobId, request: &mut SubmitRequest) -> Result<bool, Error> {
    let Some(cwd) = request.cwd.as_deref().map(Path::new) else { return Ok(false) };
    let is_the_copy = |folder: &&Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let owner = name.strip_suffix(".work").and_then(|name| name.split('-').next());
        *folder == Path::new(OWN_FOLDER).join("work") || owner == Some(&parent.to_string())
    };
    match cwd.ancestors().find(is_the_copy) {
        None => return Ok(false),
        Some(copy) if copy == cwd => {}
        Some(_) => {
            let complaint = format!(
                "is inside the upload of job {parent}, and a job starts at the top of an upload. Submit from there"
            );
            return Err(Error::field("cwd", complaint));
        }
    }
    request.cwd = None;
    request.keep_cwd = false;
    if let Some(folder) = request.env.get_mut("SLURM_SUBMIT_DIR") {
        *folder = ".".into();
    }
    if let Some(origin) = &mut request.origin {
        origin.folder = None;
        origin.named_file = None;
    }
    Ok(true)
}
