use serde_json::Value;

use super::*;
use accelbus_protocol::job::Job;

fn submit(mut body: Value) -> Result<Job, Error> {
    body.as_object_mut().unwrap().entry("command").or_insert(json!(["true"]));
    let request = serde_json::from_value(body).unwrap();
    Ok(Submission::new(Caller::admin(), request, &["/data".into()], Uuid::nil())?.job.view())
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
        (json!({"image": "a", "stdout_file": "../log"}), "stdout_file"),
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
        submission.job.spec.counted_bytes
    };
    let long = format!("#!{}", "\n".repeat(50_000));

    assert_eq!(bulk(json!({"command": ["true"], "env": {"A": long}, "script": long})), 0);
    assert!((98_000..100_000).contains(&bulk(json!({"command": [long]}))));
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

#[test]
fn a_request_has_the_digest_that_the_released_version_gave_it() {
    let digest = |body: Value| {
        let request = serde_json::from_value(body).unwrap();
        Submission::new(Caller::admin(), request, &[], Uuid::nil()).unwrap().job.receipt.body
    };
    let least = r#"{"command":["true"],"resources":{},"name":null,"env":{},"cwd":null,"request_id":"a","completion_key":null,"submit_host":null,"keep_env":[],"keep_cwd":false,"priority":null,"time_limit_ms":null,"queue_timeout_ms":null,"grace_ms":null,"lost_after_ms":null}"#;
    let most = r##"{"command":["a","\"b\""],"resources":{"cpu":2.0,"memory_gb":1.5,"gpu":"2","hosts":["h"]},"name":"n","env":{"A":"1"},"cwd":"/w","request_id":"a","completion_key":"k","submit_host":"s","keep_env":["A"],"keep_cwd":true,"priority":0,"time_limit_ms":1,"queue_timeout_ms":2,"grace_ms":0,"lost_after_ms":4000,"retries":1,"rerun_when_lost":true,"array":"1-2","after":[2],"after_any":[3],"image":"i","mounts":["/a:/b"],"script":"#!/bin/sh","stdout_file":"o","stderr_file":"e","append_to_files":true,"slurm":true,"preemptible":true,"rent_after_ms":0}"##;

    assert_eq!(digest(json!({"command": ["true"], "request_id": "a"})), Digest::of(least));
    let mut again: Value = serde_json::from_str(most).unwrap();
    again["umask"] = json!(63);
    assert_eq!(digest(again), Digest::of(most));
}
