//! Checks and bounds a submit before it enters the commit loop.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, Timestamp,
    api::tracker::SubmitRequest,
    array::Membership,
    digest::Digest,
    gpu::VISIBILITY_VARIABLES,
    indices::Indices,
    job::{DEFAULT_GRACE_MS, DEFAULT_PRIORITY, Job, JobId, State},
    limits::{self, check_size},
    needs::Needs,
    origin::{DEFAULT_UMASK, Origin},
    phrase::{quoted, span},
};
use serde_json::json;
use uuid::Uuid;

use crate::{
    launching::file_name,
    record::{Conditions, Detail, JobRecord},
};

const DEFAULT_LOST_AFTER_MS: u64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Submission {
    /// The loop gives it its id and time, and what follows from its profile.
    pub record: JobRecord,
    /// Its environment, as JSON, and its script.
    pub texts: Vec<(Digest, String)>,
    pub indices: Option<Indices>,
    /// It carries variables that the submitter did not name, which do not follow a job everywhere.
    pub inherits_variables: bool,
    pub origin: Option<Origin>,
    /// Its `cwd` lies under a shared path.
    pub is_in_shared_path: bool,
    /// What the hosts say of its `cwd`. It is `None` until they have been asked.
    pub folder_check: Option<FolderCheck>,
}

/// How a submitter's folder compares with the one that the hosts have at its path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FolderCheck {
    /// This host has the very same one.
    Same(HostName),
    Different,
    /// No host could say. The folder is checked again when the job starts.
    Unanswered,
}

impl Submission {
    /// `nonce` stands in for a missing `request_id`, so that the loop can repeat any submit safely.
    pub fn new(
        caller: Caller,
        mut request: SubmitRequest,
        shared_paths: &[PathBuf],
        nonce: Uuid,
    ) -> Result<Self, Error> {
        check(&request)?;
        // These describe the submitting process, so a repeat of the request may well have others.
        let origin = request.origin.take();
        let conditions = Conditions {
            umask: request.umask.take(),
            ulimits: std::mem::take(&mut request.ulimits),
            is_from_laptop: false,
            folder: None,
            folder_host: None,
        };
        let body = serde_json::to_string(&request).map_err(Error::internal)?;
        let key = match &request.request_id {
            Some(id) => Digest::of(format!("{}.{}.{id}", caller.project, caller.user)).into(),
            None => nonce.to_string(),
        };
        let is_shared = |path: &str| is_under(Path::new(path), shared_paths);
        let is_in_shared_path = request.cwd.as_deref().is_some_and(is_shared);
        let can_move = match (&request.image, &request.upload) {
            _ if request.hold => false,
            (None, None) => is_in_shared_path,
            _ => request.mounts.iter().all(|mount| is_shared(&mount.source)),
        };
        let stays_on = request.submit_host.clone().filter(|_| !can_move);
        let environment = (!request.env.is_empty()).then(|| json!(request.env).to_string());
        let stored_apart =
            environment.as_ref().map_or(0, String::len) + limits::json_size(&request.script);
        let bulk = body.len().saturating_sub(stored_apart + limits::SMALL_REQUEST_BYTES);
        let [environment, script] = [environment, request.script.clone()]
            .map(|text| text.map(|text| (Digest::of(&text), text)));
        let named: BTreeSet<_> = request.keep_env.iter().collect();
        let inherits_variables = request.env.keys().any(|name| !named.contains(name));
        let needs = needs(&request);
        let after: BTreeSet<_> = request.after.iter().copied().collect();
        let after_any: BTreeSet<_> = request.after_any.iter().copied().collect();
        let array = request.array.as_ref().map(|indices| Membership {
            id: JobId::FIRST,
            index: indices.at(0).unwrap_or_default(),
            count: indices.count(),
            most_at_once: indices.most_at_once(),
        });

        let mut warnings = warnings(&request);
        let has_writable_mount = request.mounts.iter().any(|mount| !mount.read_only);
        if let Some(umask) =
            conditions.umask.filter(|&it| it != DEFAULT_UMASK && has_writable_mount)
        {
            warnings.push(format!(
                "Docker cannot give a container your umask. For the files that the job makes in its \
                 mounts, start its command with `umask {umask:03o}`"
            ));
        }
        let detail = Detail {
            request: Digest::of(body),
            warnings,
            environment: environment.as_ref().map(|(digest, _)| digest.clone()),
            script: script.as_ref().map(|(digest, _)| digest.clone()),
            keep_env: request.keep_env,
            keep_cwd: request.keep_cwd,
            incarnation: 0,
            tails: None,
            logs: Vec::new(),
            has_reader: request.has_reader,
            limit: Default::default(),
            pace_from: None,
            bulk: bulk.try_into().ok(),
            conditions: (conditions != Conditions::default()).then(|| conditions.into()),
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
            retries: request.retries,
            rerun_when_lost: request.rerun_when_lost,
            array,
            after_any: after_any.into_iter().collect(),
            after: after.into_iter().collect(),
            image: request.image,
            mounts: request.mounts,
            upload: request.upload,
            stdout_file: request.stdout_file,
            stderr_file: request.stderr_file,
            append_to_files: request.append_to_files,
            slurm: request.slurm,
            hold: request.hold,
            needs,
            preemptible: request.preemptible,
            rent_after_ms: request.rent_after_ms,
            state: State::Queued,
            outcome: None,
            end_cause: None,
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
            waits_for: None,
            ready_at: None,
            returns_to: None,
            earlier_attempts: Vec::new(),
            progress: None,
            usage: None,
            cost: None,
            output: None,
            socket: None,
            stop_cause: None,
            preemptions: 0,
            idle_since: None,
            overrun_mib: None,
        };
        for (field, pattern) in
            [("stdout_file", &job.stdout_file), ("stderr_file", &job.stderr_file)]
        {
            let name = pattern.as_ref().map(|pattern| file_name(pattern, &job)).transpose();
            name.map_err(|complaint| Error::field(field, complaint))?;
        }
        Ok(Self {
            record: JobRecord { job, request_key: key, detail },
            texts: environment.into_iter().chain(script).collect(),
            indices: request.array,
            inherits_variables,
            origin,
            is_in_shared_path,
            folder_check: None,
        })
    }
}

fn needs(request: &SubmitRequest) -> Needs {
    let texts = [&request.script, &request.stdout_file, &request.stderr_file];
    let is_more_than_plain = request.retries > 0
        || request.rerun_when_lost
        || request.hold
        || request.preemptible
        || request.upload.is_some()
        || texts.iter().any(|text| text.is_some());
    match (&request.image, is_more_than_plain) {
        (Some(_), _) => Needs::Containers,
        (None, true) => Needs::Abilities,
        (None, false) => Needs::Nothing,
    }
}

fn check(request: &SubmitRequest) -> Result<(), Error> {
    request.resources.clone().spelt_out()?;
    check_size("command", &request.command, limits::COMMAND_BYTES)?;
    check_size("env", &request.env, limits::ENVIRONMENT_BYTES).map_err(|mut error| {
        let largest = request.env.iter().max_by_key(|(_, value)| value.len());
        error.message.extend(largest.map(|(name, _)| format!(
            "; its largest variable is {}. The command line passes on all of yours, unless given --clean-env", quoted(name))));
        error
    })?;
    check_size("keep_env", &request.keep_env, limits::RESOURCES_BYTES)?;
    check_size("name", &request.name, limits::NAME_BYTES)?;
    check_size("cwd", &request.cwd, limits::TEXT_BYTES)?;
    limits::check_request_id(request.request_id.as_ref())?;
    check_size("completion_key", &request.completion_key, limits::TEXT_BYTES)?;
    check_size("script", &request.script, limits::SCRIPT_BYTES)?;
    check_size("mounts", &request.mounts, limits::RESOURCES_BYTES)?;
    check_size("stdout_file", &request.stdout_file, limits::TEXT_BYTES)?;
    check_size("stderr_file", &request.stderr_file, limits::TEXT_BYTES)?;
    check_size("origin", &request.origin, limits::RESOURCES_BYTES)?;
    check_together(request)?;
    if request.umask.unwrap_or(DEFAULT_UMASK) > 0o777 {
        return Err(Error::field("umask", "must be a number from 0 to 511, which is 777 in octal"));
    }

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
        ("rent_after_ms", request.rent_after_ms, 0),
    ] {
        check_span(field, span, least)?;
    }
    Ok(())
}

pub fn check_span(field: &str, span: Option<u64>, least: u64) -> Result<(), Error> {
    match span.is_none_or(|ms| (least..=limits::SPAN_MS).contains(&ms)) {
        true => Ok(()),
        false => {
            Err(Error::field(field, format!("must be from {least} ms to ten years, or left out")))
        }
    }
}

/// The fields that bear on each other, and those that are counted.
fn check_together(request: &SubmitRequest) -> Result<(), Error> {
    let (most_retries, shortest) = (limits::RETRIES, limits::SHORTEST_LEASE_MS);
    if request.after.len() + request.after_any.len() > limits::DEPENDENCIES {
        let message = format!(
            "a job comes after at most {} others; an array's id stands for all of its jobs",
            limits::DEPENDENCIES
        );
        return Err(Error::new(ErrorCode::TooLarge, message).at("after"));
    }
    let mut targets = BTreeSet::new();
    let (field, complaint) = if request.retries > most_retries {
        ("retries", format!("is at most {most_retries}"))
    } else if request.rerun_when_lost && request.lost_after_ms.is_some_and(|ms| ms < shortest) {
        ("lost_after_ms", format!("is the lease of a job that is rerun, and at least {shortest}"))
    } else if request.preemptible && request.grace_ms > Some(limits::PREEMPTIBLE_GRACE_MS) {
        let longest = span(Duration::from_millis(limits::PREEMPTIBLE_GRACE_MS));
        (
            "grace_ms",
            format!("is at most {longest} for a preemptible job, since others wait it out"),
        )
    } else if request.image.is_none() && !request.mounts.is_empty() {
        ("mounts", "are for a container, so the job needs an `image`".into())
    } else if let Some(twice) = request.mounts.iter().find(|mount| !targets.insert(&mount.target)) {
        ("mounts", format!("has two for {}", quoted(&twice.target)))
    } else if request.upload.is_some() && request.cwd.is_some() {
        ("cwd", "cannot go with `upload`, in whose copy the job starts".into())
    } else if request.script.as_ref().is_some_and(|script| !script.starts_with("#!")) {
        ("script", "must begin with a #! line".into())
    } else if request.script.as_ref().is_some_and(|script| script.contains('\0')) {
        ("script", "must be text, and has a NUL character".into())
    } else if request.hold && (request.image.is_some() || request.array.is_some()) {
        ("hold", "keeps cards for commands on the host, and takes no `image` or `array`".into())
    } else {
        return Ok(());
    };
    Err(Error::field(field, complaint))
}

/// What the request asks for and will not get.
fn warnings(request: &SubmitRequest) -> Vec<String> {
    let overridden = VISIBILITY_VARIABLES.iter().filter(|name| request.env.contains_key(**name));
    let mut warnings: Vec<_> = overridden
        .map(|name| format!("{name} is ignored: the job is told its own cards"))
        .collect();
    if request.resources.storage_gb.is_some_and(|gb| gb > 0.0) && request.rent_after_ms.is_none() {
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
            (json!({"preemptible": true, "grace_ms": 600_001}), "grace_ms"),
            (json!({"retries": 101}), "retries"),
            (json!({"rerun_when_lost": true, "lost_after_ms": 999}), "lost_after_ms"),
            (json!({"after": vec![2; 5000], "after_any": vec![2; 5001]}), "after"),
            (json!({"mounts": ["/a"]}), "mounts"),
            (json!({"image": "a", "mounts": ["/a:/c", "/b:/c"]}), "mounts"),
            (json!({"upload": Digest::of(""), "cwd": "/a"}), "cwd"),
            (json!({"script": "echo"}), "script"),
            (json!({"script": "#!/bin/sh\n\0"}), "script"),
            (json!({"hold": true, "array": "1-2"}), "hold"),
            (json!({"stdout_file": "%q"}), "stdout_file"),
            (json!({"stderr_file": ""}), "stderr_file"),
        ] {
            assert_eq!(submit(body).unwrap_err().field.as_deref(), Some(field));
        }
    }

    #[test]
    fn an_environment_that_is_too_large_is_refused_with_its_largest_variable() {
        let env = json!({"A": "a", "B": "b".repeat(limits::ENVIRONMENT_BYTES), "C": "c"});

        assert!(submit(json!({"env": env})).unwrap_err().message.contains("variable is `B`"));
    }

    #[test]
    fn only_what_stays_in_memory_past_a_kibibyte_counts_towards_a_users_room() {
        let bulk = |body: Value| {
            let request = serde_json::from_value(body).unwrap();
            let submission = Submission::new(Caller::admin(), request, &[], Uuid::nil()).unwrap();
            submission.record.detail.bulk.map_or(0, usize::from)
        };
        let long = format!("#!{}", "\n".repeat(50_000));

        assert_eq!(bulk(json!({"command": ["true"], "env": {"A": long}, "script": long})), 0);
        assert!((99_000..100_000).contains(&bulk(json!({"command": [long]}))));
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

    #[test]
    fn an_upload_or_an_image_frees_a_job_of_its_host_unless_it_mounts_what_only_that_has() {
        for (mut body, stays) in [
            (json!({"upload": Digest::of("")}), false),
            (json!({"image": "a", "mounts": ["/data/a"]}), false),
            (json!({"image": "a", "mounts": ["/data/a", "/home/a"]}), true),
            (json!({"hold": true, "cwd": "/data/a"}), true),
        ] {
            body["submit_host"] = json!("gpu-1");
            assert_eq!(submit(body.clone()).unwrap().stays_on.is_some(), stays, "{body}");
        }
    }
}
