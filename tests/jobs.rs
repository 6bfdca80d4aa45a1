//! A job's life at the command line: its folder, environment, output and status.

use std::collections::HashMap;

use serde_json::json;

use crate::lab::{ACCELBUS, Lab, Ran};

#[tokio::test]
async fn run_gives_both_streams_and_the_jobs_status() {
    let lab = Lab::with("").await;

    let ran = lab.cli("run -- sh -c 'echo out; echo err >&2; exit 3'").await;

    assert_eq!(ran, Ran { status: 3, stdout: "out\n".into(), stderr: "err\n".into() });
    assert_eq!(lab.cli("logs 2").await, Ran { status: 0, ..ran });
    lab.cli("run -- sh -c 'kill -SEGV $$'").await.failed(139, "killed by signal 11");
    assert_eq!(lab.ok("run -- cat").await, "", "a job has no standard input");
}

#[tokio::test]
async fn output_arrives_while_the_job_runs_and_whole_however_long() {
    let lab = Lab::with("").await;
    let mut run =
        lab.spawn("run -- sh -c 'echo early; until [ -e go ]; do sleep 0.02; done; seq 400000'");

    run.says("early").await;
    lab.write("go", "");

    let expected: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    assert!(run.ended().await.succeeded() == format!("early\n{expected}"));
    lab.ok(r"run -- printf '\377\000\n'").await;
    assert_eq!(lab.command("logs last").output().await.unwrap().stdout, b"\xff\0\n");
}

#[tokio::test]
async fn a_job_that_cannot_start_fails_with_the_name_of_what_is_missing() {
    let lab = Lab::with("").await;
    lab.write("plain.sh", "#!/bin/sh\n");

    for (line, status, cause) in [
        (
            "-- no-such-program",
            127,
            "the program `no-such-program` was not found on the job's PATH",
        ),
        ("-- ./train.py", 127, "the program `./train.py` was not found in"),
        ("-- 'ls -l'", 127, "use `sh -c`"),
        ("--cwd /no/such/folder -- true", 126, "the folder `/no/such/folder` does not exist"),
        ("-- ./plain.sh", 126, "try chmod +x"),
    ] {
        lab.cli(&format!("run {line}")).await.failed(status, cause);
        let job = lab.json("show last").await;
        assert_eq!(job["outcome"], "failed");
        assert!(job["message"].as_str().unwrap().contains(cause), "{job}");
    }
}

#[tokio::test]
async fn a_job_has_the_callers_folder_and_variables_but_not_those_of_the_login_or_the_cards() {
    let lab = Lab::with("--simulate-gpus H100:2").await;
    lab.write("work/file", "");
    let environment = async |flags: &str| {
        let mut run = lab.command(&format!("run --gpu 2 {flags} -- env"));
        run.current_dir(lab.path("work")).env("MINE", "a b").env("SSH_AUTH_SOCK", "x");
        run.env("DISPLAY", ":0").env("CUDA_VISIBLE_DEVICES", "7").env("NATS_URL", lab.url());
        let printed = Ran::of(run).await.succeeded();
        let pairs = printed.lines().filter_map(|line| line.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect::<HashMap<String, String>>()
    };

    let seen = environment("--env EXTRA=1=2").await;

    for (name, value) in [
        ("MINE", "a b"),
        ("EXTRA", "1=2"),
        ("PWD", lab.path("work").to_str().unwrap()),
        ("CUDA_VISIBLE_DEVICES", "0,1"),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID"),
        ("PYTHONUNBUFFERED", "1"),
        ("ACCELBUS_JOB_ID", "2"),
        ("ACCELBUS_ATTEMPT", "1"),
        ("ACCELBUS_GPU_COUNT", "2"),
        ("ACCELBUS_GPUS_SIMULATED", "1"),
        ("ACCELBUS_BIN", ACCELBUS),
        ("PET_MASTER_PORT", &seen["MASTER_PORT"]),
    ] {
        assert_eq!(seen[name], value, "{name}");
    }
    assert!(["HOME", "USER", "ACCELBUS_OUTPUT"].iter().all(|name| seen.contains_key(*name)));
    for name in ["SSH_AUTH_SOCK", "DISPLAY", "NATS_URL", "ACCELBUS_HOME"] {
        assert!(!seen.contains_key(name), "{name}");
    }
    let clean = environment("--clean-env --env DISPLAY").await;
    assert_eq!((clean.get("MINE"), clean["DISPLAY"].as_str()), (None, ":0"));
}

#[tokio::test]
async fn wait_tells_success_from_failure_from_a_timeout() {
    let lab = Lab::with("--cpus 4").await;
    for command in ["true", "false", "sleep 1000"] {
        lab.submit(&format!("-- {command}")).await;
    }

    assert_eq!(lab.ok("wait 2").await, "2 succeeded: exited with status 0\n");
    assert_eq!(lab.cli("wait 2-3").await.status, 1);
    assert_eq!(lab.cli("wait 2,last --any").await.status, 0);
    lab.cli("wait last --timeout 100ms").await.failed(124, "not complete: 4");
    lab.cli("wait 99").await.failed(1, "there is no job 99");
    lab.cli("wait 0").await.failed(2, "ids start at 2");
    let ids = async |line| {
        let jobs = lab.json(line).await;
        jobs.as_array().unwrap().iter().map(|job| job["id"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(ids("jobs").await, [4]);
    assert_eq!(ids("jobs --all").await, [2, 3, 4]);
}

#[tokio::test]
async fn a_job_that_is_not_placed_in_time_is_unschedulable_and_says_why() {
    let lab = Lab::with("--simulate-gpus T4").await;

    let ran = lab.cli("run --gpu H100 --queue-timeout 100ms -- true").await;

    ran.failed(125, "not placed within 100ms: no host has 1 x H100");
    assert_eq!(lab.json("show 2").await["outcome"], json!("unschedulable"));
}

#[tokio::test]
async fn a_jobs_text_reaches_the_terminal_as_text() {
    let lab = Lab::with("").await;
    lab.admin().await.submit(json!({"command": ["true"], "name": "a\u{1b}[2Jb\nc"})).await;

    for line in ["jobs --all", "show 2"] {
        assert!(lab.ok(line).await.contains(r"a\u{1b}[2Jb\nc"), "{line}");
    }
}

#[tokio::test]
async fn the_command_line_inside_a_job_finds_no_credential() {
    let lab = Lab::with("").await;

    let ran = lab.cli("run --env ACCELBUS_HOME -- sh -c '$ACCELBUS_BIN hosts'").await;

    ran.failed(1, "a job holds no credential");
}
