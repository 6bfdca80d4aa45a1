//! A job starts on all of its hosts or on none, and counts as a whole.

use rustix::process::Signal;
use serde_json::json;

use super::{lab_of, of_nodes, runs_everywhere, sh, sorted_lines};
use crate::lab::{ACCELBUS, Ran, SHORT_HOST_TIMEOUT, UNTIL_GO, signal, until};

#[tokio::test]
async fn each_node_has_its_own_cards_and_is_told_where_the_others_are() {
    let (lab, _agents) = lab_of(3, "").await;
    let script = "echo $rank/$ACCELBUS_NODE_COUNT $ACCELBUS_NODE_ADDRESSES $ACCELBUS_GPU_COUNT $MASTER_ADDR \
        $PET_NODE_RANK/$PET_NNODES $PET_NPROC_PER_NODE $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME ${LOCAL_RANK-unset}; \
        echo $MASTER_PORT $PET_MASTER_PORT >> ports";

    let printed = lab
        .ok(&format!(
            "run --nodes 3 --gpu H100:2 --env NODE_RANK=7 --env GLOO_SOCKET_IFNAME=own {}",
            sh(script)
        ))
        .await;

    let line = |rank| {
        format!(
            "[{rank}] {rank}/3 127.0.0.1,127.0.0.2,127.0.0.3 2 127.0.0.1 {rank}/3 2 =lo own unset"
        )
    };
    assert_eq!(sorted_lines(&printed), [0, 1, 2].map(line));
    let ports = lab.lines("ports").join(" ");
    assert_eq!(ports.split(' ').collect::<Vec<_>>(), [ports.split(' ').next().unwrap(); 6]);
    let job = lab.json("show 2").await;
    assert_eq!(of_nodes(&job, "host"), json!(["gpu-1", "gpu-2", "gpu-3"]));
    assert_eq!(
        json!([job["host"], job["accelerators"].as_array().unwrap().len(), job["exit_code"]]),
        json!(["gpu-1", 2, 0])
    );
    assert!(lab.ok("show 2").await.contains("2 on gpu-3 at 127.0.0.3: exited with status 0"));
    assert!(lab.ok("jobs --all").await.contains("3 nodes of 2 x H100"));
}

#[tokio::test]
async fn a_job_of_one_node_has_the_same_variables() {
    let (lab, _) = lab_of(1, "").await;
    let script =
        sh("echo $rank/$ACCELBUS_NODE_COUNT $ACCELBUS_NODE_ADDRESSES ${PET_NPROC_PER_NODE-unset}");

    assert_eq!(lab.ok(&format!("run --nodes 1 --gpu 2 {script}")).await, "0/1 127.0.0.1 2\n");
    assert_eq!(lab.ok(&format!("run --gpu 2 {script}")).await, "0/1 127.0.0.1 unset\n");
}

#[tokio::test]
async fn no_node_starts_if_one_host_lacks_the_program() {
    let (lab, _) = lab_of(1, "").await;
    let program = lab.write("bin/train", "#!/bin/sh\ntouch started\n");
    std::fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    let mut agent = lab.elsewhere(
        "mount -t tmpfs none bin",
        "agent --name gpu-2 --simulate-gpus H100:2 --run-as self",
    );
    agent.env("ACCELBUS_NO_CGROUPS", "true");
    lab.launch(agent).await;

    lab.cli("run --nodes 2 --gpu 2 -- train")
        .await
        .failed(127, "node 1 (gpu-2) failed first: could not start on gpu-2");

    assert!(!lab.path("started").exists());
    lab.ok("run --nodes 2 --gpu 2 -- true").await;
}

#[tokio::test]
async fn a_host_that_falls_silent_before_the_start_is_replaced_and_its_node_never_runs() {
    let (lab, agents) = lab_of(2, SHORT_HOST_TIMEOUT).await;
    signal(agents[0].pid, Signal::STOP);
    let id = lab
        .submit(&format!(
            "--nodes 2 --gpu 2 --cwd {} {}",
            lab.path("").display(),
            sh("echo $ACCELBUS_ATTEMPT.$rank >> ran")
        ))
        .await;
    lab.admin().await.wait(id, "assigned").await;
    lab.start("agent --name gpu-3 --simulate-gpus H100:2").await;

    lab.ok(&format!("wait {id}")).await;
    signal(agents[0].pid, Signal::CONT);

    assert_eq!(of_nodes(&lab.json(&format!("show {id}")).await, "host"), json!(["gpu-1", "gpu-3"]));
    lab.ok("run --gpu 2 --host gpu-2 -- true").await;
    assert_eq!(sorted_lines(&lab.lines("ran").join("\n")), ["2.0", "2.1"]);
}

#[tokio::test]
async fn it_keeps_no_cards_while_it_waits_and_small_jobs_cannot_starve_it() {
    let (lab, _agents) = lab_of(2, "").await;
    let first = lab.submit(&format!("--gpu 1 --host gpu-2 --time-limit 1h {}", sh(UNTIL_GO))).await;
    let admin = lab.admin().await;
    admin.wait(first, "running").await;
    let wide = lab.submit(&format!("--nodes 2 --gpu 2 {}", sh("echo wide >> order"))).await;
    let long = lab.submit(&format!("--gpu 1 {}", sh("echo long >> order"))).await;

    lab.ok(&format!("run --gpu 2 --time-limit 1m {}", sh("echo short >> order"))).await;
    let why = admin.waits_because(wide, "busy").await;
    assert!(
        why.contains("gpu-1") && why.contains("gpu-2") && why.contains("Estimated start: in about"),
        "{why}"
    );
    admin.waits_because(long, "reserved").await;
    lab.write("go", "");

    lab.ok(&format!("wait {wide} {long}")).await;
    assert_eq!(lab.lines("order")[..2], ["short", "wide"]);
}

#[tokio::test]
async fn quotas_arrays_dependencies_and_usage_count_the_whole_job() {
    let (lab, _agents) = lab_of(2, "").await;
    lab.ok("project update admin --quota 3").await;
    let over = lab.cli("submit --nodes 2 --gpu 2 -- true").await.failed(0, "quota");
    lab.admin().await.waits_because(over.stdout.trim().parse().unwrap(), "quota").await;
    lab.ok("cancel last").await;

    let script = sh("echo $ACCELBUS_ARRAY_INDEX.$rank >> ran; sleep 0.$((rank * 5))");
    let array = lab.submit(&format!("--nodes 2 --gpu 1 --array 1-2 {script}")).await;
    lab.ok(&format!("run --after {array} {}", sh("echo after >> ran"))).await;

    let ran = lab.lines("ran");
    assert_eq!(
        [sorted_lines(&ran[..2].join("\n")), sorted_lines(&ran[2..].join("\n"))],
        [vec!["1.0", "1.1"], vec!["2.0", "2.1", "after"]]
    );
    let hours: f64 = lab
        .json("usage")
        .await
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["gpu_hours"].as_f64().unwrap())
        .sum();
    assert!(
        hours * 3600.0 >= 1.0,
        "each node 1 has held its card for half a second, and the usage is {hours} hours"
    );
}

#[tokio::test]
async fn a_preemption_on_one_host_stops_all_nodes_and_the_job_runs_again() {
    let (lab, _agents) = lab_of(2, "").await;
    let script = sh(&format!("echo $ACCELBUS_ATTEMPT; {UNTIL_GO}"));
    let id = lab.submit(&format!("--nodes 2 --gpu 2 --preemptible {script}")).await;
    runs_everywhere(&lab, id).await;

    lab.ok("run --gpu 1 --host gpu-2 -- touch go").await;

    lab.ok(&format!("wait {id}")).await;
    assert_eq!(
        lab.json(&format!("show {id}")).await["earlier_attempts"][0]["end_cause"],
        "preempted"
    );
    assert_eq!(lab.ok(&format!("logs {id}")).await, "[0] 1\n[0] 2\n[1] 1\n[1] 2\n");
}

#[tokio::test]
async fn a_folder_that_the_hosts_do_not_share_is_sent_along() {
    let (lab, _) = lab_of(1, "").await;
    lab.write("project/train.sh", "echo new code\n");
    let prelude = "mount -t tmpfs none project; echo 'echo old code' > project/train.sh";
    lab.launch(lab.elsewhere(prelude, "agent --name gpu-2 --run-as self")).await;
    let mut run = lab.command("run --nodes 2 -- sh train.sh");
    run.current_dir(lab.path("project"));

    let ran = Ran::of(run).await.failed(0, "each node starts in a copy of it");

    assert_eq!(sorted_lines(&ran.stdout), ["[0] new code", "[1] new code"]);
    let folder = lab.path("project").display().to_string();
    for (flags, cause) in [
        (format!("-- sh {folder}/train.sh"), "the command names it"),
        (format!("--env PYTHONPATH={folder} -- sh train.sh"), "the variable PYTHONPATH names it"),
    ] {
        let mut run = lab.command(&format!("run --nodes 2 {flags}"));
        run.current_dir(&folder);
        Ran::of(run).await.failed(125, cause);
    }
}

#[tokio::test]
async fn what_cannot_run_on_several_hosts_is_refused_or_advised() {
    let (lab, _agents) = lab_of(2, "").await;

    lab.cli("submit --nodes 2 --rent now --time-limit 1h --image x -- true")
        .await
        .failed(1, "cannot be rented for a job on several hosts");
    lab.cli("submit --nodes 2 -- torchrun --standalone train.py")
        .await
        .failed(1, "would train alone");
    lab.cli("submit --nodes 2 --image x --mount .:/data -- true")
        .await
        .failed(1, "its own host's folder");
    lab.cli("submit --nodes 0 -- true").await.failed(2, "from 1 to 128");
    lab.cli("submit --nodes 128 --gpu 64 -- true").await.failed(1, "the limit is 2048");
    lab.cli("submit --gpu 4 -- true").await.failed(0, "--nodes 2");
    lab.cli("submit --nodes 3 --gpu 1 -- true").await.failed(0, "warning");
    let refusal = lab
        .admin()
        .await
        .refusal("tracker.submit", json!({"command": [ACCELBUS], "nodes": 129}))
        .await;
    assert_eq!(refusal["field"], "nodes");
    until("the two that were accepted wait", async || {
        lab.json("jobs").await.as_array().unwrap().len() == 2
    })
    .await;
}
