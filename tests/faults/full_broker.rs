//! A job fills the disk that its host shares with the broker. The disk is a real, small file system.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::disk::Disk;
use crate::{
    lab::{Lab, Process, answer, assert_root, free_port, http, jetstream::Worker, until},
    web::monitoring::Probe,
};

/// It takes any space as soon as that is freed, until the file `go` exists. It writes beside its output
/// folder, where the agent would stop it.
const FILL: &str = "until [ -e go ]; do cat /dev/zero >>state/big 2>/dev/null; done";

struct Scene {
    probe: Probe,
    lab: Lab,
    _disks: [Disk; 2],
}

impl Scene {
    /// The broker and `gpu-1` share a disk. `gpu-2` has its own.
    async fn start() -> (Self, Process) {
        assert_root();
        let (lab, probe) = (Lab::on_sqlite(), Probe(free_port()));
        let shared = Disk::mount(lab.path("state"));
        shared.resize("128m");
        let disks = [Disk::mount(lab.path("state/agents/gpu-2")), shared];
        let up = lab.up(&probe.flag()).await;
        lab.start("agent --name gpu-2 --outputs state/agents/gpu-2/outputs").await;
        (Self { probe, _disks: disks, lab }, up)
    }

    /// Gives the id of the job that keeps the disk full.
    async fn fill(&self) -> u64 {
        let id = self.lab.submit(&format!("--host gpu-1 -- sh -c '{FILL}'")).await;
        until("no byte is free", async || {
            rustix::fs::statvfs(self.lab.path("state")).unwrap().f_bavail == 0
        })
        .await;
        id
    }

    async fn state_of_shared_host(&self) -> Value {
        self.lab.json("hosts").await[0]["state"].take()
    }
}

#[tokio::test]
async fn the_broker_records_on_while_a_job_keeps_its_disk_full_as_root() {
    let (scene, up) = Scene::start().await;
    let (lab, admin) = (&scene.lab, scene.lab.admin().await);
    let filler = scene.fill().await;

    // One at a time, so that their commits add up to several times the log's reserve.
    let mut ids = Vec::new();
    for _ in 0..60 {
        let job = json!({"command": ["true"], "cwd": "/", "resources": {"hosts": ["gpu-2"]}});
        ids.push(admin.submit(job).await);
        assert_eq!(admin.wait(ids[ids.len() - 1], "completed").await["outcome"], "succeeded");
    }
    lab.ok("project add vision").await;
    lab.ok(&format!("cancel {filler}")).await;
    assert_eq!(admin.wait(filler, "completed").await["outcome"], "cancelled");

    up.kill().await;
    lab.up("").await;
    assert_eq!(lab.admin().await.outcomes(&ids).await, json!({"succeeded": 60}));
    lab.ok("project get vision").await;
    lab.ok("run --host gpu-2 -- true").await;
}

#[tokio::test]
async fn every_check_says_that_the_disk_is_full_and_all_is_well_once_there_is_room_as_root() {
    let (scene, _up) = Scene::start().await;
    let Scene { lab, probe, .. } = &scene;
    let link = lab.ok("web").await;
    let dashboard = reqwest::Url::parse(link.trim()).unwrap().join("/readyz").unwrap();
    lab.write("project/small", "");
    lab.write(
        "large/noise",
        std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 18).collect::<Vec<_>>(),
    );
    assert_eq!(probe.get("/readyz").await.0, 200);
    assert!(lab.ok("doctor").await.contains("in reserve for the jobs' records"));

    let filler = scene.fill().await;

    let (status, body) = probe.get("/readyz").await;
    assert!(status == 503 && body.contains("tracker: its disk is full"), "{status}: {body}");
    assert_eq!(answer(http().get(dashboard.clone())).await.0, 503);
    probe.reads("disk_full{part=\"tracker\"} 1.0").await;
    assert!(lab.cli("doctor").await.failed(1, "").stdout.contains("the broker's disk is full"));
    lab.cli("hosts").await.failed(0, "warning: the broker's disk is full");
    until("the host is sick", async || scene.state_of_shared_host().await == "sick").await;
    lab.cli("submit --upload --cwd project -- true")
        .await
        .failed(1, "the broker's disk has no room");
    let saver = lab.submit("--host gpu-2 -- sh -c 'cp large/noise $ACCELBUS_OUTPUT'").await;
    lab.ok(&format!("wait {saver}")).await;

    lab.write("go", "");
    lab.cli(&format!("wait {filler}")).await;
    std::fs::remove_file(lab.path("state/big")).unwrap();

    assert_eq!(probe.get("/readyz").await.0, 200);
    assert_eq!(answer(http().get(dashboard)).await.0, 200);
    until("the host is ready", async || scene.state_of_shared_host().await == "ready").await;
    assert_eq!(lab.cli("hosts").await.stderr, "");
    lab.ok("run --upload --cwd project -- true").await;
    assert_eq!(lab.ok(&format!("download {saver} --out saved")).await, "saved: 1 file\n");
}

#[tokio::test]
async fn queues_and_subscriptions_work_again_once_there_is_room_as_root() {
    let (scene, _up) = Scene::start().await;
    let (lab, admin) = (&scene.lab, scene.lab.admin().await);
    let job = json!({"command": ["true"], "name": "queued", "cwd": "/", "resources": {"hosts": ["gpu-2"]}, "env": {"PAD": "x".repeat(100_000)}});
    lab.ok("subscription create evaluate --type job.completed").await;
    let filler = scene.fill().await;

    admin.enqueue("first", &job).await.unwrap_err();
    lab.ok("run --host gpu-2 --name meanwhile -- true").await;
    lab.write("go", "");
    lab.cli(&format!("wait {filler}")).await;
    std::fs::remove_file(lab.path("state/big")).unwrap();

    until("the submit is acknowledged", async || admin.enqueue("first", &job).await.is_ok()).await;
    let worker = Worker::bind(&admin.nats, "admin", "evaluate").await;
    let mut names = BTreeSet::new();
    while names.len() < 3 {
        names.insert(worker.take().await["data"]["name"].as_str().unwrap_or_default().to_owned());
    }
    assert!(names.contains("meanwhile") && names.contains("queued"), "{names:?}");
}
