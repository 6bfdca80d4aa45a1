//! Single faults under `accelbus up`, and what the user then sees.

use std::fs;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Lab, is_alive, signal, until};

/// Runs until the file `go` exists, and then exits with 42.
const LONG_JOB: &str = "echo $$ >> long; until [ -e go ]; do sleep 0.02; done; echo done; exit 42";

#[tokio::test]
async fn fifty_acknowledged_jobs_and_a_running_one_survive_kill_9_of_everything() {
    let lab = Lab::new();
    let up = lab.up("--simulate-gpus H100:4").await;
    let admin = lab.admin().await;
    let long = admin.shell("1", LONG_JOB).await;
    let long_pid = lab.pid_in("long").await;
    let [server] = lab.processes_named("nats-server")[..] else { panic!("no server") };

    let script = "echo $ACCELBUS_JOB_ID >> ran; sleep 0.05";
    let mut ids = join_all((0..50).map(|_| admin.shell("1", script))).await;
    signal(server, Signal::KILL);
    up.kill().await;
    fs::remove_dir_all(lab.path("state/nats/jetstream")).unwrap();
    lab.up("--simulate-gpus H100:4").await;

    let admin = lab.admin().await;
    assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": 50}));
    let mut ran: Vec<u64> = lab.lines("ran").iter().map(|id| id.parse().unwrap()).collect();
    ran.sort();
    ids.sort();
    assert_eq!(ran, ids);

    assert!(is_alive(long_pid));
    lab.write("go", "");
    assert_eq!(admin.wait(long, "completed").await["exit_code"], 42);
    assert_eq!((lab.lines("long").len(), lab.ok("logs 2").await.as_str()), (1, "done\n"));
    assert_eq!(admin.feed("tracker", &["accelbus.job.completed"]).await.len(), 51);
    assert_eq!(admin.shell("1", "true").await, 53, "no id is used again");
}

#[tokio::test]
async fn a_job_that_ends_while_nothing_runs_keeps_its_exit_code_and_output() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.submit(&format!("-- sh -c '{LONG_JOB}'")).await;
    lab.pid_in("long").await;

    // This leaves the nats-server behind, on the port.
    up.kill().await;
    lab.write("go", "");
    until("the keepers are gone", async || lab.processes_named("job-keeper").is_empty()).await;
    lab.up("").await;

    assert_eq!(lab.admin().await.wait(2, "completed").await["exit_code"], 42);
    assert_eq!(lab.ok("logs 2").await, "done\n");
    assert_eq!(lab.processes_named("nats-server").len(), 1);
}

#[tokio::test]
async fn run_rides_out_a_kill_of_the_broker_and_of_its_server() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let mut run = lab.spawn(&format!("run -- sh -c 'echo begun; {LONG_JOB}'"));
    run.says("begun").await;

    up.kill().await;
    let mut up = lab.up("").await;
    signal(lab.processes_named("nats-server")[0], Signal::KILL);
    up.says("restarting nats-server").await;
    lab.write("go", "");

    let ran = run.ended().await;
    assert_eq!((ran.status, ran.stdout.as_str()), (42, "begun\ndone\n"));
}

#[tokio::test]
async fn each_part_can_be_killed_in_turn_under_a_queue_and_every_job_runs_once() {
    let lab = Lab::with("--without inventory,tracker,mapper,agent").await;
    let lines =
        ["serve inventory", "serve process-tracker", "serve mapper", "agent --simulate-gpus T4:2"];
    let mut parts = Vec::new();
    for line in lines {
        parts.push(lab.start(line).await);
    }
    let admin = lab.admin().await;
    let mut ids = Vec::new();

    for (part, line) in parts.into_iter().zip(lines) {
        let script = "mkdir ran-$ACCELBUS_JOB_ID card-$CUDA_VISIBLE_DEVICES || exit
            sleep 0.05; rmdir card-$CUDA_VISIBLE_DEVICES";
        ids.extend(join_all((0..10).map(|_| admin.shell("1", script))).await);
        part.kill().await;
        lab.start(line).await;
    }

    assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": 40}));
}

#[tokio::test]
async fn a_job_whose_keeper_is_killed_is_lost_and_keeps_its_card_until_it_is_seen_gone() {
    for (flags, ending) in [("", "cancel"), ("--no-cgroups", "cancel"), ("", "by itself")] {
        let lab = Lab::with(&format!("--simulate-gpus T4 {flags}")).await;
        let admin = lab.admin().await;
        let lost = admin.shell("1", &format!("echo $PPID > keeper; {LONG_JOB}")).await;
        let next = admin.shell("1", "true").await;
        let pid = lab.pid_in("long").await;

        signal(lab.pid_in("keeper").await, Signal::KILL);

        assert_eq!(admin.wait(lost, "completed").await["outcome"], "lost");
        until("the wait is explained", async || {
            admin.waits_because(next, "busy").await.contains("Job 2 was lost")
        })
        .await;
        assert!(is_alive(pid));
        match ending {
            "cancel" => drop(lab.ok("cancel 2").await),
            _ => drop(lab.write("go", "")),
        }
        assert_eq!(admin.wait(next, "completed").await["outcome"], "succeeded");
        assert!(!is_alive(pid));
    }
}

#[tokio::test]
async fn a_host_that_cannot_start_jobs_gives_them_back_and_takes_none_until_it_is_well() {
    let lab = Lab::with("").await;
    let admin = lab.admin().await;
    let outputs = lab.path("state/agents/_outputs");
    fs::remove_dir_all(&outputs).unwrap();
    fs::write(&outputs, "a file in the folder's place").unwrap();

    let id = admin.submit(json!({"command": ["true"]})).await;

    assert!(admin.waits_because(id, "hosts_down").await.contains("fails its own check"));
    fs::remove_file(&outputs).unwrap();
    let job = admin.wait(id, "completed").await;
    assert_eq!((&job["outcome"], &job["attempt"]), (&json!("succeeded"), &json!(2)));
}

#[tokio::test]
async fn the_tail_of_a_log_outlives_its_host() {
    let lab = Lab::with("--without agent").await;
    let agent = lab.start("agent").await;
    lab.ok("run -- seq 10000").await;

    agent.ctrl_c().await.succeeded();

    let logs = lab.cli("logs 2").await;
    assert!(logs.stderr.contains("44798 bytes of job 2's stdout are left out"), "{}", logs.stderr);
    assert!(logs.succeeded().ends_with("9999\n10000\n"));
}
