//! Refuses a submit that is wrong in itself, or too large.

use std::{collections::BTreeSet, time::Duration};

use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::tracker::SubmitRequest,
    job::{
        JobId,
        file_pattern::{PatternValues, own_name},
    },
    limits::{self, check_size},
    origin::DEFAULT_UMASK,
    phrase::{quoted, span},
};

pub fn check(caller: &Caller, request: &SubmitRequest) -> Result<(), Error> {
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
    check_size("selectors", &request.selectors, limits::TEXT_BYTES)?;
    check_size("optional_selectors", &request.optional_selectors, limits::TEXT_BYTES)?;
    check_size("script_path", &request.script_path, limits::TEXT_BYTES)?;
    check_size("upload_folder", &request.upload_folder, limits::TEXT_BYTES)?;
    check_size("origin", &request.origin, limits::RESOURCES_BYTES)?;
    check_size("source", &request.source, limits::NAME_BYTES)?;
    check_size("code_files", &request.code_files, limits::CODE_FILES_BYTES)?;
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
            // What follows a `=` is likely to be a value, which a refusal must not quote.
            let name = name.split_inclusive('=').next().unwrap_or_default();
            return Err(Error::field(
                "env",
                format!("has a name that starts with {}, which no variable's can", quoted(name)),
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
        ("stall_timeout_ms", request.stall_timeout_ms, 1),
        ("grace_ms", request.grace_ms, 0),
        ("rent_after_ms", request.rent_after_ms, 0),
    ] {
        check_span(field, span, least)?;
    }
    check_file_patterns(caller, request)
}

fn check_file_patterns(caller: &Caller, request: &SubmitRequest) -> Result<(), Error> {
    let name = own_name(request.name.as_deref(), &request.command);
    let user = caller.user.as_str();
    let values = PatternValues {
        id: JobId::FIRST,
        array: None,
        name: &name,
        user,
        host: "",
        rank: 0,
        task: None,
    };
    for (field, pattern) in
        [("stdout_file", &request.stdout_file), ("stderr_file", &request.stderr_file)]
    {
        if let Some(pattern) = pattern {
            let name =
                values.fill_in(pattern).map_err(|complaint| Error::field(field, complaint))?;
            let is_in_output =
                (request.upload.is_some() || request.image.is_some()) && !name.starts_with('/');
            if is_in_output && name.split('/').any(|part| part == "..") {
                let cause = "is relative to the job's ACCELBUS_OUTPUT, and cannot lead out of that with `..`";
                return Err(Error::field(field, cause));
            }
        }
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
    let predecessors = [
        &request.after,
        &request.after_any,
        &request.after_failure,
        &request.after_start,
        &request.after_matching,
    ];
    if predecessors.iter().map(|ids| ids.len()).sum::<usize>().max(request.first_jobs.len())
        > limits::DEPENDENCIES
    {
        let message = format!(
            "a job comes after at most {} others; an array's id stands for all of its jobs",
            limits::DEPENDENCIES
        );
        return Err(Error::new(ErrorCode::TooLarge, message).at("after"));
    }
    let (mut targets, mut port_names) = (BTreeSet::new(), BTreeSet::new());
    let (field, complaint) = if request.retries > most_retries {
        ("retries", format!("is at most {most_retries}"))
    } else if request.r#continue > limits::CONTINUATIONS {
        ("continue", format!("is at most {}", limits::CONTINUATIONS))
    } else if request.rerun_when_lost && request.lost_after_ms.is_some_and(|ms| ms < shortest) {
        ("lost_after_ms", format!("is the lease of a job that is rerun, and at least {shortest}"))
    } else if request.preemptible && request.grace_ms > Some(limits::PREEMPTIBLE_GRACE_MS) {
        let longest = span(Duration::from_millis(limits::PREEMPTIBLE_GRACE_MS));
        (
            "grace_ms",
            format!("is at most {longest} for a preemptible job, since others wait it out"),
        )
    } else if request.nodes.is_some_and(|nodes| !(1..=limits::NODES_PER_JOB).contains(&nodes)) {
        ("nodes", format!("must be from 1 to {}", limits::NODES_PER_JOB))
    } else if request.nodes > Some(1) && request.rent_after_ms.is_some() {
        ("nodes", "is more than 1, and machines cannot be rented for a job on several hosts. Leave out --rent, or ask for one node".into())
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
    } else if request.max_failures == Some(0) {
        ("max_failures", "must be 1 or more".into())
    } else if request.max_failures.is_some() && request.array.is_none() {
        ("max_failures", "counts the failures of an array, so the job needs an `array`".into())
    } else if request.code_files.len() > limits::CODE_FILES {
        ("code_files", format!("takes {} files at most", limits::CODE_FILES))
    } else if request
        .source
        .as_ref()
        .is_some_and(|it| !it.commit.bytes().all(|byte| byte.is_ascii_hexdigit()))
    {
        ("source", "must have the hash of a commit, in hexadecimal digits".into())
    } else if request.hold && request.array.is_some() {
        ("hold", "keeps cards for one person's commands, and takes no `array`".into())
    } else if request.stdin.is_some() && (!request.has_reader || request.array.is_some()) {
        (
            "stdin",
            "is sent by the reader of one job, so it needs `has_reader` and takes no `array`"
                .into(),
        )
    } else if request.terminal.is_some() && request.stdin.is_none() {
        ("terminal", "needs `stdin`, which says what is sent to it".into())
    } else if request.ports.len() > limits::PORTS_PER_JOB {
        ("ports", format!("takes {} names at most", limits::PORTS_PER_JOB))
    } else if let Some(twice) = request.ports.iter().find(|name| !port_names.insert(*name)) {
        ("ports", format!("names `{twice}` twice"))
    } else {
        return Ok(());
    };
    Err(Error::field(field, complaint))
}
