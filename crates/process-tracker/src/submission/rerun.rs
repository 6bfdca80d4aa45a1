//! Makes a new submit from the record of a completed job.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    Error,
    api::tracker::{BrokerOptions, RerunSettings, SubmitRequest},
    decode,
    indices::Indices,
    job::{JobId, ProcessSpec, is_private_variable},
    phrase::listed,
    trace::Trace,
};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Fingerprints, Kept, Submission, slurm_variables};
use crate::job::{JobRecord, Original};

/// The fields of a submit that a rerun's `changes` cannot have, each with what to use instead.
const FIXED_FIELDS: [(&str, &str); 3] =
    [("array", "`indices`"), ("request_id", "`with.request_id`"), ("keep_env", "`changes.env`")];

/// The variables that a rerun must be given, since they were named and are not on record.
pub fn named_variables(job: &JobRecord) -> Vec<String> {
    let kept = job.spec.process.unpack().env;
    job.spec.submitter.keep_env.iter().filter(|name| !kept.contains_key(*name)).cloned().collect()
}

/// What a rerun comes after, in the fields of a submit.
#[derive(Default)]
pub struct Predecessors {
    /// `after`, `after_any`, `after_failure` and `after_start`.
    pub lists: [Vec<JobId>; 4],
    pub after_matching: Vec<JobId>,
    pub first_jobs: Vec<JobId>,
}

/// A job that is to be submitted again, with what the database has of it.
pub struct RerunSource<'a> {
    /// For several jobs of an array, this is its template.
    pub job: &'a JobRecord,
    pub original: Original,
    pub indices: Option<Indices>,
    pub kept: Kept,
    pub predecessors: Predecessors,
    pub trace: Trace,
}

impl RerunSource<'_> {
    pub fn into_submission(
        mut self,
        settings: RerunSettings,
        shared_paths: &[PathBuf],
        nonce: Uuid,
    ) -> Result<Submission, Error> {
        let (job, original, old_variables) =
            (self.job, self.original, std::mem::take(&mut self.kept.variables));
        let before = self.into_request(settings.request_id)?;
        // With a `submit_host`, the caller describes a new folder, as any submit does.
        let has_moved = settings.changes.contains_key("submit_host");
        let mut request = change(&before, settings.changes)?;
        let given = BTreeSet::from_iter(request.env.keys().cloned());
        add_variables(job, &mut request, settings.env)?;
        slurm_variables::fit(&before, &mut request)?;
        let difference =
            old_variables.compare(&Fingerprints::of(&request.env), |name| given.contains(name));
        if request.upload.is_some() && request.upload == before.upload && !has_moved {
            request.source.clone_from(&job.spec.submitter.revision);
        }
        let keeps_its_folder = !has_moved && !request.keep_cwd;
        let spreads = request.nodes > Some(1) && before.nodes <= Some(1);

        let mut submission = Submission::new((*job.owner).clone(), request, shared_paths, nonce)?;
        submission.job.receipt.warnings.extend(difference);
        let spec = &mut submission.job.spec;
        if spreads
            && keeps_its_folder
            && spec.submitter.starts_in_own_folder
            && !submission.is_in_shared_path
        {
            return Err(Error::field("nodes", "would not all get the job's folder; add --upload"));
        }
        let (new, old) = (Arc::make_mut(&mut spec.submitter), &job.spec.submitter);
        new.original = Some(original);
        if !has_moved {
            new.is_laptop = old.is_laptop;
            new.folder.clone_from(&old.folder);
            new.folder_host.clone_from(&old.folder_host);
            if old.is_laptop && !submission.has_mounts {
                spec.scheduling_mut().stays_on = None;
            }
        }
        submission.env_host = settings.env_host;
        Ok(submission)
    }

    /// The submit that would make the same job again, without its variables.
    fn into_request(self, request_id: Option<String>) -> Result<SubmitRequest, Error> {
        let Self { job, indices, kept: Kept { script, .. }, predecessors, trace, .. } = self;
        let Predecessors {
            lists: [after, after_any, after_failure, after_start],
            after_matching,
            first_jobs,
        } = predecessors;
        let (spec, scheduling, process) =
            (&job.spec, &job.spec.scheduling, job.spec.process.unpack());
        let obstacle = if scheduling.is_hold {
            Some("it is a hold, which runs nothing")
        } else if job.needs_its_input(&process) {
            Some("it had a terminal or standard input, and input is not kept")
        } else if spec.attachments.script.is_some() && script.is_none() {
            Some("it was submitted under release 0.1.0, which kept no script")
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            return Err(Error::invalid(format!(
                "job {} cannot be run again, since {obstacle}",
                job.id
            )));
        }

        let ms = |span: Duration| span.as_millis() as u64;
        let options = BrokerOptions {
            resources: (*spec.resources).clone(),
            nodes: scheduling.nodes.map(|nodes| nodes.count),
            head_only: scheduling.is_head_only(),
            mixed_gpus: scheduling.nodes.is_some_and(|nodes| nodes.mixed_gpus),
            name: spec.name.clone(),
            tags: spec.tags.as_deref().cloned().unwrap_or_default(),
            request_id,
            completion_key: spec.completion_key.clone(),
            time_limit_ms: scheduling.time_limit.map(ms),
            queue_timeout_ms: scheduling.queue_timeout.map(ms),
            grace_ms: Some(ms(scheduling.grace)),
            lost_after_ms: Some(ms(spec.restart.lost_after)),
            priority: Some(scheduling.priority),
            preemptible: scheduling.preemptible,
            retries: spec.restart.retries,
            rerun_when_lost: spec.restart.rerun_when_lost,
            grow_on_oom: spec.restart.grow_on_oom,
            array: indices,
            max_failures: scheduling.max_failures,
            after,
            after_any,
            after_failure,
            after_start,
            after_matching,
            first_jobs,
            singleton: scheduling.is_singleton,
            begin: None,
            held: false,
            // The labels that they named are among its resources.
            selectors: Vec::new(),
            optional_selectors: Vec::new(),
            rent_after_ms: scheduling.rent_after.map(ms),
            hold: false,
            submit_host: spec.submitter.machine.clone(),
            keep_env: Vec::new(),
            keep_cwd: spec.submitter.keep_cwd,
            origin: None,
            upload_folder: spec.submitter.upload_folder.clone(),
            source: None,
        };
        let process = ProcessSpec {
            script,
            has_reader: false,
            stdin: None,
            traceparent: trace.parent,
            tracestate: trace.state,
            ..process
        };
        Ok(SubmitRequest::join(process, options))
    }
}

/// Lays `changes` over a request.
fn change(request: &SubmitRequest, changes: Map<String, Value>) -> Result<SubmitRequest, Error> {
    let mut fields = json!(request);
    for (name, value) in changes {
        if let Some((_, instead)) = FIXED_FIELDS.iter().find(|(fixed, _)| *fixed == name) {
            return Err(Error::field(
                &format!("changes.{name}"),
                format!("cannot be given; use {instead}"),
            ));
        }
        match (name.as_str(), &mut fields[&name], value) {
            ("resources" | "tags" | "env", Value::Object(old), Value::Object(new)) => {
                if name == "resources" {
                    drop_replaced_cards(old, &new);
                }
                old.extend(new);
            }
            (_, field, value) => *field = value,
        }
    }
    if let Value::Object(fields) = &mut fields {
        fields.retain(|_, value| !value.is_null());
    }
    decode::strictly(fields)
}

/// `gpu` replaces all that was said of cards. An amount of a card replaces only the old amount.
fn drop_replaced_cards(old: &mut Map<String, Value>, new: &Map<String, Value>) {
    const AMOUNTS: [&str; 3] = ["gpu_count", "gpu_fraction", "gpu_slice_gb"];
    if new.contains_key("gpu") {
        old.retain(|name, _| !name.starts_with("gpu_"));
    } else if AMOUNTS.iter().any(|name| new.contains_key(*name)) {
        old.retain(|name, _| !AMOUNTS.contains(&name.as_str()));
    }
}

/// Completes the request's variables from the caller's. Those that it has so far count as named.
fn add_variables(
    job: &JobRecord,
    request: &mut SubmitRequest,
    mut callers: BTreeMap<String, String>,
) -> Result<(), Error> {
    let mut missing = Vec::new();
    for name in named_variables(job) {
        match callers.remove(&name) {
            Some(value) => _ = request.env.entry(name).or_insert(value),
            None if request.env.contains_key(&name) => {}
            None => missing.push(name),
        }
    }
    if let Some(first) = missing.first() {
        let message = format!(
            "job {} was given {}, and variables are deleted when a job ends. Give each again, as with \
             --env {first}=VALUE, --env-file, or -f and the job's file",
            job.id,
            listed(&missing, "and"),
        );
        return Err(Error::invalid(message).at("env"));
    }
    request.keep_env = request.env.keys().cloned().collect();
    if !job.spec.submitter.has_clean_env && request.image.is_none() {
        callers.retain(|name, _| !is_private_variable(name));
        callers.append(&mut request.env);
        request.env = callers;
    }
    Ok(())
}
