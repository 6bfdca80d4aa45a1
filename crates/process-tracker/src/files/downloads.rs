//! Chooses the copy of a node's files that a download gets, and lists the copies that there are.

use std::sync::Arc;

use accelbus_files::nodes::Search;
use accelbus_protocol::{
    Caller, Error, ErrorCode, Timestamp,
    api::{
        host_files::FileKind,
        tracker::{OpenDownloadRequest, OpenedDownload, ResultsPage, ResultsRequest},
    },
    limits,
    phrase::listed,
    results::{JobResults, NodeId},
    stream::Peer,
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
    /// Opens a stream on which a member receives the files of one of a job's nodes.
    pub async fn open_download(
        self: &Arc<Self>,
        caller: Caller,
        job: &JobRecord,
        request: &OpenDownloadRequest,
    ) -> Result<OpenedDownload, Error> {
        let slot = self.slots.take(&Peer::Member(caller))?;
        let (opened, reply) = self.choose_download(job, request).await?;
        let Some(opened) = opened else { return Ok(reply) };
        Ok(OpenedDownload { stream: Some(self.send(opened, slot).await?), ..reply })
    }

    /// Opens the best copy that can be had. The reply lacks its stream. There is no copy if the node is one of
    /// several, and has left nothing.
    pub(super) async fn choose_download(
        &self,
        job: &JobRecord,
        request: &OpenDownloadRequest,
    ) -> Result<(Option<Opened>, OpenedDownload), Error> {
        job.check_node(request.node)?;
        let mut reply = OpenedDownload::default();
        if request.source {
            if request.attempt.is_some() {
                return Err(Error::field(
                    "attempt",
                    "does not go with `source`, which all attempts share",
                ));
            }
            return Ok((Some(self.open_stored(&self.upload_of(job).await?).await?), reply));
        }
        let node = NodeId { job: job.id, node: request.node };
        reply.nodes = Some(job.spec.scheduling.node_count()).filter(|count| *count > 1);
        let mut copies = self.copies(node).await?;
        let running = running_copy(job, node);
        // It is common for a node to write nothing, and for its host to be lost. So what such a host may have is
        // not asked for once the node has run again, and is no loss.
        let oldest = match (reply.nodes, request.attempt) {
            (Some(_), None) if running.is_some() => job.attempt_id().attempt,
            (Some(_), None) => copies.newest_empty().unwrap_or(0),
            _ => 0,
        };
        if let Some(running) = running {
            copies.replace_row(running);
        }
        let mut candidates = candidates(job, &copies, request)?;
        candidates.retain(|copy| copy.attempt() >= oldest);
        // The remarks on one of several nodes name it.
        let named = |remark: String| match job.spec.scheduling.node_count() {
            1 => remark,
            _ => format!("on node {}, {remark}", node.node),
        };
        let mut failure = None;
        for (place, copy) in candidates.iter().enumerate() {
            // An older attempt's files are no answer while the newer one's are merely out of reach.
            if failure.as_ref().is_some_and(|(attempt, _)| copy.attempt() < *attempt) {
                break;
            }
            match self.open_copy(node, copy).await {
                Ok(opened) => {
                    let next = candidates.get(place + 1);
                    reply.has_other_copy =
                        next.is_some_and(|next| next.attempt() == copy.attempt());
                    reply.copy = copy.name();
                    reply.outdated = outdated(&copies, copy, request).map(named);
                    reply.notes.extend(note(&copies, copy.attempt(), request).map(named));
                    return Ok((Some(opened), reply));
                }
                Err(error) if error.code == ErrorCode::NotFound => {}
                Err(error) => _ = failure.get_or_insert((copy.attempt(), error)),
            }
        }
        let whose = match reply.nodes {
            Some(_) => format!("node {} of job {}", node.node, job.id),
            None => format!("job {}", job.id),
        };
        let is_asked_for = |lost: u32| match request.attempt {
            Some(asked) => {
                reply.nodes.is_none()
                    || lost == asked
                    || (lost > asked && copies.has_continued(asked))
            }
            None => lost >= oldest,
        };
        let loss = copies.newest_loss().filter(|(lost, _)| is_asked_for(*lost));
        Err(match (failure, loss, candidates.first()) {
            (Some((attempt, error)), ..) => {
                let older =
                    candidates.iter().map(|copy| copy.attempt()).find(|older| *older < attempt);
                let advice = older.map(|older| format!(". `--attempt {older}` gives older ones"));
                let message = format!(
                    "cannot reach the results of {whose}: {error}{}",
                    advice.unwrap_or_default()
                );
                Error { message, ..error }
            }
            (None, Some((_, gone_reason)), _) => {
                Error::not_found(format!("the results of {whose} are gone: {gone_reason}"))
            }
            (None, None, Some(copy)) if copy.files().is_some() => {
                let place = copy.place();
                Error::not_found(format!(
                    "the results of {whose} were on {place}, which no longer has them"
                ))
            }
            _ if reply.nodes.is_none() => Search::nothing_left(job.id),
            _ => {
                let left_behind =
                    note(&copies, oldest, request).filter(|_| request.attempt.is_none());
                reply.notes.extend(left_behind.map(named));
                return Ok((None, reply));
            }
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
        for (id, nodes) in self.copies_of_all(&jobs).await? {
            let (project, user) = match nodes.values().flat_map(Copies::with_files).next() {
                Some(KnownCopy::OnHost(_, row)) => (row.project.clone(), row.user_name.clone()),
                Some(KnownCopy::InStore(set)) => (set.project.clone(), set.user_name.clone()),
                None => continue,
            };
            let (project, user) =
                (from_text(project).map_err(unavailable)?, from_text(user).map_err(unavailable)?);
            let copies = nodes.iter().flat_map(|(node, copies)| copies.view(*node)).collect();
            found.push(JobResults { id, project, user, copies });
        }
        let (results, is_cut) = limits::fill_page(found, length);
        let last = results.last().map(|it| it.id).or(jobs.last().copied());
        Ok(ResultsPage { next_marker: last.filter(|_| is_cut || jobs.len() > length), results })
    }
}

/// The folder in which the node is writing, if it is running.
fn running_copy(job: &JobRecord, id: NodeId) -> Option<HostCopy> {
    let placement = job.open_placements().find(|it| it.rank == id.node);
    let placement = placement.filter(|it| it.started_at().is_some() && job.saving().is_none())?;
    Some(HostCopy::new(
        id,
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
        if nearest.is_none() && !candidates.is_empty() && !job.spec.scheduling.has_several_nodes() {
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

/// Says what else there is to know about the files of `attempt`, if they are given for this request.
fn note(copies: &Copies, attempt: u32, request: &OpenDownloadRequest) -> Option<String> {
    if let Some(asked) = request.attempt {
        let note = format!(
            "attempt {attempt} went on with the files of attempt {asked}, and these are as it left them"
        );
        return (asked != attempt).then_some(note);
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
    apart.first().map(note)
}
