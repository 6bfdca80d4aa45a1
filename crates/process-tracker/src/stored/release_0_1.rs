//! Reads a job as release 0.1.0 stored it: the flat [`Job`] of a reply, and a `detail` beside it.
//!
//! The published contract lets `Job` change only by adding, so it reads these rows in every release.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Caller, HostName, Timestamp,
    api::agent::{Offsets, Tails},
    digest::Digest,
    job::{EndCause, Job, ProcessSpec, State, WaitsFor},
};
use nonempty::NonEmpty;
use serde::{Deserialize, de::Error};
use serde_json::Result;

use crate::job::*;

#[derive(Deserialize)]
pub struct Record {
    job: Job,
    request_key: String,
    detail: Detail,
}

#[derive(Deserialize)]
struct Detail {
    request: Digest,
    warnings: Vec<String>,
    environment: Option<Digest>,
    script: Option<Digest>,
    keep_env: Vec<String>,
    keep_cwd: bool,
    incarnation: u64,
    tails: Option<Tails>,
    logs: Vec<Log>,
    /// The state of the job's time limit: `fixed`, `changeable` or `changed`. Only `changed` matters now.
    limit: String,
    pace_from: Option<(u64, Timestamp)>,
    bulk: Option<usize>,
}

#[derive(Deserialize)]
struct Log {
    attempt: u32,
    host: HostName,
    ends: Offsets,
    is_guess: bool,
}

impl Record {
    pub fn from_columns(record: &str, detail: &str, request_key: &str) -> Result<Self> {
        Ok(Self {
            job: serde_json::from_str(record)?,
            request_key: request_key.into(),
            detail: serde_json::from_str(detail)?,
        })
    }

    pub fn upgrade(self) -> Result<JobRecord> {
        let (job, detail) = (&self.job, &self.detail);
        Ok(JobRecord {
            id: job.id,
            owner: Arc::new(Caller { project: job.project.clone(), user: job.user.clone() }),
            array: job.array,
            receipt: SubmitReceipt {
                request_id: job.request_id.clone(),
                key: self.request_key.clone(),
                body: detail.request.clone(),
                warnings: detail.warnings.iter().cloned().map(Warning::Worded).collect(),
            },
            spec: self.spec()?,
            phase: self.phase().ok_or_else(|| {
                Error::custom(format!("job {} lacks a field of the state {}", job.id, job.state))
            })?,
            history: Arc::new(self.history()),
            submitted_at: job.submitted_at,
            ready_at: job.ready_at,
            permit: None,
            notice: job.message.clone().filter(|_| job.outcome.is_none()),
        })
    }

    fn spec(&self) -> Result<JobSpec> {
        let (job, detail, span) = (&self.job, &self.detail, Duration::from_millis);
        // Options that were added since that release are absent.
        let process = ProcessSpec {
            command: job.command.clone(),
            cwd: job.cwd.clone(),
            upload: job.upload.clone(),
            image: job.image.clone(),
            mounts: job.mounts.clone(),
            stdout_file: job.stdout_file.clone(),
            stderr_file: job.stderr_file.clone(),
            append_to_files: job.append_to_files,
            slurm: job.slurm,
            ..ProcessSpec::default()
        };
        Ok(JobSpec {
            name: job.name.clone(),
            completion_key: job.completion_key.clone(),
            tags: None,
            process: PackedProcess::new(&process)?,
            attachments: Arc::new(Attachments {
                omitted_from_backup: false,
                environment: detail.environment.clone(),
                script: detail.script.clone(),
                code_files: None,
                upload: job.upload.clone(),
            }),
            resources: Arc::new(job.resources.clone()),
            scheduling: Arc::new(Scheduling {
                priority: job.priority,
                time_limit: job.time_limit_ms.map(span),
                queue_timeout: job.queue_timeout_ms.map(span),
                grace: span(job.grace_ms),
                preemptible: job.preemptible,
                rent_after: job.rent_after_ms.map(span),
                after: job.after.clone(),
                after_any: job.after_any.clone(),
                after_failure: Vec::new(),
                after_start: Vec::new(),
                after_matching: Vec::new(),
                max_failures: None,
                is_singleton: false,
                first_jobs: Vec::new(),
                begin: None,
                is_held: false,
                stays_on: job.stays_on.clone(),
                needs: job.needs,
                is_hold: job.hold,
                nodes: None,
            }),
            restart: RestartPolicy {
                retries: job.retries,
                continuations: 0,
                rerun_when_lost: job.rerun_when_lost,
                grow_on_oom: false,
                lost_after: span(job.lost_after_ms),
            },
            submitter: Arc::new(Submitter {
                machine: job.submit_host.clone(),
                keep_env: detail.keep_env.clone(),
                keep_cwd: detail.keep_cwd,
                starts_in_own_folder: job.upload.is_none() && job.image.is_none() && !job.hold,
                is_laptop: false,
                has_clean_env: job.image.is_some(),
                has_foreign_env: false,
                revision: None,
                upload_folder: None,
                original: None,
                folder: None,
                folder_host: None,
                parent: None,
            }),
            counted_bytes: detail.bulk.unwrap_or(0),
        })
    }

    fn phase(&self) -> Option<Phase> {
        let job = &self.job;
        let end = match (job.exit_code, job.signal, job.start_error) {
            (.., Some(error)) => ProcessEnd::CouldNotStart(error),
            (None, None, None) => ProcessEnd::Unseen,
            (code, signal, None) => ProcessEnd::Exited { code, signal },
        };
        Some(match job.state {
            State::Queued => Phase::Queued(match job.waits_for {
                None => Waiting::Room,
                Some(WaitsFor::Dependencies) => Waiting::Dependencies,
                Some(WaitsFor::Backoff) => Waiting::Backoff,
                Some(WaitsFor::Lease) => Waiting::Lease,
                Some(_) => Waiting::Release,
            }),
            State::Completed => Phase::Completed(Box::new(Completion {
                findings: None,
                verdict: Verdict {
                    outcome: job.outcome?,
                    cause: job.end_cause?,
                    message: job.message.clone()?,
                },
                at: job.completed_at?,
                last_attempt: self.attempt().map(|attempt| LastAttempt { attempt, end }),
            })),
            _ => Phase::Placed(Box::new(self.attempt()?)),
        })
    }

    fn attempt(&self) -> Option<Attempt> {
        let (job, detail) = (&self.job, &self.detail);
        let host = job.host.clone()?;
        let gpu_count = job.resources.gpu_count.unwrap_or(0) as usize;
        let (gpus, others) = job.accelerators.split_at(gpu_count.min(job.accelerators.len()));
        let placement = Placement {
            is_rented: host.is_reserved_for_rentals(),
            host,
            incarnation: detail.incarnation,
            gpus: gpus.into(),
            others: others.into(),
            state: match job.started_at {
                Some(started_at) => {
                    PlacementState::Running { started_at, socket: job.socket.clone() }
                }
                None if job.state == State::Running => PlacementState::Unconfirmed,
                None => PlacementState::Ordered,
            },
            is_unreachable: job.unreachable,
            overrun: job.overrun_mib,
            unheld_gpu_time: None,
            rank: 0,
            is_quiet: false,
        };
        Some(Attempt {
            placements: NonEmpty::new(placement),
            stopping: (job.state == State::Stopping).then_some(match job.stop_cause {
                Some(EndCause::Preempted) => StopReason::Preempted,
                Some(EndCause::Idle) => StopReason::Idle,
                _ => StopReason::Cancelled,
            }),
            saving: None,
            stage: Stage::Launched,
            peers: None,
            failed_node: None,
            progress: job.progress.clone(),
            pace_from: detail.pace_from,
            idle_since: job.idle_since,
            has_new_time_limit: detail.limit == "changed",
        })
    }

    fn history(&self) -> History {
        let (job, detail) = (&self.job, &self.detail);
        let count = |causes: &[EndCause]| {
            job.earlier_attempts.iter().filter(|it| causes.contains(&it.end_cause)).count() as u32
        };
        let log = |log: &Log| ClosedLog {
            attempt: log.attempt,
            host: log.host.clone(),
            is_rented: log.host.is_reserved_for_rentals(),
            ends: log.ends,
            is_guess: log.is_guess,
            others: Vec::new(),
            starts: None,
        };
        History {
            requeues: job.attempt.saturating_sub(1),
            restarts: RestartCounts {
                retries: count(&[EndCause::Exit, EndCause::Signal, EndCause::OutOfMemory]),
                card_faults: 0,
                host_faults: count(&[EndCause::HostFault]),
                reruns: count(&[EndCause::Lost]),
                preemptions: job.preemptions,
                continuations: 0,
                requested: 0,
                growths: 0,
            },
            attempts: job.earlier_attempts.clone(),
            changed_code: Vec::new(),
            had_input: false,
            logs: detail.logs.iter().map(log).collect(),
            tails: detail.tails.clone(),
            usage: job.usage,
            cost: job.cost,
            output: job.output.clone(),
            returns_to: job.returns_to.clone(),
            avoids: Vec::new(),
            avoids_hosts: Vec::new(),
            excluded: Default::default(),
            has_lead_finished: false,
            unconfirmed_hosts: Vec::new(),
            cancelled_by: None,
            needs_release: false,
        }
    }
}
