//! When a job is complete, none of its processes is left.

use serde_json::json;

use crate::lab::{Lab, is_alive};

const CHILDREN: [&str; 4] = ["plain", "setsid", "double-fork", "stubborn"];
const FAMILY: &str = r#"
    sh -c 'echo $$ > plain; exec sleep 1000' &
    setsid sh -c 'echo $$ > setsid; exec sleep 1000' &
    (setsid env -i sh -c 'echo $$ > double-fork; exec sleep 1000' &)
    sh -c 'trap "" TERM INT; echo $$ > stubborn; exec sleep 1000' &
    until [ -e leave ]; do sleep 0.02; done"#;

/// Gives the children's process ids, once job 2 has started them all.
async fn start_family(lab: &Lab) -> Vec<i32> {
    lab.write("family.sh", FAMILY);
    lab.submit("--grace 300ms -- sh family.sh").await;
    let mut pids = Vec::new();
    for child in CHILDREN {
        pids.push(lab.pid_in(child).await);
    }
    assert!(pids.iter().all(|&pid| is_alive(pid)));
    pids
}

#[tokio::test]
async fn cancel_ends_every_kind_of_child_with_cgroups_or_without() {
    for flags in ["", "--no-cgroups"] {
        let lab = Lab::with(flags).await;
        let children = start_family(&lab).await;

        lab.ok("cancel 2").await;

        assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "cancelled");
        assert_eq!(children.into_iter().filter(|&pid| is_alive(pid)).count(), 0, "{flags}");
    }
}

#[tokio::test]
async fn what_a_successful_job_leaves_behind_is_ended_before_it_completes() {
    let lab = Lab::with("").await;
    let children = start_family(&lab).await;

    lab.write("leave", "");

    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "succeeded");
    assert_eq!(children.into_iter().filter(|&pid| is_alive(pid)).count(), 0);
}

#[tokio::test]
async fn a_cancelled_job_keeps_its_card_while_it_uses_its_grace() {
    let lab = Lab::with("--simulate-gpus T4").await;
    let admin = lab.admin().await;
    let script = "trap 'echo $$ > asked; until [ -e saved ]; do sleep 0.02; done; exit 7' TERM
        echo $$ > started; while :; do sleep 0.02; done";
    let id = lab.submit(&format!("--gpu 1 --grace 1h -- sh -c \"{script}\"")).await;
    let next = admin.shell("1", "test -e saved").await;
    lab.pid_in("started").await;

    assert_eq!(lab.ok("cancel 2").await, "2 stopping\n");
    lab.pid_in("asked").await;
    admin.waits_because(next, "busy").await;
    lab.write("saved", "");

    let job = admin.wait(id, "completed").await;
    assert_eq!((&job["outcome"], &job["exit_code"]), (&json!("cancelled"), &json!(7)));
    assert_eq!(admin.wait(next, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn ctrl_c_on_run_cancels_its_job() {
    let lab = Lab::with("").await;
    let run = lab.spawn("run -- sh -c 'echo $$ > job; exec sleep 1000'");
    let job = lab.pid_in("job").await;

    run.ctrl_c().await.failed(130, "cancelling job 2");

    assert!(!is_alive(job));
    assert_eq!(lab.json("show 2").await["outcome"], "cancelled");
}

#[tokio::test]
async fn a_job_is_stopped_at_its_time_limit() {
    let lab = Lab::with("").await;

    let ran = lab.cli("run --time-limit 200ms -- sleep 1000").await;

    ran.failed(143, "stopped at its time limit of 200ms");
    assert_eq!(lab.json("show 2").await["outcome"], "timed_out");
}
