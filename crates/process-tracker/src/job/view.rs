//! Flattens a job's record into the [`Job`] that clients see in replies and events.

use std::time::Duration;

use accelbus_protocol::job::{
    EndCause, HeldCard, Job, JobNode, JobProgress, ProcessSpec, Source, WaitsFor,
};

use super::{
    Attempt, JobRecord, NodeEnd, Placement, PlacementState, ProcessEnd, StopReason, Waiting,
};

impl JobRecord {
    pub fn view(&self) -> Job {
        self.view_with(self.spec.process.unpack())
    }

    /// The same, for a caller that has unpacked the job's process already.
    pub fn view_with(&self, process: ProcessSpec) -> Job {
        let ms = |span: Duration| span.as_millis() as u64;
        let (spec, history) = (&self.spec, &self.history);
        let scheduling = &spec.scheduling;
        let completion = self.completion();
        let last_attempt = completion.and_then(|completion| completion.last_attempt.as_ref());
        // A completed job still shows where its last attempt ran, and how far it got.
        let shown_attempt = self.attempt().or(last_attempt.map(|last| &last.attempt));
        let shown_placement = shown_attempt.map(Attempt::lead);
        let progress = shown_attempt.and_then(|attempt| attempt.progress.clone());
        let (exit_code, signal, start_error) = match last_attempt.map(|last| last.end) {
            Some(ProcessEnd::Exited { code, signal }) => (code, signal, None),
            Some(ProcessEnd::CouldNotStart(error)) => (None, None, Some(error)),
            Some(ProcessEnd::Unseen) | None => (None, None, None),
        };
        let name = || self.array.map_or(self.id.to_string(), |array| array.to_string());
        let diagnosis = completion.and_then(|_| self.diagnosis(&process, &name()));
        Job {
            id: self.id,
            project: self.owner.project.clone(),
            user: self.owner.user.clone(),
            name: spec.name.clone(),
            request_id: self.receipt.request_id.clone(),
            completion_key: spec.completion_key.clone(),
            tags: spec.tags.as_deref().cloned().unwrap_or_default(),
            traceparent: process.traceparent,
            cancelled_by: self.cancelled_by().cloned(),
            array: self.array,
            submit_host: spec.submitter.machine.clone(),

            command: process.command,
            cwd: process.cwd,
            image: process.image,
            mounts: process.mounts,
            upload: process.upload,
            stdout_file: process.stdout_file,
            stderr_file: process.stderr_file,
            script_path: process.script_path,
            append_to_files: process.append_to_files,
            slurm: process.slurm,
            ports: process.ports,

            resources: (*spec.resources).clone(),
            nodes: scheduling.nodes.map(|nodes| nodes.count),
            head_only: scheduling.is_head_only(),
            mixed_gpus: scheduling.nodes.is_some_and(|nodes| nodes.mixed_gpus),
            stall_timeout_ms: process.stall_timeout_ms,
            stays_on: scheduling.stays_on.clone(),
            priority: scheduling.priority,
            time_limit_ms: scheduling.time_limit.map(ms),
            queue_timeout_ms: scheduling.queue_timeout.map(ms),
            grace_ms: ms(scheduling.grace),
            after: scheduling.after.clone(),
            after_any: scheduling.after_any.clone(),
            after_failure: scheduling.after_failure.clone(),
            after_start: scheduling.after_start.clone(),
            after_matching: scheduling.after_matching.clone(),
            max_failures: scheduling.max_failures,
            begin: scheduling.begin,
            held: scheduling.is_held,
            parent: spec.submitter.parent,
            rerun_of: spec.submitter.original.map(|original| original.id),
            source: self.source(),
            hold: scheduling.is_hold,
            needs: scheduling.needs,
            preemptible: scheduling.preemptible,
            rent_after_ms: scheduling.rent_after.map(ms),
            lost_after_ms: ms(spec.restart.lost_after),
            retries: spec.restart.retries,
            warning_signal: process.signal,
            r#continue: spec.restart.continuations,
            rerun_when_lost: spec.restart.rerun_when_lost,
            grow_on_oom: spec.restart.grow_on_oom,

            state: self.state(),
            attempt: self.attempt_id().attempt,
            submitted_at: self.submitted_at,
            ready_at: self.ready_at,
            waits_for: self.waiting().and_then(|waiting| match waiting {
                Waiting::Room => None,
                Waiting::Dependencies => Some(WaitsFor::Dependencies),
                Waiting::Backoff => Some(WaitsFor::Backoff),
                Waiting::Lease => Some(WaitsFor::Lease),
                Waiting::Release => Some(WaitsFor::Release),
                Waiting::Storage => Some(WaitsFor::Storage),
                Waiting::Begin => Some(WaitsFor::Begin),
                Waiting::Owner => Some(WaitsFor::Owner),
            }),
            message: completion.map(|it| it.verdict.message.clone()).or(self.notice.clone()),

            host: shown_placement.map(|placement| placement.host.clone()),
            accelerators: shown_placement
                .iter()
                .flat_map(|it| it.accelerators())
                .cloned()
                .collect(),
            placements: shown_attempt.map(nodes_of).unwrap_or_default(),
            failed_node: shown_attempt.and_then(|attempt| attempt.failed_node),
            started_at: shown_attempt.and_then(Attempt::started_at),
            overrun_mib: shown_attempt
                .and_then(|it| it.placements.iter().filter_map(|it| it.overrun).max()),
            progress: progress.map(|JobProgress { steps, expected_end }| JobProgress {
                steps,
                expected_end: expected_end.filter(|_| completion.is_none()),
            }),
            unreachable: self.open_placements().any(|placement| placement.is_unreachable),
            socket: self.placement().and_then(|placement| match &placement.state {
                PlacementState::Running { socket, .. } => socket.clone(),
                _ => None,
            }),
            stop_cause: self.stopping().and_then(|reason| match reason {
                StopReason::Cancelled | StopReason::MaxFailures => None,
                StopReason::Preempted => Some(EndCause::Preempted),
                StopReason::Idle => Some(EndCause::Idle),
                StopReason::Stalled => Some(EndCause::Stalled),
                StopReason::Requeued => Some(EndCause::Requeued),
                StopReason::NodeEnded(cause) => Some(cause),
            }),
            idle_since: self.attempt().and_then(|attempt| attempt.idle_since),

            outcome: self.outcome(),
            end_cause: completion.map(|completion| completion.verdict.cause),
            completed_at: completion.map(|completion| completion.at),
            exit_code,
            signal,
            start_error,
            diagnosis,

            earlier_attempts: history.attempts.clone(),
            preemptions: history.restarts.preemptions,
            continuations: history.restarts.continuations,
            returns_to: history.returns_to.clone(),
            avoids: history.avoids.clone(),
            avoids_hosts: history.avoids_hosts.clone(),
            excluded_hosts: history.excluded.hosts.clone(),
            usage: history.usage,
            cost: history.cost,
            output: history.output.clone(),
        }
    }

    /// `None` if nothing is on record of the job's code.
    fn source(&self) -> Option<Source> {
        let (revision, changed) =
            (self.spec.submitter.revision.as_ref(), &self.history.changed_code);
        let source = Source {
            commit: revision.map(|revision| revision.commit.clone()),
            dirty: revision.and_then(|revision| revision.dirty),
            has_script: self.spec.attachments.script.is_some(),
            changed: !changed.is_empty(),
            changed_files: changed.clone(),
        };
        Some(source).filter(|source| *source != Source::default())
    }
}

/// Empty for an attempt on one host, which the job's own fields describe.
fn nodes_of(attempt: &Attempt) -> Vec<JobNode> {
    let node = |placement: &Placement| {
        let exit = placement.end().and_then(NodeEnd::exit);
        let cards = placement.accelerators();
        JobNode {
            rank: placement.rank,
            host: placement.host.clone(),
            address: attempt.peers.as_ref().and_then(|peers| peers.address(placement.rank)),
            accelerators: cards.map(|it| HeldCard { uuid: it.uuid, share: it.share }).collect(),
            started_at: placement.started_at(),
            ended_at: placement.end().map(|end| end.at),
            exit_code: exit.and_then(|exit| exit.code),
            signal: exit.and_then(|exit| exit.signal),
            unreachable: placement.is_unreachable && placement.end().is_none(),
        }
    };
    attempt.placements.iter().filter(|_| attempt.has_several_nodes()).map(node).collect()
}
