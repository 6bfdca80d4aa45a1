//! A host runs out of processes or descriptors, and no job fails for that.

use std::{fs, os::unix::fs::chown};

use serde_json::json;

use crate::{
    accounts::open_lab,
    lab::{ACCELBUS, Lab, until},
};

/// It takes every process that it can get, until the file `go` exists.
const HOG: &str = "import os, threading, time
threading.stack_size(1 << 16)
while not os.path.exists('go'):
    try:
        threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
    except RuntimeError:
        open('cramped/full', 'w').close()
        time.sleep(0.001)";

async fn state_of(lab: &Lab, name: &str) -> String {
    lab.json(&format!("host get {name}")).await["state"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_host_that_is_out_of_processes_is_sick_and_its_jobs_go_elsewhere_as_root() {
    let lab = open_lab();
    lab.up("--simulate-gpus T4:1").await;
    fs::create_dir(lab.path("cramped")).unwrap();
    lab.ok("host add cramped --out cramped/host.creds").await;
    // The limit counts the processes of a uid, so the agent gets one that nothing else has.
    let uid = 3_000_000 + u32::from(lab.port);
    for path in ["cramped", "cramped/host.creds"] {
        chown(lab.path(path), Some(uid), Some(uid)).unwrap();
    }
    lab.write("hog.py", HOG);
    let script = format!(
        "touch accelbus; mount --bind {ACCELBUS} accelbus; export ACCELBUS_HOME=$PWD/cramped
         exec prlimit --nproc=60 setpriv --reuid {uid} --regid {uid} --clear-groups ./accelbus agent \
         --creds cramped/host.creds --run-as self --simulate-gpus T4:8"
    );
    lab.launch(lab.elsewhere(&script, "")).await;
    let admin = lab.admin().await;
    let on_cramped = |command| json!({"command": command, "cwd": lab.path(""), "resources": {"hosts": ["cramped"]}});
    let hog = admin.submit(on_cramped(json!(["python3", "hog.py"]))).await;
    lab.sees("cramped/full").await;

    let tied = admin.submit(on_cramped(json!(["true"]))).await;
    let array =
        admin.submit(json!({"command": ["true"], "array": "1-100", "resources": {"gpu": 1}})).await;

    let ids = Vec::from_iter(array..array + 100);
    assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": 100}));
    until("the host is sick", async || state_of(&lab, "cramped").await == "sick").await;
    lab.write("go", "");
    assert_eq!(admin.outcomes(&[hog, tied]).await, json!({"succeeded": 2}));
}

#[tokio::test]
async fn jobs_that_need_more_descriptors_than_their_host_has_wait_their_turn() {
    let lab = Lab::new();
    let mut up = lab.program("prlimit");
    up.args(["--nofile=128", ACCELBUS, "up", "--name", "gpu-1", "--cpus", "150"]);
    lab.launch(up).await;
    fs::create_dir(lab.path("ran")).unwrap();

    lab.ok("submit --array 1-150 -- sh -c 'mkdir ran/$ACCELBUS_JOB_ID && sleep 2'").await;

    let ids = Vec::from_iter(2..152);
    assert_eq!(lab.admin().await.outcomes(&ids).await, json!({"succeeded": 150}));
    until("the host is ready", async || state_of(&lab, "gpu-1").await == "ready").await;
}
