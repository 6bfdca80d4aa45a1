//! Hosts: joining, labels, cordon, drain and removal.

use std::fs;

use serde_json::json;

use crate::lab::{Lab, is_alive, until};

#[tokio::test]
async fn a_machine_joins_with_one_file_and_is_cut_off_when_it_is_removed() {
    let (lab, machine) = (Lab::with("--without agent").await, Lab::new());
    lab.ok("host add gpu-2 --out gpu-2.creds").await;
    assert_eq!(lab.json("hosts").await[0]["state"], "not joined");
    machine.write("gpu-2.creds", fs::read(lab.path("gpu-2.creds")).unwrap());
    machine.cli("login gpu-2.creds").await.failed(1, "accelbus agent join");

    machine.start("agent join gpu-2.creds --simulate-gpus T4:2").await.ctrl_c().await.succeeded();
    let agent = machine.start("agent --simulate-gpus T4:2").await;

    lab.submit("--gpu 1 -- sh -c 'echo $$ > job; exec sleep 1000'").await;
    let job = lab.pid_in("job").await;
    let host = lab.json("host show gpu-2").await;
    assert_eq!(
        (&host["state"], &host["gpus"], &host["gpus_held"]),
        (&json!("ready"), &json!(2), &json!(1))
    );
    lab.cli("host remove gpu-2").await.failed(1, "is in use by job 2; drain the host");

    lab.ok("host remove gpu-2 --force").await;

    agent.ended().await.failed(1, "an admin has removed this host");
    assert_eq!(
        lab.cli("wait 2").await.stdout,
        "2 lost: an admin removed gpu-2\n  advice: It may have finished unseen, so check its results first. To run it again: `accelbus rerun 2`.\n"
    );
    lab.ok("logs -f 2").await;
    until("the job is stopped", async || !is_alive(job)).await;
    assert_eq!(
        (lab.json("hosts").await, lab.json("accelerator list").await),
        (json!([]), json!([]))
    );
    machine.cli("agent").await.failed(1, "refused the credential");
    lab.ok("host add gpu-2 --out gpu-2.creds").await;
    machine.start(&format!("agent join {}", lab.path("gpu-2.creds").display())).await;
    assert_eq!(lab.ok("run -- echo back").await, "back\n");
}

#[tokio::test]
async fn up_goes_on_when_its_own_host_is_removed() {
    let lab = Lab::new();
    let mut up = lab.up("").await;

    lab.ok("host remove gpu-1").await;

    up.says("runs no jobs until the next").await;
    assert_eq!(lab.json("hosts").await, json!([]));
    up.ctrl_c().await.succeeded();
    lab.up("").await;
    lab.ok("run -- true").await;
}

#[tokio::test]
async fn a_drained_host_finishes_its_jobs_and_gets_none_until_it_is_uncordoned() {
    let lab = Lab::new();
    let up = lab.up("--cpus 4").await;
    let admin = lab.admin().await;
    let running = lab.submit("-- sh -c 'until [ -e go ]; do sleep 0.02; done'").await;
    admin.wait(running, "running").await;

    lab.cli("host drain gpu-1 --reason 'new fans' --timeout 50ms")
        .await
        .failed(124, "still has these jobs: 2");
    let mut drain = lab.spawn("host drain gpu-1");
    drain.says("waiting for its jobs: 2").await;
    let waiting = lab.submit("-- sleep 1000").await;
    lab.write("go", "");

    assert_eq!(drain.ended().await.succeeded(), "gpu-1 is cordoned, and has no jobs\n");
    assert_eq!(lab.json("show 2").await["outcome"], "succeeded");
    up.kill().await;
    lab.up("--cpus 4").await;
    let admin = lab.admin().await;
    assert!(admin.waits_because(waiting, "hosts_down").await.contains("is cordoned: new fans"));
    lab.ok("host uncordon gpu-1").await;
    admin.wait(waiting, "running").await;
    lab.ok("host drain gpu-1 --cancel").await;
    assert_eq!(lab.json("show 3").await["outcome"], "cancelled");
}

#[tokio::test]
async fn a_job_goes_to_the_host_with_its_labels() {
    let lab = Lab::with("").await;
    lab.start("agent --name gpu-2").await;
    let admin = lab.admin().await;
    let id = lab.submit("--label room=b12 -- true").await;
    assert!(admin.waits_because(id, "never_fits").await.contains("labelled room=b12"));

    lab.ok("host label gpu-2 room=b12 old").await;

    assert_eq!(admin.wait(id, "completed").await["host"], "gpu-2");
    assert_eq!(
        lab.ok("host label gpu-2 nvlink --remove old").await,
        "gpu-2 is labelled nvlink,room=b12\n"
    );
    lab.cli("host label gpu-3 a").await.failed(1, "there is no host gpu-3");
}
