//! `docker-compose.yml` alone.

use std::{collections::BTreeMap, fs::File};

use serde_json::{Value, json};

use super::stack::{Stack, docker, inspect, service};
use crate::{
    accounts::private_uid,
    lab::{Ran, jetstream::Worker, until},
};

#[tokio::test]
#[ignore = "needs images: scripts/dev compose"]
async fn a_job_from_outside_runs_and_its_records_outlive_the_containers_and_the_volumes() {
    let stack = Stack::new(&[]);
    stack.up().await;
    is_locked_down(&stack).await;
    let (lab, admin) = (&stack.lab, stack.admin().await);

    lab.ok("subscription create done --type job.completed").await;
    let script = "echo $(id -u) $ACCELBUS_GPU_COUNT | tee kept";
    let job = json!({"command": ["sh", "-c", script], "resources": {"gpu": "H100:2"}});
    admin.enqueue("first", job).await.unwrap();
    let completed = Worker::bind(&admin.nats, "admin", "done").await.take().await["data"].take();
    assert_eq!(
        (&completed["outcome"], &completed["host"]),
        (&json!("succeeded"), &json!("compose"))
    );
    let said = format!("{} 2\n", private_uid(lab, "admin").await);
    let logs = format!("logs {}", completed["id"]);
    assert_eq!(lab.ok(&logs).await, said);

    lab.ok("user add ann --project vision --out ann.creds").await;
    let prying = format!(
        "cat ~/../home-{}/kept /var/lib/accelbus/agent/host.creds; grep CapEff /proc/self/status",
        private_uid(lab, "admin").await
    );
    let ran = lab.cli(&format!("--creds ann.creds run -- sh -c '{prying}'")).await;
    let ran = ran.failed(0, "kept: Permission denied").failed(0, "host.creds: Permission denied");
    assert_eq!(ran.stdout, "CapEff:\t0000000000000000\n");
    lab.ok("--creds ann.creds hold").await;
    let inside = lab.ok("--creds ann.creds exec last -- id -u").await;
    assert_eq!(inside.trim(), private_uid(lab, "ann").await);
    lab.ok("--creds ann.creds cancel last").await;
    lab.cli("--creds ann.creds wait last").await.failed(1, "");
    lab.ok("user add bob --project vision --out bob.creds").await;
    lab.ok("user revoke bob --project vision").await;
    lab.ok("budget set 20 --project vision --per month").await;
    lab.ok("webhook add none --project vision --type job.unreachable --url http://127.0.0.1:0")
        .await;
    let visitor = lab.visitor("--creds ann.creds").await;
    let before = records(&stack).await;
    let is_as_before = async || {
        assert_eq!(records(&stack).await, before);
        assert_eq!(lab.ok(&logs).await, said);
        lab.ok("--creds ann.creds jobs").await;
        visitor.sees("/", "4 cards on 1 host").await;
        lab.cli("--creds bob.creds jobs").await.failed(1, "refused the credential");
    };

    stack.remove_containers().await;
    stack.ok("up -d").await;
    stack.until_healthy().await;
    is_as_before().await;
    assert_eq!(lab.ok("run -- cat kept").await, said);

    let mut backup = stack.command("run --rm -T admin backup");
    let backup = backup.stdout(File::create(lab.path("backup")).unwrap()).output().unwrap();
    assert!(backup.status.success(), "{backup:?}");
    let before = records(&stack).await;
    stack.ok("stop --timeout 0").await;
    stack.remove_containers().await;
    stack.remove_volumes().await;
    let mut restore = stack.command("run --rm -T admin restore --force --keep-users");
    restore.stdin(File::open(lab.path("backup")).unwrap());
    Ran::of(restore.into()).await.succeeded();
    stack.ok("up -d").await;
    stack.until_healthy().await;
    assert_eq!(records(&stack).await, before);
    assert_eq!(lab.ok("--creds ann.creds run --gpu 1 -- echo again").await, "again\n");
    lab.cli("--creds bob.creds jobs").await.failed(1, "refused the credential");

    let mapper = stack.containers("mapper").await;
    docker(&["kill", &stack.containers("nats").await[0]]).await.succeeded();
    until("a part without NATS fails its health check", async || {
        docker(&["exec", &mapper[0], "healthy"]).await.stdout.starts_with("no heartbeat")
    })
    .await;
}

async fn records(stack: &Stack) -> Vec<Value> {
    let mut records = Vec::new();
    for list in ["jobs --all", "user list", "project list", "budget", "webhook list"] {
        records.push(stack.lab.json(list).await);
    }
    let cards = stack.lab.json("accelerator list").await;
    records.extend(cards.as_array().unwrap().iter().map(|card| card["uuid"].clone()));
    assert_eq!(records.len(), 5 + 4, "there are four cards");
    records
}

/// Only the agent is root, each part has its own secrets and no others, and two ports are open, on loopback.
async fn is_locked_down(stack: &Stack) {
    let (mut secrets, mut published) = (BTreeMap::new(), Vec::new());
    let containers = inspect(&stack.containers("").await).await;
    for container in containers.iter().filter(|container| service(container) != "init") {
        let process =
            procfs::process::Process::new(container["State"]["Pid"].as_i64().unwrap() as i32);
        let status = process.unwrap().status().unwrap();
        // The bits are those of CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID and SETUID.
        let expected = if service(container) == "agent" { (true, 0b1110_1011) } else { (false, 0) };
        assert_eq!((status.euid == 0, status.capeff), expected, "{}", service(container));
        let ports = container["NetworkSettings"]["Ports"].as_object().unwrap();
        published.extend(ports.values().filter_map(Value::as_array).flatten());
        let mounts = container["Mounts"].as_array().unwrap().iter();
        let mut volumes: Vec<_> =
            mounts.filter_map(|mount| mount["Name"].as_str()?.rsplit('_').next()).collect();
        volumes.sort();
        secrets.insert(service(container), volumes);
    }
    let mut ports = [stack.lab.port, stack.web_port];
    ports.sort();
    published.sort_by_key(|port| port["HostPort"].to_string());
    assert_eq!(
        json!(published),
        json!(ports.map(|port| json!({"HostIp": "127.0.0.1", "HostPort": port.to_string()})))
    );
    let expected = json!({
        "nats": ["nats"], "postgres": ["postgres", "postgres-password"], "inventory": ["inventory"],
        "process-tracker": ["tracker"], "mapper": ["mapper"], "renter": ["renter"],
        "agent": ["agent", "outputs"], "web": ["web"],
    });
    assert_eq!(json!(secrets), expected);
}

#[tokio::test]
#[ignore = "needs Compose: scripts/dev compose"]
async fn the_override_for_real_gpus_is_valid_beside_the_other() {
    let stack = Stack::new(&["deploy/compose.gpus.yml", "deploy/compose.standby.yml"]);
    assert!(stack.ok("config").await.contains("driver: nvidia"));
}
