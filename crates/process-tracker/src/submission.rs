//! Checks and bounds a submit before it enters the commit loop.

use std::path::{Component, Path, PathBuf};

use accelbus_protocol::{
    Caller, Error, Timestamp,
    api::tracker::SubmitRequest,
    gpu::VISIBILITY_VARIABLES,
    job::{DEFAULT_PRIORITY, Job, JobId, State},
    limits::{self, check_size},
    phrase::quoted,
};
use serde_json::json;
use uuid::Uuid;

use crate::record::{Detail, Digest, JobRecord};

const DEFAULT_GRACE_MS: u64 = 10_000;
const DEFAULT_LOST_AFTER_MS: u64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Submission {
    /// The loop gives it its id and time, and what follows from its profile.
    pub record: JobRecord,
    /// As JSON.
    pub environment: Option<String>,
}

impl Submission {
    /// `nonce` stands in for a missing `request_id`, so that the loop can repeat any submit safely.
    pub fn new(
        caller: Caller,
        request: SubmitRequest,
        shared_paths: &[PathBuf],
        nonce: Uuid,
    ) -> Result<Self, Error> {
        check(&request)?;
        let digest = Digest::of(&serde_json::to_string(&request).map_err(Error::internal)?);
        let key = match &request.request_id {
            Some(id) => format!("{}.{}.{id}", caller.project, caller.user),
            None => nonce.to_string(),
        };
        let is_shared =
            request.cwd.as_deref().is_some_and(|cwd| is_under(Path::new(cwd), shared_paths));
        let stays_on = request.submit_host.clone().filter(|_| !is_shared);
        let environment = (!request.env.is_empty()).then(|| json!(request.env).to_string());

        let detail = Detail {
            request: digest,
            warnings: warnings(&request),
            environment: environment.as_deref().map(Digest::of),
            keep_env: request.keep_env,
            keep_cwd: request.keep_cwd,
            incarnation: 0,
            tails: None,
        };
        let job = Job {
            id: JobId::FIRST,
            project: caller.project,
            user: caller.user,
            name: request.name,
            command: request.command,
            resources: request.resources,
            cwd: request.cwd,
            request_id: request.request_id,
            completion_key: request.completion_key,
            submit_host: request.submit_host,
            stays_on,
            priority: request.priority.unwrap_or(DEFAULT_PRIORITY),
            time_limit_ms: request.time_limit_ms,
            queue_timeout_ms: request.queue_timeout_ms,
            grace_ms: request.grace_ms.unwrap_or(DEFAULT_GRACE_MS),
            lost_after_ms: request.lost_after_ms.unwrap_or(DEFAULT_LOST_AFTER_MS),
            state: State::Queued,
            outcome: None,
            exit_code: None,
            signal: None,
            start_error: None,
            message: None,
            attempt: 1,
            host: None,
            accelerators: Vec::new(),
            unreachable: false,
            submitted_at: Timestamp::UNIX_EPOCH,
            started_at: None,
            completed_at: None,
        };
        Ok(Self { record: JobRecord { job, request_key: Digest::of(&key), detail }, environment })
    }
}

fn check(request: &SubmitRequest) -> Result<(), Error> {
    request.resources.clone().spelt_out()?;
    check_size("command", &request.command, limits::COMMAND_BYTES)?;
    check_size("env", &request.env, limits::ENVIRONMENT_BYTES)?;
    check_size("keep_env", &request.keep_env, limits::RESOURCES_BYTES)?;
    check_size("name", &request.name, limits::NAME_BYTES)?;
    check_size("cwd", &request.cwd, limits::TEXT_BYTES)?;
    limits::check_request_id(request.request_id.as_ref())?;
    check_size("completion_key", &request.completion_key, limits::TEXT_BYTES)?;

    if request.command.first().is_none_or(|program| program.trim().is_empty()) {
        return Err(Error::field("command", "is empty: give a program and its arguments"));
    }
    let no_nul = "holds a NUL character, which no process can be given";
    if request.command.iter().any(|argument| argument.contains('\0')) {
        return Err(Error::field("command", no_nul));
    }
    for (name, value) in &request.env {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(Error::field(
                "env",
                format!("has {}, which is no variable's name", quoted(name)),
            ));
        }
        if value.contains('\0') {
            return Err(Error::field("env", format!("has {}, which {no_nul}", quoted(name))));
        }
    }
    match request.cwd.as_deref() {
        Some(cwd) if cwd.contains('\0') => return Err(Error::field("cwd", no_nul)),
        Some(cwd) if !cwd.starts_with('/') => {
            return Err(Error::field(
                "cwd",
                format!("must be an absolute path, not {}", quoted(cwd)),
            ));
        }
        _ => {}
    }
    for (field, span, least) in [
        ("time_limit_ms", request.time_limit_ms, 1),
        ("queue_timeout_ms", request.queue_timeout_ms, 1),
        ("lost_after_ms", request.lost_after_ms, 1),
        ("grace_ms", request.grace_ms, 0),
    ] {
        if span.is_some_and(|ms| !(least..=limits::SPAN_MS).contains(&ms)) {
            return Err(Error::field(
                field,
                format!("must be from {least} ms to ten years, or left out"),
            ));
        }
    }
    Ok(())
}

/// What the request asks for and will not get.
fn warnings(request: &SubmitRequest) -> Vec<String> {
    let overridden = VISIBILITY_VARIABLES.iter().filter(|name| request.env.contains_key(**name));
    let mut warnings: Vec<_> = overridden
        .map(|name| format!("{name} is ignored: the job is told its own cards"))
        .collect();
    if request.resources.storage_gb.is_some_and(|gb| gb > 0.0) {
        warnings.push(
            "`storage_gb` is recorded, but disk space is neither checked nor reserved".into(),
        );
    }
    warnings
}

fn is_under(folder: &Path, roots: &[PathBuf]) -> bool {
    !folder.components().any(|part| part == Component::ParentDir)
        && roots.iter().any(|root| folder.starts_with(root))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn submit(mut body: Value) -> Result<Job, Error> {
        body.as_object_mut().unwrap().entry("command").or_insert(json!(["true"]));
        let request = serde_json::from_value(body).unwrap();
        Ok(Submission::new(Caller::admin(), request, &["/data".into()], Uuid::nil())?.record.job)
    }

    #[test]
    fn what_no_process_could_be_given_is_refused_by_field() {
        for (body, field) in [
            (json!({"command": []}), "command"),
            (json!({"command": [" "]}), "command"),
            (json!({"command": ["a", "b\0"]}), "command"),
            (json!({"command": ["x".repeat(limits::COMMAND_BYTES)]}), "command"),
            (json!({"env": {"A=B": "c"}}), "env"),
            (json!({"env": {"A": "\0"}}), "env"),
            (json!({"cwd": "relative"}), "cwd"),
            (json!({"time_limit_ms": 0}), "time_limit_ms"),
            (json!({"grace_ms": u64::MAX}), "grace_ms"),
        ] {
            assert_eq!(submit(body).unwrap_err().field.as_deref(), Some(field));
        }
    }

    #[test]
    fn a_job_stays_where_it_was_submitted_unless_its_folder_is_shared() {
        for (cwd, stays) in
            [("/home/a", true), ("/data/a", false), ("/database", true), ("/data/../home", true)]
        {
            let job = submit(json!({"submit_host": "gpu-1", "cwd": cwd}));
            assert_eq!(job.unwrap().stays_on.is_some(), stays, "{cwd}");
        }
    }
}
