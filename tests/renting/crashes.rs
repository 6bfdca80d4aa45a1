//! `kill -9` of the renter, at each step of a rental's life.

use rustix::process::Signal;
use serde_json::json;

use super::cloud::{Cloud, offer};
use crate::lab::{Lab, Process, signal, until};

async fn restart(lab: &Lab, renter: Process) -> Process {
    renter.kill().await;
    lab.start("serve renter").await
}

/// The job has run once, on the only machine that was ever made, and that is gone.
async fn ends_well(cloud: &Cloud<'_>, id: u64, rentals: &[&str]) {
    let (lab, job) = (cloud.0, cloud.0.admin().await.wait(id, "completed").await);
    let rental = lab.rentals(rentals).await.pop().unwrap();
    assert_eq!(
        json!([job["outcome"], job["attempt"], job["host"]]),
        json!(["succeeded", 1, rental["name"]])
    );
    assert_eq!((cloud.log("made").len(), cloud.machines()), (1, vec![]));
    assert!(lab.processes().iter().all(|(pid, _)| {
        let cwd = std::fs::read_link(format!("/proc/{pid}/cwd"));
        !cwd.is_ok_and(|cwd| cwd.starts_with(lab.path("cloud")))
    }));
    assert_eq!(lab.json("budget").await[0]["spent"], rental["cost"]);
    assert_eq!(lab.json("hosts").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn killed_at_every_step_it_leaves_no_machine_and_rents_none_twice() {
    let lab = Lab::with("--without renter,inventory,agent").await;
    let inventory = lab.start("serve inventory").await;
    lab.start("agent --name gpu-1").await;
    let mut renter = lab.start("serve renter").await;
    let (cloud, admin) =
        (Cloud::added(&lab, &[offer("one", json!({}))], "--idle 1s").await, lab.admin().await);
    for point in ["before-create", "after-create", "boot", "before-delete", "after-delete"] {
        cloud.hold(point);
    }
    lab.ok("run -- true").await;

    // Without its token, it is recorded and not asked for.
    inventory.kill().await;
    let id = lab.rent("", &lab.until_there_is("go")).await;
    lab.rentals(&["requested"]).await;
    renter = restart(&lab, renter).await;
    let inventory = lab.start("serve inventory").await;

    cloud.reaches("before-create").await;
    renter = restart(&lab, renter).await;
    cloud.release("before-create");

    cloud.reaches("after-create").await;
    renter = restart(&lab, renter).await;
    cloud.release("after-create");

    lab.rentals(&["booting"]).await;
    renter = restart(&lab, renter).await;

    // Its token is spent, and it has no credential yet.
    inventory.kill().await;
    cloud.release("boot");
    lab.rentals(&["ready"]).await;
    renter = restart(&lab, renter).await;
    let inventory = lab.start("serve inventory").await;

    admin.wait(id, "running").await;
    renter.kill().await;
    lab.write("go", "");
    admin.wait(id, "completed").await;
    renter = lab.start("serve renter").await;

    // The request to delete it dies too.
    let deleting = cloud.reaches("before-delete").await;
    renter.kill().await;
    signal(deleting, Signal::KILL);
    cloud.release("before-delete");
    renter = lab.start("serve renter").await;

    // It is gone, and its host is still on record.
    cloud.reaches("after-delete").await;
    inventory.kill().await;
    renter = restart(&lab, renter).await;
    cloud.release("after-delete");
    until("it is gone", async || lab.rentals(&["returning"]).await[0]["ended_at"].is_string())
        .await;
    restart(&lab, renter).await;
    lab.start("serve inventory").await;

    ends_well(&cloud, id, &["ended"]).await;
    assert_eq!(cloud.log("asked").len(), 1);
}

#[tokio::test]
async fn a_standby_rents_anew_only_once_a_request_that_died_with_its_leader_has_made_nothing() {
    let lab = Lab::with("--without renter").await;
    let leader = lab.start("serve renter").await;
    lab.spawn("serve renter").says("standby").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "--idle 0").await;
    cloud.hold("before-create");
    let id = lab.rent("", "true").await;

    let creating = cloud.reaches("before-create").await;
    leader.kill().await;
    signal(creating, Signal::KILL);
    cloud.release("before-create");

    ends_well(&cloud, id, &["ended"; 2]).await;
    assert_eq!(lab.rentals(&["ended"; 2]).await[0]["end_cause"], "declined");
}
