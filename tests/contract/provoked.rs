//! What no caller can bring about, or not without a GPU, on a deployment that the test may harm.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{
    deployment::{Deployment, own_lab},
    witness::{Caller, Seen},
};
use crate::{
    lab::{Lab, SHORT_HOST_TIMEOUT, signal},
    sharing::Smi,
};

pub const NAMES: [&str; 27] = [
    "inventory.host.invite",
    "inventory.user.invite",
    "inventory.user.remove",
    "inventory.project.delete",
    "accelbus.project.deleted",
    "accelbus.booking.updated",
    "inventory.host.maintain",
    "inventory.booking.create",
    "inventory.booking.delete",
    "accelbus.booking.created",
    "accelbus.booking.deleted",
    "accelbus.availability.changed",
    "accelbus.job.active",
    "accelbus.job.degraded",
    "accelbus.job.idle",
    "accelbus.job.node_ended",
    "accelbus.job.overrun",
    "accelbus.job.reachable",
    "accelbus.job.unreachable",
    "accelbus.results.left_behind",
    "accelbus.results.lost",
    "accelbus.storage.eased",
    "accelbus.storage.filling",
    "accelbus.storage.nearly_full",
    "busy",
    "internal",
    "unavailable",
];

const CARDS: [&str; 2] = ["GPU 0: Tesla T4 (UUID: GPU-0)\n", "GPU 1: Tesla T4 (UUID: GPU-1)\n"];

pub async fn all() -> Seen {
    let deployment = Deployment::up(own_lab(), "--without agent,tracker,mapper").await;
    let (lab, admin) = (deployment.lab.as_ref().unwrap(), deployment.admin().await);

    admin.call("inventory.host.add", json!({"name": "spare"})).await;
    admin.refused("unavailable", "inventory.host.remove", json!({"name": "spare"})).await;

    lab.start(&format!("serve tracker --keep-files 0 {SHORT_HOST_TIMEOUT}")).await;
    let mapper = lab.start("serve mapper").await;
    tokio::join!(
        a_card_and_then_its_host_vanish(lab, &admin),
        a_card_is_booked_and_watched(lab, &admin)
    );

    one_node_ends_before_the_other(&admin).await;
    a_project_comes_and_goes(lab, &admin).await;
    a_booking_loses_its_host(lab, &admin).await;
    a_hosts_disk_fills_and_its_results_go_with_it(lab, &admin).await;

    // A file takes the place of the mapper's folder.
    let _ = fs::remove_dir_all(lab.path("state/mapper/prices"));
    lab.write("state/mapper/prices", "");
    let tier = json!({"memory_gb": 0, "instance_type": "small", "hourly_cost": 1});
    admin.refused("internal", "mapper.tiers.set", json!({"provider": "a", "tiers": [tier]})).await;

    // So that nothing runs. With the job above, the fourth array is one job too many.
    mapper.kill().await;
    let sweep = json!({"command": ["true"], "array": "1-250000"});
    for _ in 0..3 {
        admin.call("tracker.submit", sweep.clone()).await;
    }
    admin.refused("busy", "tracker.submit", sweep).await;
    admin.seen.take()
}

async fn a_card_and_then_its_host_vanish(lab: &Lab, admin: &Caller) {
    let mut live = admin.listen("").await;
    lab.write("cards", CARDS.concat());
    let agent = lab.start("agent --name gpu-1 --gpus-from cards --discover-every 200ms").await;
    live.hear("availability.changed", &json!("gpu-1")).await;
    let job = json!({"command": ["sleep", "1000"], "resources": {"gpu": 2, "hosts": ["gpu-1"]}});
    let id = &admin.call("tracker.submit", job).await["id"].take();
    admin.wait(id, "running").await;

    lab.write("cards", CARDS[0]);
    assert_eq!(live.hear("job.degraded", id).await["data"]["accelerators"][1]["missing"], true);

    signal(agent.pid, Signal::STOP);
    assert_eq!(live.hear("job.unreachable", id).await["data"]["unreachable"], true);
    signal(agent.pid, Signal::CONT);
    assert_eq!(live.hear("job.reachable", id).await["data"]["unreachable"], false);
}

async fn a_card_is_booked_and_watched(lab: &Lab, admin: &Caller) {
    let (mut live, smi) = (admin.listen("").await, Smi::install(lab, 1));
    lab.start(&format!("agent --name gpu-2 {}", Smi::FLAGS)).await;
    let (name, resources) = (json!("class"), json!({"gpu": 1, "hosts": ["gpu-2"]}));
    let new = json!({"name": name, "project": "admin", "resources": resources, "ends_at": "2999-01-01T00:00:00Z"});
    let booking = admin.call("inventory.booking.create", new).await;
    assert_eq!(live.hear("booking.created", &name).await["data"], booking);
    assert_eq!(admin.call("inventory.booking.list", json!({})).await["bookings"], json!([booking]));
    admin.call("inventory.booking.delete", json!({"name": name})).await;
    live.hear("booking.deleted", &name).await;

    admin
        .call("inventory.project.update", json!({"name": "admin", "changes": {"idle_after_ms": 1}}))
        .await;
    let resources = json!({"gpu": 0.5, "hosts": ["gpu-2"]});
    let job =
        json!({"command": ["sh", "-c", "echo $$ > pid; exec sleep 1000"], "resources": resources});
    let id = &admin.call("tracker.submit", job).await["id"].take();
    assert!(live.hear("job.idle", id).await["data"]["idle_since"].is_string());
    smi.show(0, 99, &[(lab.pid_in("pid").await, "C", "python", 9000)]);
    assert_eq!(live.hear("job.overrun", id).await["data"]["overrun_mib"], 9000);
    assert_eq!(live.hear("job.active", id).await["data"]["state"], "running");
    let usage = admin.call("tracker.usage", json!({"by": ["model"]})).await;
    assert!(
        usage["usage"][0]["model"] == "T4" && usage["usage"][0]["gpu_hours"].as_f64() > Some(0.0),
        "{usage}"
    );
    admin.call("tracker.cancel", json!({"id": id})).await;
    admin.wait(id, "completed").await;
}

async fn a_project_comes_and_goes(lab: &Lab, admin: &Caller) {
    let (mut live, token) = (admin.listen("").await, json!({"server": lab.url()}));
    let invited = admin.call("inventory.host.invite", json!({"token": token})).await;
    assert!(invited["token"].as_str().unwrap().starts_with("accelbus1-"));
    let invitation = json!({"project": "brief", "name": "ann", "token": token});
    admin.call("inventory.user.invite", invitation).await;

    admin.refused("conflict", "inventory.project.delete", json!({"name": "brief"})).await;
    let left =
        admin.call("inventory.user.remove", json!({"project": "brief", "name": "ann"})).await;
    assert_eq!(left, json!({"bookings": [], "accelerators": []}));
    admin.call("inventory.project.delete", json!({"name": "brief"})).await;
    live.hear("project.deleted", &json!("brief")).await;
    admin
        .refused("conflict", "inventory.user.add", json!({"project": "brief", "name": "bob"}))
        .await;
}

async fn a_booking_loses_its_host(lab: &Lab, admin: &Caller) {
    let (mut live, name) = (admin.listen("").await, json!("course"));
    let mut agents = Vec::new();
    for host in ["old", "new"] {
        agents.push(lab.start(&format!("agent --name {host} --simulate-gpus L4")).await);
    }
    let resources = json!({"gpu": "L4", "hosts": ["old"]});
    let new = json!({"name": name, "project": "admin", "resources": resources, "ends_at": "2900-01-01T00:00:00Z"});
    let booking = admin.call("inventory.booking.create", new).await;
    admin.call("inventory.host.remove", json!({"name": "old", "force": true})).await;
    let mended = live.hear("booking.updated", &name).await["data"].take();
    assert_ne!(mended["accelerators"], booking["accelerators"]);

    let window = json!({"name": "new", "starts_at": "2901-01-01T00:00:00Z", "ends_at": "2902-01-01T00:00:00Z"});
    let host = admin.call("inventory.host.maintain", window.clone()).await;
    assert_eq!(host["maintenance"][0]["ends_at"], window["ends_at"]);
    for agent in agents {
        agent.kill().await;
    }
}

async fn one_node_ends_before_the_other(admin: &Caller) {
    let mut live = admin.listen("").await;
    let script = "[ $ACCELBUS_NODE_RANK = 1 ] || exec sleep 1000";
    let job = json!({"command": ["sh", "-c", script], "nodes": 2});
    let id = &admin.call("tracker.submit", job).await["id"].take();
    let job = live.hear("job.node_ended", id).await["data"].take();
    assert_eq!(json!([job["state"], job["placements"][1]["exit_code"]]), json!(["running", 0]));
    admin.call("tracker.cancel", json!({"id": id})).await;
    admin.wait(id, "completed").await;
}

async fn a_hosts_disk_fills_and_its_results_go_with_it(lab: &Lab, admin: &Caller) {
    let mut live = admin.listen("").await;
    let agent = lab.start("agent --name gpu-3 --outputs first").await;
    let script = format!(
        "touch $ACCELBUS_OUTPUT/model; {}; [ $ACCELBUS_ATTEMPT = 2 ]",
        lab.until_there_is("fail")
    );
    let job = json!({"command": ["sh", "-c", script], "resources": {"hosts": ["gpu-3", "gpu-4"]}, "retries": 1});
    let id = &admin.call("tracker.submit", job).await["id"].take();
    admin.wait(id, "running").await;
    lab.ok("host cordon gpu-3").await;
    lab.write("fail", "");
    live.hear("job.requeued", id).await;
    agent.kill().await;

    // An admin's credential may speak for a host, which spares the test a disk of its own.
    let nats = lab.admin().await.nats;
    for (free_gb, what) in
        [(10_u64, "storage.filling"), (2, "storage.nearly_full"), (50, "storage.eased")]
    {
        let space = json!({"free_bytes": free_gb << 30, "size_bytes": 100_u64 << 30});
        let subject = "accelbus.v1.agent.gpu-3.tracker.results.disk";
        nats.publish_with_reply(subject, "_INBOX._host.gpu-3.none", space.to_string().into())
            .await
            .unwrap();
        assert_eq!(live.hear(what, &json!("gpu-3")).await["data"]["space"], space);
    }

    admin.call("inventory.host.remove", json!({"name": "gpu-3", "force": true})).await;
    live.hear("results.lost", id).await;
    lab.start("agent --name gpu-4 --outputs second").await;
    live.hear("results.left_behind", id).await;
    admin.wait(id, "completed").await;
}
