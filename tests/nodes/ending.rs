//! One node's failure ends all, and each node gives up its cards on its own host's evidence.

use rustix::process::Signal;
use serde_json::json;

use super::{lab_of, of_nodes, runs_everywhere, sh};
use crate::lab::{SHORT_HOST_TIMEOUT, UNTIL_GO, is_alive, signal, until};

#[tokio::test]
async fn the_first_failure_stops_the_other_nodes_and_is_the_jobs_result() {
    let (lab, _agents) = lab_of(3, "").await;
    let script = format!(
        "echo $$ > pid-$rank; [ $rank = 2 ] || {{ trap 'exit 1' TERM; sleep 1000 & wait; }}; {UNTIL_GO}; exit 7"
    );
    let run = lab.spawn(&format!("run --nodes 3 --gpu 1 {}", sh(&script)));
    let pids = [lab.pid_in("pid-0").await, lab.pid_in("pid-1").await];

    lab.write("go", "");

    run.ended().await.failed(7, "job 2: node 2 (gpu-3) failed first: exited with status 7");
    assert_eq!(pids.map(is_alive), [false, false]);
    let job = lab.json("show 2").await;
    assert_eq!(
        json!([job["outcome"], job["exit_code"], job["failed_node"], job["host"]]),
        json!(["failed", 7, 2, "gpu-1"])
    );
}

#[tokio::test]
async fn the_node_that_failed_first_is_blamed_even_if_its_host_reports_last() {
    let (lab, agents) = lab_of(2, "").await;
    let script = format!(
        "echo $$ > pid-$rank; [ $rank = 0 ] || {{ {UNTIL_GO}; exit 7; }}; until [ -e follow ]; do sleep 0.02; done; exit 1"
    );
    let id = lab.submit(&format!("--nodes 2 {}", sh(&script))).await;
    runs_everywhere(&lab, id).await;
    let (admin, culprit) = (lab.admin().await, lab.pid_in("pid-1").await);
    signal(agents[0].pid, Signal::STOP);
    lab.write("go", "");
    until("node 1 has failed", async || !is_alive(culprit)).await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    lab.write("follow", "");
    assert_eq!(admin.wait(id, "stopping").await["failed_node"], 0);

    signal(agents[0].pid, Signal::CONT);

    let job = admin.wait(id, "completed").await;
    assert_eq!(json!([job["exit_code"], job["failed_node"]]), json!([7, 1]));
}

#[tokio::test]
async fn a_node_that_has_succeeded_gives_up_its_cards_while_the_others_go_on() {
    let (lab, _agents) = lab_of(2, "").await;
    let id = lab
        .submit(&format!("--nodes 2 --gpu 2 {}", sh(&format!("[ $rank = 0 ] || {UNTIL_GO}"))))
        .await;
    lab.admin().await.wait(id, "running").await;

    lab.ok("run --gpu 2 --host gpu-1 -- true").await;

    assert_eq!(lab.json(&format!("show {id}")).await["state"], "running");
    lab.write("go", "");
    lab.ok(&format!("wait {id}")).await;
}

#[tokio::test]
async fn a_retry_restarts_every_node_away_from_the_host_that_failed() {
    let (lab, _agents) = lab_of(3, "").await;
    let script = "printf attempt-$ACCELBUS_ATTEMPT; touch $ACCELBUS_ATTEMPT.$rank; [ $ACCELBUS_ATTEMPT = 1 ] || exit 0; \
        [ $rank = 1 ] || exec sleep 1000; until [ -e 1.0 ]; do sleep 0.02; done; exit 3";

    let printed = lab.ok(&format!("run --nodes 2 --gpu 1 --retries 1 {}", sh(script))).await;

    assert_eq!(
        super::sorted_lines(&printed),
        ["[0] attempt-1", "[0] attempt-2", "[1] attempt-1", "[1] attempt-2"]
    );
    let job = lab.json("show 2").await;
    assert_eq!(of_nodes(&job, "host"), json!(["gpu-1", "gpu-3"]));
    assert_eq!(
        job["earlier_attempts"][0]["message"],
        "node 1 (gpu-2) failed first: exited with status 3"
    );
    assert_eq!(lab.ok("logs 2 --node 1").await, "attempt-1attempt-2");
}

#[tokio::test]
async fn a_killed_keeper_fails_its_node_and_leaves_no_process_for_the_retry_to_meet() {
    let (lab, _agents) = lab_of(2, "").await;
    let script = "exec 3>>lock-$rank; flock --nonblock 3; [ $ACCELBUS_ATTEMPT = 1 ] || exit 0; echo $PPID > keeper-$rank; exec sleep 1000";
    let id = lab.submit(&format!("--nodes 2 --gpu 1 --retries 1 {}", sh(script))).await;
    lab.pid_in("keeper-0").await;

    signal(lab.pid_in("keeper-1").await, Signal::KILL);

    lab.ok(&format!("wait {id}")).await;
    let earlier = &lab.json(&format!("show {id}")).await["earlier_attempts"][0];
    assert!(
        earlier["message"]
            .as_str()
            .unwrap()
            .starts_with("node 1 (gpu-2) failed first: its keeper was killed"),
        "{earlier}"
    );
}

#[tokio::test]
async fn a_silent_host_keeps_its_cards_and_the_rerun_waits_for_its_lease() {
    let (lab, agents) = lab_of(3, SHORT_HOST_TIMEOUT).await;
    let script = "exec 3>>lock-$rank; flock --nonblock 3; [ $ACCELBUS_ATTEMPT = 1 ] || exit 0; exec sleep 1000";
    let id = lab
        .submit(&format!("--nodes 2 --gpu 2 --rerun-when-lost --lost-after 8s {}", sh(script)))
        .await;
    runs_everywhere(&lab, id).await;

    signal(agents[0].pid, Signal::STOP);

    lab.ok(&format!("wait {id}")).await;
    let job = lab.json(&format!("show {id}")).await;
    assert_eq!(of_nodes(&job, "host"), json!(["gpu-1", "gpu-3"]));
    assert_eq!(job["earlier_attempts"][0]["end_cause"], "lost");
    signal(agents[0].pid, Signal::CONT);
    lab.ok("run --gpu 2 --host gpu-2 -- true").await;
}

#[tokio::test]
async fn a_job_is_stalled_only_once_all_of_its_nodes_are_silent() {
    let (lab, _agents) = lab_of(2, "").await;
    let on_node_1 = |work: &str| {
        sh(&format!(
            "if [ $rank = 1 ]; then for step in $(seq 25); do {work}; sleep 0.2; done; touch $ACCELBUS_JOB_ID; fi; \
        until [ -e $ACCELBUS_JOB_ID ]; do sleep 0.3; done"
        ))
    };
    let flags = "--nodes 2 --stall-timeout 3s";
    let printing = lab.submit(&format!("{flags} {}", on_node_1("echo $step"))).await;
    let reporting =
        lab.submit(&format!("{flags} {}", on_node_1("$ACCELBUS_BIN progress $step/25"))).await;
    let alone = lab.spawn("run --cpus 0 --stall-timeout 1s -- sleep 1000");
    lab.ok(&format!("wait {printing} {reporting}")).await;

    let hung =
        lab.cli(&format!("run --nodes 2 --stall-timeout 1s {}", sh("echo once; sleep 1000"))).await;

    hung.failed(143, "stopped, since no node printed anything or reported progress for 1s");
    alone.ended().await.failed(143, "it neither printed anything nor reported progress");
    let job = lab.json("show last").await;
    assert_eq!(
        json!([job["outcome"], job["end_cause"], job["failed_node"]]),
        json!(["failed", "stalled", null])
    );
}

#[tokio::test]
async fn a_cancel_and_a_time_limit_are_no_failure_of_any_node() {
    let (lab, _agents) = lab_of(2, "").await;
    let cancelled = lab.submit("--nodes 2 --retries 2 -- sleep 1000").await;
    let overdue = lab.submit("--nodes 2 --retries 2 --time-limit 1s -- sleep 1000").await;
    runs_everywhere(&lab, cancelled).await;

    lab.ok(&format!("cancel {cancelled}")).await;

    let admin = lab.admin().await;
    for (id, outcome) in [(cancelled, "cancelled"), (overdue, "timed_out")] {
        let job = admin.wait(id, "completed").await;
        assert_eq!(
            json!([job["outcome"], job["attempt"], job["failed_node"]]),
            json!([outcome, 1, null])
        );
    }
    assert_eq!(lab.processes_named("sleep"), [0; 0]);
}

#[tokio::test]
async fn a_node_whose_leftovers_are_slow_to_go_stops_the_others_at_once_and_gets_the_blame() {
    let (lab, _agents) = lab_of(2, "").await;
    // Node 1's child ends only once node 0 has been stopped, and node 0 then fails too.
    let script = format!(
        "[ $rank = 1 ] || {{ trap 'touch go; exit 1' TERM; touch ready; sleep 1000 & wait; }}
        trap '' TERM; {}; {UNTIL_GO} & exit 7",
        lab.until_there_is("ready")
    );

    let ran = lab.cli(&format!("run --nodes 2 --grace 10m {}", sh(&script))).await;

    ran.failed(7, "node 1 (gpu-2) failed first");
}
