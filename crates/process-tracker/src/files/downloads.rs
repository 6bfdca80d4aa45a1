//! Chooses the copy of a job's files that a download gets, and lists the copies that there are.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, ErrorCode, Timestamp,
    api::{
        host_files::FileKind,
        tracker::{OpenDownloadRequest, OpenedDownload, ResultsPage, ResultsRequest},
    },
    limits,
    phrase::listed,
    results::JobResults,
    stream::{Peer, StreamId},
};
use accelbus_store::{from_text, unavailable};

use super::{
    Files,
    copies::{Copies, KnownCopy},
    transfers::Opened,
};
use crate::{
    db::{self, file_sets::Completeness, host_copies::HostCopy},
    job::JobRecord,
};

impl Files {
    /// Opens a stream on which a member receives a job's files.
    pub async fn open_download(
        self: &Arc<Self>,
        caller: Caller,
        job: &JobRecord,
        request: &OpenDownloadRequest,
    ) -> Result<OpenedDownload, Error> {
        let slot = self.slots.take(&Peer::Member(caller))?;
        let (opened, reply) = self.choose_download(job, request).await?;
        Ok(OpenedDownload { stream: self.send(opened, slot).await?, ..reply })
    }

    /// Opens the best copy that can be had. The reply lacks its stream.
    pub(super) async fn choose_download(
        &self,
        job: &JobRecord,
        request: &OpenDownloadRequest,
    ) -> Result<(Opened, OpenedDownload), Error> {
        let mut reply = OpenedDownload {
            stream: StreamId::nil(),
            copy: String::new(),
            has_other_copy: false,
            outdated: None,
            notes: Vec::new(),
        };
        if request.source {
            if request.attempt.is_some() {
                return Err(Error::field(
                    "attempt",
                    "does not go with `source`, which all attempts share",
                ));
            }
            return Ok((self.open_stored(&self.upload_of(job).await?).await?, reply));
        }
        let mut copies = self.copies(job.id).await?;
        if let Some(running) = running_copy(job) {
            copies.replace_row(running);
        }
        let candidates = candidates(job, &copies, request)?;
        let mut failure = None;
        for (place, copy) in candidates.iter().enumerate() {
            // An older attempt's files are no answer while the newer one's are merely out of reach.
            if failure.as_ref().is_some_and(|(attempt, _)| copy.attempt() < *attempt) {
                break;
            }
            match self.open_copy(job.id, copy).await {
                Ok(opened) => {
                    let next = candidates.get(place + 1);
                    reply.has_other_copy =
                        next.is_some_and(|next| next.attempt() == copy.attempt());
                    reply.copy = copy.name();
                    reply.outdated = outdated(&copies, copy, request);
                    reply.notes = notes(&copies, copy, request);
                    return Ok((opened, reply));
                }
                Err(error) if error.code == ErrorCode::NotFound => {}
                Err(error) => _ = failure.get_or_insert((copy.attempt(), error)),
            }
        }
        let id = job.id;
        Err(match (failure, copies.newest_loss(), candidates.first()) {
            (Some((attempt, error)), ..) => {
                let older =
                    candidates.iter().map(|copy| copy.attempt()).find(|older| *older < attempt);
                let advice = older.map(|older| format!(". `--attempt {older}` gives older ones"));
                let message = format!(
                    "cannot reach the results of job {id}: {error}{}",
                    advice.unwrap_or_default()
                );
                Error { message, ..error }
            }
            (None, Some((_, gone_reason)), _) => {
                Error::not_found(format!("the results of job {id} are gone: {gone_reason}"))
            }
            (None, None, Some(copy)) if copy.files().is_some() => {
                let place = copy.place();
                Error::not_found(format!(
                    "the results of job {id} were on {place}, which no longer has them"
                ))
            }
            _ => Error::not_found(format!(
                "job {id} has left nothing in its ACCELBUS_OUTPUT or in an uploaded folder"
            )),
        })
    }

    pub async fn list_results(
        &self,
        caller: &Caller,
        request: &ResultsRequest,
    ) -> Result<ResultsPage, Error> {
        let length = limits::page_length(request.limit)?;
        limits::check_ids(&request.ids)?;
        let jobs =
            self.read(|reader| db::results::jobs(reader, caller, request, length + 1)).await?;
        let mut found = Vec::new();
        for (id, copies) in self.copies_of_all(&jobs).await? {
            let (project, user) = match copies.with_files().first() {
                Some(KnownCopy::OnHost(_, row)) => (row.project.clone(), row.user_name.clone()),
                Some(KnownCopy::InStore(set)) => (set.project.clone(), set.user_name.clone()),
                None => continue,
            };
            let (project, user) =
                (from_text(project).map_err(unavailable)?, from_text(user).map_err(unavailable)?);
            found.push(JobResults { id, project, user, copies: copies.view() });
        }
        let (results, is_cut) = limits::fill_page(found, length);
        let last = results.last().map(|it| it.id).or(jobs.last().copied());
        Ok(ResultsPage { next_marker: last.filter(|_| is_cut || jobs.len() > length), results })
    }
}

/// The folder in which the job's present attempt is writing, if that has started.
fn running_copy(job: &JobRecord) -> Option<HostCopy> {
    let placement =
        job.placement().filter(|it| it.started_at().is_some() && job.saving().is_none())?;
    Some(HostCopy::new(
        job.id,
        &job.owner,
        &placement.host,
        FileKind::Results,
        job.attempt_id().attempt,
    ))
}

/// The copies that would answer the request, the best first.
fn candidates<'a>(
    job: &JobRecord,
    copies: &'a Copies,
    request: &OpenDownloadRequest,
) -> Result<Vec<&'a KnownCopy>, Error> {
    let mut candidates =
        if request.attempt.is_some() { copies.with_files() } else { copies.current() };
    if let Some(asked) = request.attempt {
        let last = job.attempt_id().attempt;
        if !(1..=last).contains(&asked) {
            return Err(Error::field(
                "attempt",
                format!("must be from 1 to {last}, which is the last of job {}", job.id),
            ));
        }
        // A later attempt may have gone on in the same folder.
        let attempts = candidates.iter().map(|copy| copy.attempt());
        let nearest = attempts
            .filter(|it| *it == asked || (*it > asked && copies.has_continued(asked)))
            .min();
        if nearest.is_none() && !candidates.is_empty() {
            return Err(Error::not_found(format!(
                "attempt {asked} of job {} has no results",
                job.id
            ))
            .at("attempt"));
        }
        candidates.retain(|copy| Some(copy.attempt()) == nearest);
    }
    candidates.retain(|copy| !request.tried.contains(&copy.name()));
    Ok(candidates)
}

/// Says why the copy is older than what the job left in the end, if it is.
fn outdated(copies: &Copies, copy: &KnownCopy, request: &OpenDownloadRequest) -> Option<String> {
    let attempt = copy.attempt();
    let loss =
        copies.newest_loss().filter(|(lost, _)| *lost > attempt && request.attempt.is_none());
    if let Some((lost, gone_reason)) = loss {
        return Some(format!(
            "these are the files of attempt {attempt}, since those of attempt {lost} are gone: {gone_reason}"
        ));
    }
    let KnownCopy::InStore(set) = copy else { return None };
    let time = Timestamp::from_millisecond(set.used_ms).ok()?;
    (set.completeness >= Completeness::Snapshot)
        .then(|| format!("it has files as they were at {time:.0}, while the job was still running"))
}

fn notes(copies: &Copies, copy: &KnownCopy, request: &OpenDownloadRequest) -> Vec<String> {
    let attempt = copy.attempt();
    if let Some(asked) = request.attempt {
        let note = format!(
            "attempt {attempt} went on with the files of attempt {asked}, and these are as it left them"
        );
        return Vec::from_iter((asked != attempt).then_some(note));
    }
    let apart = copies
        .with_files()
        .into_iter()
        .filter(|it| it.attempt() < attempt && !copies.is_continued(it));
    let mut apart: Vec<_> = apart.map(KnownCopy::attempt).collect();
    apart.dedup();
    let note = |first: &u32| {
        format!(
            "the results of attempt {} did not follow the job. Fetch them as with `--attempt {first}`",
            listed(&apart, "and")
        )
    };
    apart.first().map(note).into_iter().collect()
}
