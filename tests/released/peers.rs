//! Real processes of today's code, each with a peer that says only what release 0.1.0 said.

use std::fs::File;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use super::likeness::{messages, samples};
use crate::{
    lab::{Client, DEADLINE, Lab, free_port, is_alive, signal, until},
    web::monitoring::Probe,
};

/// The sample that has this `name`. Each is about the first attempt of job 2.
fn said(folder: &str, name: &str, part: &str) -> Value {
    messages(folder).into_iter().find(|line| line["name"] == name).expect(name)[part].take()
}

struct Socket(BufReader<UnixStream>);

impl Socket {
    async fn send(&mut self, message: impl std::fmt::Display) {
        self.0.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn hears(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut line = String::new();
            timeout(DEADLINE, self.0.read_line(&mut line)).await.unwrap().unwrap();
            let message = serde_json::from_str(&line).expect("it has hung up");
            if is_it(&message) {
                return message;
            }
        }
    }
}

#[tokio::test]
async fn an_agent_adopts_an_earlier_keeper_and_steers_its_job() {
    let lab = Lab::new();
    let up = lab.up("--no-cgroups").await;
    let id = lab.submit("-- sleep 600").await;
    lab.admin().await.wait(id, "running").await;
    up.ctrl_c().await;
    // The test takes the place of the job's keeper.
    for pid in lab.processes_named("job-keeper") {
        signal(pid, Signal::KILL);
        until("the keeper is gone", async || !is_alive(pid)).await;
    }
    let last: Value =
        serde_json::from_str(&lab.lines("state/agents/gpu-1/journal").pop().unwrap()).unwrap();
    let own = lab.path("state/agents/gpu-1/keepers").join(last[1]["keeper"].as_str().unwrap());
    let record = File::create(own.with_extension("json")).unwrap();
    record.lock().unwrap();
    std::fs::remove_file(own.with_extension("sock")).unwrap();
    std::fs::remove_file(own.with_extension("sessions")).unwrap();
    let listener = UnixListener::bind(own.with_extension("sock")).unwrap();

    lab.up("--no-cgroups").await;

    let mut socket = Socket(BufReader::new(listener.accept().await.unwrap().0));
    socket.send(said("keeper", "running", "status")).await;
    lab.cli("exec 2 -- true").await.failed(125, "job 2 was started by an earlier version");
    for (name, line) in [("limit", "update 2 --time-limit 1h"), ("stop", "cancel 2")] {
        let _command = lab.spawn(line);
        let request = said("keeper", name, "request");
        socket.hears(|heard| *heard == request).await;
    }
    socket.send(said("keeper", "stopped", "status")).await;
    let admin = lab.admin().await;
    let job = admin.wait(id, "completed").await;
    assert_eq!(json!([job["outcome"], job["usage"]["cpu_ms"]]), json!(["cancelled", 7]));
}

#[tokio::test]
async fn a_released_agent_gets_no_work_and_is_listed_as_needing_an_upgrade() {
    let lab = Lab::new();
    let probe = Probe(free_port());
    lab.up(&format!("--without agent --host-timeout 10m {}", probe.flag())).await;
    lab.ok("host add old --out old.creds").await;
    let admin = lab.admin().await;
    let agent = Client::connect(&lab.url(), &lab.path("old.creds"), "_host", "old").await.nats;
    let recording = std::fs::read_to_string(samples("broker/0.1.0.jsonl")).unwrap();
    let mut token = Value::Null;
    for operation in ["tracker.claim", "inventory.report", "tracker.report"] {
        let subject = format!("accelbus.v1.agent.*.{operation}");
        let line = recording.lines().find(|line| line.contains(&subject)).unwrap();
        let mut request = serde_json::from_str::<Value>(line).unwrap()["request"].take();
        if let Some(recorded) = request.get_mut("token") {
            *recorded = token.clone();
        }
        let reply = agent.request(subject.replace('*', "old"), request.to_string().into()).await;
        let mut reply: Value = serde_json::from_slice(&reply.unwrap().payload).unwrap();
        assert!(reply.get("error").is_none(), "{operation}: {reply}");
        if operation == "tracker.claim" {
            token = reply["token"].take();
        }
    }

    let id = admin.submit(json!({"command": ["true"]})).await;

    until("the mapper gives the cause", async || {
        lab.cli(&format!("why {id}")).await.stdout.contains("but needs an upgrade")
    })
    .await;
    for (command, words) in [
        ("hosts", "needs upgrade"),
        ("host show old", "needs upgrade"),
        ("gpus", "needs upgrade"),
        ("doctor", "an upgrade is needed on old"),
        ("events --all --no-follow", "host old needs an upgrade"),
    ] {
        let shown = lab.cli(command).await.stdout;
        assert!(shown.contains(words) && !shown.contains("sick"), "{command}: {shown}");
    }
    lab.visitor("").await.sees("/", "needs upgrade").await;
    probe.reads("hosts{state=\"needs_upgrade\"} 1.0").await;
    assert_eq!(admin.call("tracker.get", json!({"id": id})).await["state"], "queued");
}
